"""NetworkPolicies that a test has made, and short ways to write them."""

from tests.e2e import lab
from tools.labctl import kube_api
from tools.labctl.shell import LabError

CLUSTER_WIDE = "/apis/policy.networking.k8s.io/v1alpha2/clusternetworkpolicies"

_ALL = "/apis/networking.k8s.io/v1/networkpolicies"
_PATH = "/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies"


def put(namespace, name, spec):
    """Creates or replaces it. Returns its UID."""
    return _put(_PATH.format(namespace), name, {"spec": spec})


def put_cluster_wide(name, spec):
    kind = {"apiVersion": "policy.networking.k8s.io/v1alpha2", "kind": "ClusterNetworkPolicy"}
    return _put(CLUSTER_WIDE, name, kind | {"spec": spec})


def _put(path, name, body):
    for is_last in (False, False, True):
        if not (found := lab.get(f"{path}/{name}")):
            break
        try:
            return kube_api.call("PUT", f"{path}/{name}", found | body)["metadata"]["uid"]
        except LabError as error:  # The controller may just have written the policy's status.
            if is_last or ": 409 " not in str(error):
                raise
    return lab.create(path, body | {"metadata": {"name": name}})["metadata"]["uid"]


def cluster_wide_verdict(name):
    """Waits for the condition Ready of the present version."""

    def judged():
        found = lab.get(f"{CLUSTER_WIDE}/{name}")
        for each in found.get("status", {}).get("conditions", ()):
            is_current = each["observedGeneration"] == found["metadata"]["generation"]
            if is_current and each["reason"] != "Pending":
                return each
        return None

    return lab.eventually(f"a verdict on {name}", judged, 180)


def delete(namespace, name):
    kube_api.call("DELETE", f"{_PATH.format(namespace)}/{name}")


def delete_all():
    for item in (lab.get(CLUSTER_WIDE) or {}).get("items", ()):
        kube_api.call("DELETE", f"{CLUSTER_WIDE}/{item['metadata']['name']}")
    for item in lab.get(_ALL)["items"]:
        delete(item["metadata"]["namespace"], item["metadata"]["name"])


def pods(**labels):
    return {"podSelector": {"matchLabels": labels}}


def namespaces(**labels):
    return {"namespaceSelector": {"matchLabels": labels}}


def block(cidr, *exceptions):
    return {"ipBlock": {"cidr": cidr, "except": list(exceptions)}}


def on(port=None, protocol="TCP", **more):
    return {"protocol": protocol, **({"port": port} if port else {}), **more}


def rule(*parts):
    """Of peers and ports, in any order."""
    return [part for part in parts if "protocol" not in part], [
        part for part in parts if "protocol" in part
    ]


def spec(selected, ingress=None, egress=None):
    """It isolates each direction that is given."""
    written = selected | {"policyTypes": []}
    for direction, side, rules in (("ingress", "from", ingress), ("egress", "to", egress)):
        if rules is not None:
            written["policyTypes"].append(direction.title())
            written[direction] = [{side: peers, "ports": ports} for peers, ports in rules]
    return written
