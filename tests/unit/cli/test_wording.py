"""What trace and show say to an operator."""

import ast
import re
import unittest

from k8s_neutron.cli import kinds, show
from k8s_neutron.cli.trace import question
from k8s_neutron.runtime.outcome import UsageError
from tests.manual import ROOT
from tests.unit.cli.views import plug_all, snapshot_of
from tests.unit.harness import Harness
from tests.unit.harness.pods import port_of, start_labelled_pods
from tests.unit.harness.policies import admitting, put_policy, to
from tests.unit.harness.services import add_service, vip_ports

ROUTER_ADDRESS, OUTSIDE = "198.51.100.2", "192.0.2.1"


class WordingTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(services=True, policies=True)
        self.web, self.db, self.other = start_labelled_pods(harness, "web", "db", "other")
        add_service(harness, "db", [self.db], type="LoadBalancer")
        self.settle()
        (self.floating_ip,) = harness.cloud.all("floatingip")
        (router,) = harness.cloud.all("router")
        self.gateway = router["external_gateway_info"] = {
            "network_id": harness.public_network,
            "external_fixed_ips": [{"ip_address": ROUTER_ADDRESS}, {"ip_address": "2001:db8::2"}],
        }

    def settle(self):
        self.harness.run(30)
        plug_all(self.harness)

    def trace(self, source, destination):
        return question.report(snapshot_of(self.harness), question.Question(source, destination))

    def why(self, step, *ends):
        return next(hop["why"] for hop in self.trace(*ends).sections["hops"] if hop["step"] == step)

    def test_trace_names_the_outgoing_address(self):
        why = self.why("route", "pod/web", OUTSIDE)
        self.assertIn(f"leaves from the router's address {ROUTER_ADDRESS}, through SNAT", why)
        why = self.why("route", "pod/web", "2001:db8:1::1")
        self.assertRegex(why, "leaves from fd01:[0-9a-f:]+, without NAT")
        self.gateway["enable_snat"] = False
        self.assertIn(f"leaves from {self.web}, without NAT", self.why("route", "pod/web", OUTSIDE))

    def test_trace_names_a_pods_floating_ip_and_not_snat(self):
        floating_ip = self.harness.cloud.add(
            "floatingip",
            floating_network_id=self.harness.public_network,
            port_id=port_of(self.harness, "web")["id"],
            fixed_ip_address=self.web,
        )
        why = self.why("route", "pod/web", OUTSIDE)
        self.assertIn(f"leaves from the floating IP {floating_ip['floating_ip_address']}.", why)
        self.assertNotIn("SNAT", why)
        self.assertIn("without NAT", self.why("route", "pod/web", "2001:db8:1::1"))

    def test_only_a_client_outside_reaches_a_service_at_its_floating_ip(self):
        address = self.floating_ip["floating_ip_address"]
        for source, destination, front in (
            (OUTSIDE, "service/db:80", address),
            (OUTSIDE, "10.96.0.5:80", "10.96.0.5"),
            ("pod/web", "service/db:80", "10.96.0.5"),
        ):
            hops = self.trace(source, destination).sections["hops"]
            (place,) = (hop["at"] for hop in hops if hop["at"].startswith("service/"))
            self.assertEqual(f"service/default/db ({front})", place)
        by_name, by_address = (self.trace(OUTSIDE, end) for end in ("svc/db", f"{address}:80"))
        self.assertEqual(by_address.sections, by_name.sections)
        self.assertEqual("passes", by_name.facts["verdict"])

    def test_the_summary_names_the_policy_that_blocks(self):
        put_policy(self.harness, "db", **admitting("db", "web"))
        self.settle()
        self.assertEqual(
            "tcp 80 from pod/other to svc/db is blocked. "
            "No ingress rule of policy/default/db allows tcp 8080 from pod/default/other.",
            self.trace("pod/other", "svc/db").summary,
        )
        summary = self.trace("pod/web", "svc/db").summary
        self.assertEqual("tcp 80 from pod/web to svc/db passes.", summary)

    def test_the_summary_names_the_backend_that_a_client_may_not_reach(self):
        for name in ("a", "b"):
            put_policy(self.harness, name, **to(app="web"), policyTypes=["Egress"])
        self.settle()
        self.assertEqual(
            "tcp 80 from pod/web to svc/db is blocked. No egress rule of policy/default/a or "
            "policy/default/b allows tcp 8080 to pod/default/db.",
            self.trace("pod/web", "svc/db").summary,
        )

    def test_the_summary_blames_no_policy_for_a_service_without_endpoints(self):
        add_service(self.harness, "empty", [], addresses=["10.96.0.6"])
        put_policy(self.harness, "a", **to(app="web"), policyTypes=["Egress"])
        self.settle()
        summary = self.trace("pod/web", "svc/empty").summary
        self.assertRegex(summary, r"is blocked\. service/default/empty has no selector, and no ")

    def test_the_summary_names_what_else_blocks_or_cannot_be_seen(self):
        port_of(self.harness, "db")["security_groups"] = []
        self.assertIn(
            f"is blocked. No security group of pod/default/db allows tcp 80 from {self.web}.",
            self.trace("pod/web", "pod/db:80").summary,
        )
        summary = self.trace(OUTSIDE, "192.0.2.2").summary
        self.assertIn("to its end. Neither address is on a network of the cluster.", summary)

    def test_a_vip_port_looks_neither_foreign_nor_broken(self):
        (port,) = vip_ports(self.harness)
        for is_enabled in (True, False):  # The ovn provider enables the port, and amphora does not.
            port |= {"status": "DOWN", "admin_state_up": is_enabled}
            report = show.of_name(snapshot_of(self.harness), "svc", "db", "default")
            (row,) = (row for row in report.sections["resources"] if row["id"] == port["id"])
            self.assertEqual((True, ""), (row["ours"], row["status"]))
            self.assertIn("reserves the load balancer's address", row["details"])

    def test_show_lists_the_kinds_for_a_word_that_is_none(self):
        with self.assertRaises(UsageError) as caught:
            show.of_name(snapshot_of(self.harness), "cronjob", "web", "default")
        for kind in kinds.KINDS:
            self.assertIn(kind.name, str(caught.exception))


class SentenceTest(unittest.TestCase):
    def test_no_sentence_speaks_of_us(self):
        texts = [
            node.value
            for folder in ("cli", "cmd")
            for file in (ROOT / "k8s_neutron" / folder).rglob("*.py")
            for node in ast.walk(ast.parse(file.read_text()))
            if isinstance(node, ast.Constant) and " " in str(node.value)
        ]
        self.assertEqual([], [text for text in texts if re.search(r"(?i)\b(ours?|we)\b", text)])
