"""The compiler's output, read as Neutron reads rules, against ClusterNetworkPolicy's definition."""

import os
import unittest
from collections import Counter

from k8s_neutron.kube.cluster_policy import ClusterPolicy
from k8s_neutron.policy.cluster.address_space import NodeLabels, PodRanges
from k8s_neutron.policy.cluster.vm_addresses import BESIDE_PODS
from k8s_neutron.policy.ranges import Ranges
from tests.policies import firewall
from tests.unit.policy.random_cluster import STRANGERS
from tests.unit.policy.trial import Trial, assert_follows_changes

CLUSTERS = int(os.environ.get("K8S_NEUTRON_POLICY_CLUSTERS", 2000)) // 8

# The namespaces x and y have subnets of their own. The pods of z are on the shared one.
_PREFIXES = {"x": ("10.1.1.", "fd01:1::"), "y": ("10.1.2.", "fd01:2::"), "z": ("10.0.0.", "fd00::")}
_RANGES = PodRanges(
    Ranges.of(["10.1.0.0/16", "fd01::/16"]), Ranges.of(["10.0.0.0/24", "fd00::/64"])
)
_VMS = frozenset({*STRANGERS[:2], "10.1.1.200", "fd01:2::c8"})


class ClusterTrial(Trial):
    def __init__(self, seed):
        super().__init__(seed)
        cluster = self.cluster
        cluster.strangers = sorted(_VMS.union(STRANGERS))
        cluster.labelled_nodes = [(self.chance.labels(), own) for own in cluster.nodes.values()]
        for key in list(cluster.policies)[self.chance.randrange(3) :]:
            del cluster.policies[key]
        self.chance.some(cluster.new_cluster_policy, 4, 1)
        self.compiler = self.compiled_afresh()

    def addresses_for(self, pod):
        return [prefix + pod.name[1:] for prefix in _PREFIXES[pod.namespace]]

    def compiled_afresh(self):
        compiler = super().compiled_afresh()
        space = compiler.address_space
        space.vms.on_other_needs = lambda: space.vms.put(BESIDE_PODS, _VMS)
        space.set_ranges(_RANGES)
        for name in "xy":
            space.set_subnets(name, (f"{_PREFIXES[name][0]}0/24", f"{_PREFIXES[name][1]}/64"))
        for number, (labels, addresses) in enumerate(self.cluster.labelled_nodes):
            space.set_node(str(number), NodeLabels(labels, tuple(addresses)))
        for name in self.cluster.cluster_policies:
            self.feed_cluster_policy(name, compiler)
        compiler.settle()
        return compiler

    def feed_cluster_policy(self, name, compiler=None):
        spec = self.cluster.cluster_policies.get(name)
        parsed = spec and ClusterPolicy.parse(
            {"metadata": {"name": name, "uid": name}, "spec": spec}
        )
        (compiler or self.compiler).set_cluster_policy(name, parsed)

    def change(self):
        policies, chance = self.cluster.cluster_policies, self.chance
        if chance.random() < 0.6:
            super().change()
        elif not policies or chance.random() < 0.3:
            self.feed_cluster_policy(self.cluster.new_cluster_policy())
        else:
            spec = policies.pop(name := chance.choice(sorted(policies)))
            if chance.random() < 0.7:
                policies[name] = spec | dict(
                    chance.sample(sorted(chance.cluster_policy().items()), 2)
                )
            self.feed_cluster_policy(name)


def tenancy(tenants, has_address_groups):
    """Return the compiler for the manual's example, with a pod for each of so many tenants."""
    trial = ClusterTrial(1 if has_address_groups else 0)
    cluster, compiler = trial.cluster, trial.compiler
    cluster.policies, cluster.pods, cluster.namespaces = {}, [], {}
    any_tenant = {"namespaces": {"matchExpressions": [{"key": "tenant", "operator": "Exists"}]}}
    denial = {"subject": any_tenant, "ingress": [{"action": "Deny", "from": [any_tenant]}]}
    cluster.cluster_policies = {"apart": {"tier": "Admin", "priority": 20} | denial}
    for number in range(tenants):
        own = {"namespaces": {"matchLabels": {"tenant": f"t{number}"}}}
        spec = {"subject": own, "ingress": [{"action": "Pass", "from": [own]}]}
        cluster.cluster_policies[f"t{number}"] = {"tier": "Admin", "priority": 10} | spec
    trial.compiler = compiler = trial.compiled_afresh()
    for number in range(2 * tenants):  # Every other namespace is no tenant's.
        name, pod = f"n{number}", cluster.new_pod()
        compiler.set_namespace(name, {} if number % 2 else {"tenant": f"t{number // 2}"})
        compiler.address_space.set_subnets(name, (f"10.1.{number + 3}.0/24",))
        pod.namespace, pod.addresses = name, [f"10.1.{number + 3}.9"]
        trial.feed_pod(pod)
    compiler.settle()
    return compiler


class ClusterPolicyTest(unittest.TestCase):
    def check(self, seed, trial, seen):
        cluster = trial.cluster
        for case, expected, got in trial.verdicts(80):
            seen[cluster.verdict(*case), expected] += 1
            if expected != got:
                policies = cluster.cluster_policies, cluster.policies
                self.fail(f"Seed {seed}: {case} should be {expected} under {policies}")

    def test_random_clusters_match_the_definition(self):
        seen = Counter()
        for seed in range(CLUSTERS):
            self.check(seed, ClusterTrial(seed), seen)
        cases = (True, True), (False, False), (None, True), (None, False)
        self.assertGreater(min(seen[case] for case in cases), CLUSTERS)

    def test_after_random_changes_they_match_it_and_a_fresh_compilation(self):
        for seed in range(-CLUSTERS // 6, 0):
            assert_follows_changes(self, seed, ClusterTrial(seed))

    def test_a_pod_that_the_rules_do_not_know_yet_gets_nothing_that_is_denied(self):
        denied = 0
        for seed in range(CLUSTERS // 2):
            trial = ClusterTrial(seed)
            cluster, sets = trial.cluster, trial.compiler.desired.address_groups
            groups = {pod: trial.groups_of(pod) for pod in cluster.pods}
            newcomer = cluster.new_pod()
            newcomer.addresses = trial.addresses_for(newcomer)
            packets = [packet for packet in cluster.packets() if packet[0] in newcomer.addresses]
            for pod, own in groups.items():
                rules = [rule for group_rules in own.values() for rule in group_rules]
                for case in ((way, *packet) for way in ("ingress", "egress") for packet in packets):
                    if cluster.verdict(pod, *case) is False:
                        denied += 1

                        # At worst, the newcomer is a member of every security group.
                        def members(key, sets=sets, newcomer=newcomer):
                            return sets[key].cidrs if key in sets else newcomer.addresses

                        self.assertFalse(firewall.passes(rules, members, *case), (seed, pod, case))
        self.assertGreater(denied, CLUSTERS)

    def test_a_denial_of_one_port_keeps_ping(self):
        trial = ClusterTrial(4)
        ssh = {"tcp": {"destinationPort": {"number": 22}}}
        rule = {"action": "Deny", "from": [{"namespaces": {}}], "protocols": [ssh]}
        spec = {"tier": "Admin", "priority": 0, "subject": {"namespaces": {}}, "ingress": [rule]}
        trial.cluster.policies, trial.cluster.cluster_policies = {}, {"ssh": spec}
        trial.cluster.operator = {"pods": [{"direction": "ingress", "ethertype": "IPv6"}]}
        desired = trial.compiled_afresh().desired
        rules = [rule for group in desired.security_groups.values() for rule in group.rules]
        to_anyone = {rule[1:5] for rule in rules if not (rule.cidr or rule.address_group)}
        kept = [("tcp", 1, 21), ("tcp", 23, 65535)]
        kept += [(protocol, None, None) for protocol in ("udp", "sctp", "ipv6-icmp")]
        self.assertEqual({(6, *each) for each in kept}, to_anyone)

    def test_keeping_tenants_apart_costs_groups_and_entries_linear_in_the_namespaces(self):
        for has_address_groups in (False, True):
            sizes = []
            for tenants in (20, 40, 80):
                desired = tenancy(tenants, has_address_groups).desired
                keys = *desired.security_groups, *desired.address_groups
                sizes.append((len(keys), sum(len(desired.entries(key)) for key in keys)))
            for small, middle, large in zip(*sizes, strict=True):
                self.assertGreater(middle, small)
                self.assertLessEqual(large - middle, 2.1 * (middle - small))
