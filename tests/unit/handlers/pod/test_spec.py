"""The choice of a pod's port, and of what has to happen to it first."""

import unittest
from dataclasses import replace

from k8s_neutron.cloud.neutron.port_binder import Binding
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.handlers.pod import spec
from k8s_neutron.handlers.pod.spec import Action, PodSpec
from k8s_neutron.kube.pod import Pod
from k8s_neutron.vif.model import Interface


def port_at(number, **changes):
    port = Port(
        id=f"port-{number}",
        owner="uid",
        name="default/a",
        network_id="network",
        mac=f"fa:16:3e:00:00:0{number}",
        addresses=(("subnet", f"10.0.0.{number}"),),
        active=False,
        binding=Binding("n1", "ovs"),
    )
    return replace(port, **changes)


FIRST, SECOND = port_at(1), port_at(2)
ANNOTATED = Interface(
    name="eth0",
    kind="ovs",
    port=FIRST.id,
    mac=FIRST.mac,
    mtu=1500,
    addresses=("10.0.0.1/24",),
    routes=(),
    bridge="br-int",
    datapath=None,
    liveness="ovn-installed",
)
STARTING = Pod("default", "a", "uid", "n1")
RUNNING = replace(STARTING, addresses=("10.0.0.1",))
ELSEWHERE = replace(STARTING, addresses=("10.0.0.2",))
ENDING = replace(RUNNING, terminating=True)


class WithoutAnnotationTest(unittest.TestCase):
    def test_only_a_starting_pod_gets_a_new_port(self):
        self.assertEqual(PodSpec(Action.ALLOCATE), spec.plan(STARTING, (), None))
        for pod in (RUNNING, ENDING, replace(STARTING, terminating=True)):
            self.assertEqual(PodSpec(Action.NOTHING), spec.plan(pod, (), None))

    def test_the_oldest_port_is_used_unless_another_is_active(self):
        self.assertEqual(PodSpec(Action.USE, FIRST), spec.plan(STARTING, (FIRST, SECOND), None))
        active = port_at(2, active=True)
        self.assertEqual(PodSpec(Action.USE, active), spec.plan(STARTING, (FIRST, active), None))

    def test_the_port_that_the_pod_runs_on_wins_over_an_active_one(self):
        ports = port_at(1, active=True), SECOND
        self.assertEqual(PodSpec(Action.USE, SECOND), spec.plan(ELSEWHERE, ports, None))


class WithAnnotationTest(unittest.TestCase):
    def test_the_annotated_port_is_repaired_whatever_was_edited(self):
        edited = port_at(3, id=FIRST.id)
        for pod in (STARTING, RUNNING):
            desired = spec.plan(pod, (port_at(2, active=True), edited), ANNOTATED)
            self.assertEqual(PodSpec(Action.REPAIR, edited), desired)

    def test_the_port_that_the_pod_runs_on_wins_over_the_annotated_one(self):
        desired = spec.plan(ELSEWHERE, (FIRST, SECOND), ANNOTATED)
        self.assertEqual(PodSpec(Action.USE, SECOND), desired)

    def test_a_lost_port_is_restored_even_if_there_is_one_with_another_mac(self):
        for pod in (STARTING, RUNNING):
            for ports in ((), (SECOND,)):
                self.assertEqual(PodSpec(Action.RESTORE), spec.plan(pod, ports, ANNOTATED))

    def test_a_restored_port_is_known_by_its_mac(self):
        restored = port_at(1, id="restored")
        desired = spec.plan(STARTING, (SECOND, restored), ANNOTATED)
        self.assertEqual(PodSpec(Action.USE, restored), desired)

    def test_nothing_is_restored_or_repaired_for_a_pod_that_is_ending(self):
        self.assertEqual(PodSpec(Action.NOTHING), spec.plan(ENDING, (), ANNOTATED))
        self.assertEqual(PodSpec(Action.USE, FIRST), spec.plan(ENDING, (FIRST,), ANNOTATED))


class OutdatedKeyTest(unittest.TestCase):
    def plan(self, pod, *ports):
        return spec.plan(pod, ports, ANNOTATED, is_key_outdated=True)

    def test_the_annotation_is_believed_if_kubelet_reports_the_same_addresses(self):
        self.assertEqual(PodSpec(Action.RESTORE), self.plan(RUNNING))
        self.assertEqual(PodSpec(Action.REPAIR, FIRST), self.plan(RUNNING, FIRST))

    def test_a_starting_pod_without_a_port_waits_for_kubelet(self):
        self.assertEqual(PodSpec(Action.AWAIT_KUBELET), self.plan(STARTING))

    def test_no_port_gets_addresses_that_kubelet_does_not_confirm(self):
        self.assertEqual(PodSpec(Action.NOTHING), self.plan(ELSEWHERE))
        for pod in (STARTING, ELSEWHERE):
            self.assertEqual(PodSpec(Action.USE, FIRST), self.plan(pod, FIRST))


class PortStateTest(unittest.TestCase):
    def test_a_port_moves_to_another_host_only_before_the_pod_runs(self):
        self.assertFalse(spec.needs_binding(STARTING, FIRST, "n1"))
        self.assertTrue(spec.needs_binding(STARTING, FIRST, "n2"))
        self.assertFalse(spec.needs_binding(RUNNING, FIRST, "n2"))
        unbound = port_at(1, binding=Binding("n1", "binding_failed"))
        self.assertTrue(spec.needs_binding(RUNNING, unbound, "n1"))

    def test_any_drift_makes_a_port_unhealthy(self):
        self.assertTrue(spec.is_healthy(RUNNING, FIRST, ANNOTATED))
        self.assertFalse(spec.is_healthy(STARTING, FIRST, ANNOTATED))
        for changes in (
            {"is_enabled": False},
            {"mac": SECOND.mac},
            {"addresses": SECOND.addresses},
            {"binding": Binding("n1", "ovs", vlan=7)},
        ):
            self.assertFalse(spec.is_healthy(RUNNING, port_at(1, **changes), ANNOTATED), changes)
