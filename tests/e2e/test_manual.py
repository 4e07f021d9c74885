"""The manual's examples, as they are written. Other tests run those of their own page."""

import tempfile
from pathlib import Path

from tests import manual
from tests.e2e import lab, policy
from tests.e2e.case import LabTest, thorough
from tests.e2e.namespace import Namespace
from tests.e2e.pod import Pod, manifest
from tests.e2e.service import Service, port
from tools.labctl import hosts, kube_api, layout, seed, shell
from tools.labctl.rest import neutron


class ManualTest(LabTest):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def follow(self, page, words, *changes):
        script = manual.example(page, "sh", words)
        for old, new in changes:
            script = script.replace(old, new)
        env = hosts.service_environment() | layout.environment()
        return shell.run("sh", "-ec", script, cwd=self.folder, env=env, timeout=200)

    def test_commands(self):
        self._namespaces.add("shop")
        Namespace("shop", seed.POD_NETWORK)
        for name, node in (("web", "n1"), ("client", "n2")):
            Pod.create(manifest(name, node, namespace="shop", labels={"app": name}))
        self._services.append(Service("web", [port(80, 8080)], "shop", selector={"app": "web"}))
        admitted = policy.rule(policy.pods(app="client"))
        policy.put("shop", "web", policy.spec(policy.pods(app="web"), [admitted]))
        lab.eventually("the member", self._services[0].members)
        lab.await_calm()
        for words, expected in (
            ("doctor cloud", "0 failures"),
            ("status", "Waiting: 0 objects"),
            ("show", "kube-system/kube-dns"),
        ):
            self.assertIn(expected, self.follow("troubleshooting.md", f"k8s-neutron {words}"))
        self.assertIn("shop/web allows it", self.follow("connections.md", "k8s-neutron trace"))
        self.follow("troubleshooting.md", "topology")
        self.assertIn("shop/client", (self.folder / "cluster.svg").read_text())

    @thorough
    def test_the_other_clients(self):
        self.follow("install.md", "base64", ("/etc/k8s-neutron", "."))
        for name in ("token", "ca.crt"):
            deployed = Path("/etc/k8s-neutron", name).read_text()
            self.assertEqual(deployed, (self.folder / name).read_text())

        self.assertIn("k8s-neutron-node-n1", self.follow("openstack.md", "port list"))
        quotas = "network subnet port floatingip security_group security_group_rule".split()
        self.change("quota", self.project, **dict.fromkeys(quotas, 1000))
        self.follow("limits.md", "--quotas-only")
        raised = neutron.call("GET", f"quotas/{self.project}")["quota"]
        self.assertEqual((True, 1000), (raised["port"] > 2000, raised["network"]))

        (self.folder / "etc").symlink_to(layout.CHECKOUT / "etc")
        self.follow("extra-interfaces.md", "network-attachment-definitions.yaml")
        path = "/apis/networking.k8s.io/v1/namespaces/default/ingresses/shop"
        self.addCleanup(kube_api.call, "DELETE", path)
        self.follow("ingress.md", "create ingress")
        lab.warning(lab.get(path)["metadata"]["uid"], "BackendMissing")
        # Or the check for leaks could look before its load balancer is made.
        lab.eventually("its address", lambda: lab.get(path)["status"]["loadBalancer"])
        self.assertIn("BackendMissing", self.follow("events.md", "get events"))
