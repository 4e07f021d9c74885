import contextlib
import itertools
import json
import unittest

from k8s_neutron.cni.bridge_resources import PREFIX, BridgeResources
from k8s_neutron.cni.executable import CniError
from k8s_neutron.cni.network_status import ANNOTATION
from k8s_neutron.kube.client import KubeError
from k8s_neutron.runtime.outcome import Outage
from tests.fakes.clock import Clock
from tests.fakes.kube import FakeKube
from tests.fakes.vif_drivers import Crash
from tests.unit import samples
from tests.unit.cni.node import Node
from tests.unit.harness import Harness
from tests.unit.harness.pods import offer_storage
from tests.unit.samples import ON_BRIDGE, ON_STORAGE, asking

DEFINITIONS = {
    "storage": ON_STORAGE,
    "bridge": ON_BRIDGE,
    "missing": ON_BRIDGE | {"bridge": "br2"},
    "shut": ON_BRIDGE | {"vlan": 5},
    "foreign": {"type": "macvlan"},
}


class ExtrasTest(unittest.TestCase):
    def node(self, wishes="storage, bridge, storage"):
        harness = Harness()
        offer_storage(harness)
        harness.restart()
        for name, config in DEFINITIONS.items():
            harness.kube.define(name, config)
            harness.kube.define(name, config, "other")
        return Node(samples.folder(self), harness=harness, annotations=asking(wishes))

    def attached(self, node):
        return sorted(sandbox.ifname for sandbox in node.drivers.devices.values()), len(
            node.ovs.attached
        )

    def assert_clean(self, node):
        left = node.drivers.devices, node.drivers.rows, node.ovs.attached
        self.assertEqual((({}, {}, {}), []), (left, list(node.folder.rglob("*.json"))))

    def status(self, node):
        return json.loads(
            node.harness.kube.pod("a")["metadata"]["annotations"].get(ANNOTATION, "[]")
        )

    def test_they_come_with_the_first_interface_and_go_with_its_del_or_gc(self):
        for command in ("DEL", "GC"):
            node = self.node()
            self.assertEqual(1, len(node.call("ADD")["ips"]))
            node.call(
                "GC", **{"cni.dev/valid-attachments": [{"containerID": "c1", "ifname": "eth0"}]}
            )
            self.assertEqual((["eth0", "net1", "net3"], 1), self.attached(node))
            node.restart()
            node.call(command, **{"cni.dev/valid-attachments": []})
            self.assert_clean(node)

    def test_a_failure_of_any_one_leaves_none(self):
        for last, words in (
            ("missing", "no bridge br2"),
            ("shut", "VLAN 5"),
            ("foreign", "Multus"),
        ):
            node = self.node(f"storage, bridge, {last}")
            self.assertRaisesRegex(CniError, f"default/{last}.*{words}", node.call, "ADD")
            self.assert_clean(node)
            self.assertEqual([], self.status(node))

    def test_a_crash_at_any_step_is_cleaned_up_or_redone(self):
        for steps in itertools.count():
            for is_retried in (False, True):
                node = self.node()
                node.drivers.steps_left = steps
                with contextlib.suppress(Crash):
                    node.call("ADD")
                has_crashed, node.drivers.steps_left = node.drivers.steps_left < 0, None
                node.restart()
                node.call("ADD", again=True) if is_retried else node.call("DEL")
                node.commands.resync()
                if is_retried:
                    self.assertEqual((["eth0", "net1", "net3"], 1), self.attached(node))
                else:
                    self.assert_clean(node)
            if not has_crashed:
                self.assertGreater(steps, 15)
                return

    def test_a_newer_sandbox_gets_them_all_and_the_older_ones_del_takes_none(self):
        node = self.node()
        for command, container in (("ADD", "c1"), ("ADD", "c2"), ("DEL", "c1")):
            node.call(command, container)
        self.assertEqual(
            ({"c2"}, (["eth0", "net1", "net3"], 1)), (node.holders(), self.attached(node))
        )

    def test_the_default_route_moves_and_the_result_and_the_status_say_so(self):
        node = self.node([{"name": "storage", "default-route": []}])
        self.assertNotIn("0.0.0.0/0", [route["dst"] for route in node.call("ADD")["routes"]])
        self.assertEqual(("net1", ("10.30.0.1",)), node.drivers.default_route)
        self.assertEqual(
            [None, ["10.30.0.1"]], [entry.get("default-route") for entry in self.status(node)]
        )

    def test_a_pod_does_not_wait_for_its_status_to_be_written(self):
        def refuse(method, path, query):
            if method == "PATCH":
                raise KubeError(403, "forbidden")

        node = self.node()
        usual, node.harness.kube.before_request = node.harness.kube.before_request, refuse
        with self.assertLogs(level="WARNING") as logs:
            node.call("ADD")
        self.assertIn("is to follow: forbidden", logs.output[0])
        node.harness.kube.before_request = usual
        node.restart()
        node.commands.resync()
        self.assertEqual(
            ["eth0", "net1", "net2", "net3"], [entry["interface"] for entry in self.status(node)]
        )

    def test_the_status_of_a_pod_with_a_successor_on_another_node_counts_as_written(self):
        def refuse(method, path, query):
            if method == "PATCH":
                raise KubeError(403, "can only update pod status for pods with spec.nodeName set")

        node = self.node()
        node.harness.kube.before_request = refuse
        with self.assertNoLogs(level="WARNING"):
            node.call("ADD")

    def test_the_configuration_can_leave_them_to_another_plugin(self):
        node = self.node("storage, foreign")
        node.call("ADD", extraInterfaces=False)
        self.assertEqual(((["eth0"], 0), []), (self.attached(node), self.status(node)))

    def test_under_multus_it_attaches_none_and_still_refuses_what_is_not_shared(self):
        multus = "IgnoreUnknown=true;IgnoreUnknown=1;"
        node = self.node("storage, foreign, other/foreign")
        node.first_arguments = multus
        node.call("ADD")
        self.assertEqual((["eth0"], 0), self.attached(node))
        node = self.node("other/bridge")
        node.first_arguments = multus
        self.assertRaisesRegex(CniError, "another namespace's", node.call, "ADD")


class BridgeResourcesTest(unittest.TestCase):
    def test_they_follow_the_bridges_and_an_outage_of_ovs_withdraws_none(self):
        kube, clock, path = FakeKube(), Clock(), "/api/v1/nodes/n1"
        bridges, others = {"br1", "br-int"}, {"cpu": "2"}
        kube.patch(path, {"status": {"capacity": others | {f"{PREFIX}old": "1k"}}})

        def exists(name):
            if not bridges:
                raise Outage("OvsUnavailable", "It is down.")
            return name in bridges

        def offered_after_a_look():
            resources.run_once()
            return kube.objects[path]["status"]["capacity"]

        resources = BridgeResources(kube, "n1", ["br1", "br2"], exists, clock)
        self.assertEqual(others | {f"{PREFIX}br1": "1k"}, offered_after_a_look())
        bridges = {"br2"}
        self.assertEqual(others | {f"{PREFIX}br2": "1k"}, offered_after_a_look())
        kube.patch(path, {"status": {"capacity": {f"{PREFIX}br2": "0"}}})
        clock.now += 60
        self.assertEqual(others | {f"{PREFIX}br2": "1k"}, offered_after_a_look())
        bridges = set()
        self.assertEqual(others | {f"{PREFIX}br2": "1k"}, offered_after_a_look())


class DeepDefinitionTest(unittest.TestCase):
    def test_a_deeply_nested_definition_is_refused_in_words_before_anything_is_made(self):
        harness = Harness()
        nested = "[" * 400 + "]" * 400
        harness.kube.define(
            "deep", f'{{"type": "ovs", "bridge": "br1", "vlan": 100, "x": {nested}}}'
        )
        node = Node(
            samples.folder(self),
            harness=harness,
            annotations={"k8s.v1.cni.cncf.io/networks": "deep"},
        )
        self.assertRaisesRegex(CniError, "net1 on default/deep: .* nested", node.call, "ADD")
        self.assertEqual({}, node.drivers.devices)
