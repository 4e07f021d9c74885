"""The CNI files under a real containerd that knows only CNI 1.0."""

from tests.e2e import lab
from tests.e2e.case import LabTest, thorough
from tools.labctl import hosts, layout

NAME, ELSEWHERE = "10-k8s-neutron.conflist", "/run/e2e-cni"


class CniFilesTest(LabTest):
    @thorough
    def test_pods_start_with_the_shipped_configuration_and_a_bin_dir_of_the_runtimes_own(self):
        installed = layout.on_disk("n1", f"/etc/cni/net.d/{NAME}")
        runtime = layout.on_disk("n1", "containerd.toml")
        hosts.on("n1", "mkdir", ELSEWHERE)
        self.addCleanup(hosts.on, "n1", "rm", "-r", ELSEWHERE)
        self.addCleanup(lab.start, "containerd-n1")
        self.addCleanup(lab.stop, "containerd-n1")
        for file in (installed, runtime):
            self.addCleanup(file.write_text, file.read_text())
        hosts.on("n1", "cp", "/opt/cni/bin/loopback", "/opt/cni/bin/portmap", ELSEWHERE)
        runtime.write_text(runtime.read_text().replace("/opt/cni/bin", ELSEWHERE))
        shipped = (layout.CHECKOUT / "etc/cni" / NAME).read_text()
        installed.write_text(shipped)
        lab.stop("containerd-n1")
        lab.start("containerd-n1")

        hosts.on("n1", "k8s-neutron", "install-cni")
        self.assertNotIn("cniVersions", installed.read_text())  # The lab's portmap lacks 1.1.
        installed.write_text(shipped)
        pod, peer = self.pod("pod", "n1"), self.pod("peer", "n2")
        self.assert_reaches(pod.ready(), peer.ready().ip)
