import unittest

from k8s_neutron.handlers.app import ControllerApp
from tests import certificates
from tests.ingresses import backend, spec
from tests.unit.harness import Harness
from tests.unit.harness.events import all_events, event_reasons, ingress_event
from tests.unit.harness.faults import each_write_fails
from tests.unit.harness.ingresses import (
    CLASSES,
    INGRESS_CONTROLLER,
    delete_ingress,
    ingress_addresses,
    ingress_resources,
    listener_on,
    pool_members,
    put_ingress,
    put_ingress_class,
    put_secret,
    route_of,
)
from tests.unit.harness.pods import start_pod
from tests.unit.harness.requests import neutron_writes, octavia_outage, octavia_writes
from tests.unit.harness.services import LONG, add_service, set_endpoints, vip_ports

A, B = backend("a"), backend("b", "TCP80")
SECURED = [{"hosts": ["a.x"], "secretName": "key"}]


class IngressCase(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True, ingresses=True)

    def serve(self, wanted, **more):
        uid = put_ingress(self.harness, wanted, **more)
        self.harness.run(2 * LONG)
        return uid


class IngressReconcilerTest(IngressCase):
    def test_one_call_makes_it_and_neither_a_resync_nor_a_restart_writes(self):
        harness = self.harness
        self.serve(spec(("a.x", "/b", "Prefix", B), default=A))
        (floating,), (load_balancer,) = (
            harness.cloud.all("floatingip"),
            harness.octavia.load_balancers,
        )
        self.assertEqual([floating["floating_ip_address"]], ingress_addresses(harness))
        self.assertEqual(load_balancer["vip_port_id"], floating["port_id"])
        members = {"default/a:80": {("10.0.0.7", 8080)}, "default/b:TCP80": {("10.0.0.8", 8080)}}
        self.assertEqual(members, pool_members(harness))
        writes = neutron_writes(harness), harness.kube.writes
        harness.restart()
        harness.wait(minutes=2)
        self.assertEqual([("POST", "loadbalancers")], octavia_writes(harness))
        self.assertEqual(writes, (neutron_writes(harness), harness.kube.writes))
        delete_ingress(harness)
        harness.run(LONG)
        self.assertEqual(
            ([], [], []), (ingress_resources(harness), vip_ports(harness), event_reasons(harness))
        )

    def test_a_port_that_a_delete_leaves_goes_at_once_though_a_resync_sees_the_end_first(self):
        harness = self.harness
        harness.octavia.leaks_ports = True
        self.serve(spec(default=A))
        (load_balancer,) = harness.octavia.load_balancers
        harness.octavia.frozen.add(load_balancer["name"])
        delete_ingress(harness)
        harness.run(LONG)
        self.assertEqual("PENDING_DELETE", load_balancer["provisioning_status"])
        harness.octavia.remove(load_balancer)
        harness.resync()
        harness.run(LONG)
        self.assertEqual([], vip_ports(harness))

    def test_it_is_ours_by_the_controller_of_its_class(self):
        harness = self.harness
        put_ingress_class(harness, "nginx", "k8s.io/ingress-nginx")
        put_ingress_class(harness, "other-name", INGRESS_CONTROLLER)
        for name, more in {
            "theirs": {"ingressClassName": "nginx"},
            "unknown": {"ingressClassName": "nobody"},
            "classless": {"ingressClassName": None},
            "ours": {"ingressClassName": "other-name"},
        }.items():
            put_ingress(harness, spec(default=A, **more), name)

        def served():
            harness.run(LONG)
            return {
                load_balancer["name"].rpartition("/")[2]
                for load_balancer in harness.octavia.load_balancers
            }

        self.assertEqual({"ours"}, served())
        put_ingress_class(harness, "k8s-neutron", INGRESS_CONTROLLER, is_default=True)
        self.assertEqual({"ours", "classless"}, served())
        put_ingress(harness, spec(default=A, ingressClassName="nginx"), "ours")
        self.assertEqual(
            ({"classless"}, [], []),
            (served(), ingress_addresses(harness, "ours"), event_reasons(harness)),
        )

    def test_applying_the_manifests_afresh_costs_no_address(self):
        self.serve(spec(default=A))
        before = ingress_addresses(self.harness)
        self.harness.kube.delete(f"{CLASSES}/k8s-neutron")
        self.harness.wait(minutes=2)
        self.assertEqual((before, "a"), (ingress_addresses(self.harness), route_of(self.harness)))

    def test_a_provider_without_l7_or_that_the_cloud_lacks(self):
        self.harness = Harness(services={"ingress_provider": "ovn"}, ingresses=True)
        self.serve(spec(default=A))
        self.assertIn("[ingress] provider", ingress_event(self.harness, "ProviderLacksL7"))
        self.harness = Harness(services=True, ingresses=True)
        self.harness.octavia.providers = ["ovn"]
        self.serve(spec(default=A))
        self.assertIn("has no amphora, only: ovn", ingress_event(self.harness, "BadSetting"))
        self.assertEqual([], ingress_resources(self.harness))

    def test_a_missing_backend_costs_its_own_paths_alone_until_it_comes(self):
        harness = self.harness
        for missing, words in (
            (backend("later"), "no Service later"),
            (backend("a", 81), "no TCP port 81"),
            ({"resource": {"kind": "Bucket", "name": "x"}}, "only Services"),
        ):
            harness.clock.now += 3600
            self.serve(spec(("", "/x", "Prefix", missing), default=A))
            self.assertIn(words, str(all_events(harness)))
            self.assertEqual(
                [{("10.0.0.7", 8080)}], list(filter(None, pool_members(harness).values()))
            )
        self.serve(spec(default=backend("later")))
        add_service(harness, "later", ["10.0.0.20"], addresses=["None"])
        harness.run(LONG)
        self.assertEqual({"default/later:80": {("10.0.0.20", 8080)}}, pool_members(harness))

    def test_past_a_limit_it_stays_as_it_was_and_stalls_no_other(self):
        self.serve(spec(default=A))
        for paths in (
            [("", f"/{n}", "Exact", B) for n in range(101)],
            [("", "/" + "+" * 70, "Exact", B)],
        ):
            self.serve(spec(*paths, default=B))
            self.assertEqual("a", route_of(self.harness))
        self.assertIn("stay as they are", ingress_event(self.harness, "IngressTooLarge"))
        self.serve(spec(default=B), name="next")
        self.assertTrue(ingress_addresses(self.harness, "next"))

    def test_a_guard_that_cannot_be_enforced_keeps_it_from_the_outside(self):
        self.serve(spec(default=A))
        self.serve(spec(default=A), annotations={"nginx.ingress.kubernetes.io/auth-url": "x"})
        self.assertIn("auth-url", ingress_event(self.harness, "NotExposed"))
        self.assertEqual(
            [None], [floating_ip["port_id"] for floating_ip in self.harness.cloud.all("floatingip")]
        )
        self.assertEqual(
            [self.harness.octavia.load_balancers[0]["vip_address"]], ingress_addresses(self.harness)
        )

    def test_a_pods_port_outlives_its_membership(self):
        harness = self.harness
        set_endpoints(harness, "a", [start_pod(harness, "pod")])
        self.serve(spec(default=A))
        harness.octavia.before_request = octavia_outage
        harness.kube.delete_pod("pod")
        set_endpoints(harness, "a", [])
        harness.run(LONG)
        self.assertEqual(1, len(harness.cloud.all("port", name="default/pod")))
        harness.octavia.before_request = lambda *_: None
        harness.run(3 * LONG)
        self.assertEqual([], harness.cloud.all("port", name="default/pod"))

    def test_edits_by_hand_are_undone(self):
        harness = self.harness
        self.serve(spec(("a.x", "/b", "Prefix", B), default=A))
        for edit in (
            lambda policy: policy.update(admin_state_up=False),
            lambda policy: policy["rules"].pop(),
            lambda policy: policy.update(redirect_pool_id=listener_on(harness)["default_pool_id"]),
        ):
            edit(*harness.octavia.store["l7policies"].values())
            harness.octavia.touch(harness.octavia.load_balancers[0])
            harness.wait(minutes=1)
            asked = ("a.x", "/b"), ("a.x", "/"), ("b.x", "/b")
            self.assertEqual(list("baa"), [route_of(harness, *request) for request in asked])


class TlsTest(IngressCase):
    def setUp(self):
        super().setUp()
        self.harness.barbican.is_in_catalog = True

    def test_an_unusable_secret_is_named_and_never_quoted(self):
        (certificate, _), (_, key) = map(certificates.self_signed, "ab")
        for data, words in (
            (None, "does not exist"),
            ({"tls.crt": "c2VjcmV0", "tls.key": "c2VjcmV0"}, "in PEM"),
            (certificates.secret_data(certificate, key), "not that of its first certificate"),
            ({"tls.crt": "A" * 70_000}, "has over"),
        ):
            self.setUp()
            if data:
                put_secret(self.harness, "key", data)
            self.serve(spec(default=A, tls=SECURED))
            self.assertIn(words, ingress_event(self.harness, "TLSUnavailable"))
            self.assertNotIn("c2VjcmV0", str(all_events(self.harness)))
            outcomes = (
                route_of(self.harness, "a.x"),
                route_of(self.harness, "b.x"),
                listener_on(self.harness, 443),
            )
            self.assertEqual(("https://a.x/", "a", None), outcomes)

    def test_routes_follow_while_barbican_is_down_and_the_certificate_stays(self):
        harness = self.harness
        put_secret(harness, "key")
        self.serve(spec(default=A, tls=SECURED))
        before = listener_on(harness, 443)["default_tls_container_ref"]
        harness.barbican.before_request = octavia_outage
        put_secret(harness, "key")
        self.serve(spec(default=B, tls=SECURED))
        now = (
            route_of(harness, "a.x", port=443),
            listener_on(harness, 443)["default_tls_container_ref"],
        )
        self.assertEqual(("b", before), now)

    def test_gc_shows_what_an_ingress_has_left_and_others_secrets_stay(self):
        harness = self.harness
        put_secret(harness, "key")
        uid = self.serve(spec(default=A, tls=SECURED))
        theirs = {"name": f"k8s-neutron/1 cluster=other purpose=ingress owner={uid}/0"}
        harness.barbican.barbican("POST", "secrets", theirs)
        delete_ingress(harness)
        apis = harness.kube, harness.cloud.client, harness.octavia.client, harness.settings
        left, _ = ControllerApp(
            *apis, barbican=harness.barbican, is_observer=True
        ).unneeded_resources()
        self.assertEqual(
            ["loadbalancer", "floatingip", "secret"], [resource.kind for resource in left]
        )
        harness.restart()
        harness.wait(minutes=3)
        self.assertEqual(
            [theirs["name"]], [secret["name"] for secret in harness.barbican.secrets.values()]
        )
        harness.clock.now += 24 * 3600  # The floating IP is kept for so long.
        harness.resync()
        self.assertEqual(1, len(ingress_resources(harness)))

    def test_any_write_may_lose_its_reply_or_be_the_last(self):
        def is_served(harness, *outcomes):
            asked = ("a.x", "/", 443), ("a.x", "/b", 443), ("b.x", "/b", 80)
            self.assertEqual(outcomes, tuple(route_of(harness, *request) for request in asked))
            (stored,), (floating,) = (
                harness.barbican.secrets.values(),
                harness.cloud.all("floatingip"),
            )
            self.assertEqual(
                stored["secret_ref"], listener_on(harness, 443)["default_tls_container_ref"]
            )
            self.assertEqual([floating["floating_ip_address"]], ingress_addresses(harness))
            self.assertEqual(
                (1, len(set(outcomes))), (len(vip_ports(harness)), len(pool_members(harness)))
            )

        def create(harness):
            harness.barbican.is_in_catalog = True
            put_secret(harness, "key")
            put_ingress(harness, spec(default=A, tls=SECURED))
            return lambda: is_served(harness, "a", "a", "a")

        def edit(harness):
            put_secret(harness, "key")
            put_ingress(harness, spec(("a.x", "/b", "Exact", B), default=A, tls=SECURED))
            return lambda: is_served(harness, "a", "b", "a")

        def delete(harness):
            delete_ingress(harness)
            return lambda: self.assertEqual([], ingress_resources(harness) + vip_ports(harness))

        each_write_fails(
            self, lambda: Harness(services=True, ingresses=True), [create, edit, delete]
        )
