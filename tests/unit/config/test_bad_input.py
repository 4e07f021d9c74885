"""Configuration that must be refused or explained, and never read as something else."""

import subprocess
import sys
import unittest
from unittest import mock

from k8s_neutron.cli.leader_candidate import LeaderCandidate
from k8s_neutron.cloud import login
from k8s_neutron.cloud.session import Session
from k8s_neutron.config import loader
from k8s_neutron.config.cloud import CloudSettings
from k8s_neutron.config.kubernetes import KubeSettings
from k8s_neutron.config.node import NodeSettings
from k8s_neutron.kube.credentials import Credentials
from k8s_neutron.runtime.outcome import BadSetting
from tests.fakes import http
from tests.manual import ROOT
from tests.unit import samples

PASSWORD = "[neutron]\npassword = pässwörd\n"


class FileTest(unittest.TestCase):
    def setUp(self):
        samples.environment(self)
        self.file = samples.folder(self) / "a.conf"

    def load(self, content):
        self.file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return loader.load([self.file])


class EncodingTest(FileTest):
    def test_a_password_survives_each_supported_encoding(self):
        marked = (f"\ufeff{PASSWORD}".encode(name) for name in ("utf-8", "utf-16-le", "utf-16-be"))
        for content in (PASSWORD.encode(), *marked):
            self.assertEqual("pässwörd", CloudSettings.read(self.load(content)).auth["password"])

    def test_the_line_that_does_not_decode_is_named_and_not_quoted(self):
        for content in (
            PASSWORD.encode() + b"# caf\xe9\n",
            PASSWORD.encode("utf-8-sig") + b"\xe9",
            PASSWORD.replace("\n", "\r\n").encode() + b"secret = \xe9\r\n",
            PASSWORD.replace("\n", "\r").encode() + b"\xff",
            PASSWORD.encode() + b"a = \0",
            PASSWORD.encode("utf-16") + b"x",
            f"\ufeff{PASSWORD}\ud800a".encode("utf-16-be", "surrogatepass"),
        ):
            with self.subTest(content), self.assertRaises(BadSetting) as refusal:
                self.load(content)
            self.assertRegex(str(refusal.exception), r"a\.conf line 3: .*UTF-8")
            self.assertNotRegex(str(refusal.exception), "caf|secret|sswö|xe9")

    def test_a_token_file_is_decoded_in_the_same_way(self):
        def authorization(content):
            self.file.write_bytes(content)
            settings = KubeSettings(api_root="https://127.0.0.1:1", token_file=str(self.file))
            return Credentials(settings).endpoint().authorization

        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            self.assertEqual("Bearer a.b", authorization("a.b\r\n".encode(encoding)))
        for content in (b"a.b\xff", "a.\u200bb".encode(), b"a.\nb"):
            self.assertRaisesRegex(BadSetting, r"a\.conf", authorization, content)

    def test_a_command_can_print_a_configured_name_in_an_ascii_locale(self):
        program = "from k8s_neutron.cmd import frame; frame.run('a', lambda: print('caf\\xe9'))"
        locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
        done = subprocess.run(
            [sys.executable, "-c", program], env=locale, cwd=ROOT, capture_output=True
        )
        self.assertEqual((0, b"caf\\xe9\n"), (done.returncode, done.stdout))


class CommentAfterSecretTest(FileTest):
    def failure_of_login(self, line, status=401):
        url = http.serve(self, lambda request: (status, {"error": {"message": "No."}}))
        text = f"[neutron]\nauth_type = v3password\nauth_url = {url}/v3\nusername = u\n{line}\n"
        with self.assertRaises(BadSetting) as refusal:
            Session(login.prepare(CloudSettings.read(self.load(text)))).scope()
        self.assertNotRegex(str(refusal.exception), "hunter|tail")
        return str(refusal.exception)

    def test_a_failed_login_tells_that_the_password_was_cut(self):
        for line in ("password = hunter # tail", "password = hunter #", "password = # tail"):
            self.assertRegex(self.failure_of_login(line), r"a\.conf line 5.* comment.*quotes")

    def test_other_failures_do_not_blame_a_comment(self):
        for line in ("password = hunter#tail", 'password = "hunter # tail"', "password = hunter"):
            self.assertNotIn("comment", self.failure_of_login(f"{line}\nproject_id = p # why"))
        self.assertNotIn("comment", self.failure_of_login("password = hunter # tail", 403))
        self.assertNotIn("comment", self.failure_of_login("password = a # b\npassword = hunter"))
        samples.environment(self, OS_NEUTRON__PASSWORD="hunter")
        self.assertNotIn("comment", self.failure_of_login("password = a # b"))


class FixedChoicesTest(FileTest):
    def start_controller(self, section, line):
        text = "[kubernetes]\napi_root = http://127.0.0.1:1\ntoken_file =\n"
        text += "[neutron]\nauth_type = none\n"
        text += "[neutron_defaults]\npod_subnet = pods\n"
        with mock.patch(
            "k8s_neutron.cli.leader_candidate.LeaderIdentity"
        ):  # It would hold a socket.
            LeaderCandidate(self.load(f"{text}[{section}]\n{line}\n"))

    def test_a_misspelt_choice_stops_the_controllers_start(self):
        for section, option, right, wrong in (
            ("kubernetes", "pod_subnets_driver", "Default", "namespaces"),
            ("kubernetes", "pod_vif_driver", "nested-vlan", "nested_vlan"),
            ("neutron", "endpoint_type", "internal", "intern"),
        ):
            with self.subTest(option):
                self.start_controller(section, f"{option} = {right}")
                with self.assertRaisesRegex(BadSetting, rf"^\[{section}\] {option}: .*[Ww]rite"):
                    self.start_controller(section, f"{option} = {wrong}")

    def test_the_kubelets_kubeconfig_needs_an_absolute_path(self):
        config = self.load("[kubernetes]\nkubelet_kubeconfig = ~/kubelet.conf")
        self.assertRaisesRegex(
            BadSetting, "kubelet_kubeconfig: .*absolute", NodeSettings.read, config
        )

    def test_a_misspelt_ovsdb_scheme_does_not_pass_for_tcp(self):
        config = self.load("[os_vif_ovs]\novsdb_connection = unx:/run/other.sock")
        self.assertRaisesRegex(BadSetting, "ovsdb_connection: .*unix:", NodeSettings.read, config)
