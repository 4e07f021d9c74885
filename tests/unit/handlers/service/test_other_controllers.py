"""Services that another load balancer controller serves, and misspelt annotations."""

import unittest

from k8s_neutron.cloud.octavia.providers import OVN
from k8s_neutron.handlers.service.spec import annotations
from k8s_neutron.handlers.service.spec.annotations import INTERNAL, KEEP, PREFIX, SOURCE_RANGES
from k8s_neutron.kube.service import service_path
from tests.unit.handlers.service.test_exposure import attached, exposed
from tests.unit.harness import Harness
from tests.unit.harness.events import event_reasons, service_event
from tests.unit.harness.services import add_service, members_of, service_groups, status_ingress

FINALIZER = {"finalizers": ["service.kubernetes.io/load-balancer-cleanup"]}
POOL = {"annotations": {"metallb.io/address-pool": "private"}}
THEIRS = [{"ip": "192.168.1.240"}]


def mark(harness, metadata, name="web"):
    harness.kube.patch(service_path("default", name), {"metadata": metadata})


def write_status(harness, manager, ingress, name="web"):
    """The API server records the writer, which the fake leaves to its caller."""
    fields = {"f:status": {"f:loadBalancer": {"f:ingress": {}}}}
    entries = [{"manager": "kubectl", "fieldsV1": {"f:spec": {}}}]
    entries.append({"manager": manager, "subresource": "status", "fieldsV1": fields})
    change = {"metadata": {"managedFields": entries}}
    change["status"] = {"loadBalancer": {"ingress": ingress}}
    harness.kube.patch(service_path("default", name), change)


class OtherControllersTest(unittest.TestCase):
    def assert_left_alone(self, harness, status):
        self.assertEqual(
            (status, [], [], {"10.0.0.7"}),
            (
                status_ingress(harness),
                attached(harness),
                service_groups(harness),
                members_of(harness),
            ),
        )

    def test_a_service_that_another_serves_gets_only_its_cluster_ip(self):
        for metadata, fields in (
            (FINALIZER | {"annotations": {f"{PREFIX}load-balancer-id": "x"}}, {}),
            (POOL, {"loadBalancerIP": "192.168.1.240"}),
            ({}, {"loadBalancerSourceRanges": ["192.0.2.0/24"]}),
            ({}, {}),
        ):
            with self.subTest(metadata=metadata, fields=fields):
                harness = Harness(services=True)
                add_service(harness, type="LoadBalancer", **fields)
                mark(harness, metadata)
                write_status(harness, "controller", THEIRS)
                harness.run(10)
                harness.restart()
                harness.run(40)
                self.assert_left_alone(harness, THEIRS)
                self.assertEqual(
                    ([], []), (harness.cloud.all("floatingip"), event_reasons(harness))
                )

    def test_a_new_service_is_not_touched_in_the_moment_before_its_finalizer(self):
        harness = Harness(services=True)
        add_service(harness, type="LoadBalancer")
        for _ in range(3):
            harness.clock.now += 0.2
            for informer in harness.context.informers:
                informer.catch_up()
            harness.work()
        mark(harness, FINALIZER)
        harness.run(10)
        self.assert_left_alone(harness, [])
        self.assertEqual([], harness.cloud.all("floatingip"))

    def test_beside_a_known_controller_a_new_service_waits_longer_and_is_then_ours(self):
        harness = Harness(services=True)
        add_service(harness, "old", type="LoadBalancer", addresses=["10.96.0.6"])
        write_status(harness, "controller", THEIRS, "old")
        harness.run(5)
        add_service(harness, type="LoadBalancer")
        harness.run(25)
        self.assert_left_alone(harness, [])
        harness.run(10)
        self.assertEqual([status_ingress(harness)[0]["ip"]], attached(harness))

    def test_a_controller_that_comes_late_gets_the_service(self):
        harness = exposed(Harness(services=True))
        write_status(harness, "controller", THEIRS)
        harness.run(5)
        self.assert_left_alone(harness, THEIRS)

    def test_a_mark_that_nobody_acts_on_is_named_and_can_be_removed(self):
        harness = Harness(services=True)
        add_service(harness, type="LoadBalancer")
        mark(harness, POOL)
        harness.run(35)
        self.assert_left_alone(harness, [])
        self.assertIn("metallb.io/address-pool", service_event(harness, "NotExposed"))
        mark(harness, {"annotations": {"metallb.io/address-pool": None}})
        harness.run(5)
        self.assertEqual(1, len(attached(harness)))

    def test_our_class_is_ours_whatever_else_the_service_has(self):
        ours = {"loadBalancerClass": "k8s-neutron.io/octavia"}
        self.assertEqual(1, len(attached(exposed(Harness(services=True), **POOL, **ours))))

    def test_a_service_that_shows_our_address_stays_ours_whoever_has_written_it(self):
        harness = exposed(Harness(services=True))
        before = status_ingress(harness), attached(harness)
        mark(harness, FINALIZER)
        write_status(harness, "a-backup-tool", status_ingress(harness))
        harness.restart()
        harness.run(10)
        self.assertEqual(before, (status_ingress(harness), attached(harness)))

    def test_a_stale_address_that_the_controller_or_kuryr_has_written_is_replaced(self):
        for manager in ("k8s-neutron", "python-requests"):
            harness = Harness(services=True)
            add_service(harness, type="LoadBalancer", **POOL)
            write_status(harness, manager, [{"ip": "198.51.100.1"}])
            harness.run(10)
            self.assertEqual([status_ingress(harness)[0]["ip"]], attached(harness))


class MisspeltAnnotationsTest(unittest.TestCase):
    def test_a_near_miss_of_a_restriction_gets_no_public_address(self):
        for key, meant in (
            ("service.beta.kubernetes.io/openstack-internal-loadbalancer", INTERNAL),
            ("service.kubernetes.io/openstack-internal-load-balancer", INTERNAL),
            ("service.beta.kubernetes.io/OpenStack_Intenal_Load_Balancer", INTERNAL),
            ("service.beta.kubernetes.io/internal-load-balancer", INTERNAL),
            (f"{PREFIX}internal", INTERNAL),
            ("service.beta.kubernetes.io/loadbalancer-source-range", SOURCE_RANGES),
        ):
            with self.subTest(key=key):
                harness = Harness(services=True)
                add_service(harness, type="LoadBalancer", annotations={key: "true"})
                harness.run(10)
                self.assertEqual(([], {"10.0.0.7"}), (attached(harness), members_of(harness)))
                self.assertIn(f"Did you mean {meant}?", service_event(harness, "NotExposed"))

    def test_a_near_miss_that_restricts_nothing_is_only_named(self):
        typo = "service.beta.kubernetes.io/openstack-internal-loadbalancer"
        for given, meant in (
            ({f"{PREFIX}keep-floating-ip": "true"}, KEEP),
            ({"loadbalancer.openstack.com/keep-floatingip": "true"}, KEEP),
            ({typo: "false"}, INTERNAL),
            ({typo: "true", INTERNAL: "true"}, INTERNAL),
        ):
            found = annotations.read(given, OVN)
            self.assertIsNone(found.obstacle)
            self.assertIn(f"Did you mean {meant}?", found.ignored[0])

    def test_the_keys_of_other_clouds_and_tools_are_no_near_misses(self):
        keys = (
            "service.beta.kubernetes.io/aws-load-balancer-type",
            "service.beta.kubernetes.io/azure-load-balancer-internal",
            "external-dns.alpha.kubernetes.io/internal-hostname",
            "openstack.org/kuryr-lbaas-spec",
        )
        self.assertEqual(annotations.Annotations(), annotations.read(dict.fromkeys(keys, "x"), OVN))

    def test_a_flood_of_keys_is_not_compared_and_hides_no_restriction(self):
        found = annotations.read({f"{PREFIX}x{number}": "1" for number in range(5000)}, OVN)
        self.assertEqual(50, len(found.ignored))
        self.assertIn("Over 50", found.obstacle)

    def test_a_key_with_our_prefix_is_named_even_on_a_headless_service(self):
        harness = Harness(services=True)
        add_service(harness, addresses=["None"], annotations={"k8s-neutron.io/floating-ip": "auto"})
        harness.run()
        self.assertIn("k8s-neutron.io/floating-ip", service_event(harness, "AnnotationUnknown"))
