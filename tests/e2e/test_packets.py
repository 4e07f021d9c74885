import errno
import json
import random
import socket
from ipaddress import ip_address

from tests.e2e import lab, traffic
from tests.e2e.case import LabTest, thorough
from tools.labctl import hosts, layout
from tools.labctl.rest import neutron

IP_MTU_DISCOVER, NEVER_FRAGMENT = 10, 2
ALL_FRAMES = socket.htons(3)


def ip(pod, *argv):
    return json.loads(hosts.on(pod.node, "nsenter", f"--net={pod.netns}", "ip", "-json", *argv))


class PacketsTest(LabTest):
    def test_tcp_and_udp_cross_nodes_at_full_mtu(self):
        pods = [self.pod("a", "n1"), self.pod("b", "n2")]
        first, other = (pod.ready() for pod in pods)
        payload = random.Random(1).randbytes(2_000_000)
        for source, target in ((first, other), (other, first)):
            arrived, sender = traffic.send_over_tcp(source.netns, target.netns, target.ip, payload)
            self.assertTrue(arrived == payload)
            self.assertEqual(source.ip, sender)
            with traffic.udp_pair(source.netns, target.netns, target.ip) as (client, server):
                client.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, NEVER_FRAGMENT)
                largest = payload[: lab.MTU - 28]
                self.assertEqual(largest, traffic.echo(client, server, largest))
                with self.assertRaises(OSError) as refusal:
                    client.send(largest + b"!")
                self.assertEqual(errno.EMSGSIZE, refusal.exception.errno)

    def test_each_pod_of_a_burst_gets_an_answer_to_its_first_packet(self):
        target = self.pod("target", "n1").ready().ip
        script = f"ping -c 1 -W 20 {target}"
        pods = [
            self.pod(f"p{n}", f"n{n % 2 + 1}", script=script, restartPolicy="Never")
            for n in range(10)
        ]
        self.assertEqual(["Succeeded"] * 10, [pod.ended() for pod in pods])
        self.assertEqual([{}] * 10, [pod.warnings() for pod in pods])

    @thorough
    def test_the_configured_groups_decide_who_gets_in(self):
        friend, stranger = self.pod("friend", "n2"), self.pod("stranger", "n2")
        group = self.create("security_group", name=self.unique("friends"))
        admitted = {"direction": "ingress", "remote_ip_prefix": f"{friend.ready().ip}/32"}
        self.create("security_group_rule", security_group_id=group["id"], **admitted)
        stranger.ready()
        self.configure("controller", f"[neutron_defaults]\npod_security_groups = {group['name']}")
        guarded = self.pod("guarded").ready()
        self.assertEqual([group["id"]], guarded.port()["security_groups"])

        with (
            traffic.udp_pair(friend.netns, guarded.netns, guarded.ip) as (client, server),
            traffic.socket_in(stranger.netns, kind=socket.SOCK_DGRAM) as intruder,
        ):
            self.assert_reaches(guarded, stranger.ip)  # So that ARP delays nothing.
            intruder.sendto(b"stranger", server.getsockname())
            for word in (b"one", b"two", b"three"):
                self.assertEqual(word, traffic.echo(client, server, word))

    def test_a_pod_cannot_reach_its_nodes_kernel_through_the_veth(self):
        pod, peer = self.pod("pod").ready(), self.pod("peer").ready()
        tap = f"tap{pod.port()['id'][:11]}"
        mac = json.loads(hosts.on("n1", "ip", "-json", "link", "show", tap))[0]["address"]
        inside = ("nsenter", f"--net={pod.netns}", "ip")
        node = layout.ADDRESS["n1"]
        hosts.on("n1", *inside, "route", "add", node, "dev", "eth0")
        hosts.on("n1", *inside, "neighbour", "add", node, "lladdr", mac, "dev", "eth0")
        with traffic.udp_pair(pod.netns, lab.netns("n1"), node) as (client, server):
            client.send(b"from the pod")
            self.assert_reaches(pod, peer.ip)
            server.sendto(b"from the node", server.getsockname())
            self.assertEqual(b"from the node", server.recv(100))

    def use_dual_stack_network(self):
        network = self.create("network", name=self.unique("dual"), mtu=1400)
        for version, cidr, routes in (
            (4, "10.77.0.0/24", {"10.88.0.0/16": "10.77.0.9", "10.89.0.0/24": "0.0.0.0"}),
            (6, "fd77::/64", {"fd88::/48": "fd77::9"}),
        ):
            prefix = "10.77.0." if version == 4 else "fd77::"
            self.create(
                "subnet",
                name=self.unique(f"v{version}"),
                network_id=network["id"],
                ip_version=version,
                cidr=cidr,
                gateway_ip="10.76.0.1" if version == 4 else "fd77::1",
                enable_dhcp=False,
                # Clear of the next hops.
                allocation_pools=[{"start": f"{prefix}100", "end": f"{prefix}199"}],
                host_routes=[{"destination": to, "nexthop": by} for to, by in routes.items()],
            )
        names = f"{self.unique('v6')}, {self.unique('v4')}"
        settings = f"pod_subnet = {names}\npod_security_groups = default\n"
        self.configure("controller", lab.SHARED_MODE + settings)

    @thorough
    def test_pods_start_even_on_the_addresses_of_next_hops(self):
        network = self.create("network", name=self.unique("hops"))
        for version, cidr, only, far in (
            (4, "10.77.0.0/24", "10.77.0.9", "10.88.0.0/16"),
            (6, "fd77::/64", "fd77::9", "fd88::/48"),
        ):
            self.create(
                "subnet",
                network_id=network["id"],
                ip_version=version,
                cidr=cidr,
                enable_dhcp=False,
                allocation_pools=[{"start": only, "end": only}],
                host_routes=[{"destination": far, "nexthop": only}],
            )
        self.configure("controller", f"{lab.SHARED_MODE}pod_subnet = {network['id']}\n")
        self.assertEqual("10.77.0.9", self.pod("pod").ready().ip)

    def test_a_pod_has_its_subnets_addresses_routes_and_mtu_and_announces_itself(self):
        self.use_dual_stack_network()
        listener = self.pod("listener", "n1").ready()
        with traffic.socket_in(
            listener.netns, socket.AF_PACKET, socket.SOCK_RAW, ALL_FRAMES
        ) as tap:
            # On the same node: each is sent once, and the first frames to another can be lost.
            pod = self.pod("pod", "n1").ready()
            port = pod.port()
            v4, v6 = pod.ips
            mac = bytes.fromhex(port["mac_address"].replace(":", ""))
            unheard = {
                b"\x08\x06": mac + ip_address(v4).packed + bytes(6) + ip_address(v4).packed,
                b"\x86\xdd": b"\x20\0\0\0" + ip_address(v6).packed + b"\x02\x01" + mac,
            }
            for _ in range(1000):
                frame = tap.recv(2000)
                if frame[6:12] == mac and unheard.get(frame[12:14], b"never") in frame:
                    del unheard[frame[12:14]]
                if not unheard:
                    break
            self.assertEqual({}, unheard)

        self.assertEqual({v4, v6}, {fixed_ip["ip_address"] for fixed_ip in port["fixed_ips"]})
        (link,) = ip(pod, "link", "show", "eth0")
        self.assertEqual((port["mac_address"], 1400), (link["address"], link["mtu"]))
        self.assertEqual(
            {
                "default": "10.76.0.1",
                "10.77.0.0/24": None,
                "10.88.0.0/16": "10.77.0.9",
                "10.89.0.0/24": None,
            },
            {route["dst"]: route.get("gateway") for route in ip(pod, "-4", "route")},
        )
        self.assertEqual(
            {"default": "fd77::1", "fd77::/64": None, "fd88::/48": "fd77::9", "fe80::/64": None},
            {route["dst"]: route.get("gateway") for route in ip(pod, "-6", "route")},
        )
        self.assertEqual(1, len(neutron.find("port", id=port["id"], status="ACTIVE")))
        for address in (v4, v6):
            self.assert_tcp(listener.netns, pod.netns, address)
