"""Policies beside nodes, Services and the outside, and while things change or fail."""

import socket
import time

from tests.e2e import lab, policy, traffic
from tests.e2e.case import thorough
from tests.e2e.grid import WATCHED_PORT, GridTest, X, Y
from tests.e2e.pod import LABEL, PROBED, SERVE
from tests.e2e.policy import block, namespaces, on, pods, rule, spec
from tests.e2e.prober import ARRIVED, SILENT, Probe
from tests.e2e.service import port
from tools.labctl import layout
from tools.labctl.rest import neutron

A, B, C = (pods(pod=name) for name in "abc")
DNS = namespaces(**{"kubernetes.io/metadata.name": "kube-system"}), on(53, "UDP"), on(53)
OUTSIDE = layout.OUTSIDE_ADDRESSES[0].partition("/")[0]


def ours(kind):
    return [
        resource for resource in neutron.find(kind) if "purpose=policy" in resource["description"]
    ]


def addresses_in_sets():
    return {
        cidr.partition("/")[0] for group in ours("address_group") for cidr in group["addresses"]
    }


class PolicyTrafficTest(GridTest):
    def setUp(self):
        super().setUp()
        self.a, self.b, self.c = (self.grid.pod(X, name) for name in "abc")
        self.stranger = self.grid.pod(Y, "a")

    def to(self, receiver, sender, protocol="TCP", number=80, family=0):
        return Probe(str(sender), receiver.addresses[family], protocol, number)

    def test_a_new_pod_is_isolated_from_its_first_packet_and_leaves_the_sets_before_its_port(self):
        new = pods(role="new")
        with traffic.socket_in(self.grid.running[self.b].netns, kind=socket.SOCK_DGRAM) as listener:
            listener.bind(("", 69))
            policy.put(X, "new", spec(new, ingress=[], egress=[rule(*DNS), rule(C)]))
            policy.put(X, "c", spec(C, ingress=[rule(new)]))
            send = f"timeout 1 tftp -g -r first {self.b.addresses[0]}"
            how = {"labels": {LABEL: "", "role": "new"}, "dnsPolicy": "ClusterFirst"}
            pod = self.pod("new", "n2", script=f"{send}; {SERVE}", container=PROBED, **how).ready()
            listener.setblocking(False)
            self.assertRaises(BlockingIOError, listener.recv, 100)
            self.assertIn(
                "10.96.0.1", pod.run("nslookup", "-type=a", "kubernetes.default.svc.cluster.local.")
            )
            self.assert_reaches(pod, self.c.addresses[0])

            policy.put(X, "new", spec(new, egress=[rule(B)]))
            lab.eventually("the same packet to arrive", lambda: self._hears(pod, send, listener))

        addresses = set(pod.ips)
        self.assertLessEqual(addresses, addresses_in_sets())
        pod.port()
        pod.delete("--wait=false")
        lab.eventually("its port to go", lambda: not pod.ports(), pause=0.02)
        self.assertEqual(set(), addresses & addresses_in_sets())

    def _hears(self, pod, command, listener):
        pod.run("sh", "-c", f"{command}; true")
        try:
            return b"first" in listener.recv(100)
        except BlockingIOError:
            return False

    def test_only_its_own_node_gets_in_for_free_and_an_exposed_service_opens_nothing(self):
        a, other = self.a, next(node for node in layout.NODES if node != self.a.node)
        service = self.service("open", [port(80, 80)], selector={"pod": "a"}, type="LoadBalancer")
        node_port = service.read()["spec"]["ports"][0]["nodePort"]
        floating = Probe("outside", service.external_ip(), "TCP", 80)
        forwarded = Probe(other, layout.ADDRESS[a.node], "TCP", node_port)
        own = [self.to(a, a.node, family=family) for family in (0, 1)]
        probes = [
            floating,
            forwarded,
            *own,
            *(self.to(a, other, family=family) for family in (0, 1)),
        ]
        self.assert_probes(dict.fromkeys(probes, True))
        policy.put(X, "a", spec(A, ingress=[]))
        policy.put(X, "b", spec(B, egress=[rule(A)]))
        policy.put(X, "c", spec(C, egress=[rule(block(layout.EXTERNAL_RANGE))]))
        self.assert_probes({probe: probe in own for probe in probes})
        policy.put(X, "a", spec(A, ingress=[rule(block(f"{OUTSIDE}/32"), pods())]))
        by_pods = {floating._replace(source=str(pod)): pod is self.b for pod in (self.b, self.c)}
        self.assert_probes({probe: probe in (*own, floating) for probe in probes} | by_pods)
        policy.delete(X, "a")
        self.assert_probes(dict.fromkeys(probes, True))

    @thorough
    def test_a_pod_whose_policy_and_service_group_go_together_stays_reachable(self):
        """The port gets the Service's security group back while that is being deleted."""
        service = self.service("open", [port(80, 80)], selector={"pod": "a"})
        probe, groups = self.to(self.a, self.b), self.grid.running[self.a].port()["security_groups"]
        for step in range(40):
            service.change(type="LoadBalancer")
            service.external_ip()
            policy.put(X, "a", spec(A, ingress=[]))
            self.assert_probes({probe: False})
            service.change(type="ClusterIP", externalTrafficPolicy=None)
            time.sleep(step % 10 * 0.2)  # When they overlap depends on the machine.
            policy.delete(X, "a")
            lab.eventually("its address to go", lambda: not service.ingress())
            lab.eventually("the groups to go", lambda: not ours("security_group"))
            self.assert_probes({probe: True})
            if overlaps := self.log("controller").count("is just getting or losing"):
                break
        self.assertTrue(overlaps)
        lab.eventually(
            "its groups", lambda: self.grid.running[self.a].port()["security_groups"] == groups
        )

    @thorough
    def test_a_service_with_a_forbidden_backend_is_closed_since_first_packets_would_leak(self):
        fronts = [port(80, 80), port(80, 80, "UDP")]
        service = self.service("mixed", fronts, selector={"role": "backend"})
        for pod in (self.b, self.c):
            self.grid.label_pod(pod, pod.labels | {"role": "backend"})
        probes = [Probe(str(self.a), service.ip, protocol, 80) for protocol in ("TCP", "UDP")]
        lab.eventually("both members", lambda: len(service.members("UDP")) == 2)
        uid = policy.put(X, "b", spec(A, egress=[rule(B)]))
        self.assert_probes(dict.fromkeys(probes, False) | {self.to(self.b, self.a): True})
        self.assertIn(f"{X}/{service.name}:80", lab.warning(uid, "ServiceClosed"))

        # What an open cluster IP would let through. Only c is left, which a may not reach.
        self.grid.label_pod(self.b, {"pod": "b"})
        lab.eventually("one member", lambda: len(service.members("UDP")) == 1)
        self.assert_probes(dict.fromkeys(probes, False))
        self.stop("controller")
        (group,) = neutron.find("security_group", name=f"k8s-neutron-policy-{X}/b")
        rule_fields = {"direction": "egress", "remote_ip_prefix": f"{service.ip}/32"}
        neutron.create("security_group_rule", security_group_id=group["id"], **rule_fields)
        run = self.grid.prober.run
        lab.eventually("both to leak", lambda: SILENT not in run(probes).values())
        self.assertEqual(ARRIVED, run(probes)[probes[0]])
        lab.start("controller")
        self.assert_probes(dict.fromkeys(probes, False))

        self.grid.label_pod(self.b, {"pod": "b", "role": "backend"})
        policy.put(X, "c", spec(A, egress=[rule(C)]))
        lab.eventually("both members", lambda: len(service.members("UDP")) == 2)
        self.assert_probes(dict.fromkeys(probes, True))

    @thorough
    def test_changes_and_a_switch_to_cidr_rules_cut_no_packet_and_let_none_in(self):
        grid, a, b, c = self.grid, self.a, self.b, self.c
        grid.set_policies({(X, "one"): spec(A, ingress=[rule(B), rule(pods(pod="d"))])})
        self.assert_probes({self.to(a, b): True, self.to(a, self.stranger): False})
        with self.watching(
            {self.to(a, peer, "UDP", WATCHED_PORT): peer is b for peer in (b, self.stranger)}
        ):
            grid.label_pod(b, {"pod": "d"})
            for policies in (
                {(X, "one"): spec(pods(), ingress=[rule(pods(), on(protocol="UDP"))])},
                {(X, "two"): spec(A, ingress=[rule(block(f"{b.addresses[0]}/32"))], egress=[])},
                {(X, "two"): spec(A, ingress=[rule(pods(pod="d"), C)])},
            ):
                grid.set_policies(policies)
                self.assert_probes(
                    {
                        self.to(a, peer, "UDP"): grid.connects(peer, a, 0, "UDP", 80)
                        for peer in (b, c)
                    }
                )
            lab.eventually("one set for each peer", lambda: len(ours("address_group")) == 2)
            self.configure("controller", "[neutron_defaults]\nuse_address_groups = false\n")
            lab.eventually("the sets to go", lambda: not ours("address_group"))
        grid.label_pod(c, {})
        self.assert_probes(grid.table())

    def test_without_quota_its_pods_fail_closed_until_there_is_some(self):
        used = len(neutron.find("security_group", project_id=self.project, fields="id"))
        self.change("quota", self.project, security_group=used)
        uid = policy.put(X, "a", spec(A, ingress=[rule(B)]))
        message = lab.warning(uid, "SecurityGroupQuotaExceeded")
        self.assertRegex(message, r"openstack quota set --secgroups \d+ k8s")
        allowed, forbidden = self.to(self.a, self.b), self.to(self.a, self.c)
        self.assert_probes({allowed: False, forbidden: False, self.to(self.b, self.c): True})
        neutron.call("PUT", f"quotas/{self.project}", {"quota": {"security_group": 1000}})
        self.assert_probes({allowed: True, forbidden: False, self.to(self.b, self.a): True})
