"""The CNI directories of a node whose files, and whose /proc, are under a temporary root."""

import os
import sys
import unittest
from pathlib import Path
from unittest import mock

from k8s_neutron.cli.doctor import node as doctor
from k8s_neutron.cli.doctor.findings import FAIL
from k8s_neutron.cni import install
from k8s_neutron.cni.host_files import ROOT_VARIABLE
from k8s_neutron.cni.ovs import ipam
from k8s_neutron.cni.runtime_config import find_directories
from k8s_neutron.runtime.outcome import Problem
from tests.fakes.processes import add_process
from tests.unit import samples

CONTAINERD, NET_D = "/etc/containerd/config.toml", "/etc/cni/net.d"
V2, V3 = '[plugins."io.containerd.grpc.v1.cri"', "[plugins.'io.containerd.cri.v1.runtime'"
DEBIANS = f'version = 2\n{V2}.cni]\nbin_dir = "/usr/lib/cni"\nconf_dir = "{NET_D}"\n'


class RuntimeConfigTest(unittest.TestCase):
    def setUp(self):
        self.root = samples.folder(self)
        self.enterContext(mock.patch.dict(os.environ, {ROOT_VARIABLE: str(self.root)}))

    def put(self, path, text):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755)
        return file

    def run_process(self, pid, *argv, version="1.6.20", **where):
        add_process(self.root, pid, *argv, **where)
        self.put(f"/proc/{pid}/exe", f"#!/bin/sh\necho containerd example.org/x v{version} abc\n")

    def found(self, **flags):
        directories = find_directories(**flags)
        paths = *directories.bin_dirs, directories.conf_dir
        return [str(path).removeprefix(str(self.root)) for path in paths]

    def test_each_version_of_containerds_configuration(self):
        self.assertEqual(["/opt/cni/bin", NET_D], self.found())
        for text, expected in (
            ('[plugins.cri.cni]\nbin_dir = "/a"\nconf_dir = "/c"', ["/a", "/c"]),
            (DEBIANS, ["/usr/lib/cni", NET_D]),
            (f"version = 3\n{V3}.cni]\nbin_dir = '/a'", ["/a", NET_D]),
            (f"version = 3\n{V3}.cni]\nbin_dir = ''\nbin_dirs = ['/a', '/b']", ["/a", "/b", NET_D]),
            (f"version = 4\n{V3}.cni]\nconf_dir = '/c'", ["/opt/cni/bin", "/c"]),
        ):
            self.put(CONTAINERD, text)
            self.assertEqual(expected, self.found(), text)

    def test_imports_replace_a_section_in_containerd_1_and_merge_in_2(self):
        self.put(CONTAINERD, f'imports = ["/etc/containerd/conf.d/*.toml"]\n{DEBIANS}')
        self.put("/etc/containerd/conf.d/a.toml", 'imports = ["../config.toml", "../more.toml"]')
        self.put("/etc/containerd/more.toml", f'version = 2\n{V2}.cni]\nconf_dir = "/c"')
        self.run_process(9, "/usr/bin/containerd")
        self.assertEqual(["/opt/cni/bin", "/c"], self.found())
        self.run_process(8, "/usr/bin/containerd", version="2.1.0")
        self.assertEqual(["/usr/lib/cni", "/c"], self.found())

    def test_the_running_containerd_counts_unless_it_is_dockers_or_in_a_container(self):
        self.put("/docker.toml", 'disabled_plugins = ["cri"]')
        self.put("/k8s.toml", DEBIANS)
        self.run_process(1, "containerd", "--config", "/docker.toml")
        self.run_process(2, "containerd", own_network=True)
        self.run_process(3, "containerd", "--log-level", "info", "--config=/k8s.toml")
        self.assertEqual(["/usr/lib/cni", NET_D], self.found())

    def test_cri_o_with_its_drop_ins_and_flags(self):
        self.put(CONTAINERD, DEBIANS)
        self.put("/etc/crio/crio.conf", '[crio.network]\nnetwork_dir = "/c"\nplugin_dirs = ["/x"]')
        self.put("/etc/crio/crio.conf.d/10.conf", '[crio.network]\nplugin_dirs = ["/a/", "/b"]')
        self.assertEqual(["/a", "/b", "/c"], self.found())
        self.run_process(2, "containerd")
        self.assertEqual(["/usr/lib/cni", NET_D], self.found())
        self.run_process(3, "/usr/bin/crio", "--cni-config-dir", "/d")
        self.assertEqual(["/a", "/b", "/d"], self.found())

    def test_flags_win_and_get_past_a_file_that_cannot_be_read(self):
        self.put(CONTAINERD, DEBIANS)
        self.assertEqual(["/a", NET_D], self.found(bin_dir=Path("/a")))
        for text in ("[plugins", "plugins = 1", "[plugins.cri.cni]\nbin_dir = 1"):
            self.put(CONTAINERD, text)
            self.assertRaisesRegex(Problem, "--bin-dir", self.found)
            self.assertEqual(["/a", "/c"], self.found(bin_dir=Path("/a"), conf_dir=Path("/c")))

    def test_an_absolute_link_is_followed_on_the_node_and_not_in_the_container(self):
        plugin = self.put("/var/opt/cni/bin/static", "")
        (self.root / "opt").symlink_to("/var/opt")
        self.assertEqual(["/var/opt/cni/bin", NET_D], self.found())
        config = {"ipam": {"type": "static"}}
        self.assertEqual(plugin, ipam.program({"CNI_PATH": "/opt/cni/bin"}, config))

    def test_on_debian_doctor_sees_files_in_the_wrong_place_and_install_cni_mends_that(self):
        def install_and_examine(**flags):
            with self.assertLogs(install.LOG):
                install.install(find_directories(**flags), Path(sys.executable), False)
            findings = doctor._cni_files(find_directories(), FAIL)
            return str([finding for finding in findings if finding.result == FAIL])

        self.put(CONTAINERD, DEBIANS)
        said = install_and_examine(bin_dir=self.root / "opt/cni/bin")
        self.assertIn("usr/lib/cni/k8s-neutron-cni", said)
        self.assertEqual("[]", install_and_examine())
