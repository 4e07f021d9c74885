"""What NetworkPolicies mean, a packet at a time, straight from the API's objects."""

from dataclasses import dataclass, field
from functools import cache
from ipaddress import ip_address, ip_network


@dataclass(eq=False)
class Member:
    namespace: str
    name: str
    node: str
    labels: dict
    ports: list  # As in a container.
    addresses: list = field(default_factory=list)

    def __repr__(self):
        return f"{self.namespace}/{self.name}"


@dataclass
class Cluster:
    namespaces: dict = field(default_factory=dict)  # Their labels.
    pods: list = field(default_factory=list)
    policies: dict = field(default_factory=dict)  # Specs, by namespace and name.

    def pod_at(self, address):
        return next((pod for pod in self.pods if address in pod.addresses), None)

    def verdict(self, pod, direction, remote, protocol, port):
        """None if no policy isolates the pod in that direction."""
        specs = [
            spec
            for (namespace, _), spec in self.policies.items()
            if namespace == pod.namespace
            and direction.title() in _types(spec)
            and selects(spec.get("podSelector", {}), pod.labels)
        ]
        if not specs:
            return None
        other = self.pod_at(remote)
        receiver, side = (pod, "from") if direction == "ingress" else (other, "to")
        for rule in (rule for spec in specs for rule in spec.get(direction, [])):
            ports, peers = rule.get("ports"), rule.get(side)
            if ports and not any(_has_port(entry, protocol, port, receiver) for entry in ports):
                continue
            if not peers or any(self._has_peer(peer, pod, remote, other) for peer in peers):
                return True
        return False

    def connects(self, sender, receiver, family, protocol, port):
        """The family is an index into each pod's addresses."""
        out = self.verdict(sender, "egress", receiver.addresses[family], protocol, port)
        into = self.verdict(receiver, "ingress", sender.addresses[family], protocol, port)
        return sender is receiver or False not in (out, into)

    def _has_peer(self, peer, pod, remote, other):
        if block := peer.get("ipBlock"):
            is_excepted = any(lies_in(remote, hole) for hole in block.get("except", []))
            return lies_in(remote, block["cidr"]) and not is_excepted
        if other is None or not selects(peer.get("podSelector", {}), other.labels):
            return False
        if "namespaceSelector" in peer:
            return selects(peer["namespaceSelector"], self.namespaces[other.namespace])
        return other.namespace == pod.namespace


@cache
def lies_in(address, cidr):
    return ip_address(address) in ip_network(cidr, strict=False)


def selects(selector, labels):
    for key, value in selector.get("matchLabels", {}).items():
        if labels.get(key) != value:
            return False
    for expression in selector.get("matchExpressions", []):
        value = labels.get(expression["key"])
        holds = {
            "In": value in expression.get("values", []),
            "NotIn": value not in expression.get("values", []),
            "Exists": value is not None,
            "DoesNotExist": value is None,
        }
        if not holds[expression["operator"]]:
            return False
    return True


def _types(spec):
    return spec.get("policyTypes") or (["Ingress", "Egress"] if spec.get("egress") else ["Ingress"])


def _has_port(entry, protocol, port, receiver):
    if entry.get("protocol", "TCP") != protocol:
        return False
    if "port" not in entry:
        return True
    if isinstance(entry["port"], int):
        return entry["port"] <= port <= entry.get("endPort", entry["port"])
    wanted = entry["port"], protocol, port
    declared = receiver.ports if receiver else []
    return any(
        (entry["name"], entry.get("protocol", "TCP"), entry["containerPort"]) == wanted
        for entry in declared
    )
