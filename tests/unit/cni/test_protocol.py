"""The executable and the daemon's server, over a real socket."""

import json
import socket
import subprocess
import sys
import threading
import unittest
from functools import partial
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from k8s_neutron.cni import executable, install, relay
from k8s_neutron.cni.server import CniServer
from tests.unit import samples
from tests.unit.cni.node import Node, variables

FIELDS = ["cniVersion", "name", "ipam", "dns", "prevResult", "cni.dev/valid-attachments"]
VARIABLE = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=6)


class ProtocolTest(unittest.TestCase):
    def setUp(self):
        self.node = Node(samples.folder(self))
        self.path = str(self.node.folder / "s")
        server = CniServer(self.node.folder / "s", self.node.commands.run, threading.Event())
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)

    def call(self, command, changed=None, content=None, **config):
        content = content or json.dumps({"cniVersion": "1.1.0", "name": "net", **config}).encode()
        asked = {**variables(command), **(changed or {})}
        status, text = executable.run_plugin(asked, content, self.path)
        return status, json.loads(text or "null")

    def test_a_relayed_add_gets_the_answer_of_a_forwarded_one(self):
        forward = partial(executable.forward, path=self.path)
        for config in ({}, {"cniVersion": "0.4.0"}, {"cniVersion": "0.4.0", "name": "a b"}):
            content = json.dumps({"cniVersion": "1.1.0", "name": "net", **config}, indent=1)
            expected = executable.call(variables("ADD"), content.encode(), forward)
            self.call("DEL")
            with mock.patch.object(executable, "forward", side_effect=AssertionError):
                self.assertEqual(expected, self.call("ADD", content=f"{content}\n".encode()))
            self.call("DEL")

    def test_an_add_whose_answer_is_lost_is_repeated_and_succeeds(self):
        send = relay.send
        with mock.patch.object(relay, "send", lambda *call: send(*call)[:-1]):
            self.assertEqual(0, self.call("ADD")[0])
        self.assertEqual(1, self.call("ADD")[0])

    def run_script(self, command, path):
        """Return the installed script's output, and the slow modules that it has imported."""
        script = install.source().replace(relay.SOCKET, path)
        done = subprocess.run(
            [sys.executable, "-IS", "-X", "importtime", "-c", script],
            input=json.dumps({"cniVersion": "1.1.0", "name": "net"}),
            env=variables(command),
            capture_output=True,
            text=True,
            check=True,
        )
        imported = {line.split()[-1] for line in done.stderr.splitlines()}
        return done.stdout, imported & {"json", "os", "re", "socket"}

    def test_add_and_del_start_without_the_slow_imports(self):
        output, imported = self.run_script("ADD", self.path)
        self.assertEqual((True, set()), ("ips" in json.loads(output), imported))
        self.assertEqual(("", set()), self.run_script("DEL", self.path))
        self.assertEqual(set(), self.node.holders())

    def test_the_script_notes_a_del_that_finds_no_daemon(self):
        output, imported = self.run_script("DEL", f"{self.path}-absent")
        self.assertEqual(("", True), (output, "json" in imported))
        self.assertEqual(1, len(list((self.node.folder / "missed-dels").iterdir())))

    def test_a_del_waits_only_once_for_a_daemon_that_hangs(self):
        self.path += "-hung"
        self.enterContext(mock.patch.dict(relay.SECONDS_FOR_ANSWER, DEL=0.01))
        self.enterContext(mock.patch.object(executable, "forward", side_effect=AssertionError))
        with socket.socket(socket.AF_UNIX) as hung:
            hung.bind(self.path)
            hung.listen()
            self.assertEqual((0, None), self.call("DEL"))
        self.assertEqual(1, len(list((self.node.folder / "missed-dels").iterdir())))

    def test_each_fault_has_the_specifications_code(self):
        for code, words, (status, error) in (
            (1, "0.3.1", self.call("ADD", cniVersion="0.2.0")),
            (1, "1.1.0", self.call("GC", cniVersion="1.0.0")),
            (1, "1.1.0", self.call("STATUS", cniVersion="1.0.0")),
            (2, "ipam", self.call("ADD", ipam={"type": "host-local"})),
            (3, "c1", self.call("CHECK", prevResult={})),
            (4, "CNI_COMMAND", self.call("PLUG")),
            (4, "CNI_NETNS, CNI_IFNAME", self.call("ADD", {"CNI_NETNS": "", "CNI_IFNAME": ""})),
            (4, "CNI_CONTAINERID", self.call("DEL", {"CNI_CONTAINERID": "../x"})),
            (
                4,
                "K8S_POD_NAME",
                self.call("ADD", {"CNI_ARGS": "K8S_POD_NAMESPACE=a;K8S_POD_NAME=/"}),
            ),
            (6, "not JSON", self.call("ADD", content=b"{")),
            (6, "not JSON", self.call("ADD", content=b"[" * 500_000)),
            (6, "prevResult", self.call("ADD", prevResult={"ips": 1})),
            (7, "name", self.call("ADD", name="a b")),
            (7, "1 MiB", self.call("ADD", padding="x" * (1 << 20))),
            (7, "prevResult", self.call("CHECK")),
        ):
            self.assertEqual((1, code), (status, error["code"]), error)
            self.assertIn(words, error["msg"])

    def test_only_names_that_are_safe_in_a_path_can_be_interfaces(self):
        for name in (".", "..", "a/b", "a:b", "a b", "eth%d", "all", "x" * 16, "é", "a\n"):
            self.assertEqual(4, self.call("ADD", {"CNI_IFNAME": name})[1]["code"], name)

    def test_version_needs_no_daemon(self):
        status, answer = executable.call({"CNI_COMMAND": "VERSION"}, b'{"cniVersion":"0.4.0"}', "")
        self.assertEqual((0, "0.4.0"), (status, answer["cniVersion"]))
        self.assertEqual(("0.3.1", "0.4.0", "1.0.0", "1.1.0"), answer["supportedVersions"])

    @given(
        st.sampled_from(["ADD", "DEL", "CHECK", "GC", "STATUS"]),
        st.dictionaries(st.sampled_from(list(variables("ADD"))), VARIABLE, max_size=1),
        st.dictionaries(st.sampled_from(FIELDS), samples.ANY_JSON, max_size=2),
    )
    def test_any_input_gets_a_considered_answer(self, command, changed, config):
        status, output = self.call(command, changed, **config)
        if status:
            self.assertEqual({"cniVersion", "code", "msg"}, set(output))
            self.assertNotIn("has failed", output["msg"])

    def test_the_socket_limits_a_requests_size_and_time_and_serves_others_meanwhile(self):
        self.enterContext(mock.patch("k8s_neutron.cni.server._SECONDS_TO_ASK", 1))
        with socket.socket(socket.AF_UNIX) as slow, socket.socket(socket.AF_UNIX) as large:
            slow.connect(self.path)
            slow.sendall(b"{")
            self.assertEqual((0, None), self.call("DEL"))
            self.assertIn(b"No whole request", slow.recv(1000))
            self.enterContext(mock.patch("k8s_neutron.cni.server._SECONDS_TO_ASK", 60))
            large.connect(self.path)
            large.sendall(b" " * (4 * 2**20 + 1))
            self.assertIn(b"over 4 MiB", large.recv(1000))

    def test_the_socket_refuses_what_the_executable_would_not_send(self):
        unchecked = {"protocol": 1, "variables": variables("DEL", "../x"), "config": {}}
        for line in (
            b"junk\n",
            b"[]\n",
            b'{"protocol": 2}\n',
            json.dumps(unchecked).encode() + b"\n",
        ):
            with socket.socket(socket.AF_UNIX) as link:
                link.connect(self.path)
                link.sendall(line)
                self.assertIn(json.loads(link.recv(1000))["output"]["code"], (4, 6))
