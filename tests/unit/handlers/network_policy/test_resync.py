"""A resync skips what is as it should be, and still repairs what is not."""

import unittest

from tests.unit.harness import Harness
from tests.unit.harness.pods import pod_addresses, port_of, start_labelled_pods
from tests.unit.harness.policies import admitting, put_policy, to
from tests.unit.harness.security_groups import EGRESS, add_group, add_rule, group_names
from tests.unit.harness.services import LONG, add_service

_NAME = "k8s-neutron-service-default/web"


def exposing(**policy):
    harness = Harness(services=True, policies=True)
    if policy:
        put_policy(harness, "guard", **policy)
    address, _ = start_labelled_pods(harness, "web", "other")
    add_service(harness, endpoints=[address], type="LoadBalancer")
    harness.run(LONG)
    harness.resync()
    return harness


def service_group_states(harness):
    def of(group):
        rules = [
            (rule["direction"], rule.get("port_range_max"))
            for rule in group["security_group_rules"]
        ]
        ports = [
            port["name"] for port in harness.cloud.ports if group["id"] in port["security_groups"]
        ]
        return rules, ports, sorted(group["tags"])

    return [
        of(group)
        for group in harness.cloud.all("security_group")
        if "=service" in group["description"]
    ]


class ServiceSecurityGroupsTest(unittest.TestCase):
    def test_one_that_is_intact_costs_no_request_of_its_own(self):
        for policy in ({}, admitting("web")):
            with self.subTest(policy=policy):
                harness = exposing(**policy)
                costs = []
                for number in (6, 7):
                    harness.cloud.requests.clear()
                    harness.resync()
                    costs.append(len(harness.cloud.requests))
                    more = {"addresses": [f"10.96.0.{number}"], "type": "LoadBalancer"}
                    add_service(harness, f"web{number}", pod_addresses(harness, "web")[:1], **more)
                    harness.run(LONG)
                    harness.resync()  # It reads the port that has got another group.
                self.assertEqual((3, costs[0]), (len(service_group_states(harness)), costs[1]))

    def test_each_outside_change_is_undone_by_one_resync(self):
        def lose_group(harness, group):
            port_of(harness, "web")["security_groups"].remove(group["id"])
            harness.cloud.delete("security_group", group)

        def groups_of(harness, pod):
            return port_of(harness, pod)["security_groups"]

        changes = {
            "a rule has gone": lambda harness, group: harness.cloud.delete(
                "security_group_rule", group["security_group_rules"][0]
            ),
            "a rule has come": lambda harness, group: add_rule(
                harness, group["id"], direction=EGRESS, ethertype="IPv4"
            ),
            "a port has lost it": lambda harness, group: groups_of(harness, "web").remove(
                group["id"]
            ),
            "a port has got it": lambda harness, group: groups_of(harness, "other").append(
                group["id"]
            ),
            "its tags have gone": lambda harness, group: group.update(tags=[]),
            "it has a twin": lambda harness, group: add_group(
                harness, "twin", description=group["description"]
            ),
            "it has gone": lose_group,
        }
        for name, change in changes.items():
            with self.subTest(name):
                harness = exposing()
                before = service_group_states(harness)
                change(harness, *harness.cloud.all("security_group", name=_NAME))
                self.assertNotEqual(before, service_group_states(harness))
                harness.resync()
                self.assertEqual(before, service_group_states(harness))


class PortsTest(unittest.TestCase):
    def test_a_group_of_others_is_taken_away_once_it_has_a_rule_for_the_isolated_direction(self):
        harness = exposing(**to(app="web"), policyTypes=["Ingress"])
        group_id = add_group(harness, "label")
        port_of(harness, "web")["security_groups"].append(group_id)
        harness.resync()
        harness.resync()
        self.assertIn("label", group_names(harness, "web"))

        add_rule(harness, group_id, direction="ingress", ethertype="IPv4")
        harness.app.manager.request_resync("policy")
        harness.run()
        self.assertNotIn("label", group_names(harness, "web"))
