import itertools
import unittest

from k8s_neutron.cli.trace import question
from k8s_neutron.runtime.outcome import NotFound, UsageError
from tests.policies.chance import PORTS
from tests.unit.cli.views import plug_all, snapshot_of
from tests.unit.handlers.network_policy.history import History
from tests.unit.harness import Harness
from tests.unit.harness.namespaces import choose_subnet
from tests.unit.harness.pods import add_labelled_pod, port_of, start_labelled_pods
from tests.unit.harness.policies import admitting, put_policy
from tests.unit.harness.security_groups import EGRESS, INGRESS
from tests.unit.harness.services import add_service


class RandomClusterTest(unittest.TestCase):
    def test_verdicts_are_the_definitions_and_a_cloud_at_rest_has_no_difference(self):
        seen = set()
        for seed in range(100):
            if seed >= 8 and "partly" in seen:  # Few clusters have such a Service.
                break
            history = History(seed)
            for _ in range(3):
                history.create_policy()
            history.rest(20)
            plug_all(history.harness)
            snapshot = snapshot_of(history.harness)
            for sender, address, protocol, number, expected in self.cases(history.cluster):
                asked = question.Question(
                    f"pod/{sender}", f"[{address}]:{number}", protocol.lower()
                )
                report = question.report(snapshot, asked)
                found = report.facts["verdict"], report.sections["differences"]
                self.assertEqual((expected, []), found, f"{seed}: {report.as_tables()}")
                seen.add(expected)
        self.assertEqual({"passes", "blocked", "partly"}, seen)

    def cases(self, oracle):
        def connects(sender, address, protocol, number):
            receiver, own = oracle.pod_at(address), sender.addresses[":" in address]
            out = oracle.expected(sender, EGRESS, address, protocol, number)
            return False not in (out, oracle.expected(receiver, INGRESS, own, protocol, number))

        words = {(True,): "passes", (False,): "blocked", (False, True): "partly"}
        for sender, receiver in itertools.product(oracle.pods, repeat=2):
            for case in itertools.product(receiver.addresses, ("TCP", "UDP"), PORTS):
                yield sender, *case, words[(connects(sender, *case),)]
        for sender, (front, backends) in itertools.product(oracle.pods, oracle.services.items()):
            ends = {connects(sender, address, "TCP", number) for address, number in backends}
            yield sender, *front, words[tuple(sorted(ends))]


class TraceTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(services=True, policies=True)
        choose_subnet(harness, "default", "pods")
        harness.kube.add("namespaces", "shop")
        add_labelled_pod(harness, "far", namespace="shop")
        self.web, self.db, _ = start_labelled_pods(harness, "web", "db", "other")
        add_service(harness, "db", [self.db])
        put_policy(harness, "db", **admitting("db", "web"))
        harness.run(30)
        plug_all(harness)

    def trace(self, *words, **more):
        report = question.report(snapshot_of(self.harness), question.Question(*words, **more))
        return report.facts["verdict"], " ".join(
            difference["message"] for difference in report.sections["differences"]
        )

    def assert_strays(self, verdict, words, *ends):
        found, difference = self.trace(*ends)
        self.assertEqual(verdict, found)
        self.assertIn(words, difference)

    def test_a_group_that_is_taken_off_a_port(self):
        self.assertEqual(("passes", ""), self.trace("pod/web", "svc/db"))
        port_of(self.harness, "db")["security_groups"] = []
        self.assert_strays("blocked", "ingress[0] of policy/default/db", "pod/web", "svc/db")

    def test_a_group_that_opens_what_the_policy_forbids(self):
        self.assertEqual(("blocked", ""), self.trace("pod/other", "pod/db:5432"))
        port_of(self.harness, "db")["security_groups"].append(self.harness.operator_groups["pods"])
        self.assert_strays("passes", "yet the cloud lets it through", "pod/other", "pod/db:5432")

    def test_a_deleted_port_member_and_router_interface(self):
        cloud = self.harness.cloud
        (pool,) = self.harness.octavia.store["pools"].values()
        pool["members"] = []
        self.assert_strays("blocked", f"nothing to {self.db} 8080", "192.0.2.1", "svc/db")
        self.assertEqual(("passes", ""), self.trace("pod/web", "svc/db"))
        network = port_of(self.harness, "far", "shop")["network_id"]
        for port in cloud.all("port", network_id=network, device_id=self.harness.router):
            cloud.remove_router_interface(self.harness.router, port["id"])
        self.assert_strays("blocked", "no working router interface", "pod/web", "pod/shop/far")
        cloud.delete("port", port_of(self.harness, "web"))
        self.assert_strays("blocked", f"No port has {self.web}", "pod/other", "pod/web")

    def test_what_cannot_be_seen_is_unknown(self):
        self.assertEqual(("unknown", ""), self.trace("pod/web", "10.0.9.9:80"))
        self.assertEqual(("unknown", ""), self.trace("192.0.2.1", "192.0.2.2"))

    def test_wrong_words_are_refused_with_what_to_write(self):
        for kind, words, ends, more in (
            (NotFound, "Did you mean shop/far", ("pod/far", "pod/db"), {}),
            (UsageError, "or KIND/NS/NAME", ("job/web", "pod/db"), {}),
            (UsageError, "1 to 65535", ("pod/web", "pod/db:70000"), {}),
            (UsageError, "1 to 65535", ("pod/web", "pod/db:٣"), {}),
            (UsageError, "no ports", ("pod/web", "pod/db:1"), {"protocol": "icmp"}),
            (UsageError, "family in common", ("pod/web", "[fd00::1]:80"), {}),
            (NotFound, "its port's name", ("vm/none", "pod/db"), {}),
        ):
            with self.subTest(ends):
                self.assertRaisesRegex(kind, words, self.trace, *ends, **more)
