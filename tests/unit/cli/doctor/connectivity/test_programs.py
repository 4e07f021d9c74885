"""The pods' shell programs, run by a real busybox on loopback. The lab covers DNS."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import threading
import unittest

from k8s_neutron.cli.doctor.connectivity import probes
from k8s_neutron.cli.doctor.connectivity.probes import CONNECT, LARGE, SMALL, TLS, PacketProbe
from tests.unit import samples

BUSYBOX, HOST = shutil.which("busybox"), "127.0.0.1"
APPLETS = "sh httpd wget telnet nslookup timeout awk head date wc grep tail cut cat sleep".split()


@unittest.skipUnless(BUSYBOX, "busybox is not installed")
class ProgramsTest(unittest.TestCase):
    def setUp(self):
        self.folder = samples.folder(self)
        for applet in APPLETS:
            (self.folder / applet).symlink_to(BUSYBOX)
        self.where = {"cwd": self.folder, "env": {"PATH": str(self.folder)}}

    def bound(self):
        closed = self.enterContext(socket.socket())
        closed.bind((HOST, 0))
        return closed

    def listener(self, reply):
        """Returns the port of a server that sends this reply, or with None never answers."""
        server = self.bound()
        server.listen()

        def serve():
            with contextlib.suppress(OSError):
                while True:
                    with server.accept()[0] as connection:
                        connection.recv(4096)
                        connection.sendall(reply)

        if reply is not None:
            threading.Thread(target=serve, daemon=True).start()
            self.addCleanup(server.shutdown, socket.SHUT_RDWR)
        return server.getsockname()[1]

    def outcomes(self, patience, *tries):
        planned = [PacketProbe("", "", method, HOST, port) for method, port in tries]
        arguments = probes.client_arguments("results", patience, planned)
        argv = BUSYBOX, "sh", "-c", probes.CLIENT, "client", *arguments
        subprocess.run(argv, check=True, capture_output=True, timeout=200, **self.where)
        results = probes.parse_results((self.folder / "results").read_text(), planned)
        return [results[probe].outcome for probe in planned]

    def test_the_client_waits_for_the_server(self):
        with self.bound() as free:
            port = free.getsockname()[1]
        argv = BUSYBOX, "sh", "-c", probes.SERVER, "server", f"{HOST}:{port}", "65536"
        server = subprocess.Popen(argv, start_new_session=True, **self.where)
        self.addCleanup(server.wait)
        self.addCleanup(os.killpg, server.pid, signal.SIGKILL)
        self.assertEqual(["answered"] * 2, self.outcomes(120, (SMALL, port), (LARGE, port)))

    def test_only_the_expected_answer_counts(self):
        closed, mute = self.bound().getsockname()[1], self.listener(None)
        stranger = self.listener(b"HTTP/1.0 200 OK\r\n\r\nanother page")
        tls = self.listener(b"HTTP/1.0 400 Bad Request\r\n\r\n")
        expected = {
            (SMALL, closed): "refused",
            (SMALL, mute): "silent",
            (SMALL, stranger): "error",
            (LARGE, stranger): "silent",
            (LARGE, mute): "silent",
            (TLS, tls): "answered",
            (TLS, mute): "silent",  # A connection that hangs after its handshake.
            (TLS, closed): "refused",
            (CONNECT, mute): "answered",
            (CONNECT, closed): "refused",
        }
        self.assertEqual(expected, dict(zip(expected, self.outcomes(5, *expected), strict=True)))

    def test_kubelet_leaves_the_programs_as_they_are(self):
        self.assertNotRegex(probes.CLIENT + probes.SERVER + probes.IDLE, r"\$\$|\$\([A-Z_]+\)")
