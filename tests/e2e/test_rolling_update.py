"""Steady requests while a Service's backends are replaced."""

import contextlib
import threading
import time

from tests.e2e import lab, traffic
from tests.e2e.backends import A, B, ServiceTest
from tests.e2e.case import thorough
from tests.e2e.pod import LABEL, manifest
from tests.e2e.service import port
from tools.labctl import kube_api, source_ports
from tools.labctl.kubernetes import kubectl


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
        name = self.unique("roll")
        script = "mkdir /w; echo $VERSION >/w/index.html; exec httpd -f -p 8080 -h /w"
        container = {
            "env": [{"name": "VERSION", "value": "old"}],
            "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1},
            "lifecycle": {"preStop": {"sleep": {"seconds": pre_stop_seconds}}},
        }
        labels = {LABEL: "", "app": name}
        template = manifest(None, None, script, container=container, labels=labels)
        template["spec"]["terminationGracePeriodSeconds"] = pre_stop_seconds + 1
        spec = {
            "replicas": 2,
            "selector": {"matchLabels": labels},
            "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            "template": {"metadata": {"labels": labels}, "spec": template["spec"]},
        }
        deployments = f"/apis/apps/v1/namespaces/{lab.NAMESPACE}/deployments"
        lab.create(deployments, {"metadata": {"name": name}, "spec": spec})
        self.addCleanup(kube_api.call, "DELETE", f"{deployments}/{name}")
        service = self.service("roll", [port(80, 8080)], selector=labels, **exposure)
        way = (
            (lab.netns("outside"), service.external_ip()) if exposure else (self.client, service.ip)
        )
        kubectl("rollout", "status", "-n", lab.NAMESPACE, f"deployment/{name}", "--timeout=150s")
        if exposure:
            lab.eventually("both members", lambda: len(service.members()) == 2)
        lab.eventually("an answer", lambda: fetch(*way) == "old")
        old = lab.get(f"namespaces/{lab.NAMESPACE}/pods", labelSelector=f"app={name}")["items"]

        with steadily(lambda: fetch(*way)) as heard:
            kubectl("set", "env", "-n", lab.NAMESPACE, f"deployment/{name}", "VERSION=new")
            for pod in old:
                path = f"namespaces/{lab.NAMESPACE}/pods/{pod['metadata']['name']}"
                lab.eventually("an old pod to go", lambda path=path: not lab.get(path), 180)
        self.assertEqual({"old", "new"}, set(heard))
        self.assertEqual({"new"}, set(heard[-10:]))


@contextlib.contextmanager
def steadily(request):
    """Yields the list of the results."""
    heard, ending = [], threading.Event()

    def repeat():
        for _ in range(20_000):
            heard.append(request())
            if ending.wait(0.02):
                return

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield heard
    finally:
        ending.set()
        thread.join()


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
