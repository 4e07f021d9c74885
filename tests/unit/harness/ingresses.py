"""Ingresses, their classes and Secrets, and where their load balancers send a request."""

import uuid

from k8s_neutron.kube.ingress import ingress_path
from tests import certificates

CLASSES = "/apis/networking.k8s.io/v1/ingressclasses"
INGRESS_CONTROLLER = "k8s-neutron.io/ingress"


def put_ingress_class(harness, name, controller, is_default=False):
    annotations = {"ingressclass.kubernetes.io/is-default-class": str(is_default).lower()}
    metadata = {"name": name, "annotations": annotations}
    harness.kube.put(
        f"{CLASSES}/{name}", {"metadata": metadata, "spec": {"controller": controller}}
    )


def put_ingress(harness, spec, name="web", annotations=None):
    """Create or replace an Ingress, and return its UID. A replaced one keeps UID and status."""
    path = ingress_path("default", name)
    found = harness.kube.objects.get(path, {"metadata": {"uid": str(uuid.uuid4())}})
    metadata = {"namespace": "default", "name": name, "uid": found["metadata"]["uid"]}
    metadata["annotations"] = annotations or {}
    harness.kube.put(path, found | {"metadata": metadata, "spec": spec})
    return metadata["uid"]


def delete_ingress(harness, name="web"):
    harness.kube.delete(ingress_path("default", name))


def put_secret(harness, name, data=None):
    data = data or certificates.secret_data(*certificates.self_signed(name))
    path = f"/api/v1/namespaces/default/secrets/{name}"
    harness.kube.put(path, {"metadata": {"name": name}, "data": data})


def ingress_addresses(harness, name="web"):
    status = harness.kube.objects[ingress_path("default", name)].get("status", {})
    return [entry["ip"] for entry in status.get("loadBalancer", {}).get("ingress", ())]


def listener_on(harness, port=80):
    listeners = harness.octavia.store["listeners"].values()
    return next((listener for listener in listeners if listener["protocol_port"] == port), None)


def route_of(harness, host="any", path="/", port=80):
    """Return the name of a Service, a URL, a status, or None if nothing listens."""
    listener = listener_on(harness, port)
    found = listener and harness.octavia.route(listener, host, path)
    is_pool = str(found).startswith("default/")
    return found.removeprefix("default/").partition(":")[0] if is_pool else found


def pool_members(harness):
    return {
        pool["name"]: {(member["address"], member["protocol_port"]) for member in pool["members"]}
        for pool in harness.octavia.store["pools"].values()
    }


def ingress_resources(harness):
    """Return all cloud resources of the kinds that an Ingress gets."""
    return [
        *harness.octavia.load_balancers,
        *harness.cloud.all("floatingip"),
        *harness.barbican.secrets,
    ]
