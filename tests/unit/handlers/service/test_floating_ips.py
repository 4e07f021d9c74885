"""Who may have an offered floating IP, and what becomes of one whose Service is gone."""

import unittest
from dataclasses import replace
from ipaddress import ip_network

from k8s_neutron.cli import plan
from k8s_neutron.cli.status.kept_floating_ips import kept_floating_ips
from k8s_neutron.cli.uninstall import cloud
from k8s_neutron.cloud.neutron import floating_ip_tags
from k8s_neutron.cloud.neutron.floating_ip_tags import OwnerName
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.handlers.service.spec.annotations import KEEP
from k8s_neutron.kube import floating_ip_claims
from k8s_neutron.kube.cluster import put_config_map
from k8s_neutron.kube.service import service_path
from tests.fakes.kube import CLUSTER
from tests.unit.cli.views import sleeper, snapshot_of
from tests.unit.handlers.pod.annotations.world import FLOATING, LENT, WishWorld
from tests.unit.handlers.service.test_exposure import attached
from tests.unit.handlers.service.world import LONG, ServiceWorld, service

HOUR = 3600


def expose(world, name="web", namespace="default", number=5, **more):
    """Return the address that the new Service shows after a few seconds, if any."""
    wanted = service(name, [f"10.96.0.{number}"], type="LoadBalancer", **more)
    wanted["metadata"]["namespace"] = namespace
    world.kube.put(service_path(namespace, name), wanted)
    world.run(8)
    return shown(world, name, namespace)


def shown(world, name="web", namespace="default"):
    status = world.kube.objects[service_path(namespace, name)].get("status", {})
    return next((entry["ip"] for entry in status.get("loadBalancer", {}).get("ingress", ())), None)


def delete(world, name="web"):
    world.delete_service(name)
    world.run(8)


def addresses(world):
    return [floating["floating_ip_address"] for floating in world.cloud.all("floatingip")]


def pass_hours(world, hours):
    world.clock.now += hours * HOUR
    world.resync()


def limit_load_balancers(world, count):
    quota = {"metadata": {"name": "small"}, "spec": {"hard": {"services.loadbalancers": count}}}
    world.kube.put("/api/v1/namespaces/default/resourcequotas/small", quota)


class OfferTest(unittest.TestCase):
    def setUp(self):
        self.world = world = WishWorld()
        world.kube.add("namespaces", "other")
        world.cloud.add("floatingip", floating_network_id=world.public, floating_ip_address=LENT)

    def add_rival(self):
        return expose(self.world, "rival", "other", 6, loadBalancerIP=LENT)

    def test_a_waiting_namespace_gets_no_address_that_is_refused_or_made_anew(self):
        world = self.world
        self.assertEqual(LENT, expose(world, loadBalancerIP=LENT))
        self.add_rival()
        world.change_service(loadBalancerSourceRanges=["192.0.2.0/24"])
        world.run(5)
        world.restart()
        world.run(5)
        self.assertEqual([], attached(world))
        delete(world)
        world.resync()
        self.assertIn(f"other:{LENT}", world.said("Service", "rival", "AddressUnavailable"))
        self.assertEqual(LENT, expose(world, loadBalancerIP=LENT))

    def test_a_pods_address_stays_its_namespaces_between_two_pods(self):
        world = self.world
        world.ask("a", {FLOATING: LENT})
        world.kube.delete_pod("a")
        world.run(5)
        world.restart()
        self.assertIsNone(self.add_rival())
        world.ask("b", {FLOATING: LENT})
        self.assertEqual(LENT, world.floating("b"))

    def test_a_pod_gets_no_address_of_another_namespace_until_that_is_deleted(self):
        world = self.world
        self.assertEqual(LENT, self.add_rival())
        world.kube.delete(service_path("other", "rival"))
        world.run(5)
        world.ask("a", {FLOATING: LENT})
        self.assertIn("another namespace", world.told("a", "AddressUnavailable"))
        world.delete_namespace("other")
        world.wait(1)
        self.assertEqual(LENT, world.floating("a"))

    def test_an_offer_that_names_a_namespace_moves_the_address_there(self):
        world = self.world
        expose(world, loadBalancerIP=LENT)
        world.for_services = replace(world.for_services, offered_to=[("other", ip_network(LENT))])
        world.restart()
        self.add_rival()
        world.run(LONG)
        self.assertEqual((None, LENT), (shown(world), shown(world, "rival", "other")))

    def test_an_address_in_use_is_claimed_over_a_missing_or_wrong_record(self):
        world = self.world
        expose(world, loadBalancerIP=LENT)
        for text in (None, "[", '{"version": 1, "namespace": "other", "kind": "Pod"}'):
            put_config_map(world.kube, {"name": "k8s-neutron-floating-ips"}, {f"v1.{LENT}": text})
            world.restart()
            world.run(5)
            self.assertEqual({LENT: ("default", "Service")}, floating_ip_claims.read(world.kube))

    def test_a_kept_address_is_not_lent_to_another_namespace(self):
        world = ServiceWorld(offered=[ip_network("203.0.113.0/24")])
        world.kube.add("namespaces", "other")
        kept = expose(world, annotations={KEEP: "true"})
        delete(world)
        for annotations in ({}, {KEEP: "true"}):
            asked = {"loadBalancerIP": kept, "annotations": annotations}
            self.assertIsNone(expose(world, "rival", "other", 6, **asked))

    def test_a_namespace_reserves_no_more_addresses_than_its_quota_has_services(self):
        world = ServiceWorld(offered=[ip_network("198.51.100.0/24")])
        limit_load_balancers(world, "2")
        expose(world, "steady", number=6, loadBalancerIP="198.51.100.1")
        for address in ("198.51.100.2", "198.51.100.3", "198.51.100.4"):
            self.assertEqual(address, expose(world, loadBalancerIP=address))
            delete(world)
        self.assertEqual({"198.51.100.1", "198.51.100.4"}, set(floating_ip_claims.read(world.kube)))

    def test_a_refused_list_at_the_start_leaves_no_pod_its_address(self):
        def forbid(method, path):
            if path.startswith("floatingips"):
                raise CloudError(403, "PolicyNotAuthorized", "forbidden")

        world = self.world
        world.ask("a", {FLOATING: "auto"})
        world.settings = replace(
            world.settings, annotations=replace(world.settings.annotations, floating_namespaces=())
        )
        world.cloud.before_request = forbid
        world.restart()
        world.run(5)
        world.cloud.before_request = lambda *_: None
        world.kube.delete_pod("a")
        world.wait(4)
        self.assertEqual([LENT], addresses(world))


class KeepTest(unittest.TestCase):
    def test_a_namesake_gets_the_kept_address_and_can_end_the_keeping(self):
        world = ServiceWorld()
        for _ in range(3):
            kept = expose(world, annotations={KEEP: "true"})
            delete(world)
        self.assertEqual([kept], addresses(world))
        self.assertNotEqual(kept, expose(world))
        delete(world)
        pass_hours(world, 48)
        self.assertEqual(kept, expose(world, annotations={KEEP: "false"}))
        delete(world)
        self.assertEqual([], addresses(world))

    def test_kept_addresses_count_against_the_resource_quota(self):
        world = ServiceWorld()
        limit_load_balancers(world, "2")
        for number in range(4):
            expose(world, f"s{number}", annotations={KEEP: "true"})
            delete(world, f"s{number}")
            world.restart()
        first, _ = addresses(world)
        self.assertIn(f"{first} for service/default/s0", world.told("AddressUnavailable", "s3"))
        self.assertEqual(first, expose(world, annotations={KEEP: "true"}, loadBalancerIP=first))
        world.kube.add("namespaces", "other")
        self.assertTrue(expose(world, "web", "other", 6))


class RestoreTest(unittest.TestCase):
    def setUp(self):
        self.world = world = ServiceWorld()
        self.address = expose(world)
        self.lost = world.kube.objects[service_path("default", "web")]
        world.delete_service()
        world.kube.forget_history()
        world.restart()

    def test_the_address_is_detached_and_kept_for_a_day_across_restarts(self):
        world = self.world
        world.run(LONG)
        self.assertEqual(([], []), (attached(world), world.octavia.balancers))
        pass_hours(world, 23)
        world.restart()
        world.run(LONG)
        self.assertEqual([self.address], addresses(world))
        pass_hours(world, 1)
        self.assertEqual([], addresses(world))

    def test_it_returns_to_a_namesake_however_soon_and_is_then_that_ones(self):
        for seconds in (0, LONG):
            self.setUp()
            world = self.world
            world.run(seconds)
            self.assertEqual(self.address, expose(world, number=9))
            world.run(LONG)
            pass_hours(world, 25)
            self.assertEqual(([self.address], [self.address]), (attached(world), addresses(world)))
            delete(world)
            self.assertEqual([], addresses(world))

    def test_it_returns_to_the_same_service_from_a_later_backup(self):
        world = self.world
        world.run(LONG)
        world.kube.put(service_path("default", "web"), self.lost)
        world.run(10)
        self.assertEqual([self.address], attached(world))
        self.assertFalse(any("expires" in tag for tag in world.cloud.all("floatingip")[0]["tags"]))

    def test_no_other_name_or_namespace_gets_it(self):
        world = self.world
        world.for_services = replace(world.for_services, offered=[ip_network("203.0.113.0/24")])
        world.kube.add("namespaces", "other")
        world.restart()
        world.run(LONG)
        self.assertIsNone(expose(world, "web", "other", 6, loadBalancerIP=self.address))
        self.assertNotIn(expose(world, "shop", number=7), (None, self.address))

    def test_one_that_someone_has_attached_by_hand_stays(self):
        world = self.world
        world.run(LONG)
        world.cloud.all("floatingip")[0]["port_id"] = world.cloud.add("port")["id"]
        pass_hours(world, 25)
        self.assertNotIn(expose(world), (None, self.address))
        self.assertIn(self.address, attached(world))

    def test_status_names_it_and_uninstall_deletes_it(self):
        world = self.world
        world.run(LONG)
        scene = snapshot_of(world)
        (row,) = kept_floating_ips(scene)
        self.assertEqual((self.address, "service/default/web"), (row["address"], row["for"]))
        self.assertRegex(row["until"], "^1970-01-02T00:")
        steps = cloud.plan(scene.cloud, scene.settings, sleeper(world))
        self.assertEqual(
            [plan.DELETE], [step.action for step in steps if step.kind == "floatingip"]
        )

    def test_the_stored_form(self):
        self.world.run(LONG)
        (floating,) = self.world.cloud.all("floatingip")
        mark = f"k8s-neutron/1 cluster={CLUSTER} purpose=kept owner={self.lost['metadata']['uid']}"
        self.assertEqual(mark, floating["description"])
        self.assertRegex(
            " ".join(floating["tags"]),
            r"k8s-neutron-v1-expires=\d+ k8s-neutron-v1-namespace=default "
            r"k8s-neutron-v1-service=web$",
        )

    def test_the_longest_names_fit_in_a_tag_and_stay_apart(self):
        one, other = (OwnerName.of("ingress", "n" * 63, "a" * 252 + last) for last in "bc")
        tags = floating_ip_tags.rewrite(frozenset(), one, None)
        self.assertLessEqual(max(map(len, tags)), 255)
        self.assertEqual(one, floating_ip_tags.read_owner_name(tags))
        self.assertNotEqual(one, other)
