"""An Ingress that cannot be served as written still follows its endpoints and its exposure."""

from dataclasses import replace

from k8s_neutron.cloud.session import CloudError
from tests.ingresses import spec
from tests.unit.handlers.ingress.test_reconciler import A, B, IngressCase
from tests.unit.handlers.service.world import LONG

ADMIN = "", "/admin", "Prefix", A
TOO_LONG = "", "/" + "x" * 260, "Prefix", B
GUARD = {"nginx.ingress.kubernetes.io/whitelist-source-range": "192.0.2.0/24"}


class UnservableTest(IngressCase):
    def setUp(self):
        super().setUp()
        self.world.set_endpoints("a", [self.world.start_pod("pod")])
        self.serve(spec(ADMIN))

    def is_attached(self):
        return any(each["port_id"] for each in self.world.cloud.all("floatingip"))

    def assert_follows_its_endpoints(self):
        world = self.world
        world.kube.delete_pod("pod")
        world.set_endpoints("a", ["10.7.0.1"])
        world.run(2 * LONG)
        self.assertEqual({("10.7.0.1", 8080)}, world.pool_members()["default/a:80"])
        self.assertEqual("a", world.outcome(path="/admin"))
        self.assertEqual([], world.cloud.all("port", name="default/pod"))

    def assert_follows_its_exposure(self, wanted):
        world, public = self.world, self.world.shown()
        self.serve(wanted, annotations=GUARD)
        self.assertFalse(self.is_attached())
        self.assertEqual([world.octavia.balancers[0]["vip_address"]], world.shown())
        self.assertIn("whitelist-source-range", world.told("NotExposed"))
        self.serve(wanted)
        self.assertEqual((True, public), (self.is_attached(), world.shown()))

    def test_with_a_path_that_is_too_long(self):
        self.serve(wanted := spec(ADMIN, TOO_LONG))
        self.assert_follows_its_endpoints()
        self.assert_follows_its_exposure(wanted)
        self.assertIn("too long", self.world.told("IngressTooLarge"))

    def test_with_too_many_paths_that_no_longer_name_the_pools_service_and_after_a_restart(self):
        self.serve(spec(*(("", f"/{number}", "Exact", B) for number in range(101))))
        self.world.restart()
        self.world.run(5)
        self.assert_follows_its_endpoints()

    def test_with_a_provider_that_has_no_l7(self):
        self.world.for_services = replace(self.world.for_services, ingress_provider="ovn")
        self.world.restart()
        self.assert_follows_its_endpoints()
        self.assert_follows_its_exposure(spec(ADMIN))
        self.assertTrue(self.world.told("ProviderLacksL7"))

    def test_while_octavia_refuses_the_pool_that_would_replace_the_old_one(self):
        def refuse(method, path):
            if (method, path) == ("POST", "pools"):
                raise CloudError(403, "", "Quota has been met for resources: Pool", "Octavia")

        self.world.octavia.before_request = refuse
        self.serve(spec(("", "/admin", "Prefix", B)))
        self.assert_follows_its_endpoints()

    def test_a_route_that_it_has_dropped_does_not_become_public(self):
        world, exposed = self.world, []
        self.serve(spec(ADMIN), annotations=GUARD)
        self.serve(spec(TOO_LONG))
        self.assertEqual((False, "a"), (self.is_attached(), world.outcome(path="/admin")))
        world.octavia.before_request = lambda *_: exposed.append(
            (self.is_attached(), world.outcome(path="/admin"))
        )
        self.serve(spec(("", "/shop", "Prefix", B)))
        self.assertNotIn((True, "a"), exposed)
        self.assertTrue(self.is_attached())

    def test_a_failed_load_balancer_is_not_deleted_until_another_can_be_made(self):
        world = self.world
        self.serve(spec(ADMIN, TOO_LONG))
        (failed,) = world.octavia.balancers
        world.octavia.touch(failed, "ERROR")
        world.wait(minutes=1)
        self.assertEqual([failed], world.octavia.balancers)
        self.assertIn("is in ERROR", world.told("LoadBalancerFailed"))
        self.serve(spec(ADMIN))
        self.assertNotEqual(failed["id"], world.octavia.balancers[0]["id"])
