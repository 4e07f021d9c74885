"""For tests that run k8s-neutron as pods, from the image of the Containerfile."""

import configparser
import contextlib
import json
import tempfile
from pathlib import Path

from tests import manual
from tests.e2e import lab, upheaval
from tools.labctl import hosts, layout, shell
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import neutron

RBAC = layout.CHECKOUT / "etc/kubernetes/rbac.yaml"
GRANTS = RBAC.with_name("network-grants.yaml")
WORKLOADS = "deployment/k8s-neutron-controller", "daemonset/k8s-neutron-daemon"


class InClusterTest(upheaval.UpheavalTest):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        super().setUp()

    def login(self):
        """The options with which the lab's own controller logs in, but for its CA file."""
        usual = configparser.ConfigParser(strict=False)
        usual.read("/etc/k8s-neutron/k8s-neutron.conf")
        return {key: value for key, value in usual["neutron"].items() if key != "cafile"}

    def append(self, name, text):
        with (self.folder / name).open("a") as file:
            file.write(text)

    def follow(self, script):
        env = hosts.service_environment() | {"KUBECONFIG": str(layout.KUBECONFIG)}
        try:
            return shell.run("sh", "-ec", script, cwd=self.folder, env=env, timeout=400)
        except shell.LabError as error:
            raise AssertionError(f"{error}\n{self.diagnosis()}") from None

    def diagnosis(self):
        home = "-n", "k8s-neutron"
        parts = [kubectl(*home, "get", "pods", "-o", "wide")]
        parts.append(kubectl(*home, "get", "events", "--field-selector=type=Warning")[-3000:])
        for pod in self.pods("controller", "daemon"):
            for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]):
                with contextlib.suppress(shell.LabError):  # It may not have started.
                    parts.append(self.log_of(pod, container["name"])[-1500:])
        return "\n".join(parts)

    def pods(self, *roles):
        names = ",".join(f"k8s-neutron-{role}" for role in roles)
        selector = f"app.kubernetes.io/name in ({names})"
        found = lab.get("namespaces/k8s-neutron/pods", labelSelector=selector)["items"]
        return [pod for pod in found if not pod["metadata"].get("deletionTimestamp")]

    def uids(self):
        return {pod["metadata"]["uid"] for pod in self.pods("controller", "daemon")}

    def node_of(self, pod):
        return pod["spec"]["nodeName"]

    def log_of(self, pod, container):
        return kubectl("-n", "k8s-neutron", "logs", pod["metadata"]["name"], "-c", container)

    def run_in(self, pod, *argv):
        where = "-n", "k8s-neutron", "exec", pod["metadata"]["name"]
        return kubectl(*where, "--", "k8s-neutron", *argv)

    def status(self):
        """None unless all is well."""
        with contextlib.suppress(shell.LabError):
            return json.loads(self.run_in(self.pods("controller")[0], "status", "-f", "json"))

    def start_a_shop(self):
        """Returns a namespace, and its server and client, which are on different nodes."""
        home = self.namespace("shop").name
        server = self.pod("server", "n1", namespace=home, labels={"app": "server"})
        client = self.pod("client", "n2", namespace=home)
        service = self.service("web", namespace=home, selector={"app": "server"})
        self.assert_tcp(client.ready().netns, server.ready().netns, server.ip)
        self.assertIn("0 failures", self.run_in(self.pods("controller")[0], "doctor"))
        lab.eventually("its member", service.members)

        def check():
            # status fails whenever Octavia is at work, as when members are sent again.
            with contextlib.suppress(AssertionError):
                return self.follow(manual.example("in-cluster.md", "sh", "k8s-neutron status"))

        output = lab.eventually("a calm status", lambda: self.status() and check(), 180, 1)
        self.assertIn("0 failures, 0 warnings", output)
        return home, server, client

    def assert_no_pod_has_failed(self):
        for pod in self.pods("controller", "daemon"):
            status = pod["status"]
            for each in (*status.get("initContainerStatuses", ()), *status["containerStatuses"]):
                log = self.log_of(pod, each["name"])
                self.assertEqual(0, each["restartCount"], log)
                self.assertNotRegex(log, f"Traceback|{layout.PASSWORD}")

    def assert_nothing_is_left(self):
        for node in layout.NODES:
            self.assertEqual([], list(layout.on_disk(node, "/etc/cni/net.d").iterdir()))
            self.assertNotIn("k8s-neutron0", lab.devices(node))
        self.assertEqual([], neutron.find("port", device_owner="compute:k8s-neutron"))
        self.assertEqual([], neutron.find("router", name="k8s-neutron"))

    def uninstall_what_is_left(self):
        """With the lab's own configuration, whose service account may have been deleted."""
        kubectl("apply", "-f", RBAC)
        token = kubectl("-n", "k8s-neutron", "create", "token", "k8s-neutron-controller")
        shell.write(layout.on_disk("ctl", "/etc/k8s-neutron/token"), token, 0o600)
        # After a failure, a controller that was deleted by force holds the Lease for a while.
        lab.eventually("no leader", lambda: not lab.operate("uninstall", "--yes").returncode, 90, 1)
        self.uninstall()
