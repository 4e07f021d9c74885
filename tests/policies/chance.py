"""Random labels and policies, from so few words that they often match."""

import copy
import random
from ipaddress import ip_network

NAMESPACES = ("x", "y", "z")
PORTS = (80, 81, 82)
PROTOCOLS = ("TCP", "UDP", "SCTP")

_KEYS = ("pod", "role")
_VALUES = ("a", "b", "c", "")


class Chance(random.Random):
    addresses = ()  # Blocks are drawn around these.
    protocols = PROTOCOLS

    def some(self, make, most, least=0):
        return [make() for _ in range(self.randint(least, most))]

    def labels(self):
        return {key: self.choice(_VALUES) for key in _KEYS if self.random() < 0.7}

    def container_ports(self):
        protocols = self.sample(self.protocols[:2], 2)
        return [
            {"name": name, "protocol": protocol, "containerPort": self.choice(PORTS)}
            for name, protocol in zip(("web", "dns"), protocols, strict=True)
            if self.random() < 0.7
        ]

    def selector(self):
        selector = {}
        if self.random() < 0.35:
            selector["matchLabels"] = {self.choice(_KEYS): self.choice(_VALUES)}
        if self.random() < 0.4:
            selector["matchExpressions"] = self.some(self._expression, 2, 1)
        return selector

    def policy(self):
        spec = {"podSelector": self.selector()}
        for direction, side in (("ingress", "from"), ("egress", "to")):
            if self.random() < 0.7:
                spec[direction] = self.some(lambda side=side: self._rule(side), 2)
        if self.random() < 0.7:
            spec["policyTypes"] = self.choice((["Ingress"], ["Egress"], ["Ingress", "Egress"]))
        return spec

    def edited(self, spec):
        """With some of its fields from another."""
        other, mixed = self.policy(), copy.deepcopy(spec)
        for field in self.sample(("podSelector", "ingress", "egress", "policyTypes"), 2):
            if field in other:
                mixed[field] = other[field]
        return mixed

    def cluster_policy(self):
        tier = self.choice(("Admin", "Admin", "Baseline"))
        spec = {"tier": tier, "priority": self.randrange(4), "subject": self._cluster_pods()}
        for direction in self.choice((["ingress"], ["egress"], ["ingress", "egress"])):
            spec[direction] = self.some(lambda d=direction: self._cluster_rule(d), 3, 1)
        return spec

    def _cluster_rule(self, direction):
        rule = {"action": self.choice(("Accept", "Deny", "Deny", "Pass"))}
        kinds = [self._cluster_pods]
        if direction == "egress" and self.random() < 0.5:
            kinds += [lambda: {"nodes": self.selector()}]
            kinds += 2 * [lambda: {"networks": self.some(lambda: self.block()["cidr"], 2, 1)}]
        peers = self.some(lambda: self.choice(kinds)(), 2, 1)
        rule["from" if direction == "ingress" else "to"] = peers
        if self.random() < 0.5:
            rule["protocols"] = self.some(lambda: self._protocol(len(kinds) == 1), 2, 1)
        return rule

    def _cluster_pods(self):
        if self.random() < 0.5:
            return {"namespaces": self.selector()}
        return {"pods": {"namespaceSelector": self.selector(), "podSelector": self.selector()}}

    def _protocol(self, may_be_named):
        if may_be_named and self.random() < 0.3:
            return {"destinationNamedPort": self.choice(("web", "dns"))}
        number = self.choice(PORTS)
        ranged = {"start": self.choice((1, number - 1)), "end": self.choice((number, 65535))}
        port = self.choice(({"number": number}, {"range": ranged}))
        return {self.choice(self.protocols).lower(): {"destinationPort": port}}

    def _expression(self):
        operator = self.choice(("In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist"))
        values = {"values": self.sample(_VALUES, 2)} if operator.endswith("In") else {}
        return {"key": self.choice(_KEYS), "operator": operator, **values}

    def _rule(self, side):
        rule = {}
        if self.random() < 0.85:
            rule[side] = self.some(self._peer, 2, int(self.random() < 0.9))
        if self.random() < 0.6:
            rule["ports"] = self.some(self._port, 2, int(self.random() < 0.9))
        return rule

    def _peer(self):
        fields = self.choice(
            (["podSelector"], ["namespaceSelector"], ["podSelector", "namespaceSelector"], [])
        )
        return {field: self.selector() for field in fields} or {"ipBlock": self.block()}

    def block(self):
        block = self._around(self.choice(self.addresses), (0, 0.25, 0.25, 0.75, 0.9, 1))
        holes = (
            self._around(address, (0.5, 0.95, 1)) for address in self.sample(self.addresses, 4)
        )
        inside = [
            hole
            for hole in holes
            if hole.version == block.version and hole != block and hole.subnet_of(block)
        ]
        return {"cidr": str(block), "except": [str(hole) for hole in inside[: self.randint(0, 2)]]}

    def _around(self, address, shares):
        bits = 128 if ":" in address else 32
        return ip_network(f"{address}/{int(bits * self.choice(shares))}", strict=False)

    def _port(self):
        entry = {"protocol": self.choice(self.protocols)} if self.random() < 0.6 else {}
        number = self.choice(PORTS)
        ranged = {"port": number, "endPort": self.choice((number, number + 1, 65535))}
        named = {"port": self.choice(("web", "dns"))}
        return entry | self.choice(({}, {"port": number}, {"port": number}, ranged, named, named))
