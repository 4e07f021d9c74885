"""A group's deletion never overlaps a request by which a port gets or loses it."""

import unittest

from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.runtime.outcome import Outage
from tests.unit.harness import Harness
from tests.unit.harness.pods import port_of, start_labelled_pods
from tests.unit.harness.policies import delete_policy, policy_groups, put_policy, to
from tests.unit.harness.security_groups import group_names
from tests.unit.harness.services import add_service, change_service


class GroupMovesTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(services=True, policies=True)
        add_service(harness, endpoints=start_labelled_pods(harness, "a"), type="LoadBalancer")
        harness.run(10)
        (service_group,) = harness.cloud.all(
            "security_group", name="k8s-neutron-service-default/web"
        )
        self.service_group = service_group["id"]
        self.change = "PUT", f"ports/{port_of(harness, 'a')['id']}"
        self.deletion = "DELETE", f"security-groups/{self.service_group}"
        self.sent_meanwhile = None

    def isolate(self):
        put_policy(self.harness, "p", **to(app="a"))
        self.harness.run(10)

    def unexpose(self):
        change_service(self.harness, type="ClusterIP")

    def during(self, request, hook, meanwhile, when=lambda: True):
        """The other workers go on while this request is under way."""
        harness = self.harness

        def interleave(*sent):
            if sent == request and self.sent_meanwhile is None and when():
                self.sent_meanwhile, first = [], len(harness.cloud.requests)
                meanwhile()
                self.sent_meanwhile = harness.cloud.requests[first:]

        setattr(harness.cloud, hook, interleave)

    def unexpose_and_run(self):
        self.unexpose()
        self.harness.run(5)

    def assert_ends_unexposed(self, without):
        self.harness.wait(1)
        self.assertNotIn(without, self.sent_meanwhile)
        self.assertNotIn(self.service_group, self.harness.cloud.store["security_group"])

    def test_not_while_a_port_gets_it(self):
        self.isolate()
        self.during(self.change, "before_request", self.unexpose_and_run)
        delete_policy(self.harness, "p")
        self.assert_ends_unexposed(without=self.deletion)
        self.assertEqual({"pods"}, group_names(self.harness, "a"))

    def test_not_while_a_port_loses_it(self):
        def has_lost_it():
            return self.service_group not in port_of(self.harness, "a")["security_groups"]

        self.during(self.change, "after_request", self.unexpose_and_run, has_lost_it)
        self.isolate()
        self.assert_ends_unexposed(without=self.deletion)

    def test_no_port_is_given_or_made_with_one_that_is_going(self):
        self.isolate()
        harness, ports = self.harness, self.harness.context.project.pod_ports
        (port,), refusals = ports.all(), []

        def attempt():
            placement = Placement(port.network_id, group_ids=(self.service_group,))
            for call in (
                lambda: ports.change(port, security_groups=[self.service_group]),
                lambda: ports.create("uid", "default/b", "n1", placement),
            ):
                try:
                    call()
                except CloudError as error:
                    refusals.append(str(error))

        self.during(self.deletion, "before_request", attempt)
        self.unexpose()
        harness.run(10)
        self.assertEqual([], self.sent_meanwhile)
        self.assertEqual([True] * 2, ["is being deleted" in refusal for refusal in refusals])

    def test_after_a_lost_reply_the_port_is_told_again_before_its_old_groups_go(self):
        harness = self.harness
        self.isolate()

        def lose():
            raise Outage("Lost", "The reply is lost.")

        first = len(harness.cloud.requests)
        self.during(self.change, "after_request", lose)
        delete_policy(harness, "p")
        harness.wait(1)
        writes = [request for request in harness.cloud.requests[first:] if request[0] != "GET"]
        self.assertEqual([self.change] * 2, writes[:2])
        self.assertEqual(
            ({"DELETE"}, []), ({request[0] for request in writes[2:]}, policy_groups(harness))
        )
