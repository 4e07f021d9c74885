"""The command against the real controller: its request, and the names in its rows."""

import argparse
import unittest
from dataclasses import replace

from k8s_neutron.cli import drops
from k8s_neutron.cli.cluster_view import ClusterView
from k8s_neutron.cli.drops.explainer import DropExplainer
from k8s_neutron.cli.drops.packets import DroppedPacket
from k8s_neutron.cli.uninstall import cloud
from k8s_neutron.kube import drops_map
from k8s_neutron.runtime.outcome import Outage, Problem
from tests.unit.cli.drops.lines import tcp
from tests.unit.cli.views import snapshot_of
from tests.unit.harness.drops import (
    REQUEST,
    harness_with_logging,
    holder_of,
    made_for_drops,
    put_request,
)
from tests.unit.harness.pods import port_of, report_address, start_labelled_pods
from tests.unit.harness.policies import admitting, put_cluster_policy, put_policy


def fail(*request):
    raise Outage("KubernetesUnavailable", "The API server is down.")


class CommandTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = harness_with_logging()
        self.web, self.db = start_labelled_pods(harness, "web", "db")
        for name in ("web", "db"):
            report_address(harness, name)
        self.explainer = DropExplainer(harness.kube, harness.clock)

    def row(self, answer, *packet):
        packet = DroppedPacket.parse(tcp(*packet, mac=port_of(self.harness, "db")["mac_address"]))
        return self.explainer.explain(packet, packet.port_among(answer.ports), answer.vms)

    def test_rows_name_pods_vms_and_the_policies_of_the_moment(self):
        harness = self.harness
        vm = harness.cloud.add("port", name="legacy", device_owner="compute:nova")
        vm_address = vm["fixed_ips"][0]["ip_address"]
        put_policy(harness, "guard", **admitting("db", "nobody"))
        answer = put_request(harness)
        self.assertEqual(
            f"pod/default/web ({self.web}) -> pod/default/db ({self.db})  tcp 80  ingress: "
            "no ingress rule of policy/default/guard allows tcp 80 from pod/default/web",
            str(self.row(answer, "to", self.web, self.db)),
        )
        self.assertEqual("vm/legacy", self.row(answer, "to", vm_address, self.db).source)
        outward = self.row(answer, "from", self.db, "192.0.2.1")
        self.assertEqual(("pod/default/db", "192.0.2.1"), (outward.source, outward.destination))
        self.assertIn("no policy decides", outward.why)
        put_policy(harness, "guard", **admitting("db", "web"))
        harness.run(3)
        self.assertIn("allows it, yet", self.row(answer, "to", self.web, self.db).why)
        denial = {"name": "walls", "action": "Deny", "from": [{"namespaces": {}}]}
        put_cluster_policy(harness, "platform", ingress=[denial])
        harness.run(3)
        why = self.row(answer, "to", self.web, self.db).why
        self.assertRegex(why, "walls.* of .*/platform, in the Admin tier, denies tcp 80")

    def test_a_drop_is_shown_by_address_while_the_api_server_is_down(self):
        answer = put_request(self.harness)
        self.harness.kube.before_request = fail
        row = self.row(answer, "to", self.web, self.db)
        self.assertEqual((self.web, self.db), (row.source, row.destination))

    def test_logging_is_on_for_as_long_as_the_request_is_held_and_only_one_is(self):
        harness, holder = self.harness, holder_of(self.harness)
        with holder:
            self.assertEqual(2, len(holder.await_answer().ports))
            for _ in range(40):
                harness.run(3)
                holder.keep()
            second = holder_of(harness, replace(REQUEST, id="f" * 16))
            with self.assertRaisesRegex(Problem, "namespace/default on n1"), second:
                pass
            self.assertEqual(2, len(harness.cloud.logged_ports()))
        self.assertEqual([], made_for_drops(harness))

    def test_the_command_ends_with_a_refusal_or_without_a_controller(self):
        self.harness.cloud.may_create_logs = False
        for words in ("policy.d", "has not answered"):
            holder = holder_of(self.harness)
            with self.assertRaisesRegex(Problem, words), holder:
                holder.await_answer()
            self.assertIsNone(drops_map.read(self.harness.kube).request)
            self.harness.run()
            self.harness.controllers.pop("drop-log", None)

    def test_a_command_that_was_suspended_leaves_its_successors_request_alone(self):
        holder, successor = holder_of(self.harness), replace(REQUEST, id="f" * 16)
        with self.assertRaisesRegex(Problem, "has expired"), holder:
            holder.await_answer()
            self.harness.run(75)
            put_request(self.harness, successor)
            holder.keep()
        self.assertEqual(successor, drops_map.read(self.harness.kube).request)

    def test_a_request_that_could_show_nothing_is_refused(self):
        self.harness.kube.add_pod("host", hostNetwork=True)
        for what, name, node, words in (
            ("service", "web", "n1", "pod or namespace"),
            ("pod", "wbe", "n1", "no pod default/wbe"),
            ("pod", "host", "n1", "has no port"),
            ("pod", "web", "n2", "Run this on n1"),
            ("ns", "default", "n2", "Run this on n1"),
            ("ns", "default", "laptop", "add --node"),
        ):
            args = argparse.Namespace(what=what, name=name, namespace="default", existing_log=False)
            with self.assertRaisesRegex(Problem, words):
                drops.request_for(ClusterView(self.harness.kube), args, node)

    def test_uninstall_removes_our_group_and_log_and_no_other_log(self):
        harness = self.harness
        put_request(harness)
        made_for_drops(harness)[1]["enabled"] = False  # Neutron then keeps it without its group.
        foreign = harness.cloud.add("log", resource_id=None, enabled=True)
        for step in cloud.plan(snapshot_of(harness).cloud, harness.settings, lambda seconds: None):
            step.run()
        self.assertEqual(([], [foreign]), (made_for_drops(harness), harness.cloud.all("log")))
