"""A random cluster beside a compiler that is told of each change."""

from collections import Counter

from k8s_neutron.cloud.neutron.security_group_rules import SecurityGroup
from k8s_neutron.kube.network_policy import NetworkPolicy
from k8s_neutron.kube.pod import Pod
from k8s_neutron.policy.compiler import Compiler
from k8s_neutron.policy.limits import Limits
from k8s_neutron.policy.model import NetworkFacts, NodeFacts, PodFacts
from k8s_neutron.policy.ranges import Ranges
from tests.policies import firewall
from tests.policies.chance import NAMESPACES, Chance
from tests.unit.policy.random_cluster import OPERATORS, SERVICE_RANGES, RandomCluster


class Trial:
    def __init__(self, seed, limits=None):
        self.limits = limits or Limits()
        self.chance = chance = Chance(seed)
        self.cluster = cluster = RandomCluster(chance, chance.choice(OPERATORS))
        cluster.nodes = {"n1": ["10.2.0.1", "fd02::1"], "n2": ["10.2.0.3", "fd02::3"]}
        self.has_address_groups = seed % 3 != 0
        self.compiler = Compiler()
        cluster.services = {(address, "TCP", 80): [] for address in ("10.96.0.5", "fd96::5")}
        for _ in range(5):
            self.add_pod()
        chance.some(self.add_policy, 4, 1)
        self.compiler = self.compiled_afresh()

    def compiled_afresh(self):
        compiler, cluster = Compiler(), self.cluster
        raws = (
            {"id": name, "security_group_rules": [{"id": "", **rule} for rule in rules]}
            for name, rules in cluster.operator.items()
        )
        groups = tuple(map(SecurityGroup.parse, raws))
        around = frozenset({4, 6}), self.has_address_groups, groups, Ranges.of(SERVICE_RANGES)
        compiler.set_network(NetworkFacts(*around))
        compiler.set_limits(self.limits)
        for name, addresses in cluster.nodes.items():
            compiler.set_node(name, NodeFacts(tuple(addresses)))
        for name, labels in cluster.namespaces.items():
            compiler.set_namespace(name, labels)
        for key in cluster.policies:
            self.feed_policy(key, compiler)
        for pod in cluster.pods:
            self.feed_pod(pod, compiler)
        compiler.settle()
        return compiler

    def feed_pod(self, pod, compiler=None):
        metadata = {"namespace": pod.namespace, "name": pod.name, "uid": "", "labels": pod.labels}
        parsed = Pod.parse({"metadata": metadata, "spec": {"containers": [{"ports": pod.ports}]}})
        facts = pod.namespace, pod.name, pod.node, parsed.labels, parsed.named_ports
        (compiler or self.compiler).set_pod(pod.name, PodFacts(*facts, tuple(pod.addresses)))

    def feed_policy(self, key, compiler=None):
        spec = self.cluster.policies.get(key)
        raw = {"metadata": {"namespace": key[0], "name": key[1], "uid": key[1]}, "spec": spec}
        (compiler or self.compiler).set_policy(key[1], spec and NetworkPolicy.parse(raw))

    def add_pod(self):
        pod = self.cluster.new_pod()
        pod.addresses = self.addresses_for(pod)
        self.feed_pod(pod)

    def addresses_for(self, pod):
        return [f"10.0.0.{pod.name[1:]}", f"fd00::{pod.name[1:]}"]

    def delete_pod(self):
        if len(self.cluster.pods) > 2:
            pod = self.cluster.pods.pop(self.chance.randrange(len(self.cluster.pods)))
            self.compiler.set_pod(pod.name, None)

    def label_pod(self):
        pod = self.chance.choice(self.cluster.pods)
        pod.labels = self.chance.labels()
        self.feed_pod(pod)

    def label_namespace(self):
        name = self.chance.choice(NAMESPACES)
        self.cluster.namespaces[name] = self.chance.labels()
        self.compiler.set_namespace(name, self.cluster.namespaces[name])

    def add_policy(self):
        self.feed_policy(self.cluster.new_policy())

    def change_policy(self):
        policies = self.cluster.policies
        for key in self.chance.sample(sorted(policies), min(1, len(policies))):
            spec = policies.pop(key)
            if self.chance.random() < 0.7:
                policies[key] = self.chance.edited(spec)
            self.feed_policy(key)

    def change(self):
        changes = self.add_pod, self.delete_pod, self.label_pod, self.label_namespace
        changes += self.add_policy, self.change_policy, self.change_policy
        self.chance.choice(changes)()

    def groups_of(self, pod):
        """Return the compiled groups, and the operator's without a rule for an isolated side."""
        isolated, keys, _ = self.compiler.desired.ports[pod.name]
        kept = {
            name: rules
            for name, rules in self.cluster.operator.items()
            if not any(rule["direction"] in isolated for rule in rules)
        }
        ours = self.compiler.desired.security_groups
        return kept | {key: [rule.fields for rule in ours[key].rules] for key in keys}

    def verdicts(self, count):
        """Each with what was expected. Every port of a Service is among them."""
        cluster, sets = self.cluster, self.compiler.desired.address_groups
        groups = {pod: self.groups_of(pod) for pod in cluster.pods}

        def members(key):
            holders = (pod for pod in cluster.pods if key in groups[pod])
            return (
                sets[key].cidrs
                if key in sets
                else [a for holder in holders for a in holder.addresses]
            )

        choice, packets = self.chance.choice, cluster.packets()
        cases = [
            (choice(cluster.pods), choice(("ingress", "egress")), *choice(packets))
            for _ in range(count)
        ]
        cases += [(pod, "egress", *front) for pod in cluster.pods for front in cluster.services]
        for pod, *packet in cases:
            if (expected := cluster.expected(pod, *packet)) is not None:
                rules = (rule for group_rules in groups[pod].values() for rule in group_rules)
                yield (pod, *packet), expected, firewall.passes(rules, members, *packet)


def output_of(compiler):
    desired = compiler.desired
    entries = {
        key: set(desired.entries(key))
        for key in (*desired.security_groups, *desired.address_groups)
    }
    return entries | {f"pod/{key}": port for key, port in desired.ports.items()}


def assert_follows_changes(test, seed, trial):
    """After each round, the output passes the test's check, is a fresh one's, and is reported."""
    before = output_of(trial.compiler)
    for _ in range(8):
        trial.chance.some(trial.change, 2, 1)
        reported, now = trial.compiler.settle(), output_of(trial.compiler)
        test.check(seed, trial, Counter())
        test.assertEqual(output_of(trial.compiled_afresh()), now, seed)
        changed = {key for key in {*before, *now} if before.get(key) != now.get(key)}
        test.assertLessEqual(changed, set(reported), seed)
        before = now
