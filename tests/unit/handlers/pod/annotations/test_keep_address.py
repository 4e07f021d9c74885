import unittest

from tests.fakes.trunks import vlans_of
from tests.unit.harness import Harness
from tests.unit.harness.faults import each_write_fails
from tests.unit.harness.namespaces import choose_subnet, delete_namespace
from tests.unit.harness.nodes import add_worker_network
from tests.unit.harness.pod_annotations import (
    FLOATING,
    GROUPS,
    INWARDS,
    IP,
    KEEP,
    KEEP_SECONDS,
    add_replica,
    annotate_pod,
    floating_ip_of,
    pod_resources,
    scale_down,
)
from tests.unit.harness.pods import interface_of, port_of, report_address
from tests.unit.harness.policies import admitting, put_policy
from tests.unit.harness.security_groups import INGRESS, group_names, passes

EVERYTHING = {FLOATING: "auto", GROUPS: "label", INWARDS: "1M"}


def identity(harness):
    return [interface_of(harness, "db-0")[field] for field in ("port", "mac", "addresses")]


class KeepAddressTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True, policies=True, annotations=True)

    def start(self, *where, **more):
        add_replica(self.harness, *where, **more)
        self.harness.run(10)
        report_address(self.harness, "db-0")
        return identity(self.harness)

    def replace(self, *where, **more):
        self.harness.kube.delete_pod("db-0")
        return self.start(*where, **more)

    def test_a_port_is_closed_before_it_moves_and_opened_only_on_its_new_node(self):
        harness, states = self.harness, []
        before, port = self.start(), port_of(harness, "db-0")
        harness.cloud.after_request = lambda *_: states.append(
            (port["binding:host_id"], port["admin_state_up"])
        )
        self.assertEqual(before, self.replace("n2"))
        expected = [("n1", False), ("n2", False), ("n2", True)]
        self.assertEqual(
            expected, [state for state in dict.fromkeys(states) if state != ("n1", True)]
        )

    def test_it_waits_for_as_long_as_its_statefulset_wants_it_and_then_for_the_set_time(self):
        harness = self.harness
        self.start(annotations=EVERYTHING)
        harness.kube.delete_pod("db-0")
        for _ in range(3):
            harness.wait(minutes=1)
            harness.clock.now += KEEP_SECONDS
        self.assertEqual(
            ([], 2), (port_of(harness, "db-0")["security_groups"], len(pod_resources(harness)))
        )
        self.start(annotations=EVERYTHING)
        scale_down(harness)
        harness.wait(minutes=KEEP_SECONDS // 60 - 1)
        self.assertEqual(2, len(pod_resources(harness)))
        harness.wait(minutes=2)
        self.assertEqual([], pod_resources(harness))

    def test_the_next_pod_gets_its_own_groups(self):
        harness = self.harness
        before = self.start(annotations={GROUPS: "open"})
        put_policy(harness, "p", **admitting("db-0", "nobody"))
        self.assertEqual(before, self.replace("n2"))
        self.assertFalse(passes(harness, "db-0", INGRESS, "10.0.0.99"))

    def test_another_address_or_the_end_of_the_annotation_frees_it(self):
        harness = self.harness
        self.start()
        self.assertEqual(["10.0.9.9/16"], self.replace(annotations={IP: "10.0.9.9"})[2])
        self.assertEqual(1, len(pod_resources(harness)))
        annotate_pod(harness, "db-0", {KEEP: "false"})
        harness.kube.delete_pod("db-0")
        harness.run(10)
        self.assertEqual([], pod_resources(harness))

    def test_it_goes_at_once_with_its_namespace(self):
        harness = self.harness
        choose_subnet(harness, "default", None)
        self.start()
        network = port_of(harness, "db-0")["network_id"]
        harness.kube.delete_pod("db-0")
        harness.run(10)
        delete_namespace(harness, "default")
        harness.wait(minutes=2)
        self.assertEqual(
            ([], []), (pod_resources(harness), harness.cloud.all("network", id=network))
        )

    def test_it_moves_between_a_hypervisor_and_a_vm(self):
        harness = self.harness
        trunk = harness.cloud.add_trunk("10.20.0.12", add_worker_network(harness))
        harness.kube.make_nested("n2", "10.20.0.12")
        harness.restart()
        before = self.start("n1")
        self.assertEqual((before, True), (self.replace("n2"), before[0] in vlans_of(trunk)))
        self.assertEqual((before, False), (self.replace("n1"), before[0] in vlans_of(trunk)))
        self.assertEqual("n1", port_of(harness, "db-0")["binding:host_id"])

    def test_any_write_may_lose_its_reply_or_be_the_last(self):
        def is_whole(harness, node):
            port = port_of(harness, "db-0")
            state = port["binding:host_id"], port["admin_state_up"], harness.cloud.limits_of(port)
            self.assertEqual((node, True, {"ingress": 1000}), state)
            self.assertEqual({"pods", "label", "public"}, group_names(harness, "db-0"))
            self.assertEqual(3, len(pod_resources(harness)))
            report_address(harness, "db-0")
            return identity(harness), floating_ip_of(harness, "db-0")

        def create(harness):
            add_replica(harness, "n1", EVERYTHING)
            return lambda: is_whole(harness, "n1")

        def move(harness):
            before = is_whole(harness, "n1")
            harness.kube.delete_pod("db-0")
            add_replica(harness, "n2", EVERYTHING)
            return lambda: self.assertEqual(before, is_whole(harness, "n2"))

        def shrink(harness):
            scale_down(harness)
            return lambda: self.assertFalse(port_of(harness, "db-0")["admin_state_up"])

        def expire(harness):
            harness.clock.now += KEEP_SECONDS
            return lambda: None

        def end(harness):
            harness.clock.now += KEEP_SECONDS  # A crash may have come before the time was stored.
            return lambda: self.assertEqual([], pod_resources(harness))

        each_write_fails(
            self,
            lambda: Harness(services=True, policies=True, annotations=True),
            [create, move, shrink, expire, end],
        )
