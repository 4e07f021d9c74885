"""What the rules of ipBlocks admit beside nodes and load balancers, a packet at a time."""

import itertools
import unittest
from collections import Counter
from ipaddress import ip_network

from k8s_neutron.kube.network_policy import NetworkPolicy
from k8s_neutron.policy.compiler import Compiler
from k8s_neutron.policy.limits import Limits
from k8s_neutron.policy.model import NetworkFacts, NodeFacts, PodFacts
from k8s_neutron.policy.ranges import Ranges
from tests.policies import firewall
from tests.policies.chance import Chance
from tests.policies.definition import lies_in

INTERNAL_IP = {"10.2.0.1": "172.30.0.11", "10.2.0.3": "172.30.1.12", "fd02::1": "fd30::11"}
NODES = {
    "n1": NodeFacts(("10.2.0.1", "fd02::1"), ("10.2.0.2", "fd02::2"), ("172.30.0.11", "fd30::11")),
    "n2": NodeFacts(("10.2.0.3", "fd02::3"), ("10.2.0.4", "fd02::4"), ("172.30.1.12",)),
}
DNS, NODE_SUBNET = "169.254.25.10", "10.2.0.0/24"
CLUSTER_IPS, AMPHORAE = ["10.96.0.0/16", "fd96::/112"], ["10.96.0.0/15", "fd96::/111"]
ADDRESSES = [*INTERNAL_IP, *INTERNAL_IP.values(), DNS, "10.2.0.2", "fd02::3", "203.0.113.9"]
ADDRESSES += ["10.96.0.5", "fd96::5", "10.97.0.7", "fd96::1:7"]
PORTS = None, {"protocol": "UDP"}, {"protocol": "UDP", "port": 53}, {"protocol": "TCP", "port": 80}


def compiled(spec, has_address_groups=False, node_subnets=(NODE_SUBNET,), limits=None):
    compiler = Compiler()
    ranges = map(Ranges.of, (CLUSTER_IPS, AMPHORAE, node_subnets))
    compiler.set_network(NetworkFacts(frozenset({4, 6}), has_address_groups, (), *ranges, (DNS,)))
    compiler.set_limits(limits or Limits())
    compiler.set_pod("a", PodFacts("x", "a", "n1", {}, {}, ("10.0.0.1",)))
    metadata = {"namespace": "x", "name": "p", "uid": "p"}
    compiler.set_policy("p", NetworkPolicy.parse({"metadata": metadata, "spec": spec}))
    for name, node in NODES.items():  # The nodes come last, so the policy has to follow them.
        compiler.settle()
        compiler.set_node(name, node)
        compiler.review_blocks()
    compiler.settle()
    return compiler


def rules_of(compiler):
    return compiler.desired.security_groups["group/policy-p"].rules


def passes(compiler, *packet):
    rules = [rule.fields for rule in rules_of(compiler)]
    return firewall.passes(rules, lambda key: compiler.desired.address_groups[key].cidrs, *packet)


def is_excepted(block, address):
    return any(lies_in(address, hole) for hole in block["except"])


def covers(block, address):
    return lies_in(address, block["cidr"]) and not is_excepted(block, address)


def expected(blocks, ports, direction, address, protocol, number):
    """Return the verdict that the manual describes, and the part of it that decides."""
    if ports and (ports["protocol"], ports.get("port", number)) != (protocol, number):
        return False, "port"
    is_covered = any(covers(block, address) for block in blocks)
    asks_cache = direction == "egress" and number == 53 and lies_in(address, NODE_SUBNET)
    if asks_cache and any(covers(block, DNS) for block in blocks):
        return True, "dns"
    if internal := INTERNAL_IP.get(address):
        verdict = any(
            covers(block, internal) or (covers(block, address) and not is_excepted(block, internal))
            for block in blocks
        )
        return verdict, "plain" if verdict == is_covered else "node"
    hidden = CLUSTER_IPS if direction == "egress" else AMPHORAE
    subnet = next((ip_network(cidr) for cidr in hidden if lies_in(address, cidr)), None)
    if subnet is None or not is_covered:
        return is_covered, "plain"
    family = [each for each in ADDRESSES if (":" in each) == (":" in address)]
    if all(any(covers(block, each) for block in blocks) for each in family):
        return None, "plain"  # The blocks may or may not forbid something else.
    if direction == "egress":
        return False, "egress"
    named = (ip_network(block["cidr"]) for block in blocks if covers(block, address))
    return any(cidr.subnet_of(subnet) for cidr in named), "ingress"


class BlocksTest(unittest.TestCase):
    def test_random_blocks_admit_what_the_manual_says(self):
        seen = Counter()
        for seed in range(300):
            chance = Chance(seed)
            chance.addresses = ADDRESSES
            blocks, ports = chance.some(chance.block, 3, 1), chance.choice(PORTS)
            peers, listed = [{"ipBlock": block} for block in blocks], [ports] if ports else []
            spec = {"ingress": [{"from": peers, "ports": listed}]}
            compiler = compiled(spec | {"egress": [{"to": peers, "ports": listed}]}, seed % 2 == 0)
            directions = "ingress", "egress"
            for packet in itertools.product(directions, ADDRESSES, ("TCP", "UDP"), (53, 80)):
                verdict, cause = expected(blocks, ports, *packet)
                seen[verdict, cause] += 1
                if verdict is not None and verdict != passes(compiler, *packet):
                    self.fail(f"{packet} should be {verdict} under {blocks} at {ports}")
        for case in itertools.product((True, False), ("node", "ingress")):
            self.assertGreater(seen[case], 10, case)
        self.assertGreater(min(seen[True, "dns"], seen[False, "egress"]), 10)

    def test_on_a_subnet_with_pods_only_the_nodes_are_taken_for_dns_caches(self):
        spec = {"egress": [{"to": [{"ipBlock": {"cidr": f"{DNS}/32"}}]}]}
        compiler = compiled(spec, node_subnets=())
        asked = [passes(compiler, "egress", f"10.2.0.{n}", "UDP", 53) for n in (2, 4, 5)]
        self.assertEqual([True, True, False], asked)

    def test_a_hole_costs_a_rule_for_each_bit_of_its_prefix_unless_it_is_in_an_address_group(self):
        spec = {"egress": [{"ports": [{"port": 443}]}]}
        self.assertEqual(16 + 112, len(rules_of(compiled(spec))))
        self.assertEqual(2, len(rules_of(compiled(spec, has_address_groups=True))))

    def test_where_a_hole_does_not_fit_the_policy_keeps_ipv4_and_the_widest_ranges_of_ipv6(self):
        compiler = compiled({"egress": [{"ports": [{"port": 443}]}]}, limits=Limits(rules=50))
        self.assertIn("over 50", compiler.admission.shortfall_of("p"))
        addresses = "10.97.0.7", "2001:db8::9", "fd02::1", "fd96::5"
        reached = [passes(compiler, "egress", address, "TCP", 443) for address in addresses]
        self.assertEqual([True, True, True, False], reached)
