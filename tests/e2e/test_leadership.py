"""Two controllers. The times that they take are a benchmark's: tools/bench --only takeover."""

import os
import signal

from tests.e2e import lab
from tests.e2e.case import LabTest
from tools.labctl import process
from tools.labctl.chaos.audit import leaders, metrics_of


class LeadershipTest(LabTest):
    def test_a_standby_writes_nothing_then_takes_over_from_one_that_hangs_and_one_that_stops(self):
        self.addCleanup(lab.start, "controller")
        self.addCleanup(lab.stop, "standby")
        lab.start("standby")
        peer = self.pod("peer", "n2").ready()
        self.assertEqual(["controller"], leaders())
        counted = metrics_of("standby").splitlines()
        requests = [line for line in counted if line.startswith("k8s_neutron_api_requests_total")]
        self.assertEqual([], [request for request in requests if 'method="GET"' not in request])

        hung = process.pid("controller")
        os.kill(hung, signal.SIGSTOP)
        try:
            pod = self.pod("pod").ready()
        finally:
            os.kill(hung, signal.SIGCONT)
        lab.eventually("the old leader to end", lambda: not process.pid("controller"))
        self.assertIn("has had the Lease since this one", self.log("controller"))
        self.assertEqual(pod.interface()["port"], pod.port()["id"])

        lab.start("controller")
        self.assertEqual(["standby"], leaders())
        lab.stop("standby")
        self.assert_reaches(self.pod("last").ready(), peer.ip)
        self.assertEqual(["controller"], leaders())
