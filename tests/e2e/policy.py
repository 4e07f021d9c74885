"""NetworkPolicies that a test has made, and short ways to write them."""

from tests.e2e import lab
from tools.labctl import kube_api

_ALL = "/apis/networking.k8s.io/v1/networkpolicies"
_PATH = "/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies"


def put(namespace, name, spec):
    """Creates or replaces it. Returns its UID."""
    path, body = _PATH.format(namespace), {"metadata": {"name": name}, "spec": spec}
    if found := lab.get(f"{path}/{name}"):
        return kube_api.call("PUT", f"{path}/{name}", found | {"spec": spec})["metadata"]["uid"]
    return lab.create(path, body)["metadata"]["uid"]


def delete(namespace, name):
    kube_api.call("DELETE", f"{_PATH.format(namespace)}/{name}")


def delete_all():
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
