"""Which Services get a load balancer, which members it has, and what outside clients see."""

import errno
import socket
from functools import partial

from tests.e2e import lab, traffic
from tests.e2e.backends import BOTH, A, B, LoadBalancerTest
from tests.e2e.case import thorough
from tests.e2e.pod import LABEL
from tests.e2e.service import port
from tools.labctl import hosts, layout
from tools.labctl.rest import neutron

OUTSIDE = layout.OUTSIDE_ADDRESSES[0].partition("/")[0]
IP_MTU = 14  # Python does not have this socket option.


def need_to_frag():
    checks = lab.ask("doctor", "node", host="n2")[1]["checks"]
    (found,) = (check["result"] for check in checks if check["check"] == "need-to-frag")
    return found


class LoadBalancersTest(LoadBalancerTest):
    @thorough
    def test_an_outside_connection_stays_open_while_its_pod_drains(self):
        outside, labels = lab.netns("outside"), {LABEL: "", "app": "rolling"}
        script = "until [ -e /tmp/drained ]; do sleep 0.2; done"  # As PID 1, it ignores SIGTERM.
        old = self.pod("old", labels=labels, script=script, terminationGracePeriodSeconds=60)
        service = self.service("web", selector={"app": "rolling"}, type="LoadBalancer")
        listener = self.enterContext(traffic.socket_in(old.ready().netns))
        listener.bind(("", 7000))
        listener.listen()
        address = service.external_ip()

        def connect():
            opened = self.enterContext(traffic.socket_in(outside))
            opened.settimeout(1)
            return opened.connect_ex((address, 80)) == 0 and opened

        client = lab.eventually("a connection", connect)
        server = self.enterContext(listener.accept()[0])

        def exchange():
            for sender, receiver in ((client, server), (server, client)):
                receiver.settimeout(10)
                sender.sendall(b"x")
                self.assertEqual(b"x", receiver.recv(1))
            return True

        new = self.pod("new", "n2", labels=labels).ready()
        self.addCleanup(traffic.Responder(new.netns, "new", [7000]).close)
        old.delete("--wait=false")
        only_new = {(new.ip, 7000)}
        lab.eventually("the member to leave", lambda: exchange() and service.members() == only_new)
        self.assert_served_by([("new", 7000)], address, source=outside)
        exchange()
        self.assertEqual({(old.ip, 7000)}, service.members("TCP", 65535))

        old.run("touch", "/tmp/drained")
        lab.eventually("the drain to end", lambda: not service.members("TCP", 65535))
        self.assertIsNone(traffic.ask(outside, address, 65535))

    @thorough
    def test_an_endpoint_beyond_the_gateway_is_no_member_and_still_answers_directly(self):
        self.addCleanup(traffic.Responder(lab.netns("outside"), "outside", [7000]).close)
        service = self.service("own")
        service.set_endpoints((self.a.ip, {}), (OUTSIDE, {}))
        service.warning("FieldNotHonoured", "router_has_ct_commit_all")
        self.assert_served_by([A], service.ip)
        self.assert_served_by([("outside", 7000)], OUTSIDE, 7000)
        self.assert_served_by([A, ("outside", 7000)], service.ip, source=self.b.netns)

    @thorough
    def test_a_limit_to_exposed_services_leaves_the_others_to_pods_until_they_ask(self):
        self.configure("controller", "[octavia_defaults]\nload_balancers_for = exposed\n")
        plain = self.service("plain", selector=BOTH)
        exposed = self.service("exposed", selector=BOTH, type="LoadBalancer")
        self.assert_served_by([A, B], exposed.external_ip(), source=lab.netns("outside"))
        self.assert_served_by([A, B], plain.ip, source=self.a.netns)
        self.assertEqual(([], {}), (plain.load_balancers(), plain.warnings()))
        self.assert_silent(plain.ip)
        self.assertEqual([], lab.ask("status")[1]["waiting"])
        plain.change(annotations={"k8s-neutron.io/load-balancer": "true"})
        self.assert_served_by([A, B], plain.ip)

    @thorough
    def test_with_the_option_that_doctor_names_an_outside_sender_is_told_the_mtu(self):
        outside = lab.netns("outside")
        udp = [port(53, protocol="UDP")]
        address = self.service("web", udp, selector=BOTH, type="LoadBalancer").external_ip()
        self.assert_served_by([A, B], address, 53, "UDP", source=outside)
        self.addCleanup(hosts.on, "outside", "ip", "route", "flush", "cache")

        def mtu_told():
            with traffic.socket_in(outside, kind=socket.SOCK_DGRAM) as client:
                client.settimeout(1)
                client.connect((address, 53))
                client.send(bytes(1500 - 28))
                with self.assertRaises(OSError) as failure:
                    client.recv(200)
                is_told = failure.exception.errno == errno.EMSGSIZE
                return is_told and client.getsockopt(socket.IPPROTO_IP, IP_MTU)

        if not layout.PROFILE.has_need_to_frag:
            self.assertEqual((False, "warn"), (mtu_told(), need_to_frag()))
            self.set_in_neutron("[ovn]\novn_emit_need_to_frag = true\n")
            self.namespace("new")  # Neutron applies the option when a router gains an interface.
        lab.eventually("doctor to see it", lambda: need_to_frag() == "ok", 30)
        self.assertEqual(lab.MTU, lab.eventually("the sender to be told", mtu_told, 20))

    def set_in_neutron(self, text):
        file = layout.ETC / "neutron.conf"
        for gateway in neutron.find("port", device_owner="network:router_gateway"):
            row = "Logical_Router_Port", f"lrp-{gateway['id']}"  # Neutron never unsets it.
            remove = "ovn-nbctl", "remove", *row, "options", "gateway_mtu"
            self.at_the_end(partial(hosts.on, "ctl", *remove))
        self.addCleanup(lab.restart, "neutron")
        self.addCleanup(file.write_text, usual := file.read_text())
        file.write_text(f"{usual}\n{text}")
        lab.restart("neutron")
