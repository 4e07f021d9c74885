"""The whole start of a process, with its threads, on fakes behind one lock."""

import threading
import time
import unittest
from datetime import UTC, datetime, timedelta
from unittest import mock

from prometheus_client import REGISTRY

from k8s_neutron.cli import status
from k8s_neutron.cli.leader_candidate import LeaderCandidate
from k8s_neutron.cloud.open_requests import OpenRequests
from k8s_neutron.kube import lease
from k8s_neutron.kube.cluster import SECRETS, SIGNING_KEY
from k8s_neutron.runtime.outcome import BadSetting, Outage
from k8s_neutron.runtime.process import Process
from tests.fakes.neutron import PROJECT
from tests.unit.cli.views import snapshot_of
from tests.unit.harness.pods import interface_of, port_of, report_address, run_pods
from tests.unit.harness.port_pools import warm_harness, warm_ports

LEASE = f"{lease.LEASES}/{lease.NAME}"
UP, DOWN, HANGS, REFUSES = "up", "down", "hangs", "refuses"


class _Apis:
    """Stands in for the Kubernetes client and for the cloud's session."""

    def __init__(self, harness):
        self.lock = threading.RLock()
        self.state = {"Keystone": UP, "Neutron": UP}
        self.open_requests = OpenRequests(lambda: time.monotonic() * 10)
        self._harness = harness

    def __getattr__(self, verb):
        def call(*args):
            with self.lock:
                return getattr(self._harness.kube, verb)(*args)

        return call

    def watch(self, path, query, seconds):
        with self.lock:
            return list(self._harness.kube.watch(path, query, seconds))

    def scope(self):
        self._reach("Keystone")
        return PROJECT, "ours"

    def neutron(self, *args, **query):
        self._reach("Neutron")
        with self.lock:
            return self._harness.cloud.neutron(*args, **query)

    def _reach(self, api):
        with self.open_requests.waiting_for(api):
            while self.state[api] == HANGS:
                time.sleep(0.01)
        if self.state[api] == DOWN:
            raise Outage(f"{api}Unavailable", f"{api} is down.")
        if self.state[api] == REFUSES:
            raise BadSetting("[neutron]", "Keystone refuses the login.")


class StartTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = warm_harness()
        run_pods(harness, "first")
        self.warm = set(warm_ports(harness))
        self.apis = _Apis(harness)
        self.systemd, self.failures = [], []
        for name, value in {
            "runtime.process.signal": mock.Mock(),
            "runtime.process.notify_systemd": self.systemd.append,
            "runtime.backoff.after_failure": lambda *_, **__: 0.05,
            "kube.lease._SECONDS_BETWEEN_POLLS": 0.02,
            "kube.lease._SECONDS_OF_HEAD_START": 0.1,
            "handlers.offline.supervisor._SECONDS_BETWEEN_LOOKS": 0.02,
        }.items():
            self.enterContext(mock.patch(f"k8s_neutron.{name}", value))

    def start(self, **state):
        self.apis.state |= state
        with mock.patch.multiple(
            "k8s_neutron.cli.leader_candidate",
            ControllerSettings=mock.Mock(read=lambda _: self.harness.settings),
            CloudSettings=mock.Mock(read=lambda _: mock.Mock(project=None, timeout=1)),
            LeaderIdentity=mock.DEFAULT,
            KubeClient=lambda *_, **__: self.apis,
            Session=lambda *_: self.apis,
            **dict.fromkeys(("KubeSettings", "Credentials", "login"), mock.DEFAULT),
        ):
            candidate = LeaderCandidate(None)
        candidate.lease = lease.Lease(self.apis, "ours", time.monotonic)
        self.process = Process()

        def run():
            try:
                self.process.run(candidate.start)
            except Exception as failure:
                self.failures.append(failure)

        thread = threading.Thread(target=run)
        thread.start()
        self.addCleanup(thread.join)
        self.addCleanup(self.process.finish)
        self.addCleanup(self.apis.state.update, Keystone=DOWN, Neutron=DOWN)

    def until(self, condition):
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            with self.apis.lock:
                if found := condition():
                    return found
            time.sleep(0.02)
        self.fail((self.process.readiness(), self.failures))

    def until_it_says(self, words):
        self.until(lambda: words in (self.process.readiness() or "ready to work"))

    def put_lease(self, holder, age=timedelta()):
        renewed = (datetime.now(UTC) - age).isoformat()
        spec = {"holderIdentity": holder, "renewTime": renewed, "leaseDurationSeconds": 3600}
        self.apis.put(LEASE, {"metadata": {"name": lease.NAME}, "spec": spec})

    def assert_serves(self):
        self.apis.add_pod("new")
        self.assertIn(self.until(lambda: interface_of(self.harness, "new"))["port"], self.warm)
        self.until_it_says("only hands out warm ports")
        self.assertIn("READY=1", "".join(self.systemd))
        self.assertEqual(1, REGISTRY.get_sample_value("k8s_neutron_waiting_for_cloud"))

    def assert_converges(self):
        self.apis.state |= {"Keystone": UP, "Neutron": UP}
        self.until_it_says("ready to work")
        self.assertEqual(0, REGISTRY.get_sample_value("k8s_neutron_waiting_for_cloud"))
        self.until(lambda: self.systemd[-1] == "READY=1\nSTATUS=Running")
        self.apis.add_pod("cold", "n2")
        self.until(lambda: port_of(self.harness, "cold"))

    def status(self):
        return status.report(snapshot_of(self.harness), "ours")

    def test_it_serves_while_neutron_is_down_and_status_says_so(self):
        self.start(Neutron=DOWN)
        self.assert_serves()
        self.assertTrue(self.process.readiness().endswith(" Neutron is down."))
        self.until(lambda: "waits for the cloud" in self.status().summary)
        self.assert_converges()
        self.until(lambda: not self.status().facts["leader_waits_for_cloud"])

    def test_it_serves_while_neutron_hangs(self):
        self.start(Neutron=HANGS)
        self.assert_serves()
        self.assert_converges()

    def test_a_pod_that_is_served_after_the_first_list_of_pods_keeps_its_port(self):
        neutron, hangs = self.apis.neutron, [HANGS]

        def hang_once_near_the_end(method, path, *args, **query):
            if path.startswith("quotas") and hangs:
                self.apis.state["Neutron"] = hangs.pop()
            return neutron(method, path, *args, **query)

        self.apis.neutron = hang_once_near_the_end
        self.start()
        self.until_it_says("only hands out warm ports")
        self.assert_serves()
        self.apis.watch = lambda *_: []
        with self.apis.lock:
            report_address(self.harness, "new")
            given = interface_of(self.harness, "new")["port"]
        self.apis.state["Neutron"] = UP
        self.assertEqual(given, self.until(lambda: port_of(self.harness, "new"))["id"])

    def test_it_serves_while_keystone_hangs(self):
        self.start(Keystone=HANGS)
        self.assert_serves()
        self.assert_converges()

    def test_a_login_that_is_refused_after_an_outage_ends_the_process(self):
        self.start(Keystone=DOWN)
        self.assert_serves()
        self.apis.state["Keystone"] = REFUSES
        self.assertIn("refuses the login", str(self.until(lambda: self.failures)[0]))
        self.assertEqual("", self.harness.kube.objects[LEASE]["spec"]["holderIdentity"])

    def test_a_login_that_is_refused_at_once_takes_no_lease(self):
        self.apis.open_requests = OpenRequests(lambda: 0)
        self.start(Keystone=REFUSES)
        self.until(lambda: self.failures)
        self.assertNotIn(LEASE, self.harness.kube.objects)

    def test_a_wrong_option_ends_the_process_once_neutron_answers(self):
        self.harness.cloud.all("router")[0]["name"] = "another"
        self.start(Neutron=DOWN)
        self.assert_serves()
        self.apis.state["Neutron"] = UP
        self.assertIn("sees no router", str(self.until(lambda: self.failures)[0]))

    def test_a_standby_that_starts_in_an_outage_is_not_ready_and_takes_over(self):
        self.put_lease("other")
        writes = self.harness.kube.writes
        self.start(Neutron=HANGS)
        self.until_it_says("Standing by, with settings that cannot be checked")
        self.assertEqual(writes, self.harness.kube.writes)
        self.put_lease("")
        self.assert_serves()
        self.assert_converges()

    def test_a_standby_is_ready_once_the_cloud_is_back_and_takes_over_in_the_next_outage(self):
        self.put_lease("other")
        self.start(Keystone=DOWN)
        self.until_it_says("Standing by")
        self.apis.state["Keystone"] = UP
        self.until_it_says("ready to work")
        self.apis.state["Neutron"] = DOWN
        self.put_lease("")
        self.assert_serves()

    def test_after_a_long_break_as_from_a_restore_of_etcd_no_port_is_handed_out(self):
        self.put_lease("", age=timedelta(minutes=11))
        self.apis.add_pod("new")
        self.start(Neutron=DOWN)
        self.until_it_says("hands out no warm ports")
        self.assertIsNone(interface_of(self.harness, "new"))
        self.assert_converges()
        self.until(lambda: not self.harness.kube.objects[LEASE]["metadata"].get("annotations"))

    def test_the_first_start_of_a_cluster_is_not_reported_as_done(self):
        self.harness.kube.delete(f"{SECRETS}/{SIGNING_KEY}")
        self.start(Keystone=DOWN)
        self.until(lambda: self.status().facts["leader_waits_for_cloud"])
        self.assertEqual("Keystone is down.", self.process.readiness())
        self.assertNotIn("READY=1", "".join(self.systemd))
