"""What pods reach on the nodes. The lab's external network has no route to them."""

import http.client
import itertools
import ssl

from tests.e2e import lab, policy, traffic
from tests.e2e.case import LabTest, thorough
from tests.e2e.pod import LABEL
from tests.e2e.service import SLICES, port
from tools.labctl import hosts, kube_api, layout, pki, shell

PROTOCOLS = "TCP", "UDP"
DECLARED, SELECTED, UNDECLARED, HOST_PORT = 19100, 19101, 19102, 19103
DNS_CACHE = "169.254.25.10"
# NodeLocal DNSCache turns conntrack off for its address.
NO_TRACKING = f"""
table ip e2e-dns {{
  chain prerouting {{ type filter hook prerouting priority raw; ip daddr {DNS_CACHE} notrack; }}
  chain output {{ type filter hook output priority raw; ip saddr {DNS_CACHE} notrack; }}
}}
"""


def declaring(number, **more):
    return {"ports": [{"containerPort": number, "protocol": name, **more} for name in PROTOCOLS]}


def addresses_of(node):
    return layout.ADDRESS[node], layout.ADDRESS_V6[node]


def kubelet_status(netns, node):
    """Ask without credentials. The certificate proves which kubelet answers."""
    address = name = layout.ADDRESS[node]
    authority = pki.CA
    if layout.PROFILE.has_kubeadm:  # Its kubelets sign their own certificates.
        name, authority = node, layout.on_disk(node, "/var/lib/kubelet/pki/kubelet.crt")
    tls = ssl.create_default_context(cafile=authority)
    with tls.wrap_socket(traffic.socket_in(netns), server_hostname=name) as secured:
        secured.connect((address, 10250))
        connection = http.client.HTTPConnection(address)
        connection.sock = secured
        connection.request("GET", "/pods")
        return connection.getresponse().status


class NodeAccessTest(LabTest):
    def respond(self, netns, name, *ports):
        self.addCleanup(traffic.Responder(netns, name, ports).close)

    def assert_answers(self, expected, netns, *where):
        def answer():
            return traffic.ask(netns, *where)

        self.assertEqual(expected, lab.eventually(f"an answer at {where}", answer, 30))

    def test_a_pod_reaches_kubelets_open_ports_and_host_ports_and_nothing_else(self):
        client = self.pod("client", "n1")
        labels = {LABEL: "", "app": "exporter"}
        exporter = self.pod(
            "exporter", "n2", hostNetwork=True, labels=labels, container=declaring(DECLARED)
        )
        mapped = self.pod("mapped", "n2", container=declaring(7000, hostPort=HOST_PORT))
        ports = [port(80, SELECTED, protocol) for protocol in PROTOCOLS]
        selecting = self.service(
            "selecting", ports, selector=labels, ipFamilyPolicy="RequireDualStack"
        )
        handwritten = self.service("handwritten")
        handwritten.set_endpoints((layout.ADDRESS["n2"], {}), target=UNDECLARED)
        self.respond(lab.netns("n2"), "n2", DECLARED, SELECTED, UNDECLARED)
        self.respond(mapped.ready().netns, "mapped", 7000)
        inside = client.ready().netns

        for node in layout.NODES:
            self.assertEqual(401, kubelet_status(inside, node))
        host_ips = [entry["ip"] for entry in mapped.read()["status"]["hostIPs"]]
        families = zip(client.ips, host_ips, selecting.ips, strict=True)
        for (own, host_ip, cluster_ip), protocol in itertools.product(families, PROTOCOLS):
            self.assert_answers(("n2", DECLARED, own), inside, host_ip, DECLARED, protocol)
            self.assert_answers(("n2", SELECTED, own), inside, cluster_ip, 80, protocol)
            self.assert_answers(("mapped", 7000, own), inside, host_ip, HOST_PORT, protocol)

        lower, higher = lab.node_addresses("n2")
        shut = [(address, UNDECLARED) for address in (host_ips[0], *lower, *higher)]
        for where in (*shut, (handwritten.ip, 80)):
            self.assertIsNone(traffic.ask(inside, *where, seconds=0.3), where)
        self.assertTrue(traffic.ask(inside, lower[0], DECLARED, seconds=5))
        exporter.delete("--force")
        lab.eventually("the port to close", lambda: not traffic.ask(inside, lower[0], DECLARED))

    @thorough
    def test_a_pod_asks_the_dns_cache_on_its_own_node_under_a_rule_for_the_caches_address(self):
        # The real cache has a dummy device, which a kernel may lack.
        hosts.on("n1", "ip", "link", "add", "nodelocaldns", "type", "bridge")
        self.addCleanup(hosts.on, "n1", "ip", "link", "del", "nodelocaldns")
        hosts.on("n1", "ip", "address", "add", f"{DNS_CACHE}/32", "dev", "nodelocaldns")
        hosts.on("n1", "nft", "--file", "-", stdin=NO_TRACKING)
        self.addCleanup(hosts.on, "n1", "nft", "delete", "table", "ip", "e2e-dns")
        to_cache = policy.rule(policy.block(f"{DNS_CACHE}/32"), policy.on(53), policy.on(53, "UDP"))
        policy.put(lab.NAMESPACE, "dns", policy.spec(policy.pods(), egress=[to_cache]))
        client = self.pod("client", "n1")
        self.pod("cache", "n1", hostNetwork=True, container=declaring(53)).ready()
        ends = client.ready().netns, lab.netns("n1"), DNS_CACHE
        # Until the pod's table has the cache's address, its queries would go to the router.
        listing = ("nsenter", f"--net={ends[0]}", "nft", "list", "table", "ip", "k8s-neutron")
        lab.eventually("the pod's table to follow", lambda: DNS_CACHE in shell.run(*listing))

        arrived, seen = traffic.send_over_tcp(*ends, b"x" * 9999, port=53)
        self.assertEqual((9999, client.ip), (len(arrived), seen))
        # The query fits into one packet: on the userspace datapath, a port's rule drops fragments.
        with traffic.udp_pair(*ends, port=53) as (asker, cache):
            asker.send(b"q" * 1400)
            query, peer = cache.recvfrom(9999)
            cache.sendto(b"a" * 4000, peer)
            self.assertEqual((1400, 4000), (len(query), len(asker.recv(9999))))

    @thorough
    def test_a_pod_reaches_an_api_server_on_a_node_and_the_operators_ports(self):
        client = self.pod("client", "n1")
        self.respond(lab.netns("n2"), "n2", 6443, UNDECLARED)
        inside, path = client.ready().netns, f"{SLICES.format('default')}/kubernetes"
        usual = {"endpoints": lab.get(path)["endpoints"]}
        on_node = {"endpoints": [{"addresses": [layout.ADDRESS["n2"]], "conditions": {}}]}
        self.addCleanup(kube_api.call, "PATCH", path, usual)

        def answer():
            kube_api.call("PATCH", path, on_node)  # The API server undoes this every 10 s.
            return traffic.ask(inside, "10.96.0.1", 443)

        self.assertEqual(("n2", 6443, client.ip), lab.eventually("the API's answer", answer, 60))
        kube_api.call("PATCH", path, usual)

        # The option changes the nodes' group, so it must go before the search for leftovers.
        self.addCleanup(lab.configure, "controller", None)
        self.configure("controller", f"[kubernetes]\nopen_node_ports = udp:{UNDECLARED}\n")
        for own, address in zip(client.ips, addresses_of("n2"), strict=True):
            self.assert_answers(("n2", UNDECLARED, own), inside, address, UNDECLARED, "UDP")
        self.assertIsNone(traffic.ask(inside, lab.node_addresses("n2")[0][0], UNDECLARED))

    @thorough
    def test_a_deleted_backend_keeps_its_address_until_a_stopped_daemon_is_back(self):
        labels = {LABEL: "", "app": "held"}
        client, backend = self.pod("client", "n1"), self.pod("backend", "n2", labels=labels)
        service = self.service("web", selector=labels)
        responder = traffic.Responder(backend.ready().netns, "backend", [7000])
        try:
            self.assert_answers(("backend", 7000, client.ready().ip), client.netns, service.ip, 80)
        finally:
            responder.close()
        backend.port()
        self.stop("daemon-n1")
        backend.delete()
        lab.eventually("the member to go", lambda: not service.members())

        def waits():
            return lab.metric("ctl", "k8s_neutron_reconciles_total", '"pod"', '"waiting"')

        before = waits()
        lab.eventually("the controller to wait on", lambda: waits() >= before + 5, 20)
        self.assertTrue(backend.ports())
        lab.start("daemon-n1")
        lab.eventually("the port to go", lambda: not backend.ports(), 20)
