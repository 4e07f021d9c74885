import os
import signal
import socket
import threading
import unittest
import urllib.error
import urllib.request

from k8s_neutron.runtime.health import HealthServer
from k8s_neutron.runtime.outcome import BadSetting, Outage
from k8s_neutron.runtime.process import Process
from tests.unit import samples


class ProcessTest(unittest.TestCase):
    def setUp(self):
        for number in (signal.SIGTERM, signal.SIGINT):
            self.addCleanup(signal.signal, number, signal.getsignal(number))

    def tearDown(self):
        # A thread that lingered would report to the next test's systemd.
        for thread in threading.enumerate():
            if thread.name == "start":
                thread.join(30)

    def test_it_outlasts_an_outage_reports_to_systemd_and_finishes_its_work_on_sigterm(self):
        systemd = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        systemd.bind(f"\0k8s-neutron-test-{os.getpid()}")
        systemd.settimeout(30)
        samples.environment(self, NOTIFY_SOCKET=f"@k8s-neutron-test-{os.getpid()}")
        outages, seen = [Outage("Away", "It is away.")], []

        def step():
            if outages:
                raise outages.pop()

        def work(process):
            seen.extend(systemd.recv(100) for _ in range(2))
            os.kill(os.getpid(), signal.SIGTERM)
            seen.extend([systemd.recv(100), process.readiness()])

        def start(process):
            process.spawn("work", lambda: work(process), awaited=True)
            process.retry_until_ready(step)

        Process().run(start)
        self.assertEqual(
            [b"STATUS=It is away.", b"READY=1\nSTATUS=Running", b"STOPPING=1", "Stopping."], seen
        )

    def test_a_failure_in_any_thread_ends_the_process(self):
        samples.environment(self)
        with self.assertRaises(ZeroDivisionError):
            Process().run(lambda process: process.spawn("bad", lambda: 1 / 0))


class HealthTest(unittest.TestCase):
    def test_a_process_that_is_not_ready_says_why_and_is_still_alive(self):
        server = self.enterContext(HealthServer("127.0.0.1", 0, "port", lambda: "No OVS."))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        self.addCleanup(server.shutdown)
        port = server.server_address[1]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.assertEqual(b"ok\n", direct.open(f"http://127.0.0.1:{port}/alive").read())
        with self.assertRaises(urllib.error.HTTPError) as refusal:
            direct.open(f"http://127.0.0.1:{port}/ready")
        self.assertEqual((503, b"No OVS.\n"), (refusal.exception.code, refusal.exception.read()))
        with self.assertRaisesRegex(BadSetting, "^the option: cannot listen"):
            HealthServer("127.0.0.1", port, "the option", lambda: None)
