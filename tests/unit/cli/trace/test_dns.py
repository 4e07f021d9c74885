"""What trace says of DNS, and the names that it resolves."""

from k8s_neutron.runtime.outcome import NotFound
from tests.unit.cli.shop import OUTSIDE, ShopTest, backends_in, notes_in
from tests.unit.harness.policies import to

WEB = {"to": [to(role="web")], "ports": [{"port": 8080}]}


class DnsTest(ShopTest):
    def setUp(self):
        super().setUp()
        self.add_dns()

    def test_a_rule_for_port_53_without_udp(self):
        self.allow_client(WEB, {"ports": [{"port": 53}]})
        cause = "No egress rule of policy/default/out allows udp 53 to pod/default/b."
        report = self.trace("svc/web")
        self.assert_verdict("passes", report)
        self.assertEqual(
            "All DNS queries from pod/default/client to service/kube-system/kube-dns fail. "
            f"{cause}",
            notes_in(report),
        )
        self.assert_verdict("blocked", self.trace("web:80"), f"cannot look up the name. {cause}")

        for destination in ("svc/kube-system/kube-dns", "10.96.0.10:53"):
            report = self.trace(destination)
            self.assert_verdict("partly", report, "passes. udp 53 from pod/client to ")
            self.assertEqual({"tcp": "passes", "udp": "blocked"}, report.facts["protocols"])
            self.assertEqual(2, len(backends_in(report)))
        for destination, more in (("10.96.0.10:53", {"protocol": "tcp"}), ("10.96.0.10:TCP53", {})):
            self.assertEqual({"tcp": "passes"}, self.trace(destination, **more).facts["protocols"])

    def test_nothing_is_said_of_dns_that_works(self):
        self.allow_client(WEB, {"ports": [{"port": 53, "protocol": "UDP"}]})
        report = self.trace("web:80")
        self.assert_verdict("passes", report)
        self.assertEqual("", notes_in(report))

    def test_each_form_of_a_services_name(self):
        expected = self.trace("svc/web").sections
        for name in ("web", "Web.default", "web.default.svc", "web.default.svc.cluster.local."):
            self.assertEqual(expected, self.trace(name, namespace="default").sections, name)
        in_another = self.trace("web", "pod/default/client", namespace="kube-system")
        self.assertEqual(expected, in_another.sections)
        from_outside = self.trace("web.default.svc", OUTSIDE).sections["hops"]
        self.assertIn("service/default/web (10.96.0.5)", [hop["at"] for hop in from_outside])

    def test_other_names_are_refused(self):
        for name, words in (
            ("example.com:443", "DNS name of no Service"),
            ("web-0.web.default.svc", "must be headless"),
            ("kube-dns", "Did you mean kube-system/kube-dns"),
        ):
            self.assertRaisesRegex(NotFound, words, self.trace, name)
