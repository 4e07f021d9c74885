"""A sweep skips what is as it should be, and still repairs what is not."""

import unittest

from tests.unit.handlers.network_policy.world import EGRESS, PolicyWorld, admitting, to
from tests.unit.handlers.service.world import LONG

_NAME = "k8s-neutron-service-default/web"


def exposing(**policy):
    world = PolicyWorld()
    if policy:
        world.put_policy("guard", **policy)
    address, _ = world.start("web", "other")
    world.add_service(endpoints=[address], type="LoadBalancer")
    world.run(LONG)
    world.resync()
    return world


def openings(world):
    def of(group):
        rules = [(e["direction"], e.get("port_range_max")) for e in group["security_group_rules"]]
        ports = [e["name"] for e in world.cloud.ports if group["id"] in e["security_groups"]]
        return rules, ports, sorted(group["tags"])

    return [of(e) for e in world.cloud.all("security_group") if "=service" in e["description"]]


class OpeningsTest(unittest.TestCase):
    def test_one_that_is_intact_costs_no_request_of_its_own(self):
        for policy in ({}, admitting("web")):
            with self.subTest(policy=policy):
                world = exposing(**policy)
                costs = []
                for number in (6, 7):
                    world.cloud.requests.clear()
                    world.resync()
                    costs.append(len(world.cloud.requests))
                    more = {"addresses": [f"10.96.0.{number}"], "type": "LoadBalancer"}
                    world.add_service(f"web{number}", world.addresses("web")[:1], **more)
                    world.run(LONG)
                    world.resync()  # It reads the port that has got another group.
                self.assertEqual((3, costs[0]), (len(openings(world)), costs[1]))

    def test_each_outside_change_is_undone_by_one_sweep(self):
        def lose_group(world, group):
            world.port("web")["security_groups"].remove(group["id"])
            world.cloud.delete("security_group", group)

        changes = {
            "a rule has gone": lambda w, group: w.cloud.delete(
                "security_group_rule", group["security_group_rules"][0]
            ),
            "a rule has come": lambda w, g: w.add_rule(g["id"], direction=EGRESS, ethertype="IPv4"),
            "a port has lost it": lambda w, g: w.port("web")["security_groups"].remove(g["id"]),
            "a port has got it": lambda w, g: w.port("other")["security_groups"].append(g["id"]),
            "its tags have gone": lambda w, group: group.update(tags=[]),
            "it has a twin": lambda w, g: w.add_group("twin", description=g["description"]),
            "it has gone": lose_group,
        }
        for name, change in changes.items():
            with self.subTest(name):
                world = exposing()
                before = openings(world)
                change(world, *world.cloud.all("security_group", name=_NAME))
                self.assertNotEqual(before, openings(world))
                world.resync()
                self.assertEqual(before, openings(world))


class PortsTest(unittest.TestCase):
    def test_a_group_of_others_is_taken_away_once_it_has_a_rule_for_the_isolated_direction(self):
        world = exposing(**to(app="web"), policyTypes=["Ingress"])
        group_id = world.add_group("label")
        world.port("web")["security_groups"].append(group_id)
        world.resync()
        world.resync()
        self.assertIn("label", world.group_names("web"))

        world.add_rule(group_id, direction="ingress", ethertype="IPv4")
        world.controller.manager.request_resync("policy")
        world.run()
        self.assertNotIn("label", world.group_names("web"))
