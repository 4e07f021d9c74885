"""A random cluster with Services, and what each pod's port has to let through in it."""

import itertools

from tests.policies import firewall
from tests.policies.chance import NAMESPACES, PORTS, PROTOCOLS
from tests.policies.definition import Cluster, Member, lies_in

SERVICE_RANGES = ("10.96.0.0/16", "fd96::/112")
STRANGERS = ["10.0.0.200", "fd00::c8", "203.0.113.9", "2001:db8::9"]  # Two VMs, and the outside.


def _rules(direction, **fields):
    return [{"direction": direction, "ethertype": f"IPv{n}", **fields} for n in (4, 6)]


def _one(direction, cidr, **fields):
    return {"direction": direction, "ethertype": "IPv4", "remote_ip_prefix": cidr, **fields}


# The operator's groups, by name. A rule's remote group is a name too.
OPERATORS = (
    {"pods": _rules("ingress") + _rules("egress")},
    {"pods": [_one("ingress", "10.0.0.0/8"), *_rules("egress")], "identity": []},
    {"in": _rules("ingress", protocol="tcp"), "out": [_one("egress", "10.0.0.0/8")]},
    {"pods": _rules("ingress", remote_group_id="pods") + _rules("egress")},
)


class RandomCluster(Cluster):
    def __init__(self, chance, operator):
        super().__init__({name: chance.labels() for name in NAMESPACES})
        self.chance, self.operator = chance, operator
        self.nodes = {}  # Their own addresses.
        self.services = {}  # Backends' addresses and ports, by cluster IP, protocol and port.
        self.strangers = STRANGERS
        self._serial = itertools.count(1)

    def new_pod(self):
        chance = self.chance
        where = chance.choice(NAMESPACES[:2] + NAMESPACES), f"p{next(self._serial)}"
        node = chance.choice(sorted(self.nodes))
        self.pods.append(Member(*where, node, chance.labels(), chance.container_ports()))
        return self.pods[-1]

    def new_policy(self):
        key = self.chance.choice(self.pods).namespace, f"policy{next(self._serial)}"
        self.chance.addresses = self.remotes()
        self.policies[key] = self.chance.policy()
        return key

    def new_cluster_policy(self):
        name = f"cluster{next(self._serial)}"
        self.chance.addresses = self.remotes()
        self.cluster_policies[name] = self.chance.cluster_policy()
        return name

    def remotes(self):
        own = (*(pod.addresses for pod in self.pods), *self.nodes.values())
        fronts = (address for address, _, _ in self.services)
        return list(dict.fromkeys(itertools.chain(*own, self.strangers, fronts)))

    def packets(self):
        return list(itertools.product(self.remotes(), PROTOCOLS, (79, *PORTS, 83)))

    def expected(self, pod, direction, remote, protocol, port):
        """None where it makes no difference."""
        if remote in pod.addresses:
            return None
        verdict = self.verdict(pod, direction, remote, protocol, port)
        if direction == "egress" and any(lies_in(remote, cidr) for cidr in SERVICE_RANGES):
            # A load balancer may deliver to any address and port of the family and the protocol.
            behind = {
                self.verdict(pod, direction, *packet)
                for packet in self.packets()
                if packet[1] == protocol and (":" in packet[0]) == (":" in remote)
            }
            if False in behind:
                return False
            if verdict or self.cluster_policies:
                return None
        if verdict is None:
            rules = itertools.chain(*self.operator.values())
            everyone = [address for pod in self.pods for address in pod.addresses]
            return firewall.passes(rules, lambda _: everyone, direction, remote, protocol, port)
        return verdict or (direction == "ingress" and remote in self.nodes[pod.node])
