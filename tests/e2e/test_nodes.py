import contextlib
import json
import select
import socket

from tests.e2e import lab, traffic
from tests.e2e.case import LabTest, thorough
from tests.e2e.pod import PROBED, SERVE
from tools.labctl import hosts, layout
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import neutron

DEVICE = "k8s-neutron0"
IPV6_FREEBIND = 78
HOST_PORTS = {
    "ports": [
        {"containerPort": 7000, "hostPort": 17000, "protocol": protocol}
        for protocol in ("TCP", "UDP")
    ]
}


def underlay(node):
    return [layout.ADDRESS[node], layout.ADDRESS_V6[node]]


def routes(node):
    listed = (
        hosts.on(node, "ip", "-json", family, "route", "show", "dev", DEVICE)
        for family in ("-4", "-6")
    )
    return {route["dst"] for text in listed for route in json.loads(text) if "gateway" in route}


class NodesTest(LabTest):
    def assert_node_reaches(self, node, pod):
        for sender, address in zip(lab.node_addresses(node)[0], pod.ips, strict=True):
            self.assert_tcp(lab.netns(node), pod.netns, address, sender)

    def assert_host_port(self, pod):
        ends = lab.netns("ctl"), pod.netns
        senders = lab.node_addresses(pod.node)[1]
        for front, address, sender in zip(underlay(pod.node), pod.ips, senders, strict=True):
            where = {"port": 7000, "dial": (front, 17000)}
            arrived, seen = traffic.send_over_tcp(*ends, address, b"x" * 99_999, **where)
            self.assertEqual((99_999, sender), (len(arrived), seen))
            with traffic.udp_pair(*ends, address, **where) as pair:
                self.assertEqual(b"hello", traffic.echo(*pair, b"hello"))

    def test_probes_and_host_network_pods_reach_pods_from_the_nodes_own_address(self):
        on_host = self.pod("host", "n2", hostNetwork=True)
        pods = [
            self.pod("own", "n1", script=SERVE, container=PROBED),
            self.pod("beside-vms", "n2", script=SERVE, container=PROBED, namespace="default"),
        ]
        for pod in pods:
            v4, v6 = pod.ready().ips
            for host in (v4, f"[{v6}]"):
                page = on_host.ready().run("wget", "-qO-", f"http://{host}:8080")
                self.assertEqual(pod.name, page.strip())
            for node in layout.NODES:
                self.assert_node_reaches(node, pod)
        subnets = ("10.96.0.0/15", "fd00:96::/111") if layout.PROFILE.has_octavia else ()
        services = {*layout.SERVICE_RANGES, *subnets}
        self.assertEqual({*layout.POOLS, *layout.POD_NETWORK_RANGES, *services}, routes("n1"))

        # A program that is bound to the Node's address is still the node itself.
        with traffic.socket_in(lab.netns("n1"), kind=socket.SOCK_DGRAM) as client:
            client.bind((layout.ADDRESS["n1"], 0))
            with traffic.udp_pair(lab.netns("n1"), pods[0].netns, pods[0].ip) as (_, server):
                client.sendto(b"x", server.getsockname())
                self.assertEqual(lab.node_addresses("n1")[0][0], server.recvfrom(9)[1][0])

    @thorough
    def test_a_pod_reaches_a_listener_on_its_node_once_the_operator_adds_a_rule_for_it(self):
        pod = self.pod("pod").ready()
        inside, (own, forwarding) = pod.netns, lab.node_addresses("n1")
        (group,) = neutron.find("security_group", name="k8s-neutron-nodes", project_id=self.project)
        self.assertTrue(lab.node_port("n1")["port_security_enabled"])
        with contextlib.ExitStack() as stack:
            listeners = []
            for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                listener = traffic.socket_in(lab.netns("n1"), socket.AF_INET6, kind)
                stack.enter_context(listener).bind(("::", 9100))
                listeners.append(listener)
            listeners[0].listen()
            for address in (*own, *forwarding):
                family = socket.AF_INET6 if ":" in address else socket.AF_INET
                tcp = stack.enter_context(traffic.socket_in(inside, family))
                tcp.setblocking(False)
                tcp.connect_ex((address, 9100))
                with traffic.socket_in(inside, family, socket.SOCK_DGRAM) as udp:
                    udp.sendto(b"let me in", (address, 9100))
            # These go the same way and set out later, so the others have had their chance.
            for _ in range(3):
                self.assert_node_reaches("n1", pod)
            self.assertEqual([], select.select(listeners, [], [], 0)[0])

        for family, address in zip(("IPv4", "IPv6"), own, strict=True):
            ports = {"protocol": "tcp", "port_range_min": 9101, "port_range_max": 9101}
            rule = {"security_group_id": group["id"], "direction": "ingress", "ethertype": family}
            self.create("security_group_rule", **rule, **ports)
            arrived, _ = traffic.send_over_tcp(inside, lab.netns("n1"), address, b"x", port=9101)
            self.assertEqual(b"x", arrived)

    def test_a_host_port_is_the_only_way_through_a_node_and_has_the_second_address(self):
        pod = self.pod("pod", container=HOST_PORTS).ready()
        self.assertTrue(pod.port()["port_security_enabled"])
        for front, address in zip(underlay("n1"), pod.ips, strict=True):
            self.addCleanup(hosts.on, "ctl", "ip", "route", "del", address)
            hosts.on("ctl", "ip", "route", "add", address, "via", front)
            with traffic.udp_pair(lab.netns("ctl"), pod.netns, address) as (client, server):
                client.send(b"routed")
                self.assert_host_port(pod)
                self.assertEqual([], select.select([server], [], [], 0)[0])

    def test_a_forged_source_does_not_make_forwarded_traffic_the_nodes_own(self):
        # Only for IPv4 does the kernel itself drop such packets.
        pod, node = self.pod("pod", container=HOST_PORTS).ready(), layout.ADDRESS_V6["n1"]
        where = {"port": 7000, "dial": (node, 17000)}
        with (
            traffic.udp_pair(lab.netns("ctl"), pod.netns, pod.ips[1], **where) as pair,
            socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as forger,
        ):
            forger.setsockopt(socket.IPPROTO_IPV6, IPV6_FREEBIND, 1)
            forger.bind((lab.node_addresses("n1")[0][1], 0))
            for word in (b"one", b"two", b"three"):
                forger.sendto(b"forged", (node, 17000))
                self.assertEqual(word, traffic.echo(*pair, word))

    def test_what_kube_proxy_sends_to_a_host_leaves_with_the_nodes_address(self):
        with traffic.socket_in(lab.netns("n1")) as client:
            client.connect(("10.96.0.1", 443))
            seen = f"{layout.ADDRESS['n1']}:{client.getsockname()[1]}"
            self.assertIn(seen, hosts.on("ctl", "ss", "-Htn", "sport", ":6443"))

    @thorough
    def test_the_port_comes_back_after_a_reboot_and_after_a_firewall_reload(self):
        pod = self.pod("pod", container=HOST_PORTS).ready()
        port, before = lab.node_port("n1")["id"], routes("n1")
        table = ("table", "inet", "k8s-neutron")
        # A reboot leaves just the OVS row.
        self.stop("daemon-n1", "kill")
        hosts.on("n1", "ip", "link", "del", DEVICE)
        hosts.on("n1", "nft", "delete", *table)
        lab.start("daemon-n1")
        self.assert_node_reaches("n1", pod)

        hosts.on("n1", "nft", "flush", *table)
        hosts.on("n1", "ip", "link", "set", DEVICE, "down")
        lab.eventually("the routes", lambda: routes("n1") == before)
        self.assert_host_port(pod)
        self.assertEqual(port, lab.node_port("n1")["id"])

    @thorough
    def test_the_port_goes_with_its_node_and_a_namesake_gets_a_new_one(self):
        old = lab.node_port("n2")["id"]
        self.stop("kubelet-n2")
        kubectl("delete", "node", "n2")
        lab.eventually("the port to go", lambda: not neutron.find("port", id=old))
        leftovers = {DEVICE, f"tap{old[:11]}"}
        lab.eventually(
            "the devices to go", lambda: not leftovers & (lab.devices("n2") | lab.rows("n2"))
        )
        lab.eventually(
            "the table to go", lambda: "k8s-neutron" not in hosts.on("n2", "nft", "list", "tables")
        )
        self.assertIsNone(lab.get("namespaces/k8s-neutron/configmaps/k8s-neutron-node-n2"))

        lab.start("kubelet-n2")
        self.pod("pod", "n2", script=SERVE, container=PROBED).ready()
        self.assertNotEqual(old, lab.node_port("n2")["id"])
