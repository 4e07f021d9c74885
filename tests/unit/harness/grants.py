"""NetworkGrants, and the namespaces and subnets that they are about."""

import uuid

from k8s_neutron.kube.network_grant import GRANTS_BY_NAME
from tests.unit.harness.events import event_message
from tests.unit.harness.pods import set_labels


def grant_path(name):
    return f"{GRANTS_BY_NAME.path}/{name}"


def put_grant(harness, name="team", seconds=3, **spec):
    """Create or replace a grant, by default for the namespace default, and let time pass."""
    new = {"metadata": {"name": name, "uid": str(uuid.uuid4()), "generation": 0}}
    known = harness.kube.objects.get(grant_path(name), new)
    metadata = known["metadata"] | {"generation": known["metadata"]["generation"] + 1}
    audience = {} if "namespaceSelector" in spec else {"namespaces": ["default"]}
    harness.kube.put(grant_path(name), known | {"metadata": metadata, "spec": audience | spec})
    harness.run(seconds)


def delete_grant(harness, name="team", seconds=3):
    harness.kube.delete(grant_path(name))
    harness.run(seconds)


def verdict_of(harness, name="team"):
    """Return the reason and the message of the grant's condition, as one text."""
    (condition,) = harness.kube.objects[grant_path(name)]["status"]["conditions"]
    assert (condition["status"] == "True") == (condition["reason"] == "InForce")
    return f"{condition['reason']}: {condition['message']}"


def label_namespace(harness, name, **labels):
    set_labels(harness, f"/api/v1/namespaces/{name}", labels)
    harness.run(3)


def add_subnet(harness, name="db", cidr="10.40.0.0/24"):
    """Add a subnet that is on no router, and whose gateway address is free."""
    network = harness.cloud.add("network", name=f"{name}-net")["id"]
    return harness.cloud.add("subnet", name=name, network_id=network, cidr=cidr)


def withdrawal_event(harness, namespace="default"):
    return event_message(harness, "Namespace", namespace, "OfferWithdrawn") or ""
