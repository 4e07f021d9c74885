"""Steady requests while a Service's backends are replaced."""

import time

from tests.e2e import lab, traffic
from tests.e2e.backends import A, B, ServiceTest
from tests.e2e.case import thorough
from tests.e2e.rolling import Deployment, steadily
from tests.e2e.service import port
from tools.labctl import source_ports


class RollingUpdateTest(ServiceTest):
    def test_a_change_of_selector_fails_no_connection(self):
        service = self.service("web", selector={"name": "a"})
        self.assert_served_by([A], service.ip)
        with steadily(lambda: traffic.ask(self.client, service.ip, 80, seconds=5)) as heard:
            for name, backend in (("b", B), ("a", A)) * 3:
                service.change(selector={"name": name})
                self.assert_served_by([backend], service.ip)
        self.assertEqual({"a", "b"}, {answer and answer.name for answer in heard})

    def test_a_pod_loses_no_request_with_a_short_delay(self):
        self.assert_loses_none(pre_stop_seconds=2)

    @thorough
    def test_the_outside_loses_no_request_with_a_delay_for_octavia(self):
        self.assert_loses_none(pre_stop_seconds=10, type="LoadBalancer")

    def assert_loses_none(self, pre_stop_seconds, **exposure):
        deployment = Deployment(self.unique("roll"), pre_stop_seconds)
        self.addCleanup(deployment.delete)
        service = self.service("roll", [port(80, 8080)], selector=deployment.labels, **exposure)
        way = (
            (lab.netns("outside"), service.external_ip()) if exposure else (self.client, service.ip)
        )
        deployment.await_rollout()
        if exposure:
            lab.eventually("both members", lambda: len(service.members()) == 2)
        lab.eventually("an answer", lambda: fetch(*way) == "old")

        with steadily(lambda: fetch(*way)) as heard:
            deployment.update()
        self.assertEqual({"old", "new"}, set(heard))
        self.assertEqual({"new"}, set(heard[-10:]))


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
