"""The CNI files under a real containerd that knows only CNI 1.0."""

from tests.e2e import lab
from tests.e2e.case import LabTest, thorough
from tools.labctl import hosts, layout

NAME, ELSEWHERE = "10-k8s-neutron.conflist", "/run/e2e-cni"


class CniFilesTest(LabTest):
    @thorough
    def test_pods_start_with_the_shipped_configuration_and_a_bin_dir_of_the_runtimes_own(self):
        # Stopping the lab's containerd ends its pods, so this uses the node that has none.
        (dns,) = lab.get("namespaces/kube-system/pods")["items"]
        dns_node = dns["spec"]["nodeName"]
        (node,) = set(layout.NODES) - {dns_node}
        containerd = f"containerd-{node}"
        installed = layout.on_disk(node, f"/etc/cni/net.d/{NAME}")
        runtime = layout.on_disk(node, "containerd.toml")
        hosts.on(node, "mkdir", ELSEWHERE)
        self.addCleanup(hosts.on, node, "rm", "-r", ELSEWHERE)
        self.addCleanup(lab.start, containerd)
        self.addCleanup(lab.stop, containerd)
        for file in (installed, runtime):
            self.addCleanup(file.write_text, file.read_text())
        hosts.on(node, "cp", "/opt/cni/bin/loopback", "/opt/cni/bin/portmap", ELSEWHERE)
        runtime.write_text(runtime.read_text().replace("/opt/cni/bin", ELSEWHERE))
        shipped = (layout.CHECKOUT / "etc/cni" / NAME).read_text()
        installed.write_text(shipped)
        lab.stop(containerd)
        lab.start(containerd)

        hosts.on(node, "k8s-neutron", "install-cni")
        self.assertNotIn("cniVersions", installed.read_text())  # The lab's portmap lacks 1.1.
        installed.write_text(shipped)
        pod, peer = self.pod("pod", node), self.pod("peer", dns_node)
        self.assert_reaches(pod.ready(), peer.ready().ip)
