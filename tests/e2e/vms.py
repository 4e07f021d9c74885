"""VMs as peers of pods: their security groups, and the pods' peer groups."""

import contextlib

from tests.e2e import lab, traffic
from tests.e2e.service import SLICES
from tools.labctl import shell, vm
from tools.labctl.rest import neutron

PEER_GROUP = "k8s-neutron.io/peer-group"
FROM_GROUPS, TO_GROUPS = "k8s-neutron.io/ingress-from-groups", "k8s-neutron.io/egress-to-groups"
BACKEND_GROUP, BACKEND_TAG = "k8s-neutron.io/backend-group", "k8s-neutron.io/backend-tag"
PORT = 5432


def set_groups(port, *groups):
    change = {"security_groups": [group["id"] for group in groups]}
    neutron.call("PUT", f"ports/{port['id']}", {"port": change})


def set_tags(port, *tags):
    neutron.call("PUT", f"ports/{port['id']}/tags", {"tags": list(tags)})


def admit(group, **remote):
    """Adds rules for PORT in both IP families, and returns them."""
    fields = {"direction": "ingress", "protocol": "tcp", "project_id": group["project_id"]}
    fields |= {"port_range_min": PORT, "port_range_max": PORT, "security_group_id": group["id"]}
    return [
        neutron.create("security_group_rule", ethertype=family, **fields, **remote)
        for family in ("IPv4", "IPv6")
    ]


def peer_group_id(namespace, name):
    """Waits until the Namespace shows it."""

    def shown():
        annotations = lab.get(f"namespaces/{namespace}")["metadata"].get("annotations", {})
        entries = annotations.get("k8s-neutron.io/peer-group-ids", "").split(",")
        return dict(entry.split("=") for entry in entries if entry).get(name)

    return lab.eventually(f"the id of {name}", shown)


def await_endpoints(service, *addresses):
    """Waits until the Service's ready VMs have exactly these addresses."""

    def ready():
        labels = f"kubernetes.io/service-name={service.name}"
        labels += ",endpointslice.kubernetes.io/managed-by=k8s-neutron.io"
        slices = lab.get(SLICES.format(service.namespace), labelSelector=labels)["items"]
        endpoints = (endpoint for each in slices for endpoint in each["endpoints"])
        return {each["addresses"][0] for each in endpoints if each["conditions"]["ready"]}

    lab.eventually(f"the endpoints {addresses}", lambda: ready() == set(addresses))


def start_without_guest(test, name, network, node="n2"):
    """Returns the port and the network namespace of a VM that answers at PORT, for this test."""
    test.addCleanup(vm.delete, name)
    port, netns = vm.start_without_guest(name, network, node)
    test.addCleanup(traffic.Responder(netns, name, [PORT]).close)
    return port, netns


def fetch(run, address):
    """The page at PORT, or None. run runs a command in a pod or a guest."""
    host = f"[{address}]" if ":" in address else address
    with contextlib.suppress(shell.LabError):
        return run("timeout", "3", "wget", "-qO-", f"http://{host}:{PORT}").strip()
    return None
