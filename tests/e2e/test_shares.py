"""The bounds on what one namespace takes of the project's quotas."""

from tests.e2e import lab, policy, traffic
from tests.e2e.case import LabTest, thorough, with_octavia
from tests.e2e.grant import NetworkGrant
from tests.e2e.pod import LABEL
from tests.e2e.policy import on, pods, rule, spec
from tests.e2e.service import port
from tools.labctl.rest import neutron

OURS = {"namespaces": [lab.NAMESPACE]}


class SharesTest(LabTest):
    def server(self):
        pod = self.pod("server", labels={LABEL: "", "role": "server"}).ready()
        self.addCleanup(traffic.Responder(pod.netns, "server", [7000, 7001]).close)
        return pod

    def await_answer(self, *way):
        lab.eventually(f"an answer at {way[1:]}", lambda: traffic.ask(*way))

    @thorough
    def test_a_pod_past_the_share_takes_no_warm_port_and_starts_when_room_comes(self):
        grant = NetworkGrant(self, "small", **OURS, shares={"ports": 2})
        grant.verdict()
        a, b = self.pod("a").ready(), self.pod("b", "n2").ready()
        lab.eventually("a warm port", lambda: lab.warm_ports(network_id=a.port()["network_id"]))
        c = self.pod("c")
        self.assertRegex(c.warning("ShareExceeded"), "which is 2.*shares.ports")
        self.assertEqual([], c.ports())
        grant.apply(**OURS, shares={"ports": 1})
        grant.verdict()
        self.restart("controller")
        lab.await_rest()
        self.assert_tcp(a.netns, b.netns, b.ip)
        grant.apply(**OURS, shares={"ports": 2})
        a.delete()
        self.assert_tcp(c.ready().netns, b.netns, b.ip)

    @thorough
    def test_by_default_a_namespace_leaves_a_port_for_another(self):
        self.configure("controller", lab.NO_WARM_PORTS)
        empty = self.namespace("empty")
        empty.network()
        lab.await_rest()
        used = len(neutron.find("port", project_id=self.project))
        self.change("quota", self.project, port=used + 3)
        self.restart("controller")
        first, _ = self.pod("a").ready(), self.pod("b").ready()
        self.assertIn("90% of the 3", self.pod("c").warning("ShareExceeded"))
        other = self.pod("other", "n2", namespace=empty.name).ready()
        self.assert_tcp(other.netns, first.netns, first.ip)

    @with_octavia
    @thorough
    def test_a_service_waits_for_its_load_balancer_and_then_for_its_floating_ip(self):
        grant = NetworkGrant(self, "small", **OURS, shares={"loadBalancers": 1, "floatingIPs": 1})
        grant.verdict()
        server, outside = self.server(), lab.netns("outside")
        exposed = {"type": "LoadBalancer", "selector": {"role": "server"}}
        first = self.service("first", [port(80)], **exposed)
        self.await_answer(outside, first.external_ip(), 80)
        second = self.service("second", [port(80)], selector=exposed["selector"])
        second.warning("ShareExceeded", "load balancers, which is 1")
        self.await_answer(server.netns, second.ip, 80)
        self.assertEqual([], second.load_balancers())
        grant.apply(**OURS, shares={"loadBalancers": 2, "floatingIPs": 0})
        second.load_balancer()
        second.change(type="LoadBalancer")
        second.warning("ShareExceeded", "floating IPs, which is 0")
        self.await_answer(outside, first.external_ip(), 80)
        grant.delete()
        self.await_answer(outside, second.external_ip(), 80)

    @thorough
    def test_a_lower_share_of_groups_and_rules_keeps_a_policy_and_refuses_the_next(self):
        server, client = self.server(), self.pod("client", "n2").ready()

        def admit(name, number):
            return policy.put(lab.NAMESPACE, name, spec(pods(role="server"), [rule(on(number))]))

        admit("first", 7000)
        lab.eventually("isolation", lambda: not traffic.ask(client.netns, server.ip, 7001))
        self.await_answer(client.netns, server.ip, 7000)
        grant = NetworkGrant(
            self, "none", **OURS, shares={"securityGroups": 0, "securityGroupRules": 0}
        )
        grant.verdict()
        self.restart("controller")
        self.assertIn("shares.securityGroups", lab.warning(admit("second", 7001), "PolicyTooLarge"))
        lab.await_rest()
        self.assertTrue(traffic.ask(client.netns, server.ip, 7000, seconds=5))
        self.assertIsNone(traffic.ask(client.netns, server.ip, 7001))
        grant.delete()
        self.await_answer(client.netns, server.ip, 7001)
