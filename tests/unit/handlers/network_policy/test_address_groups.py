"""Address groups are used only where the operator has said that they are enforced."""

import random
import unittest
from dataclasses import replace

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.config.pods import PodSettings
from tests.unit.handlers.network_policy.history import History
from tests.unit.harness import Harness
from tests.unit.harness.pods import start_labelled_pods
from tests.unit.harness.policies import admitting, policy_groups, put_policy
from tests.unit.harness.security_groups import INGRESS, passes


class AddressGroupsTest(unittest.TestCase):
    def test_no_extension_switches_them_on(self):
        harness = Harness(
            services=True, policies={"address_groups": PodSettings(subnets=["pods"]).address_groups}
        )
        harness.cloud.extensions = ["address-group", "quota-check-limit-default"]
        put_policy(harness, "p", **admitting("a", "b"))
        harness.restart()
        _, address = start_labelled_pods(harness, "a", "b")
        self.assertEqual([], policy_groups(harness, "address_group"))
        verdicts = [passes(harness, "a", INGRESS, sender) for sender in (address, "10.0.0.200")]
        self.assertEqual([True, False], verdicts)

    def test_a_cluster_that_has_had_them_changes_over_without_a_lost_or_forbidden_packet(self):
        for seed in (1, 2, 4, 7):
            with self.subTest(seed):
                self.change_over(seed)

    def change_over(self, seed):
        random.seed(seed)
        history, breaches = History(seed), []
        harness = history.harness
        while len(policy_groups(harness, "address_group")) < 2:
            history.create_policy()
            history.rest()
        packets = tuple(history.cluster.packets())
        expected = history.expectations(packets)

        def note_breaches():
            breaches.extend(set.union(*history.breaches(packets, expected)))

        harness.pod_settings = replace(harness.pod_settings, address_groups=False)
        harness.restart()
        history.workers.after_write = note_breaches
        history.rest()
        self.assertEqual(([], []), (breaches, policy_groups(harness, "address_group")))

    def test_a_refused_list_of_them_does_not_mean_that_there_are_none(self):
        def forbid(method, path):
            if path == "address-groups":
                raise CloudError(403, "PolicyNotAuthorized", "forbidden")

        harness = Harness(services=True, policies=True)
        harness.cloud.before_request = forbid
        harness.restart()  # No rule names one yet.
        harness.cloud.before_request = lambda *_: None
        put_policy(harness, "p", **admitting("a", "b"))
        start_labelled_pods(harness, "a", "b")
        harness.cloud.before_request = forbid
        self.assertRaisesRegex(CloudError, "forbidden", harness.restart)
