"""Policies beside nodes, Services and the outside, and while things change or fail."""

import contextlib
import socket
from ipaddress import ip_network

from tests.e2e import lab, policy, traffic
from tests.e2e.case import ADDRESS_GROUPS, thorough, with_octavia
from tests.e2e.grid import WATCHED_PORT, GridTest, X, Y
from tests.e2e.pod import LABEL, PROBED, SERVE
from tests.e2e.policy import block, namespaces, on, pods, rule, spec
from tests.e2e.prober import ANSWERED, SILENT, Probe
from tests.e2e.service import DUAL, SLICES, port
from tools.labctl import layout, shell
from tools.labctl.rest import neutron

A, B, C = (pods(pod=name) for name in "abc")
DNS = namespaces(**{"kubernetes.io/metadata.name": "kube-system"}), on(53, "UDP"), on(53)
OUTSIDE = layout.OUTSIDE_ADDRESSES[0].partition("/")[0]
ELSEWHERE, KUBELET = "192.0.2.0/24", 10250


def connects(netns, address, number):
    with traffic.socket_in(netns) as client:
        client.settimeout(0.5)
        return client.connect_ex((address, number)) == 0


def ours(kind):
    return [
        resource for resource in neutron.find(kind) if "purpose=policy" in resource["description"]
    ]


def addresses_in_rules():
    rules = (each for group in ours("security_group") for each in group["security_group_rules"])
    return {(each["remote_ip_prefix"] or "").partition("/")[0] for each in rules}


class PolicyTrafficTest(GridTest):
    def setUp(self):
        super().setUp()
        self.a, self.b, self.c = (self.grid.pod(X, name) for name in "abc")
        self.stranger = self.grid.pod(Y, "a")

    def to(self, receiver, sender, protocol="TCP", number=80, family=0):
        return Probe(str(sender), receiver.addresses[family], protocol, number)

    def test_a_new_pod_is_isolated_from_its_first_packet_and_leaves_the_rules_before_its_port(self):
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
        self.assertLessEqual(addresses, addresses_in_rules())
        pod.port()
        pod.delete("--wait=false")
        lab.eventually("its port to go", lambda: not pod.ports(), pause=0.02)
        self.assertEqual(set(), addresses & addresses_in_rules())

    def _hears(self, pod, command, listener):
        pod.run("sh", "-c", f"{command}; true")
        try:
            return b"first" in listener.recv(100)
        except BlockingIOError:
            return False

    @with_octavia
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

    @with_octavia
    @thorough
    def test_each_backend_has_its_own_verdict_and_a_pod_without_its_table_reaches_none(self):
        a, b, c, run = self.a, self.b, self.c, self.grid.prober.run
        fronts = [port(80, 80), port(80, 80, "UDP")]
        mixed = self.service("mixed", fronts, selector={"role": "backend"}, **DUAL)
        only_c = self.service("only-c", fronts, selector={"pod": "c"}, **DUAL)
        for pod in (b, c):
            self.grid.label_pod(pod, pod.labels | {"role": "backend"})
        to_mixed, to_c = (
            [Probe(str(a), ip, protocol, 80) for ip in service.ips for protocol in ("TCP", "UDP")]
            for service in (mixed, only_c)
        )
        self.assert_probes(dict.fromkeys((*to_mixed, *to_c), True))

        # These rules cover the cluster IPs, and forbid only c.
        # All of IPv6 without c and the Service range would take more rules than a namespace has.
        subnet = ip_network(f"{c.addresses[1]}/64", strict=False)
        but_c = (
            block("0.0.0.0/0", f"{c.addresses[0]}/32"),
            block(str(subnet), f"{c.addresses[1]}/128"),
            block(layout.SERVICE_RANGES[1]),
        )
        policy.put(X, "a", spec(A, egress=[rule(*but_c, on(80), on(80, "UDP"))]))
        for_rules = 400  # The blocks take hundreds of rules, and each is dearer than the last.
        self.assert_probes(dict.fromkeys(to_c, False) | {self.to(b, a): True}, for_rules)
        outcomes = {probe: set() for probe in to_mixed}

        def both_backends_are_drawn():
            for probe, outcome in run(to_mixed, patience=0.3).items():
                outcomes[probe].add(outcome)
            return all(seen >= {ANSWERED, SILENT} for seen in outcomes.values())

        # On a busy machine, a probe may also have arrived at b and still lack its answer.
        with contextlib.suppress(shell.LabError):
            lab.eventually("b to answer beside c", both_backends_are_drawn, pause=0)
        self.assertTrue(both_backends_are_drawn(), outcomes)

        self.stop(f"daemon-{a.node}")
        shell.run("nsenter", f"--net={self.grid.running[a].netns}", "nft", "flush", "ruleset")
        policy.delete(X, "a")
        self.assert_probes(dict.fromkeys(to_c, True))  # So the load balancer does deliver.
        policy.put(X, "a", spec(A, egress=[rule(*but_c, on(80), on(80, "UDP"))]))
        silent = dict.fromkeys((*to_mixed, *to_c), False)
        self.assert_probes(silent | {self.to(b, a): True}, for_rules)
        lab.start(f"daemon-{a.node}")
        self.assert_probes({Probe(str(a), self.grid.cluster_ips[b], "TCP", 8080): True})

    def test_blocks_name_the_api_server_and_a_node_by_the_addresses_that_kubernetes_shows(self):
        netns, api = (
            self.grid.running[self.a].netns,
            lab.get(f"{SLICES.format('default')}/kubernetes"),
        )
        ends = {
            "api": (lab.get("namespaces/default/services/kubernetes")["spec"]["clusterIP"], 443)
        }
        ends |= {node: (layout.ADDRESS[node], KUBELET) for node in layout.NODES}

        def await_only(*names):
            def reached():
                return {name for name, where in ends.items() if connects(netns, *where)}

            lab.eventually(f"only {names} to be reached", lambda: reached() == set(names))

        servers = [block(f"{each['addresses'][0]}/32") for each in api["endpoints"]]
        n1 = f"{layout.ADDRESS['n1']}/32"
        rules = rule(*servers, on(api["ports"][0]["port"])), rule(block(n1), on(KUBELET))
        policy.put(X, "a", spec(A, egress=rules))
        await_only("api", "n1")
        policy.put(X, "a", spec(A, egress=[rule(block("0.0.0.0/0", n1), on(KUBELET))]))
        await_only("n2")

    @with_octavia
    @thorough
    def test_source_ranges_hold_and_a_wider_policy_or_service_closes_the_floating_ip(self):
        exposed = {"ports": [port(80, 80), port(80, 80, "UDP")], "selector": {"pod": "a"}}
        exposed["type"] = "LoadBalancer"
        service = self.service("some", loadBalancerSourceRanges=[f"{OUTSIDE}/32"], **exposed)
        address = service.external_ip()
        probes = [Probe("outside", address, protocol, 80) for protocol in ("TCP", "UDP")]
        self.assert_probes(dict.fromkeys(probes, True))
        service.change(loadBalancerSourceRanges=[ELSEWHERE])
        self.assert_probes(dict.fromkeys(probes, False))
        self.assertEqual(([address], {}), (service.ingress(), service.warnings()))

        directly = Probe(str(self.b), self.a.addresses[0], "TCP", 80)
        policy.put(X, "a", spec(A, ingress=[rule(block(f"{OUTSIDE}/32"))]))

        def is_in_force():
            outcomes = self.grid.prober.run([*probes, directly], patience=0.2)
            self.assertEqual({SILENT}, {outcomes[probe] for probe in probes})
            return outcomes[directly] == SILENT and not service.ingress()

        lab.eventually("the policy to be in force", is_in_force, pause=0)
        service.warning("NotExposed", f"NetworkPolicy {X}/a admits {OUTSIDE}/32")
        self.assert_probes(dict.fromkeys(probes, False))
        policy.delete(X, "a")
        self.assertEqual(address, service.external_ip())

        everyone = self.service("all", **exposed)
        service.warning("NotExposed", f"Service {X}/{everyone.name} admits 0.0.0.0/0")
        through_all = Probe("outside", everyone.external_ip(), "TCP", 80)
        self.assert_probes(dict.fromkeys(probes, False) | {through_all: True})

    @thorough
    def test_changes_and_a_switch_to_cidr_rules_cut_no_packet_and_let_none_in(self):
        grid, a, b, c = self.grid, self.a, self.b, self.c
        self.configure("controller", ADDRESS_GROUPS)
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
            lab.configure("controller", None)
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
