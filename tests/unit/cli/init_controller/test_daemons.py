import unittest

from k8s_neutron.cli.init_controller.daemons import DAEMON_SET, require_upgraded
from k8s_neutron.kube import init_map
from k8s_neutron.runtime.outcome import Outage
from tests.fakes.kube import FakeKube


class DaemonsTest(unittest.TestCase):
    def setUp(self):
        self.kube = FakeKube()
        self.roll_out("old", new=0, ready=0)
        require_upgraded(self.kube, "old")

    def roll_out(self, image, new, ready, observed=2):
        status = {"observedGeneration": observed, "desiredNumberScheduled": 3}
        # Kubernetes leaves out a count of 0.
        counts = {"updatedNumberScheduled": new, "numberAvailable": ready}
        status |= {name: count for name, count in counts.items() if count}
        spec = {"template": {"spec": {"containers": [{"image": image}]}}}
        self.kube.put(DAEMON_SET, {"metadata": {"generation": 2}, "spec": spec, "status": status})

    def test_a_first_installation_does_not_wait(self):
        self.assertEqual("old", init_map.read(self.kube).image)

    def test_a_new_image_waits_until_every_daemon_is_new_and_ready(self):
        for new, ready, observed, words in (
            (3, 3, 1, "has not begun"),
            (0, 3, 2, "of 3, 0 are new and 3 are ready"),
            (2, 3, 2, "of 3, 2 are new"),
            (3, 2, 2, "3 are new and 2 are ready"),
        ):
            self.roll_out("new", new, ready, observed)
            self.assertRaisesRegex(Outage, words, require_upgraded, self.kube, "new")
        self.roll_out("new", 3, 3)
        require_upgraded(self.kube, "new")
        self.assertEqual("new", init_map.read(self.kube).image)

    def test_a_restart_does_not_wait_for_a_broken_node(self):
        self.roll_out("new", 3, 3)
        require_upgraded(self.kube, "new")
        self.roll_out("new", 3, 2)
        require_upgraded(self.kube, "new")

    def test_an_old_pod_restarts_at_any_time_and_is_not_recorded(self):
        self.roll_out("new", 1, 2)
        require_upgraded(self.kube, "old")
        self.assertRaises(Outage, require_upgraded, self.kube, "new")
        self.roll_out("new", 3, 3)
        require_upgraded(self.kube, "new")
        self.roll_out("new", 3, 2)
        require_upgraded(self.kube, "old")
        self.assertEqual("new", init_map.read(self.kube).image)

    def test_two_replicas_may_both_create_the_config_map(self):
        kube = FakeKube()

        def be_quicker(method, path, query):
            if method == "POST":
                kube.before_request = lambda *_: None
                init_map.write_bootstrap(kube, {}, {"a.b": "c"})

        kube.before_request = be_quicker
        require_upgraded(kube, "old")
        self.assertEqual(("old", {}, {"a.b": "c"}), init_map.read(kube))
