"""docs/kustomize.md, word for word, with the image of the Containerfile."""

import shutil

from k8s_neutron import __version__
from tests import manual
from tests.e2e import in_cluster, lab, traffic
from tests.e2e.case import thorough
from tests.e2e.in_cluster import WORKLOADS
from tools.labctl import layout, product_image
from tools.labctl.kubernetes import kubectl

PAGE = "kustomize.md"
IDLE = "components: [k8s-neutron/etc/in-cluster/idle]\n"


class KustomizeTest(in_cluster.InClusterTest):
    @thorough
    def test_from_nothing_through_a_failover_and_an_upgrade_to_nothing(self):
        product_image.load()
        self.clear_the_lab()
        self.write_files()
        self.at_the_end(self.leave)
        self.follow(manual.example(PAGE, "sh", "bootstrap"))

        home, server, client = self.start_a_shop()

        with traffic.Stream(client.netns, server) as stream:
            first = lab.eventually("a calm status", self.status, 180, 1)["leader"]
            (leading,) = (
                pod for pod in self.pods("controller") if first.startswith(self.node_of(pod))
            )
            kubectl("-n", "k8s-neutron", "delete", "pod", leading["metadata"]["name"])
            self.assert_reaches(self.pod("after", "n2", namespace=home).ready(), server.ip)
            before = self.uids()
            for name in ("controller.conf", "daemon.conf"):
                self.append(name, "\n# Changed.\n")
            self.follow(manual.example(PAGE, "sh", "rollout pause"))
            now = self.uids()
            self.assertEqual((4, set()), (len(now), before & now))
        self.assertEqual([], stream.lost)
        last = self.pod("last", "n1", namespace=home).ready()
        self.assert_tcp(last.netns, client.netns, client.ip)
        tap = f"tap{last.port()['id'][:11]}"
        last.delete()
        lab.eventually(
            "its port and row to go", lambda: not (last.ports() or tap in lab.rows("n1"))
        )
        self.assert_no_pod_has_failed()

        kubectl("-n", home, "delete", "pods", "--all")
        self.append("kustomization.yaml", IDLE)
        self.apply()
        self.assert_a_control_plane_node_needs_the_label()
        self.run_in(self.pods("controller")[0], "uninstall", "--yes")
        for pod in self.pods("daemon"):
            self.run_in(pod, "uninstall", "--node", "--yes")
        self.assert_nothing_is_left()

    def assert_a_control_plane_node_needs_the_label(self):
        role, driver = "node-role.kubernetes.io/control-plane", "k8s-neutron.io/vif-driver"
        try:
            kubectl("label", "node", "n2", f"{role}=")
            lab.eventually("one daemon", lambda: len(self.pods("daemon")) == 1)
            kubectl("label", "node", "n2", f"{driver}=neutron-vif")
            lab.eventually("two daemons", lambda: len(self.pods("daemon")) == 2)
        finally:
            kubectl("label", "node", "n2", f"{role}-", f"{driver}-")
        kubectl("-n", "k8s-neutron", "rollout", "status", WORKLOADS[1])

    def write_files(self):
        shutil.copytree(layout.CHECKOUT / "etc", self.folder / "k8s-neutron/etc")
        ours = manual.example(PAGE, "yaml", "secretGenerator")
        ours = ours.replace("registry.example.org/k8s-neutron", product_image.NAME)
        if layout.CLOUD_CA:
            ours = ours.replace("=controller.conf", "=controller.conf, ca.crt")
        self.append("kustomization.yaml", ours.replace(__version__, product_image.TAG))
        shared = manual.example(PAGE, "ini", "api_root")
        shared = shared.replace("https://192.0.2.10:6443", layout.API_SERVER)
        self.append("daemon.conf", shared)
        options = self.login()
        if layout.CLOUD_CA:
            shutil.copy(layout.CLOUD_CA, self.folder / "ca.crt")
            options["cafile"] = "/etc/k8s-neutron/ca.crt"
        login = "".join(f"{key} = {value}\n" for key, value in options.items())
        self.append("controller.conf", f"{shared}[neutron]\n{login}")

    def apply(self):
        kubectl("apply", "-k", self.folder)
        for workload in WORKLOADS:
            kubectl("-n", "k8s-neutron", "rollout", "status", workload)

    def leave(self):
        """The namespace stays, since it has the signing key."""
        home = "-n", "k8s-neutron"
        kubectl(*home, "delete", "deployment,daemonset,pdb", "--all", "--cascade=foreground")
        kubectl(
            *home,
            "delete",
            "secret",
            "--field-selector=type=Opaque,metadata.name!=k8s-neutron-signing-key",
        )
        kubectl("label", "namespace", "k8s-neutron", "pod-security.kubernetes.io/enforce-")
        self.uninstall_what_is_left()
