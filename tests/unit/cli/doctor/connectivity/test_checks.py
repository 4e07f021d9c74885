"""What doctor --connectivity says of a sound cluster, and of each fault."""

import random
import re
import shlex
import unittest

from k8s_neutron.cli.doctor.connectivity.request import MOST_NODES, MOST_TARGETS
from k8s_neutron.cmd import flags
from k8s_neutron.runtime.outcome import Outage
from tests.unit.cli.doctor.connectivity import cluster
from tests.unit.cli.doctor.connectivity.cluster import GATEWAY, Cluster, troubles

TRAFFIC = "same-node cross-node mtu service dns api kubelet outside".split()
TAINT = [{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}]


class ChecksTest(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.cluster = Cluster()

    def lose(self, is_lost, outcome="silent"):
        usual = self.cluster.network
        self.cluster.network = lambda *probe: outcome if is_lost(*probe) else usual(*probe)

    def assert_says(self, expected, **asked):
        """The patterns of all rows that are not ok. Each trace command must be understood."""
        report = self.cluster.doctor(**asked)
        found = troubles(report)
        self.assertCountEqual(expected, found, found)
        for key, pattern in expected.items():
            self.assertRegex(found[key], pattern)
        for row in report.sections["checks"]:
            for command in re.findall("k8s-neutron (trace .*)", row["message"]):
                flags.parser().parse_args(shlex.split(command))
        self.assertEqual(not any(key.endswith("fail") for key in expected), report.is_good)
        self.assertEqual(bool(asked.get("is_kept")), bool(self.cluster.left()))
        return report

    def pod_nodes(self):
        return {body["spec"]["nodeName"] for kind, body in self.cluster.created if kind == "pods"}

    def test_a_sound_cluster_passes_each_check_in_each_family(self):
        report = self.assert_says({})
        self.assertEqual(
            "rights controller nodes pods clients probes same-node same-node cross-node cross-node "
            "mtu mtu service service dns api kubelet outside policy cleanup",
            " ".join(row["check"] for row in report.sections["checks"]),
        )
        self.assertEqual("0 failures, 0 warnings.", report.summary)

    def test_pods_without_ipv6_call_no_ipv6_address(self):
        self.cluster.families = (4,)
        self.lose(lambda node, method, to: ":" in to)
        self.assert_says({"outside skip": "no IPv6 address"}, outside=[("2001:db8::1", 80)])

    def test_a_dead_tunnel_is_not_taken_for_a_policy_or_for_the_mtu(self):
        self.lose(lambda node, method, to: to in ("n1", "n2") and to != node)
        report = self.assert_says(
            {
                "cross-node fail": r"IPv4 .* from n1 to n2 \(no answer\).*Geneve.*IPv6",
                "mtu skip": "cross-node",
                "policy skip": "would prove nothing",
            }
        )
        self.assertEqual("2 failures, 0 warnings. 2 checks skipped.", report.summary)

    def test_each_fault_fails_its_own_check(self):
        for is_lost, check, pattern in (
            (lambda n, m, to: m == "large" and n == "n2", "mtu", "MTU 1442 fails from n2 to n1"),
            (lambda n, m, to: to == "fd00:96::7", "service", "^IPv6 .* daemon on n1.*--family 6"),
            (lambda n, m, to: m == "lookup", "dns", "service/kube-system/coredns:53"),
            (lambda n, m, to: to == cluster.API, "api", "needs a route.*default/kubernetes:443"),
            (lambda n, m, to: to == "172.30.0.11", "kubelet", "firewall.* node/n1:10250"),
            (lambda n, m, to: m == "small" and to == n, "same-node", "pod_security_groups"),
        ):
            with self.subTest(check):
                self.setUp()
                self.lose(is_lost)
                self.assert_says({f"{check} fail": pattern})

    def test_whichever_probe_is_lost_some_check_is_not_ok(self):
        chance = random.Random(1)
        tried = set()
        self.lose(lambda *probe: tried.add(probe))
        self.cluster.doctor(outside=[("192.0.2.1", 80)])
        for lost in sorted(tried):
            self.setUp()
            outcome = chance.choice(["silent", "refused", "error odd", "", "nonsense"])
            self.lose(lambda *probe, lost=lost: probe == lost, outcome)
            self.assertFalse(self.cluster.doctor(outside=[("192.0.2.1", 80)]).is_good, lost)

    def test_dns_without_a_ready_endpoint(self):
        self.cluster.patch(cluster.DNS_SLICE, {"endpoints": []})
        self.lose(lambda node, method, to: method == "lookup", "refused")
        self.assert_says({"dns fail": r"on n1 \(refused\).*No DNS Service"})

    def test_a_node_that_cannot_probe_its_pod(self):
        self.cluster.is_probed = lambda node: node == "n1"
        self.assert_says({"probes fail": "show node n2"})

    def test_a_link_local_node_address_is_never_called(self):
        self.cluster.add_node("n2", address="169.254.0.9")
        self.lose(lambda node, method, to: self.assertNotIn("169.254", to))
        self.assert_says({"kubelet skip": "The Node n2"})

    def test_a_silent_gateway_proves_nothing_unless_another_node_hears_it(self):
        self.lose(lambda node, method, to: to == GATEWAY and node == "n2")
        self.assert_says({"outside fail": "fails on n2"})
        self.lose(lambda node, method, to: to == GATEWAY)
        self.assert_says({"outside warn": "may also just ignore TCP.* --outside"})

    def test_the_operators_target_must_accept_and_needs_no_cloud(self):
        self.cluster.cloud = None
        self.assert_says({}, outside=[("192.0.2.1", 443)])
        self.assert_says({"outside fail": "Nothing listens"}, outside=[(GATEWAY, 443)])
        self.lose(lambda node, method, to: method == "connect")
        self.assert_says({"outside fail": "no SNAT"}, outside=[("2001:db8::1", 443)])

    def test_without_a_known_gateway_nothing_outside_is_called(self):
        def down(*request):
            raise Outage("NeutronUnavailable", "Neutron is down.")

        self.lose(lambda node, method, to: self.assertNotEqual("connect", method))
        self.assert_says({"outside skip": "pod_router.* --outside"}, router=None)
        self.cluster.router["external_gateway_info"] = {"external_fixed_ips": [{"subnet_id": "x"}]}
        self.assert_says({"outside skip": "shows this user no gateway"})
        self.cluster.router["external_gateway_info"] = None
        self.assert_says({"outside skip": "no external network"})
        self.cluster.cloud.before_request = down
        self.assert_says({"outside skip": "Neutron is down"})

    def test_a_policy_passes_only_if_it_blocks_beside_an_allowed_peer(self):
        ages = []

        def stays(peer, address, age):
            ages.append(age)
            return peer == "allowed" or not any(ages)

        for enforces, pattern in (
            (lambda peer, address, age: True, "does not block IPv4 and IPv6.*pod/denied"),
            (lambda peer, to, age: age is None or peer == "allowed" or ":" in to, "block IPv6"),
            (lambda peer, address, age: age is None, "also blocks IPv4 and IPv6.*pod/allowed"),
            (lambda peer, address, age: peer == "allowed", "Even without a policy"),
            # The allowed peer's probe notices last that both are cut off.
            (lambda peer, to, age: age is None or (peer == "allowed" and age < 4), "also blocks"),
            # Everyone is admitted once the rule for the allowed peer is there.
            (lambda peer, to, age: age is None or peer == "allowed" or age > 2, "does not block"),
            (stays, "stays blocked"),
        ):
            with self.subTest(pattern):
                self.setUp()
                self.cluster.enforces = enforces
                self.assert_says({"policy fail": pattern})

    def test_a_slow_policy_passes_and_a_refused_one_gives_its_event(self):
        self.cluster.enforces = lambda peer, to, age: age is None or age < 30 or peer == "allowed"
        self.assert_says({})
        self.cluster.enforces = lambda peer, to, age: age is None
        self.cluster.on_tick = lambda: self.cluster.warn("only-allowed", "Quota", "Raise it.")
        self.assert_says({"policy fail": r"Quota: Raise it\. "})

    def test_kept_pods_are_named_in_the_trace_command(self):
        self.cluster.enforces = lambda peer, address, age: True
        command = "trace pod/denied pod/server-2:8080 --family 4 -n k8s-neutron-doctor-"
        self.assert_says({"policy fail": command, "cleanup warn": "kubectl delete"}, is_kept=True)

    def test_pods_that_do_not_start_skip_the_rest_and_say_why(self):
        waiting = {"waiting": {"reason": "ImagePullBackOff", "message": "no such host"}}
        no_image = {"containerStatuses": [{"name": "server", "ready": False, "state": waiting}]}
        skipped = {
            f"{check} skip": "check pods" for check in (*TRAFFIC, "clients", "probes", "policy")
        }

        def warn():
            self.cluster.warn("server-1", "PortQuotaExceeded", "Raise it.")
            self.cluster.warn("server-1", "FailedCreatePodSandBox", "No port.", "kubelet")

        for status, pattern, most_seconds in (
            (no_image, "no image: no such host.* --image", 5),
            ({"phase": "Failed", "message": "Too many pods"}, "rejected: Too many pods", 5),
            ({}, "no Neutron port in time. PortQuotaExceeded: Raise it. Check that a", 125),
        ):
            with self.subTest(pattern):
                self.setUp()
                start = self.cluster.clock()
                self.cluster.obstacle = lambda name, node, status=status: status
                self.cluster.on_tick = warn
                self.assert_says({"pods fail": pattern, **skipped})
                self.assertLess(self.cluster.clock() - start, most_seconds)

    def test_one_bad_node_does_not_keep_the_others_from_being_checked(self):
        self.cluster.add_node("n3")
        self.cluster.obstacle = lambda name, node: {} if node == "n2" else None
        self.assert_says({"pods fail": "^The pod server-2 on n2"})

    def test_a_client_without_results_leaves_no_check_ok(self):
        self.cluster.obstacle = lambda name, node: {} if name == "client-2" else None
        skipped = {f"{check} skip": "needs the check" for check in TRAFFIC}
        self.assert_says({"clients fail": "client-2 on n2", **skipped})

    def test_the_timeout_bounds_a_run_in_which_every_step_is_slow(self):
        start = self.cluster.clock()
        self.cluster.add_node("n3")
        stuck = "server-3", "client-2", "denied"
        self.cluster.obstacle = lambda name, node: {} if name in stuck else None
        self.cluster.is_probed = lambda node: False
        self.assertIn("denied on n1", troubles(self.cluster.doctor(seconds=40))["policy fail"])
        self.assertLess(self.cluster.clock() - start, 42)

    def test_nothing_is_created_without_rights_a_controller_or_a_node(self):
        for spoil, check, pattern in (
            (lambda c: c.forbidden.add(("create", "pods")), "rights", "may not create pods. Name"),
            (lambda c: c.delete(cluster.LEASE), "controller", "Start k8s-neutron-controller"),
            (lambda c: [c.add_node(n, False) for n in ("n1", "n2")], "nodes", "Not ready.*n1, n2"),
            (lambda c: [c.delete(f"/api/v1/nodes/{n}") for n in ("n1", "n2")], "nodes", "no node"),
        ):
            with self.subTest(pattern):
                spoil(broken := Cluster())
                report = broken.doctor()
                self.assertRegex(troubles(report)[f"{check} fail"], pattern)
                results = [row["result"] for row in report.sections["checks"]]
                self.assertEqual({"skip"}, set(results[results.index("fail") + 1 :]))
                self.assertEqual([], broken.created)

    def test_one_tainted_node_is_checked_as_far_as_it_can_be(self):
        self.cluster.delete("/api/v1/nodes/n2")
        self.cluster.add_node("n1", taints=TAINT)
        self.assert_says({"cross-node skip": "only one node", "mtu skip": "only one node"})

    def test_by_default_a_few_unlike_nodes_that_take_pods_are_chosen(self):
        add = self.cluster.add_node
        add("a-tainted", taints=TAINT)
        add("b-cordoned", unschedulable=True)
        add("c-idle-control-plane", False, taints=TAINT)
        add(
            "d-broken",
            False,
            taints=[{"key": "node.kubernetes.io/not-ready", "effect": "NoExecute"}],
        )
        add("n3")
        add("n4", labels={"topology.kubernetes.io/zone": "b"})
        add("n5", labels={"k8s-neutron.io/vif-driver": "nested-vlan"})
        self.assert_says({"nodes warn": "not checked: d-broken[.]"})
        self.assertEqual({"n1", "n4", "n5"}, self.pod_nodes())

    def test_named_nodes_are_used_even_if_tainted(self):
        self.cluster.add_node("cp", taints=TAINT)
        self.cluster.add_node("down", False)
        self.assert_says({"nodes fail": "not checked: down"}, nodes=["cp", "down", "n2"])
        self.assertEqual({"cp", "n2"}, self.pod_nodes())
        self.assertIn("no node n9", troubles(self.cluster.doctor(nodes=["n1", "n9"]))["nodes fail"])

    def test_the_largest_run_fits_a_termination_message(self):
        nodes = [f"n{number}" for number in range(MOST_NODES)]
        for node in nodes:
            self.cluster.add_node(node)
        self.assert_says(
            {}, nodes=nodes, outside=[("192.0.2.1", p + 1) for p in range(MOST_TARGETS)]
        )
        pods = (body for kind, body in self.cluster.created if kind == "pods")
        most_probes = max(len(pod["spec"]["containers"][0]["args"]) // 3 for pod in pods)
        self.assertLess(most_probes * 71, 4096)  # The client cuts each line to 70 bytes.
