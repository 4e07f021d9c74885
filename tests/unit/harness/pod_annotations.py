"""Pods that ask for more than a port, and the StatefulSets whose pods keep their addresses."""

import uuid

from k8s_neutron.kube.pod import pod_path
from tests.unit.harness.pods import add_labelled_pod, port_of
from tests.unit.harness.security_groups import add_group, add_rule

IP, KEEP, FLOATING, GROUPS = (
    f"k8s-neutron.io/{name}" for name in ("ip", "keep-address", "floating-ip", "security-groups")
)
INWARDS, OUTWARDS = (f"kubernetes.io/{direction}-bandwidth" for direction in ("ingress", "egress"))
OFFERED_FLOATING_IP = "203.0.113.250"
KEEP_SECONDS = 600
STATEFUL_SET = "/apis/apps/v1/namespaces/default/statefulsets/db"


def add_groups_to_offer(harness):
    """Return the new groups' ids by name. "label" has no rule, and the others admit all of IPv4."""
    groups = {name: add_group(harness, name) for name in ("label", "open", "public")}
    for name in ("open", "public"):
        add_rule(harness, groups[name], direction="ingress", ethertype="IPv4")
    return groups


def run_annotated_pod(harness, name, annotations, seconds=10, **more):
    add_labelled_pod(harness, name, annotations=annotations, **more)
    harness.run(seconds)


def annotate_pod(harness, name, annotations):
    harness.kube.change_pod(name, {"metadata": {"annotations": annotations}})
    harness.run(10)


def scale_stateful_set(harness, replicas, name="db"):
    """Create or scale a StatefulSet, and return its UID."""
    path = STATEFUL_SET.removesuffix("db") + name
    known = harness.kube.objects.get(path)
    metadata = known["metadata"] if known else {"name": name, "uid": str(uuid.uuid4())}
    harness.kube.put(path, {"metadata": metadata, "spec": {"replicas": replicas}})
    return metadata["uid"]


def add_owned_pod(harness, name, owner_uid, node="n1", annotations=None):
    """Add a pod that asks to keep its address, and names a StatefulSet as its owner."""
    add_labelled_pod(harness, name, node=node, annotations={KEEP: "true", **(annotations or {})})
    pod = harness.kube.pod(name)
    owners = {"ownerReferences": [{"kind": "StatefulSet", "controller": True, "uid": owner_uid}]}
    harness.kube.put(pod_path("default", name), pod | {"metadata": pod["metadata"] | owners})


def add_replica(harness, node="n1", annotations=None):
    """Add the pod db-0."""
    add_owned_pod(harness, "db-0", scale_stateful_set(harness, 1), node, annotations)


def scale_down(harness):
    scale_stateful_set(harness, 0)
    harness.kube.delete_pod("db-0")


def floating_ip_of(harness, name):
    """Return the address in the pod's annotation, after a check that its port has just that one."""
    shown = harness.kube.pod(name)["metadata"]["annotations"].get(f"{FLOATING}-address")
    attached = harness.cloud.all("floatingip", port_id=port_of(harness, name)["id"])
    addresses = [floating_ip["floating_ip_address"] for floating_ip in attached]
    assert addresses == ([shown] if shown else [])
    return shown


def pod_resources(harness):
    """Return the ports of the namespace default, and all floating IPs and QoS policies."""
    ports = [port for port in harness.cloud.ports if port["name"].startswith("default/")]
    return ports + harness.cloud.all("floatingip") + harness.cloud.all("policy")
