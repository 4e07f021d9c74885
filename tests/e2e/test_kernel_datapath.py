"""A compute node as real ones are: with the kernel's Open vSwitch."""

from tests.e2e import lab, policy
from tests.e2e.case import thorough
from tests.e2e.guest import node_of_kind
from tests.e2e.guest_services import GuestServiceTest
from tests.e2e.pod import LABEL, SERVE
from tests.e2e.policy import pods, spec
from tools.labctl import guest_node


class KernelDatapathTest(GuestServiceTest):
    fixture = node_of_kind(guest_node.KERNEL)

    @thorough
    def test_pods_are_plugged_and_talk_to_each_other_and_to_another_node(self):
        cold, other = self.guest_pod("cold"), self.pod("other", "n2", script=SERVE)
        self.assert_talk(cold.ready(), other.ready())

        def parked():
            devices = guest_node.on(lab.GUEST, "ls", "/sys/class/net").split()
            return {device[4:] for device in devices if device.startswith("k8sw")}

        ready_made = lab.eventually("a parked port", parked)
        warm = self.guest_pod("warm").ready()
        self.assertIn(warm.port()["id"][:11], ready_made)
        self.assert_talk(warm, cold)
        datapaths = guest_node.on(lab.GUEST, "ovs-dpctl", "show")
        self.assertRegex(datapaths, rf"(?s)^system@ovs-system:.* tap{cold.port()['id'][:11]}")
        self.assert_translates(warm, other)

        policy.put(lab.NAMESPACE, "p", spec(pods(), ingress=[]))
        lab.eventually("the policy", lambda: not self.page(other, cold.ip, seconds=2))
        own = cold.port()
        cold.delete()
        self.await_no_trace_of(own)

    @thorough
    def test_a_pod_reaches_its_node_and_the_right_backends_over_tcp_and_udp(self):
        pod = self.guest_pod("pod", labels={LABEL: "", "role": "client"})
        other = self.pod("other", "n2")
        self.assert_udp_flows_follow(pod.ready())
        # The kernel's datapath reassembles a datagram before it applies a rule for one port.
        host_ip = self.assert_node_is_reached(pod, other.ready(), query_size=4000, families=2)
        self.assertIsNone(self.page(other, host_ip, 8081, seconds=3))
        self.assert_backends_are_chosen(pod)

    @thorough
    def test_a_pod_loses_no_request_while_its_backends_are_replaced(self):
        self.assert_loses_no_request(self.guest_pod("pod").ready())
