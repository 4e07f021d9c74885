import contextlib
import unittest
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from k8s_neutron.config.pods import HostMap
from k8s_neutron.kube.cluster import CONFIG_MAPS, PUBLIC_KEYS, SECRETS, SIGNING_KEY
from k8s_neutron.kube.pod import VIF_ANNOTATION
from k8s_neutron.runtime.outcome import Outage
from tests.unit.harness import Harness
from tests.unit.harness.events import event_reasons
from tests.unit.harness.pods import interface_of, report_address
from tests.unit.harness.requests import neutron_writes

MIRROR = {"kubernetes.io/config.mirror": "0123456789abcdef0123456789abcdef"}
ACTIONS = "toggle toggle toggle finish deface restart resync forget run run work".split()
STEPS = st.tuples(st.sampled_from(ACTIONS), st.sampled_from("abcd"))


class PodReconcilerTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness()
        self.kube, self.cloud = self.harness.kube, self.harness.cloud

    def start_pod(self, name="a", **more):
        self.kube.add_pod(name, **more)
        self.harness.run()
        return self.cloud.ports[-1]

    @settings(max_examples=60)
    @given(st.lists(STEPS, min_size=10, max_size=40), st.randoms(use_true_random=False))
    def test_any_history_with_faults_ends_with_one_port_for_each_pod(self, steps, random):
        self.setUp()
        harness, pods, finished, promised = self.harness, {}, set(), {}
        vm = self.cloud.add("port", name="default/a", device_owner="compute:nova")
        chance = random.choice([0, 0.1, 0.3])

        def fault(*_):
            if random.random() < chance:
                raise Outage("Away", "away")

        self.cloud.before_request = self.cloud.after_request = self.kube.before_request = fault
        for action, name in steps:
            if action == "toggle" and pods.pop(name, None):
                self.kube.delete_pod(name)
            elif action == "toggle":
                pods[name] = self.kube.add_pod(name)
            elif action == "finish" and name in pods:
                self.kube.change_pod(name, {"status": {"phase": "Succeeded"}})
                finished.add(pods[name])
            elif action == "deface" and name in pods:
                self.kube.change_pod(name, {"metadata": {"annotations": {VIF_ANNOTATION: None}}})
            elif action == "forget":
                self.kube.forget_history()
            elif action in ("restart", "resync", "run", "work"):
                with contextlib.suppress(Outage):
                    getattr(harness, action)()
            for pod_name, uid in pods.items():
                if uid not in finished and (interface := interface_of(harness, pod_name)):
                    self.assertEqual(promised.setdefault(uid, interface["port"]), interface["port"])
                    self.assertIn(interface["port"], self.cloud.store["port"])

        chance = 0
        harness.run(30)  # A finished pod's port waits for a pod that starts after a long backoff.
        wanted = {
            interface_of(harness, name)["port"]: f"pod:{uid}"
            for name, uid in pods.items()
            if uid not in finished
        }
        present = {port["id"]: port["device_id"] for port in self.cloud.ports}
        self.assertEqual({vm["id"]: "", **wanted}, present)

    def test_only_the_port_of_a_pod_that_kubelet_has_stopped_waits_for_starting_pods(self):
        stopped, forced = self.start_pod("stopped"), self.start_pod("forced")
        self.kube.add_pod("starting")
        self.harness.run(1)
        self.kube.change_pod("stopped", {"status": {"phase": "Failed"}})
        self.harness.run(1)
        for name in ("stopped", "forced"):
            self.kube.delete_pod(name)
        self.harness.run(1)
        self.assertEqual((True, False), (stopped in self.cloud.ports, forced in self.cloud.ports))
        report_address(self.harness, "starting")
        self.harness.run(2)
        self.assertNotIn(stopped, self.cloud.ports)

    def test_a_steady_state_writes_nothing(self):
        self.start_pod()
        self.harness.run(6)  # Tags wait for the pod to start.
        writes = self.kube.writes
        self.harness.restart()
        self.cloud.requests.clear()
        self.harness.run()
        self.harness.resync()
        self.assertEqual(([], writes), (neutron_writes(self.harness), self.kube.writes))

    def test_a_port_that_another_controller_has_just_made_is_not_collected(self):
        first = self.harness.app
        self.harness.restart()
        lagging, self.harness.app = self.harness.app, first
        port = self.start_pod()
        self.harness.app = lagging
        lagging.resync()
        self.harness.clock.now += 1
        self.harness.work()
        self.assertEqual([port], self.cloud.ports)

    def test_a_port_made_while_the_resync_lists_is_not_forgotten(self):
        def start_pod_once(method, path):
            if path == "ports":
                self.cloud.after_request = lambda *_: None
                self.start_pod()

        self.cloud.after_request = start_pod_once
        self.harness.app.resync()
        self.kube.delete_pod("a")
        self.harness.run()
        self.assertEqual([], self.cloud.ports)

    def test_of_duplicates_the_one_that_the_pod_runs_on_stays(self):
        older = self.start_pod()
        used = self.cloud.add("port", description=older["description"])
        status = {"podIPs": [{"ip": used["fixed_ips"][0]["ip_address"]}]}
        self.kube.change_pod("a", {"status": status})
        self.harness.run()
        self.harness.resync()
        self.assertEqual(
            ([used], used["id"]), (self.cloud.ports, interface_of(self.harness, "a")["port"])
        )

    def test_a_port_whose_mark_was_removed_is_not_deleted(self):
        port = self.start_pod()
        port["description"] = "kept by the operator"
        self.kube.delete_pod("a")
        self.harness.run()
        self.assertEqual([port], self.cloud.ports)

    def test_a_terminating_pod_keeps_its_port_but_gets_no_new_one(self):
        port = self.start_pod()
        self.kube.add_pod("b")
        for name in "ab":
            self.kube.change_pod(name, {"metadata": {"deletionTimestamp": "now"}})
        self.harness.run()
        self.assertEqual([port], self.cloud.ports)

    def test_a_pod_that_starts_on_another_cni_after_all_is_told(self):
        self.start_pod()
        self.kube.change_pod("a", {"status": {"podIPs": [{"ip": "192.0.2.1"}]}})
        self.harness.run()
        self.assertEqual(["ForeignAddress"], event_reasons(self.harness))

    def test_a_corrected_host_map_moves_the_ports_of_waiting_pods_only(self):
        waiting, running = self.start_pod("a"), self.start_pod("b")
        address = running["fixed_ips"][0]["ip_address"]
        self.kube.change_pod("b", {"status": {"podIPs": [{"ip": address}]}})
        running["status"] = "ACTIVE"
        self.harness.pod_settings = replace(
            self.harness.pod_settings, host_map=HostMap({"n1": "cmp1"})
        )
        self.harness.restart()
        self.harness.run()
        self.assertEqual(["cmp1", "n1"], [port["binding:host_id"] for port in (waiting, running)])

    def test_tags_of_others_stay(self):
        port = self.start_pod()
        self.harness.run(6)
        port["tags"] = ["theirs"]
        self.harness.resync()
        self.assertLessEqual({"theirs", "k8s-neutron"}, set(port["tags"]))

    def test_without_ovn_the_annotation_tells_when_the_port_is_active(self):
        self.cloud.details = {"bound_drivers": {"0": "openvswitch"}}
        port = self.start_pod()
        self.harness.run(60)
        self.assertFalse(interface_of(self.harness, "a")["active"])
        port["status"] = "ACTIVE"
        self.harness.run(3)
        self.assertTrue(interface_of(self.harness, "a")["active"])
        self.assertEqual(0, len(self.harness.app.manager.queue("pod")))

    def test_a_subnet_made_anew_under_its_name_is_found(self):
        old = self.cloud.store["subnet"].pop(self.cloud.subnet["id"])
        self.cloud.subnet = self.cloud.add("subnet", name="pods", network_id=old["network_id"])
        self.assertEqual(self.cloud.subnet["id"], self.start_pod()["fixed_ips"][0]["subnet_id"])
        self.assertEqual(["NeutronRefused"], event_reasons(self.harness))

    def test_lost_key_objects_come_back_with_the_same_key(self):
        self.start_pod()
        signed = self.kube.pod("a")
        paths = (f"{SECRETS}/{SIGNING_KEY}", f"{CONFIG_MAPS}/{PUBLIC_KEYS}")
        before = [self.kube.objects[path]["data"] for path in paths]
        self.kube.delete(paths[0])
        self.kube.patch(paths[1], {"data": {"v1.intruder": "x"}})
        self.harness.resync()
        self.assertEqual(before, [self.kube.objects[path]["data"] for path in paths])
        self.assertEqual(signed, self.kube.pod("a"))

    def test_a_static_pods_port_goes_only_once_it_is_unplugged_or_its_node_is_gone(self):
        for end in (
            lambda: self.cloud.ports[0].update(status="DOWN"),
            lambda: self.kube.delete("/api/v1/nodes/n1"),
        ):
            self.start_pod(annotations=MIRROR)["status"] = "ACTIVE"
            self.kube.delete_pod("a")
            self.harness.restart()
            self.harness.run(60)
            self.assertEqual(1, len(self.cloud.ports))
            end()
            self.harness.run(10)
            self.assertEqual([], self.cloud.ports)

    def test_a_new_mirror_gets_the_port_and_an_impostor_does_not(self):
        port = self.start_pod(annotations=MIRROR)
        self.kube.delete_pod("a")
        self.start_pod("impostor", annotations=MIRROR)
        self.start_pod(annotations=MIRROR)
        self.assertEqual(port["id"], interface_of(self.harness, "a")["port"])
        self.assertNotEqual(port["id"], interface_of(self.harness, "impostor")["port"])
