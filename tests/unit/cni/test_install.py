import json
import os
import shutil
import subprocess
import sys
import unittest
from pathlib import Path
from unittest import mock

from k8s_neutron.cli.doctor import node as doctor
from k8s_neutron.cli.doctor.findings import FAIL
from k8s_neutron.cni import executable, install, relay
from k8s_neutron.cni.host_files import ROOT_VARIABLE, on_host
from k8s_neutron.cni.runtime_config import CniDirectories
from k8s_neutron.runtime.outcome import BadSetting
from tests.unit import samples

SHIPPED = Path(__file__).parents[3] / "etc/cni" / install.CONFIG_NAME


class InstallTest(unittest.TestCase):
    def setUp(self):
        self.folder = samples.folder(self)
        self.directories = CniDirectories([self.folder], self.folder)
        self.enterContext(mock.patch.dict(os.environ, {ROOT_VARIABLE: str(self.folder)}))
        self.put_portmap("1.0.0", "1.1.0")

    def put_portmap(self, *versions):
        answer = json.dumps({"supportedVersions": ["0.3.1", *versions]})
        (self.folder / "portmap").write_text(f"#!/bin/sh\necho '{answer}'\n")
        (self.folder / "portmap").chmod(0o755)

    def install(self, python=Path(sys.executable), replace_kuryr=False):
        install.install(self.directories, python, replace_kuryr)

    def test_both_names_run_without_any_package(self):
        self.install()
        self.assertEqual(SHIPPED.read_text(), (self.folder / install.CONFIG_NAME).read_text())
        for name in ("k8s-neutron-cni", "kuryr-cni"):
            env = {"CNI_COMMAND": "VERSION"}
            done = subprocess.run([self.folder / name], env=env, input=b"", capture_output=True)
            self.assertIn("1.0.0", json.loads(done.stdout)["supportedVersions"])

    def test_the_ovs_executable_runs_with_no_configuration(self):
        install.install_ovs(self.directories)
        env = {"CNI_COMMAND": "VERSION"}
        done = subprocess.run([self.folder / "ovs"], env=env, input=b"", capture_output=True)
        self.assertIn("1.0.0", json.loads(done.stdout)["supportedVersions"])

    def test_portmap_is_chained_only_where_it_is_fit_and_an_upgrade_adds_it(self):
        file = self.folder / install.CONFIG_NAME
        released = Path(__file__).parents[1] / "released/1" / install.CONFIG_NAME
        shutil.copy(released, file)
        self.install()
        self.assertEqual(SHIPPED.read_text(), file.read_text())
        for spoil in (lambda: self.put_portmap("0.4.0"), (self.folder / "portmap").unlink):
            spoil()
            with self.assertLogs(install.LOG, "WARNING"):
                self.install()
            offered = {"cniVersions": ["1.0.0", "1.1.0"]}
            self.assertEqual(json.loads(released.read_text()) | offered, self.config())

    def config(self):
        return json.loads((self.folder / install.CONFIG_NAME).read_text())

    def findings(self):
        return [
            finding
            for finding in doctor._cni_files(self.directories, FAIL)
            if finding.result == FAIL
        ]

    def test_cni_1_1_is_offered_only_if_the_whole_chain_speaks_it(self):
        self.install()
        self.assertEqual([], self.findings())
        self.put_portmap("1.0.0")
        self.assertIn("portmap does not speak", str(self.findings()))
        with self.assertLogs(install.LOG, "WARNING"):
            self.install()
        self.assertEqual(
            (2, None), (len(self.config()["plugins"]), self.config().get("cniVersions"))
        )
        self.assertEqual([], self.findings())

    def test_a_portmap_that_does_not_answer_is_not_taken_for_absent(self):
        self.install()
        (self.folder / "portmap").write_text("#!/bin/sh\nexit 1\n")
        with self.assertLogs(install.LOG, "WARNING"):
            self.install()
        self.assertEqual(json.loads(SHIPPED.read_text()), self.config())

    def test_only_an_upgrade_counts_the_node_as_ready_while_its_daemon_is_replaced(self):
        note = on_host(executable.last_ready(relay.SOCKET))
        note.parent.mkdir(parents=True)
        self.install()
        self.assertFalse(note.exists())
        shutil.copy(Path(__file__).parents[1] / "released/1" / install.CONFIG_NAME, self.folder)
        self.install()
        self.assertTrue(note.exists())

    def test_an_edited_configuration_and_kuryrs_own_plugin_are_kept(self):
        kept = [self.folder / install.CONFIG_NAME, self.folder / "kuryr-cni"]
        for file in kept:
            file.write_text("theirs")
        self.install()
        self.assertEqual(["theirs"] * 2, [file.read_text() for file in kept])
        self.install(replace_kuryr=True)
        self.assertEqual((self.folder / "k8s-neutron-cni").read_text(), kept[1].read_text())

    def test_a_configuration_that_would_win_is_pointed_out(self):
        (self.folder / "10-calico.conflist").touch()
        with self.assertLogs(install.LOG, "WARNING") as logged:
            self.install()
        self.assertIn("10-calico.conflist", logged.output[0])

    def test_an_interpreter_that_no_script_can_name_is_refused(self):
        (self.folder / "my python").symlink_to(sys.executable)
        for python in (self.folder / "my python", Path("python3"), self.folder / "missing"):
            self.assertRaisesRegex(BadSetting, "^--python", self.install, python)
