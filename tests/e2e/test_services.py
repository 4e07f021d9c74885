"""Services as pods reach them, through their Service tables."""

import socket

from tests.e2e import lab, traffic
from tests.e2e.backends import BOTH, A, B, ServiceTest
from tests.e2e.case import thorough, with_octavia
from tests.e2e.service import DRAINING, DUAL, READY, UNREADY, port
from tools.labctl import hosts, kube_api, layout, shell

TCP_AND_UDP = [port(80), port(80, protocol="UDP")]
PROTOCOLS = ("TCP", "UDP")
ONLY_A, ONLY_B = {"name": "a"}, {"name": "b"}


def nft(netns, *argv):
    return shell.run("nsenter", f"--net={netns}", "nft", *argv)


class ServiceTableTest(ServiceTest):
    def every_way(self, service, number=80):
        return [(address, number, protocol) for address in service.ips for protocol in PROTOCOLS]

    def assert_all_served_by(self, backends, service, **how):
        for way in self.every_way(service):
            self.assert_served_by(backends, *way, **how)

    def test_services_come_and_change_without_controller_octavia_or_kube_proxy(self):
        for name in ("controller", "octavia", "kube-proxy"):
            self.stop(name)
        ports = [*TCP_AND_UDP, port(81, "named"), port(82, "nobody")]
        service = self.service("web", ports, selector=BOTH, **DUAL)
        for address, client in zip(service.ips, self.client_ips, strict=True):
            for protocol in PROTOCOLS:
                self.assertEqual({client}, self.assert_served_by([A, B], address, 80, protocol))
            self.assert_served_by([("a", 7001), ("b", 7002)], address, 81)
            self.assert_refused(address, 82)
        self.assert_all_served_by([A, B], service, source=self.a.netns)

        service.change(selector=ONLY_A)
        self.assert_all_served_by([A], service)
        service.change(selector={"name": "nobody"})
        for way in self.every_way(service):
            self.assert_refused(*way)

    def test_affinity_and_traffic_policies_change_in_place(self):
        service = self.service("web", TCP_AND_UDP, selector=BOTH, **DUAL)
        self.assert_all_served_by([A, B], service)
        service.change(sessionAffinity="ClientIP")
        for way in self.every_way(service):
            lab.eventually("affinity", lambda way=way: len(self.answers(*way) or ()) == 1)
        service.change(sessionAffinityConfig={"clientIP": {"timeoutSeconds": 1}})
        first = traffic.ask(self.client, service.ip, 80, seconds=20).name

        def has_moved():
            return traffic.ask(self.client, service.ip, 80, seconds=20).name != first

        lab.eventually("the affinity to end", has_moved, pause=1.2)

        no_affinity = {"sessionAffinity": "None", "sessionAffinityConfig": None}
        for choice in (
            {"internalTrafficPolicy": "Local"},
            {"trafficDistribution": "PreferSameNode"},
        ):
            service.change(**no_affinity, internalTrafficPolicy="Cluster", selector={"name": None})
            self.assert_all_served_by([A, B], service)
            service.change(**choice)
            self.assert_all_served_by([B], service)
            self.assert_all_served_by([A], service, source=self.a.netns)
            service.change(selector=ONLY_A)
            if "trafficDistribution" in choice:
                self.assert_all_served_by([A], service)
            else:
                self.assert_refused(service.ip)

    @thorough
    def test_a_pod_prefers_the_backends_of_its_zone(self):
        for node in layout.NODES:
            self.put_in_zone(node, f"zone-{node}")
        near = {"trafficDistribution": "PreferClose"}
        service = self.service("web", TCP_AND_UDP, selector=BOTH, **near, **DUAL)
        self.assert_all_served_by([B], service)
        self.assert_all_served_by([A], service, source=self.a.netns)

    def test_endpoints_count_by_their_conditions_wherever_they_are(self):
        self.addCleanup(traffic.Responder(lab.netns("outside"), "outside", [7000]).close)
        a, b, outside = self.a.ip, self.b.ip, layout.OUTSIDE_ADDRESSES[0].partition("/")[0]
        service = self.service("own")
        service.set_endpoints((a, DRAINING), (b, UNREADY), (outside, READY))
        self.assert_served_by([("outside", 7000)], service.ip)
        service.set_endpoints((a, DRAINING), (b, UNREADY))
        self.assert_served_by([A], service.ip)
        service.set_endpoints((b, UNREADY))
        self.assert_refused(service.ip)

    def test_a_udp_flow_follows_its_backends_and_carries_large_datagrams(self):
        ports = [port(80, protocol="UDP"), port(81, 7100, "UDP")]
        service = self.service("udp", ports, selector={"name": "nobody"}, **DUAL)
        flows = []
        for address, family in zip(service.ips, (socket.AF_INET, socket.AF_INET6), strict=True):
            flow = self.enterContext(traffic.socket_in(self.client, family, socket.SOCK_DGRAM))
            flow.settimeout(0.5)
            flow.connect((address, 80))
            flows.append(flow)

        def hear(flow):
            try:
                flow.send(b"?")
                return flow.recv(200).split()[0].decode()
            except OSError as error:
                return "refused" if isinstance(error, ConnectionRefusedError) else None

        # An entry of conntrack would last for as long as these tries do.
        for name in ("refused", "b", "a"):
            service.change(selector={"name": name})
            lab.eventually(name, lambda name=name: set(map(hear, flows)) == {name}, 20)

        for address, backend in zip(service.ips, self.a.ips, strict=True):
            ends = self.client, self.a.netns, backend, 7100, (address, 81)
            with traffic.udp_pair(*ends) as (client, server):
                for size in (1500, 4000):
                    self.assertEqual(b"x" * size, traffic.echo(client, server, b"x" * size))

    @with_octavia
    def test_node_ports_a_load_balancers_address_and_offered_external_ips(self):
        self.stop("kube-proxy")
        offered = layout.OFFERED_EXTERNAL_IP
        exposed = {"type": "LoadBalancer", "externalIPs": [offered]}
        service = self.service("web", TCP_AND_UDP, selector=BOTH, **exposed, **DUAL)
        addresses = (layout.ADDRESS, layout.ADDRESS_V6)
        for service_port in service.read()["spec"]["ports"]:
            protocol = service_port["protocol"]
            for of_family, client in zip(addresses, self.client_ips, strict=True):
                for node in layout.NODES:
                    where = of_family[node], service_port["nodePort"], protocol
                    self.assertEqual({client}, self.assert_served_by([A, B], *where))
            for address in (offered, service.external_ip()):
                seen = self.assert_served_by([A, B], address, 80, protocol)
                self.assertEqual({self.client_ips[0]}, seen)

        def set_offer(text):
            annotations = {"k8s-neutron.io/offered-external-ips": text}
            kube_api.call(
                "PATCH", "namespaces/kube-system", {"metadata": {"annotations": annotations}}
            )

        self.addCleanup(set_offer, offered)
        set_offer(None)
        self.assert_silent(offered)

    def test_a_sidecar_sees_the_cluster_ip_and_its_own_connections_are_translated(self):
        service = self.service("web", selector=BOTH)
        self.assert_served_by([A, B], service.ip)
        own_mark, original_destination = 1337, 80
        rule = f"meta mark != {own_mark} meta l4proto tcp redirect to :15001"
        hook = "type nat hook output priority -100"
        nft(self.client, f"table ip mesh {{ chain c {{ {hook}; {rule}; }}; }}")
        self.addCleanup(nft, self.client, "delete table ip mesh")
        sidecar, application, upstream = (
            self.enterContext(traffic.socket_in(self.client)) for _ in range(3)
        )
        sidecar.bind(("", 15001))
        sidecar.listen()
        application.connect((service.ip, 80))
        with sidecar.accept()[0] as accepted:
            raw = accepted.getsockopt(socket.SOL_IP, original_destination, 16)
        called = socket.inet_ntoa(raw[4:8]), int.from_bytes(raw[2:4], "big")
        self.assertEqual((service.ip, 80), called)
        upstream.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, own_mark)
        upstream.connect(called)
        self.assertRegex(upstream.recv(200).decode(), f"^[ab] 7000 {self.client_ips[0]}$")

    def test_the_table_outlives_the_daemon_which_catches_up_and_restores_it(self):
        self.stop("controller")  # So that no load balancer can answer in the table's place.
        service = self.service("web", selector=ONLY_A)
        self.assert_served_by([A], service.ip)
        self.stop("daemon-n2", "kill")
        service.change(selector=ONLY_B)
        self.assert_served_by([B], service.ip, source=self.a.netns)
        self.assertEqual({"a"}, {answer.name for answer in self.answers(service.ip)})
        lab.start("daemon-n2")
        self.assertEqual({"b"}, {answer.name for answer in self.answers(service.ip)})

        nft(self.client, "flush", "ruleset")
        service.change(selector=ONLY_A)
        self.assert_served_by([A], service.ip)

    def test_hosts_reach_cluster_ips_and_anyone_reaches_node_ports_through_kube_proxy(self):
        ports = [port(80), port(53, protocol="UDP")]
        service = self.service("node", ports, selector=BOTH, type="NodePort", **DUAL)
        counted = "oifname k8s-neutron0 meta mark & 0x4000 != 0 counter"
        last = "type filter hook postrouting priority 200"
        table = f"table inet e2e {{ chain c {{ {last}; {counted}; }}; }}"
        hosts.on("n1", "nft", table)
        self.addCleanup(hosts.on, "n1", "nft", "delete", "table", "inet", "e2e")
        own, forwarding = lab.node_addresses("n1")
        fronts = layout.ADDRESS["n1"], layout.ADDRESS_V6["n1"]
        for service_port in service.read()["spec"]["ports"]:
            for family, address in enumerate(service.ips):
                where = address, service_port["port"], service_port["protocol"]
                seen = self.assert_served_by([A, B], *where, source=lab.netns("n1"))
                self.assertEqual({own[family]}, seen)
                where = fronts[family], service_port["nodePort"], service_port["protocol"]
                seen = self.assert_served_by([A, B], *where, source=lab.netns("ctl"))
                self.assertEqual({forwarding[family]}, seen)
        self.assertIn("packets 0 ", hosts.on("n1", "nft", "list", "table", "inet", "e2e"))
        self.assert_served_by([A, B], service.ip)

        service.change(externalTrafficPolicy="Local")
        service.warning("FieldNotHonoured", "externalTrafficPolicy")
        node_port = service.read()["spec"]["ports"][0]["nodePort"]
        self.assert_served_by([A], fronts[0], node_port, source=lab.netns("ctl"))
