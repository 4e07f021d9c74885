"""trace from a pod to what a node opens, and show's list of that."""

from tests.unit.cli.shop import ShopTest, backends_in, notes_in
from tests.unit.harness.nodes import node_addresses, report_node
from tests.unit.harness.pods import add_labelled_pod
from tests.unit.harness.policies import put_cluster_policy
from tests.unit.harness.services import set_endpoints

N1, N2, CACHE = "172.30.0.1", "172.30.0.2", "169.254.25.10"


def to_block(cidr, *exceptions):
    return {"to": [{"ipBlock": {"cidr": cidr, "except": list(exceptions)}}]}


class NodeTest(ShopTest):
    def setUp(self):
        super().setUp()
        report_node(self.harness, "n1", [N1])
        report_node(self.harness, "n2", [N2])
        self.settle()

    def add_cache(self):
        ports = [{"containerPort": 53, "protocol": protocol} for protocol in ("TCP", "UDP")]
        add_labelled_pod(self.harness, "cache", ports=ports, hostNetwork=True)
        self.settle()

    def test_an_open_port_is_reached_at_the_nodes_neutron_port(self):
        for destination in (f"{N2}:10250", "node/n2:10250"):
            report = self.trace(destination)
            self.assert_verdict("passes", report)
            self.assertEqual(f"node/n2 ({N2})", report.sections["hops"][0]["at"])
            (backend,) = report.sections["backends"]
            self.assertIn(backend["address"], node_addresses(self.harness, "n2")[0])
            self.assertEqual("", notes_in(report))

    def test_a_port_that_is_not_open_is_named_however_it_is_reached(self):
        set_endpoints(self.harness, "web", [N2], ports=[("TCP80", "TCP", 22)])
        for destination in (f"{N2}:22", "svc/web"):
            report = self.trace(destination)
            self.assert_verdict("unknown", report)
            self.assertIn("not open tcp 22 to pods: it opens only tcp 10250.", notes_in(report))

    def test_a_node_port_and_a_host_port_lead_straight_to_pods(self):
        self.change_port(nodePort=30080)
        port = {"containerPort": 53, "hostPort": 5353, "protocol": "UDP"}
        add_labelled_pod(self.harness, "mapped", node="n2", ports=[port])
        self.settle()
        self.settle()  # The controller learns of the pod's address from kubelet.
        self.assertEqual(
            backends_in(self.trace("svc/web")), backends_in(self.trace("node/n2:30080"))
        )
        expected = [("pod/default/mapped", "udp", 53, "passes")]
        self.assertEqual(expected, backends_in(self.trace(f"{N2}:5353")))
        set_endpoints(self.harness, "web", [(self.a, {"ready": False})])
        self.assert_verdict("blocked", self.trace(f"{N1}:30080"), "none is ready")

    def test_an_ip_block_counts_a_nodes_port_as_its_internal_address(self):
        for rule, verdicts in (
            (to_block(f"{N2}/32"), ("blocked", "passes")),
            (to_block("0.0.0.0/0", f"{N2}/32"), ("passes", "blocked")),
        ):
            self.allow_client(rule)
            for address, verdict in zip((N1, N2), verdicts, strict=True):
                self.assert_verdict(verdict, self.trace(f"{address}:10250"))

    def test_a_dns_cache_answers_only_on_its_own_node_and_under_a_rule_for_its_address(self):
        self.add_cache()
        report = self.trace(f"{CACHE}:53")
        self.assertEqual({"tcp": "passes", "udp": "passes"}, report.facts["protocols"])
        self.assert_verdict("blocked", self.trace(f"{CACHE}:53", "pod/b"), "node opens udp 53")
        self.allow_client(to_block(f"{self.a}/32"))
        self.assertIn("to the DNS cache on node/n1 fail", notes_in(self.trace("pod/a:8080")))
        self.allow_client(to_block(f"{CACHE}/32"))
        report = self.trace(f"{CACHE}:53")
        self.assert_verdict("passes", report)
        self.assertEqual("", notes_in(report))

    def test_only_a_network_policy_or_a_rule_that_fails_closed_makes_room_for_the_own_node(self):
        def admits_always(peer):
            denial = {"name": "walls", "action": "Deny", "from": [peer]}
            put_cluster_policy(self.harness, "platform", ingress=[denial])
            self.settle()
            report = self.trace("pod/a:8080", "node/n1")
            self.assert_verdict("passes", report)
            groups = self.harness.cloud.all("security_group", name="k8s-neutron-from-node-n1")
            return bool(groups), "own node always gets in" in report.as_tables()

        self.assertEqual((False, False), admits_always({"namespaces": {}}))
        self.assertEqual((True, True), admits_always({"unknownPeer": {}}))

    def test_show_lists_the_open_ports(self):
        self.add_cache()
        own, forwarding = (min(each) for each in node_addresses(self.harness, "n1"))
        report = self.show("node", "n1")
        keys = "kind", "address", "protocol", "port", "only_on", "backends"
        rows = [tuple(row[key] for key in keys) for row in report.sections["service_table"]]
        self.assertIn(("open port", N1, "tcp", 10250, [], [f"{own}:10250"]), rows)
        self.assertIn(("DNS cache", CACHE, "udp", 53, ["n1"], [f"{forwarding}:53"]), rows)
        self.assertEqual("", report.summary)


class NewNodeTest(ShopTest):
    def test_a_node_whose_daemon_has_not_reported_opens_nothing(self):
        status = {"addresses": [{"type": "InternalIP", "address": N2}]}
        self.harness.kube.patch("/api/v1/nodes/n2", {"status": status})
        self.settle()
        self.assertIn("opens no port to pods yet", self.show("node", "n2").summary)
        self.assertIn("opens no port to pods yet", notes_in(self.trace(f"{N2}:10250")))
