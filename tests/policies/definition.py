"""What policies of both kinds mean, a packet at a time, straight from the API's objects."""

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
    cluster_policies: dict = field(default_factory=dict)  # Specs, by name.
    labelled_nodes: list = field(default_factory=list)  # Each has its labels and its addresses.

    def pod_at(self, address):
        return next((pod for pod in self.pods if address in pod.addresses), None)

    def verdict(self, pod, direction, remote, protocol, port):
        """None if no policy decides."""
        packet = pod, direction, remote, protocol, port
        if (found := self._by_tier("Admin", *packet)) is not None:
            return found
        if (found := self._by_network_policies(*packet)) is not None:
            return found
        return self._by_tier("Baseline", *packet)

    def _by_tier(self, tier, pod, direction, remote, protocol, port):
        ordered = sorted(self.cluster_policies.items(), key=lambda it: (it[1]["priority"], it[0]))
        for _, spec in ordered:
            if spec["tier"] != tier or not self._is_among(spec["subject"], pod):
                continue
            other = self.pod_at(remote)
            receiver, side = (pod, "from") if direction == "ingress" else (other, "to")
            for rule in spec.get(direction, []):
                entries = rule.get("protocols")
                if entries and not any(_has_protocol(e, protocol, port, receiver) for e in entries):
                    continue
                if any(self._has_cluster_peer(peer, remote, other) for peer in rule[side]):
                    return {"Accept": True, "Deny": False, "Pass": None}[rule["action"]]
        return None

    def _has_cluster_peer(self, peer, remote, other):
        if "networks" in peer:
            return any(lies_in(remote, cidr) for cidr in peer["networks"])
        if "nodes" in peer:
            nodes = self.labelled_nodes
            return any(remote in own and selects(peer["nodes"], labels) for labels, own in nodes)
        return other is not None and self._is_among(peer, other)

    def _is_among(self, peer, pod):
        labels = self.namespaces[pod.namespace]
        if "namespaces" in peer:
            return selects(peer["namespaces"], labels)
        return "pods" in peer and (
            selects(peer["pods"].get("namespaceSelector", {}), labels)
            and selects(peer["pods"]["podSelector"], pod.labels)
        )

    def _by_network_policies(self, pod, direction, remote, protocol, port):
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


def _has_protocol(entry, protocol, port, receiver):
    if name := entry.get("destinationNamedPort"):
        return _has_port({"protocol": protocol, "port": name}, protocol, port, receiver)
    if protocol.lower() not in entry:
        return False
    wanted = entry[protocol.lower()]["destinationPort"]
    if "number" in wanted:
        return port == wanted["number"]
    return wanted["range"]["start"] <= port <= wanted["range"]["end"]
