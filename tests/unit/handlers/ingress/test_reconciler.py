import unittest

from k8s_neutron.handlers.app import ControllerApp
from tests import certificates
from tests.ingresses import backend, spec
from tests.unit.handlers.faults import each_write_fails
from tests.unit.handlers.ingress.world import CLASSES, OURS, IngressWorld
from tests.unit.handlers.service.world import LONG, down

A, B = backend("a"), backend("b", "TCP80")
SECURED = [{"hosts": ["a.x"], "secretName": "key"}]


class IngressCase(unittest.TestCase):
    def setUp(self):
        self.world = IngressWorld()

    def serve(self, wanted, **more):
        uid = self.world.put_ingress(wanted, **more)
        self.world.run(2 * LONG)
        return uid


class HandlerTest(IngressCase):
    def test_one_call_makes_it_and_neither_a_sweep_nor_a_restart_writes(self):
        world = self.world
        self.serve(spec(("a.x", "/b", "Prefix", B), default=A))
        (floating,), (balancer,) = world.cloud.all("floatingip"), world.octavia.balancers
        self.assertEqual([floating["floating_ip_address"]], world.shown())
        self.assertEqual(balancer["vip_port_id"], floating["port_id"])
        members = {"default/a:80": {("10.0.0.7", 8080)}, "default/b:TCP80": {("10.0.0.8", 8080)}}
        self.assertEqual(members, world.pool_members())
        writes = world.cloud_writes(), world.kube.writes
        world.restart()
        world.wait(minutes=2)
        self.assertEqual([("POST", "loadbalancers")], world.octavia_writes())
        self.assertEqual(writes, (world.cloud_writes(), world.kube.writes))
        world.delete_ingress()
        world.run(LONG)
        self.assertEqual(([], [], []), (world.leavings(), world.vip_ports(), world.reasons()))

    def test_it_is_ours_by_the_controller_of_its_class(self):
        world = self.world
        world.put_class("nginx", "k8s.io/ingress-nginx")
        world.put_class("other-name", OURS)
        for name, more in {
            "theirs": {"ingressClassName": "nginx"},
            "unknown": {"ingressClassName": "nobody"},
            "classless": {"ingressClassName": None},
            "ours": {"ingressClassName": "other-name"},
        }.items():
            world.put_ingress(spec(default=A, **more), name)

        def served():
            world.run(LONG)
            return {each["name"].rpartition("/")[2] for each in world.octavia.balancers}

        self.assertEqual({"ours"}, served())
        world.put_class("k8s-neutron", OURS, is_default=True)
        self.assertEqual({"ours", "classless"}, served())
        world.put_ingress(spec(default=A, ingressClassName="nginx"), "ours")
        self.assertEqual(({"classless"}, [], []), (served(), world.shown("ours"), world.reasons()))

    def test_applying_the_manifests_afresh_costs_no_address(self):
        self.serve(spec(default=A))
        before = self.world.shown()
        self.world.kube.delete(f"{CLASSES}/k8s-neutron")
        self.world.wait(minutes=2)
        self.assertEqual((before, "a"), (self.world.shown(), self.world.outcome()))

    def test_a_provider_without_l7_or_that_the_cloud_lacks(self):
        self.world = IngressWorld(ingress_provider="ovn")
        self.serve(spec(default=A))
        self.assertIn("[ingress] provider", self.world.told("ProviderLacksL7"))
        self.world = IngressWorld()
        self.world.octavia.providers = ["ovn"]
        self.serve(spec(default=A))
        self.assertIn("has no amphora, only: ovn", self.world.told("BadSetting"))
        self.assertEqual([], self.world.leavings())

    def test_a_missing_backend_costs_its_own_paths_alone_until_it_comes(self):
        world = self.world
        for missing, words in (
            (backend("later"), "no Service later"),
            (backend("a", 81), "no TCP port 81"),
            ({"resource": {"kind": "Bucket", "name": "x"}}, "only Services"),
        ):
            world.clock.now += 3600
            self.serve(spec(("", "/x", "Prefix", missing), default=A))
            self.assertIn(words, str(world.events()))
            self.assertEqual(
                [{("10.0.0.7", 8080)}], list(filter(None, world.pool_members().values()))
            )
        self.serve(spec(default=backend("later")))
        world.add_service("later", ["10.0.0.20"], addresses=["None"])
        world.run(LONG)
        self.assertEqual({"default/later:80": {("10.0.0.20", 8080)}}, world.pool_members())

    def test_past_a_limit_it_stays_as_it_was_and_stalls_no_other(self):
        self.serve(spec(default=A))
        for paths in (
            [("", f"/{n}", "Exact", B) for n in range(101)],
            [("", "/" + "+" * 70, "Exact", B)],
        ):
            self.serve(spec(*paths, default=B))
            self.assertEqual("a", self.world.outcome())
        self.assertIn("stay as they are", self.world.told("IngressTooLarge"))
        self.serve(spec(default=B), name="next")
        self.assertTrue(self.world.shown("next"))

    def test_a_guard_that_cannot_be_enforced_keeps_it_from_the_outside(self):
        self.serve(spec(default=A))
        self.serve(spec(default=A), annotations={"nginx.ingress.kubernetes.io/auth-url": "x"})
        self.assertIn("auth-url", self.world.told("NotExposed"))
        self.assertEqual([None], [each["port_id"] for each in self.world.cloud.all("floatingip")])
        self.assertEqual([self.world.octavia.balancers[0]["vip_address"]], self.world.shown())

    def test_a_pods_port_outlives_its_membership(self):
        world = self.world
        world.set_endpoints("a", [world.start_pod("pod")])
        self.serve(spec(default=A))
        world.octavia.before_request = down
        world.kube.delete_pod("pod")
        world.set_endpoints("a", [])
        world.run(LONG)
        self.assertEqual(1, len(world.cloud.all("port", name="default/pod")))
        world.octavia.before_request = lambda *_: None
        world.run(3 * LONG)
        self.assertEqual([], world.cloud.all("port", name="default/pod"))

    def test_edits_by_hand_are_undone(self):
        world = self.world
        self.serve(spec(("a.x", "/b", "Prefix", B), default=A))
        for edit in (
            lambda policy: policy.update(admin_state_up=False),
            lambda policy: policy["rules"].pop(),
            lambda policy: policy.update(redirect_pool_id=world.listener()["default_pool_id"]),
        ):
            edit(*world.octavia.store["l7policies"].values())
            world.octavia.touch(world.octavia.balancers[0])
            world.wait(minutes=1)
            asked = ("a.x", "/b"), ("a.x", "/"), ("b.x", "/b")
            self.assertEqual(list("baa"), [world.outcome(*each) for each in asked])


class TlsTest(IngressCase):
    def setUp(self):
        super().setUp()
        self.world.barbican.is_in_catalog = True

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
                self.world.put_secret("key", data)
            self.serve(spec(default=A, tls=SECURED))
            self.assertIn(words, self.world.told("TLSUnavailable"))
            self.assertNotIn("c2VjcmV0", str(self.world.events()))
            outcomes = (
                self.world.outcome("a.x"),
                self.world.outcome("b.x"),
                self.world.listener(443),
            )
            self.assertEqual(("https://a.x/", "a", None), outcomes)

    def test_routes_follow_while_barbican_is_down_and_the_certificate_stays(self):
        world = self.world
        world.put_secret("key")
        self.serve(spec(default=A, tls=SECURED))
        before = world.listener(443)["default_tls_container_ref"]
        world.barbican.before_request = down
        world.put_secret("key")
        self.serve(spec(default=B, tls=SECURED))
        now = world.outcome("a.x", port=443), world.listener(443)["default_tls_container_ref"]
        self.assertEqual(("b", before), now)

    def test_gc_shows_what_an_ingress_has_left_and_others_secrets_stay(self):
        world = self.world
        world.put_secret("key")
        uid = self.serve(spec(default=A, tls=SECURED))
        theirs = {"name": f"k8s-neutron/1 cluster=other purpose=ingress owner={uid}/0"}
        world.barbican.barbican("POST", "secrets", theirs)
        world.delete_ingress()
        apis = world.kube, world.cloud.client, world.octavia.client, world.configuration
        left, _ = ControllerApp(
            *apis, barbican=world.barbican, is_observer=True
        ).unneeded_resources()
        self.assertEqual(["loadbalancer", "floatingip", "secret"], [each.kind for each in left])
        world.restart()
        world.wait(minutes=3)
        self.assertEqual([theirs["name"]], [e["name"] for e in world.barbican.secrets.values()])
        world.clock.now += 24 * 3600  # The floating IP is kept for so long.
        world.resync()
        self.assertEqual(1, len(world.leavings()))

    def test_any_write_may_lose_its_reply_or_be_the_last(self):
        def is_served(world, *outcomes):
            asked = ("a.x", "/", 443), ("a.x", "/b", 443), ("b.x", "/b", 80)
            self.assertEqual(outcomes, tuple(world.outcome(*each) for each in asked))
            (stored,), (floating,) = world.barbican.secrets.values(), world.cloud.all("floatingip")
            self.assertEqual(stored["secret_ref"], world.listener(443)["default_tls_container_ref"])
            self.assertEqual([floating["floating_ip_address"]], world.shown())
            self.assertEqual(
                (1, len(set(outcomes))), (len(world.vip_ports()), len(world.pool_members()))
            )

        def create(world):
            world.barbican.is_in_catalog = True
            world.put_secret("key")
            world.put_ingress(spec(default=A, tls=SECURED))
            return lambda: is_served(world, "a", "a", "a")

        def edit(world):
            world.put_secret("key")
            world.put_ingress(spec(("a.x", "/b", "Exact", B), default=A, tls=SECURED))
            return lambda: is_served(world, "a", "b", "a")

        def delete(world):
            world.delete_ingress()
            return lambda: self.assertEqual([], world.leavings() + world.vip_ports())

        each_write_fails(self, IngressWorld, [create, edit, delete])
