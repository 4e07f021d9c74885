"""What trace says of the way from a pod to a Service, beside what packets show."""

import contextlib
import socket

from tests.e2e import lab, policy, traffic
from tests.e2e.backends import BOTH, ServiceTest
from tests.e2e.case import thorough
from tests.e2e.policy import namespaces, on, pods, rule, spec
from tests.e2e.service import port as service_port
from tools.labctl import layout

DNS_QUERY = bytes.fromhex("1234 0100 0001 0000 0000 0000") + b"\x07cluster\x05local\0\0\x06\0\x01"


class TraceFromPodTest(ServiceTest):
    """Each verdict stands beside real packets from the same pod."""

    def trace(self, destination):
        return lab.ask("trace", "pod/default/client", destination)[1]

    def connects(self, address, port):
        with traffic.socket_in(self.client) as connection:
            connection.settimeout(1)
            return connection.connect_ex((address, port)) == 0

    def resolves(self):
        with traffic.socket_in(self.client, kind=socket.SOCK_DGRAM) as asker:
            asker.settimeout(1)
            asker.sendto(DNS_QUERY, (layout.CLUSTER_DNS, 53))
            with contextlib.suppress(TimeoutError):
                return asker.recv(512)[:2] == DNS_QUERY[:2]
        return False

    @thorough
    def test_each_backend_and_protocol_gets_its_verdict_and_blocked_dns_is_named(self):
        ports = [service_port(80, "named"), service_port(80, 7000, "UDP")]
        web = self.service("web", ports, selector=BOTH)
        self.assert_served_by([("a", 7001), ("b", 7002)], web.ip)
        self.assertTrue(self.resolves())
        only_a = rule(namespaces() | pods(name="a"), on(7001))
        policy.put("default", "out", spec(pods(app="client"), egress=[only_a, rule(on(53))]))

        def answering(protocol, count):
            asked = (traffic.ask(self.client, web.ip, 80, protocol, 0.2) for _ in range(count))
            return {answer and answer.name for answer in asked}

        lab.eventually("DNS to fail", lambda: not self.resolves())
        lab.eventually("only a to answer", lambda: answering("TCP", 8) == {"a", None})
        self.assertEqual({None}, answering("UDP", 4))
        answer = self.trace(f"svc/{web.namespace}/{web.name}")
        keys = "backend", "protocol", "port", "verdict"
        self.assertCountEqual(
            [
                ("pod/e2e/a", "tcp", 7001, "passes"),
                ("pod/e2e/b", "tcp", 7002, "blocked"),
                ("pod/e2e/a", "udp", 7000, "blocked"),
                ("pod/e2e/b", "udp", 7000, "blocked"),
            ],
            [tuple(row[key] for key in keys) for row in answer["backends"]],
        )
        self.assertEqual([], answer["differences"])
        notes = " ".join(note["message"] for note in answer["notes"])
        self.assertRegex(notes, "DNS queries .*kube-dns fail. .*policy/default/out allows udp 53")
        self.assertIn("sends to udp 7000, but a pod of it declares only tcp 7001", notes)

        self.assertTrue(self.connects(layout.CLUSTER_DNS, 53))
        answer = self.trace(f"{layout.CLUSTER_DNS}:53")
        self.assertEqual({"tcp": "passes", "udp": "blocked"}, answer["protocols"])
        policy.delete("default", "out")
        lab.eventually("DNS to work", self.resolves)

    @thorough
    def test_mistakes_in_a_service_are_named(self):
        for selector, target, words in (
            ({"app": "backendd"}, 7000, "The selector app=backendd of service/e2e/"),
            (BOTH, "nameed", "port named nameed, its targetPort. The pods' named ports are named"),
        ):
            wrong = self.service(f"s{target}", [service_port(80, target)], selector=selector)
            wrong.load_balancer()
            self.assert_refused(wrong.ip)
            answer = self.trace(f"{wrong.name}.{wrong.namespace}.svc.cluster.local")
            self.assertEqual(("blocked", []), (answer["verdict"], answer["notes"]))
            self.assertIn(words, answer["summary"])
            self.assertIn(words, lab.ask("show", f"svc/e2e/{wrong.name}")[1]["summary"])

    @thorough
    def test_nodes_and_services_are_shown_and_traced_without_octavia(self):
        web = self.service("web", selector=BOTH, type="NodePort")
        node_port = web.read()["spec"]["ports"][0]["nodePort"]
        lab.eventually("its members", lambda: len(web.members()) == 2)
        lab.await_calm()
        self.stop("octavia")

        shown = lab.ask("show", "node", "n1")[1]["service_table"]
        kubelet = next(row for row in shown if row["port"] == 10250 and "." in row["address"])
        address, own = kubelet["address"], lab.addresses(lab.node_port("n1"))
        self.assertIn(kubelet["backends"], [[f"{each}:10250"] for each in own])
        self.enterContext(contextlib.closing(traffic.Responder(lab.netns("n1"), "n1", [7000])))
        for port, is_open in ((10250, True), (7000, False), (node_port, True)):
            self.assertEqual(is_open, self.connects(address, port), port)
            answer = self.trace(f"node/n1:{port}")
            self.assertEqual("passes" if is_open else "blocked", answer["verdict"], answer)
            self.assertEqual(not is_open, "does not open" in str(answer["notes"]), answer)

        answer = lab.ask("show", f"svc/e2e/{web.name}")[1]
        backends = sorted(f"{pod.ip}:7000" for pod in (self.a, self.b))
        self.assertEqual(2 * [backends], [row["backends"] for row in answer["service_table"]])
        self.assertIn("Load balancers are not shown", answer["summary"])
        for source, netns in (("pod/default/client", self.client), ("node/n2", lab.netns("n2"))):
            self.assert_served_by([("a", 7000), ("b", 7000)], web.ip, source=netns)
            self.assertEqual(0, lab.ask("trace", source, f"svc/e2e/{web.name}")[0], source)
