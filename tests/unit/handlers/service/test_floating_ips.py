"""Who may have an offered floating IP, and what becomes of one whose Service is gone."""

import itertools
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
from tests.unit.handlers.service.test_exposure import attached
from tests.unit.harness import Harness
from tests.unit.harness.events import event_message, pod_event, service_event
from tests.unit.harness.namespaces import delete_namespace
from tests.unit.harness.pod_annotations import (
    FLOATING,
    OFFERED_FLOATING_IP,
    floating_ip_of,
    run_annotated_pod,
)
from tests.unit.harness.services import LONG, change_service, delete_service, service_manifest

HOUR = 3600


def expose(harness, name="web", namespace="default", number=5, **more):
    """Return the address that the new Service shows after a few seconds, if any."""
    wanted = service_manifest(name, [f"10.96.0.{number}"], type="LoadBalancer", **more)
    wanted["metadata"]["namespace"] = namespace
    harness.kube.put(service_path(namespace, name), wanted)
    harness.run(8)
    return shown(harness, name, namespace)


def shown(harness, name="web", namespace="default"):
    status = harness.kube.objects[service_path(namespace, name)].get("status", {})
    return next((entry["ip"] for entry in status.get("loadBalancer", {}).get("ingress", ())), None)


def delete(harness, name="web"):
    delete_service(harness, name)
    harness.run(8)


def addresses(harness):
    return [floating["floating_ip_address"] for floating in harness.cloud.all("floatingip")]


def pass_hours(harness, hours):
    harness.clock.now += hours * HOUR
    harness.resync()


def limit_load_balancers(harness, count):
    quota = {"metadata": {"name": "small"}, "spec": {"hard": {"services.loadbalancers": count}}}
    harness.kube.put("/api/v1/namespaces/default/resourcequotas/small", quota)


class OfferTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(services=True, policies=True, annotations=True)
        harness.kube.add("namespaces", "other")
        harness.cloud.add(
            "floatingip",
            floating_network_id=harness.public_network,
            floating_ip_address=OFFERED_FLOATING_IP,
        )

    def add_rival(self):
        return expose(self.harness, "rival", "other", 6, loadBalancerIP=OFFERED_FLOATING_IP)

    def test_a_waiting_namespace_gets_no_address_that_is_refused_or_made_anew(self):
        harness = self.harness
        self.assertEqual(OFFERED_FLOATING_IP, expose(harness, loadBalancerIP=OFFERED_FLOATING_IP))
        self.add_rival()
        change_service(harness, loadBalancerSourceRanges=["no range"])
        harness.run(5)
        harness.restart()
        harness.run(5)
        self.assertEqual([], attached(harness))
        delete(harness)
        harness.resync()
        self.assertIn(
            f"other:{OFFERED_FLOATING_IP}",
            event_message(harness, "Service", "rival", "AddressUnavailable"),
        )
        self.assertEqual(OFFERED_FLOATING_IP, expose(harness, loadBalancerIP=OFFERED_FLOATING_IP))

    def test_a_pods_address_stays_its_namespaces_between_two_pods(self):
        harness = self.harness
        run_annotated_pod(harness, "a", {FLOATING: OFFERED_FLOATING_IP})
        harness.kube.delete_pod("a")
        harness.run(5)
        harness.restart()
        self.assertIsNone(self.add_rival())
        run_annotated_pod(harness, "b", {FLOATING: OFFERED_FLOATING_IP})
        self.assertEqual(OFFERED_FLOATING_IP, floating_ip_of(harness, "b"))

    def test_a_pod_gets_no_address_of_another_namespace_until_that_is_deleted(self):
        harness = self.harness
        self.assertEqual(OFFERED_FLOATING_IP, self.add_rival())
        harness.kube.delete(service_path("other", "rival"))
        harness.run(5)
        run_annotated_pod(harness, "a", {FLOATING: OFFERED_FLOATING_IP})
        self.assertIn("another namespace", pod_event(harness, "a", "AddressUnavailable"))
        delete_namespace(harness, "other")
        harness.wait(1)
        self.assertEqual(OFFERED_FLOATING_IP, floating_ip_of(harness, "a"))

    def test_an_offer_that_names_a_namespace_moves_the_address_there(self):
        harness = self.harness
        expose(harness, loadBalancerIP=OFFERED_FLOATING_IP)
        harness.service_settings = replace(
            harness.service_settings, offered_to=[("other", ip_network(OFFERED_FLOATING_IP))]
        )
        harness.restart()
        self.add_rival()
        harness.run(LONG)
        self.assertEqual(
            (None, OFFERED_FLOATING_IP), (shown(harness), shown(harness, "rival", "other"))
        )

    def test_an_address_in_use_is_claimed_over_a_missing_or_wrong_record(self):
        harness = self.harness
        expose(harness, loadBalancerIP=OFFERED_FLOATING_IP)
        for text in (None, "[", '{"version": 1, "namespace": "other", "kind": "Pod"}'):
            put_config_map(
                harness.kube,
                {"name": "k8s-neutron-floating-ips"},
                {f"v1.{OFFERED_FLOATING_IP}": text},
            )
            harness.restart()
            harness.run(5)
            self.assertEqual(
                {OFFERED_FLOATING_IP: ("default", "Service")}, floating_ip_claims.read(harness.kube)
            )

    def test_a_kept_address_is_not_lent_to_another_namespace(self):
        harness = Harness(services={"offered": [ip_network("203.0.113.0/24")]})
        harness.kube.add("namespaces", "other")
        kept = expose(harness, annotations={KEEP: "true"})
        delete(harness)
        for annotations in ({}, {KEEP: "true"}):
            asked = {"loadBalancerIP": kept, "annotations": annotations}
            self.assertIsNone(expose(harness, "rival", "other", 6, **asked))

    def test_a_namespace_reserves_no_more_addresses_than_its_quota_has_services(self):
        harness = Harness(services={"offered": [ip_network("198.51.100.0/24")]})
        limit_load_balancers(harness, "2")
        expose(harness, "steady", number=6, loadBalancerIP="198.51.100.1")
        for address in ("198.51.100.2", "198.51.100.3", "198.51.100.4"):
            self.assertEqual(address, expose(harness, loadBalancerIP=address))
            delete(harness)
        self.assertEqual(
            {"198.51.100.1", "198.51.100.4"}, set(floating_ip_claims.read(harness.kube))
        )

    def test_a_refused_list_at_the_start_leaves_no_pod_its_address(self):
        def forbid(method, path):
            if path.startswith("floatingips"):
                raise CloudError(403, "PolicyNotAuthorized", "forbidden")

        harness = self.harness
        run_annotated_pod(harness, "a", {FLOATING: "auto"})
        harness.pod_settings = replace(
            harness.pod_settings,
            annotations=replace(harness.pod_settings.annotations, floating_namespaces=()),
        )
        harness.cloud.before_request = forbid
        harness.restart()
        harness.run(5)
        harness.cloud.before_request = lambda *_: None
        harness.kube.delete_pod("a")
        harness.wait(4)
        self.assertEqual([OFFERED_FLOATING_IP], addresses(harness))


class KeepTest(unittest.TestCase):
    def test_a_namesake_gets_the_kept_address_and_can_release_it(self):
        harness = Harness(services=True)
        for _ in range(3):
            kept = expose(harness, annotations={KEEP: "true"})
            delete(harness)
        self.assertEqual([kept], addresses(harness))
        self.assertNotEqual(kept, expose(harness))
        delete(harness)
        pass_hours(harness, 48)
        self.assertEqual(kept, expose(harness, annotations={KEEP: "false"}))
        delete(harness)
        self.assertEqual([], addresses(harness))

    def test_an_attached_address_changes_its_mark_with_no_update_and_the_new_mark_holds(self):
        for before, after in itertools.product(("true", "false"), repeat=2):
            harness = Harness(services=True)
            address = expose(harness, annotations={KEEP: before})
            (floating,) = harness.cloud.all("floatingip")
            harness.cloud.requests.clear()
            change_service(harness, annotations={KEEP: after})
            harness.run(8)
            self.assertNotIn(("PUT", f"floatingips/{floating['id']}"), harness.cloud.requests)
            floating["port_id"] = None  # Only its mark leads to it now.
            harness.restart()
            delete(harness)
            self.assertEqual([address] if after == "true" else [], addresses(harness))
            if after == "true":
                self.assertEqual(address, expose(harness, annotations={KEEP: "false"}))
                delete(harness)
                self.assertEqual([], addresses(harness))

    def test_kept_addresses_count_against_the_resource_quota(self):
        harness = Harness(services=True)
        limit_load_balancers(harness, "2")
        for number in range(4):
            expose(harness, f"s{number}", annotations={KEEP: "true"})
            delete(harness, f"s{number}")
            harness.restart()
        first, _ = addresses(harness)
        self.assertIn(
            f"{first} for service/default/s0", service_event(harness, "AddressUnavailable", "s3")
        )
        self.assertEqual(first, expose(harness, annotations={KEEP: "true"}, loadBalancerIP=first))
        harness.kube.add("namespaces", "other")
        self.assertTrue(expose(harness, "web", "other", 6))


class RestoreTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(services=True)
        self.address = expose(harness)
        self.lost = harness.kube.objects[service_path("default", "web")]
        delete_service(harness)
        harness.kube.forget_history()
        harness.restart()

    def test_the_address_is_detached_and_kept_for_a_day_across_restarts(self):
        harness = self.harness
        harness.run(LONG)
        self.assertEqual(([], []), (attached(harness), harness.octavia.load_balancers))
        pass_hours(harness, 23)
        harness.restart()
        harness.run(LONG)
        self.assertEqual([self.address], addresses(harness))
        pass_hours(harness, 1)
        self.assertEqual([], addresses(harness))

    def test_it_returns_to_a_namesake_however_soon_and_is_then_that_ones(self):
        for seconds in (0, LONG):
            self.setUp()
            harness = self.harness
            harness.run(seconds)
            self.assertEqual(self.address, expose(harness, number=9))
            harness.run(LONG)
            pass_hours(harness, 25)
            self.assertEqual(
                ([self.address], [self.address]), (attached(harness), addresses(harness))
            )
            delete(harness)
            self.assertEqual([], addresses(harness))

    def test_it_returns_to_the_same_service_from_a_later_backup(self):
        harness = self.harness
        harness.run(LONG)
        harness.kube.put(service_path("default", "web"), self.lost)
        harness.run(10)
        self.assertEqual([self.address], attached(harness))
        self.assertFalse(
            any("expires" in tag for tag in harness.cloud.all("floatingip")[0]["tags"])
        )

    def test_no_other_name_or_namespace_gets_it(self):
        harness = self.harness
        harness.service_settings = replace(
            harness.service_settings, offered=[ip_network("203.0.113.0/24")]
        )
        harness.kube.add("namespaces", "other")
        harness.restart()
        harness.run(LONG)
        self.assertIsNone(expose(harness, "web", "other", 6, loadBalancerIP=self.address))
        self.assertNotIn(expose(harness, "shop", number=7), (None, self.address))

    def test_one_that_someone_has_attached_by_hand_stays(self):
        harness = self.harness
        harness.run(LONG)
        harness.cloud.all("floatingip")[0]["port_id"] = harness.cloud.add("port")["id"]
        pass_hours(harness, 25)
        self.assertNotIn(expose(harness), (None, self.address))
        self.assertIn(self.address, attached(harness))

    def test_status_names_it_and_uninstall_deletes_it(self):
        harness = self.harness
        harness.run(LONG)
        snapshot = snapshot_of(harness)
        (row,) = kept_floating_ips(snapshot)
        self.assertEqual((self.address, "service/default/web"), (row["address"], row["for"]))
        self.assertRegex(row["until"], "^1970-01-02T00:")
        steps = cloud.plan(snapshot.cloud, snapshot.settings, sleeper(harness))
        self.assertEqual(
            [plan.DELETE], [step.action for step in steps if step.kind == "floatingip"]
        )

    def test_the_stored_form(self):
        self.harness.run(LONG)
        (floating,) = self.harness.cloud.all("floatingip")
        mark = f"k8s-neutron/1 cluster={CLUSTER} purpose=kept owner={self.lost['metadata']['uid']}"
        self.assertEqual(mark, floating["description"])
        self.assertRegex(
            " ".join(floating["tags"]),
            r"k8s-neutron-v1-expires=\d+ k8s-neutron-v1-namespace=default "
            r"k8s-neutron-v1-service=web$",
        )

    def test_the_longest_names_fit_in_a_tag_and_stay_apart(self):
        first, other = (OwnerName.of("ingress", "n" * 63, "a" * 252 + last) for last in "bc")
        tags = floating_ip_tags.rewrite(frozenset(), first, None)
        self.assertLessEqual(max(map(len, tags)), 255)
        self.assertEqual(first, floating_ip_tags.read_owner_name(tags))
        self.assertNotEqual(first, other)
