"""Cluster IPs."""

import threading
import time

from tests.e2e import lab, traffic
from tests.e2e.backends import BOTH, A, B, ServiceTest
from tests.e2e.case import thorough
from tests.e2e.pod import LABEL, manifest
from tests.e2e.service import port
from tools.labctl import hosts, kube_api, layout, source_ports
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import neutron

DUAL = {"ipFamilyPolicy": "RequireDualStack"}
READY, UNREADY = {}, {"ready": False, "serving": False}
DRAINING = {"ready": False, "serving": True, "terminating": True}


class ClusterIpTest(ServiceTest):
    def test_each_port_and_family_reaches_each_backend_without_kube_proxy(self):
        self.stop("kube-proxy")
        ports = [port(80), port(80, 7001, "UDP"), port(81, "named"), port(82, protocol="SCTP")]
        service = self.service("web", ports, selector=BOTH, ipFamilies=["IPv6", "IPv4"], **DUAL)
        v6, v4 = service.ips
        inside_a = self.a.netns
        for address, client in zip((v4, v6), self.client_ips, strict=True):
            self.assertEqual({client}, self.assert_served_by([A, B], address))
            self.assert_served_by([("a", 7001), ("b", 7001)], address, 80, "UDP")
            self.assert_served_by([("a", 7001), ("b", 7002)], address, 81)
            self.assert_served_by([A, B], address, source=inside_a)
            self.assert_served_by([("a", 7001), ("b", 7001)], address, 80, "UDP", source=inside_a)
        members = {(address, 7000) for pod in (self.a, self.b) for address in pod.ips}
        lab.eventually("the members for SCTP", lambda: service.members("SCTP", 82) == members)

        load_balancer = service.load_balancer()
        cluster = lab.get("namespaces/kube-system")["metadata"]["uid"]
        mark = f"k8s-neutron/1 cluster={cluster} purpose=service owner={service.uid}"
        self.assertEqual((v4, mark), (load_balancer["vip_address"], load_balancer["description"]))
        self.assertEqual({}, service.warnings())

    def test_an_ipv6_service_is_reached_from_a_network_without_its_pods(self):
        service = self.service("six", selector=BOTH, ipFamilies=["IPv6"])
        self.assertEqual({self.client_ips[1]}, self.assert_served_by([A, B], service.ip))

    @thorough
    def test_ports_selector_families_and_type_change_in_place(self):
        headless = self.service("headless", selector=BOTH, clusterIP="None")
        service = self.service("web", selector={"name": "a"})
        self.assert_served_by([A], service.ip)
        first = service.load_balancer()["id"]
        service.change(selector={"name": "b"}, ports=[port(80, 7001), port(53, protocol="UDP")])
        self.assert_served_by([("b", 7001)], service.ip)
        self.assert_served_by([B], service.ip, 53, "UDP")
        service.change(ports=[port(53, protocol="UDP")])
        self.assert_silent(service.ip)
        self.assert_served_by([B], service.ip, 53, "UDP")
        self.assertEqual(first, service.load_balancer()["id"])

        service.change(**DUAL)
        for address in reversed(service.ips):
            self.assert_served_by([B], address, 53, "UDP")
        service.change(type="ExternalName", externalName="example.org", ipFamilyPolicy=None)
        lab.eventually("the load balancer to go", lambda: not service.load_balancers())
        service.change(type="ClusterIP", externalName=None)
        self.assert_served_by([B], service.ip, 53, "UDP")
        self.assertEqual(([], {}), (headless.load_balancers(), headless.warnings()))

    @thorough
    def test_endpoints_of_ones_own_count_by_their_conditions_wherever_they_are(self):
        self.addCleanup(traffic.Responder(lab.netns("outside"), "outside", [7000]).close)
        a, b, outside = self.a.ip, self.b.ip, layout.OUTSIDE_ADDRESSES[0].partition("/")[0]
        service = self.service("own")
        service.set_endpoints((a, DRAINING), (b, UNREADY), (outside, READY))
        self.assert_served_by([("outside", 7000)], service.ip)
        service.set_endpoints((a, DRAINING), (b, UNREADY))
        self.assert_served_by([A], service.ip)
        service.set_endpoints((b, UNREADY))
        self.assert_silent(service.ip)
        self.assertEqual(set(), service.members())
        # The network that has lost its last member must still have the VIP.
        service.set_endpoints((b, READY), (outside, READY))
        self.assert_served_by([B, ("outside", 7000)], service.ip, source=self.a.netns)
        service.set_endpoints((outside, READY))
        self.assert_served_by([("outside", 7000)], service.ip, source=self.a.netns)

    @thorough
    def test_udp_affinity_holds_and_each_field_that_does_not_is_named(self):
        udp = [port(53, protocol="UDP"), port(54, protocol="UDP")]
        fields = {"sessionAffinity": "ClientIP", "internalTrafficPolicy": "Local"}
        timeout = {"openstack.org/kuryr-timeout-client-data": "70000"}
        service = self.service("sticky", [80, *udp], selector=BOTH, annotations=timeout, **fields)
        message = service.warning("FieldNotHonoured")
        for words in ("sessionAffinity: ovn has none for TCP", "internalTrafficPolicy", *timeout):
            self.assertIn(words, message)

        def is_sticky():
            return len(self.answers(service.ip, 53, "UDP") or ()) == 1

        self.assert_served_by([A, B], service.ip)
        lab.eventually("both members", lambda: len(service.members("UDP", 53)) == 2)
        lab.eventually("affinity", is_sticky)
        pool = service.pool("UDP", 53)["id"]
        service.change(ports=udp[:1])
        lab.eventually(
            "a new pool", lambda: (service.pool("UDP", 53) or {"id": pool})["id"] != pool
        )
        lab.eventually("both members", lambda: len(service.members("UDP", 53)) == 2)
        lab.eventually("affinity", is_sticky)
        service.change(sessionAffinity="None", sessionAffinityConfig=None)
        self.assert_served_by([A, B], service.ip, 53, "UDP")

    def test_a_rolling_update_under_steady_requests_fails_none(self):
        name = self.unique("roll")
        script = "mkdir /w; echo $VERSION >/w/index.html; exec httpd -f -p 8080 -h /w"
        container = {
            "env": [{"name": "VERSION", "value": "old"}],
            "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1},
            "lifecycle": {"preStop": {"sleep": {"seconds": 10}}},
        }
        labels = {LABEL: "", "app": name}
        template = manifest(None, None, script, container=container, labels=labels)
        template["spec"]["terminationGracePeriodSeconds"] = 11
        spec = {
            "replicas": 2,
            "selector": {"matchLabels": labels},
            "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            "template": {"metadata": {"labels": labels}, "spec": template["spec"]},
        }
        deployments = f"/apis/apps/v1/namespaces/{lab.NAMESPACE}/deployments"
        lab.create(deployments, {"metadata": {"name": name}, "spec": spec})
        self.addCleanup(kube_api.call, "DELETE", f"{deployments}/{name}")
        service = self.service("roll", [port(80, 8080)], selector=labels, type="LoadBalancer")
        ways = [(self.client, service.ip), (lab.netns("outside"), service.external_ip())]
        lab.eventually("both members", lambda: len(service.members()) == 2)
        for way in ways:
            lab.eventually("an answer", lambda way=way: fetch(*way) == "old")
        old = lab.get(f"namespaces/{lab.NAMESPACE}/pods", labelSelector=f"app={name}")["items"]

        heard, ending = [], threading.Event()

        def request():
            for number in range(20_000):
                heard.append(fetch(*ways[number % 2]))
                if ending.wait(0.02):
                    return

        thread = threading.Thread(target=request)
        thread.start()
        try:
            kubectl("set", "env", "-n", lab.NAMESPACE, f"deployment/{name}", "VERSION=new")
            for pod in old:
                path = f"namespaces/{lab.NAMESPACE}/pods/{pod['metadata']['name']}"
                lab.eventually("an old pod to go", lambda path=path: not lab.get(path), 180)
        finally:
            ending.set()
            thread.join()
        self.assertEqual({"old", "new"}, set(heard[::2]))
        # From outside, OVN cuts the connection that is open at the moment of a member's removal.
        failed = [name for name in heard[1::2] if name not in ("old", "new")]
        self.assertEqual([], failed[len(old) :])
        self.assertEqual({"new"}, set(heard[-20:]).difference(failed))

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

    def test_neutron_has_no_address_of_the_service_ranges_to_give(self):
        for cidr, layout_ in (
            ("10.96.0.0/15", ("10.97.255.254", "10.97.0.1", "10.97.255.253")),
            ("fd00:96::/111", ("fd00:96::1:fffe", "fd00:96::1:1", "fd00:96::1:fffd")),
        ):
            (subnet,) = neutron.find("subnet", cidr=cidr, project_id=self.project)
            (pool,) = subnet["allocation_pools"]
            self.assertEqual(layout_, (subnet["gateway_ip"], pool["start"], pool["end"]))


def fetch(source, address):
    with traffic.socket_in(source) as client:
        client.settimeout(5)
        source_ports.bind_next(client)
        try:
            client.connect((address, 80))
            client.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return client.makefile().read().split()[-1]
        except (OSError, IndexError) as error:
            return f"{time.strftime('%X')} {client.getsockname()} to {address}: {error!r}"
