"""trace's verdicts on random policies of both kinds, against their definition."""

import itertools
import unittest
import uuid
from collections import Counter

from k8s_neutron.cli.snapshot import SnapshotWithoutCloud
from k8s_neutron.cli.tenant_view import TenantView
from k8s_neutron.cli.trace import question
from k8s_neutron.kube import policy_status
from k8s_neutron.kube.annotation_keys import POLICY_STATUS_KEY
from k8s_neutron.kube.conditions import APPLIED
from k8s_neutron.kube.pod import pod_path
from tests.fakes.kube import FakeKube
from tests.policies.chance import NAMESPACES, Chance
from tests.unit.cli.tenant import TenantKube
from tests.unit.harness.policies import cluster_policy_path, policy_path
from tests.unit.policy.random_cluster import OPERATORS, RandomCluster


def random_cluster(chance):
    cluster = RandomCluster(chance, OPERATORS[0])
    cluster.nodes = {"n1": ["10.9.0.1"]}
    for number in range(1, 5):
        cluster.new_pod().addresses = [f"10.0.0.{number}"]
    chance.some(cluster.new_policy, 3)
    chance.some(cluster.new_cluster_policy, 3)
    return cluster


def kube_with(cluster):
    """All its policies are said to be in force."""

    def metadata(name, **more):
        return {"name": name, "uid": str(uuid.uuid4()), "generation": 1, **more}

    kube = FakeKube()
    for name, labels in cluster.namespaces.items():
        kube.add("namespaces", name, labels=labels)
    for pod in cluster.pods:
        body = {
            "metadata": metadata(pod.name, namespace=pod.namespace, labels=pod.labels),
            "spec": {"nodeName": pod.node, "containers": [{"ports": pod.ports}]},
            "status": {"podIPs": [{"ip": pod.addresses[0]}]},
        }
        kube.put(pod_path(pod.namespace, pod.name), body)
    for (namespace, name), spec in cluster.policies.items():
        own = metadata(name, namespace=namespace)
        text = policy_status.text_for(policy_status.version_of(own), APPLIED)
        own["annotations"] = {POLICY_STATUS_KEY: text}
        kube.put(policy_path(namespace, name), {"metadata": own, "spec": spec})
    for name, spec in cluster.cluster_policies.items():
        status = {"conditions": [APPLIED.condition({}, 1, 0)]}
        body = {"metadata": metadata(name), "spec": spec, "status": status}
        kube.put(cluster_policy_path(name), body)
    return kube


class IntentTest(unittest.TestCase):
    def count_verdicts(self, as_user):
        """Each verdict is the true one, or unknown."""
        counts = Counter()
        for seed in range(40):
            chance = Chance(seed)
            cluster = random_cluster(chance)
            snapshot = SnapshotWithoutCloud(
                TenantView(as_user(kube_with(cluster), chance), NAMESPACES[0])
            )
            for sender, receiver in itertools.permutations(cluster.pods, 2):
                protocol, port = chance.choice(("TCP", "UDP")), chance.choice((80, 81, 82))
                source = chance.choice((f"pod/{sender}", f"pod/{sender}", sender.addresses[0]))
                asked = question.Question(source, f"pod/{receiver}:{port}", protocol.lower())
                report = question.report(snapshot, asked)
                connects = cluster.connects(sender, receiver, 0, protocol, port)
                possible = "unknown", "allowed" if connects else "blocked"
                self.assertIn(report.facts["verdict"], possible, f"{seed}\n{report.as_tables()}")
                counts[report.facts["verdict"]] += 1
        return counts

    def test_a_user_who_reads_everything_gets_the_true_verdict(self):
        counts = self.count_verdicts(lambda kube, _: kube)
        self.assertEqual(0, counts["unknown"])
        self.assertGreater(min(counts["allowed"], counts["blocked"]), 80)

    def test_a_user_with_any_rights_gets_no_wrong_verdict(self):
        def as_user(kube, chance):
            kinds = chance.choices(("namespaces", "pods", "networkpolicies"), k=1)
            kinds += ["clusternetworkpolicies"] * (chance.random() < 0.8)
            denied = ["networkpolicies"] * (chance.random() < 0.1)
            return TenantKube(kube, chance.sample(NAMESPACES, 2), kinds, denied)

        counts = self.count_verdicts(as_user)
        self.assertGreater(min(counts[each] for each in ("allowed", "blocked", "unknown")), 30)
