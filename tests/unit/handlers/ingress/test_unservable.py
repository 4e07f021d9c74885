"""An Ingress that cannot be served as written still follows its endpoints and its exposure."""

from dataclasses import replace

from k8s_neutron.cloud.session import CloudError
from tests.ingresses import spec
from tests.unit.handlers.ingress.test_reconciler import A, B, IngressCase
from tests.unit.harness.events import ingress_event
from tests.unit.harness.ingresses import ingress_addresses, pool_members, route_of
from tests.unit.harness.pods import start_pod
from tests.unit.harness.services import LONG, set_endpoints

ADMIN = "", "/admin", "Prefix", A
TOO_LONG = "", "/" + "x" * 260, "Prefix", B
GUARD = {"nginx.ingress.kubernetes.io/whitelist-source-range": "192.0.2.0/24"}


class UnservableTest(IngressCase):
    def setUp(self):
        super().setUp()
        set_endpoints(self.harness, "a", [start_pod(self.harness, "pod")])
        self.serve(spec(ADMIN))

    def is_attached(self):
        return any(floating_ip["port_id"] for floating_ip in self.harness.cloud.all("floatingip"))

    def assert_follows_its_endpoints(self):
        harness = self.harness
        harness.kube.delete_pod("pod")
        set_endpoints(harness, "a", ["10.7.0.1"])
        harness.run(2 * LONG)
        self.assertEqual({("10.7.0.1", 8080)}, pool_members(harness)["default/a:80"])
        self.assertEqual("a", route_of(harness, path="/admin"))
        self.assertEqual([], harness.cloud.all("port", name="default/pod"))

    def assert_follows_its_exposure(self, wanted):
        harness, public = self.harness, ingress_addresses(self.harness)
        self.serve(wanted, annotations=GUARD)
        self.assertFalse(self.is_attached())
        self.assertEqual(
            [harness.octavia.load_balancers[0]["vip_address"]], ingress_addresses(harness)
        )
        self.assertIn("whitelist-source-range", ingress_event(harness, "NotExposed"))
        self.serve(wanted)
        self.assertEqual((True, public), (self.is_attached(), ingress_addresses(harness)))

    def test_with_a_path_that_is_too_long(self):
        self.serve(wanted := spec(ADMIN, TOO_LONG))
        self.assert_follows_its_endpoints()
        self.assert_follows_its_exposure(wanted)
        self.assertIn("too long", ingress_event(self.harness, "IngressTooLarge"))

    def test_with_too_many_paths_that_no_longer_name_the_pools_service_and_after_a_restart(self):
        self.serve(spec(*(("", f"/{number}", "Exact", B) for number in range(101))))
        self.harness.restart()
        self.harness.run(5)
        self.assert_follows_its_endpoints()

    def test_with_a_provider_that_has_no_l7(self):
        self.harness.service_settings = replace(
            self.harness.service_settings, ingress_provider="ovn"
        )
        self.harness.restart()
        self.assert_follows_its_endpoints()
        self.assert_follows_its_exposure(spec(ADMIN))
        self.assertTrue(ingress_event(self.harness, "ProviderLacksL7"))

    def test_while_octavia_refuses_the_pool_that_would_replace_the_old_one(self):
        def refuse(method, path):
            if (method, path) == ("POST", "pools"):
                raise CloudError(403, "", "Quota has been met for resources: Pool", "Octavia")

        self.harness.octavia.before_request = refuse
        self.serve(spec(("", "/admin", "Prefix", B)))
        self.assert_follows_its_endpoints()

    def test_a_route_that_it_has_dropped_does_not_become_public(self):
        harness, exposed = self.harness, []
        self.serve(spec(ADMIN), annotations=GUARD)
        self.serve(spec(TOO_LONG))
        self.assertEqual((False, "a"), (self.is_attached(), route_of(harness, path="/admin")))
        harness.octavia.before_request = lambda *_: exposed.append(
            (self.is_attached(), route_of(harness, path="/admin"))
        )
        self.serve(spec(("", "/shop", "Prefix", B)))
        self.assertNotIn((True, "a"), exposed)
        self.assertTrue(self.is_attached())

    def test_a_failed_load_balancer_is_not_deleted_until_another_can_be_made(self):
        harness = self.harness
        self.serve(spec(ADMIN, TOO_LONG))
        (failed,) = harness.octavia.load_balancers
        harness.octavia.touch(failed, "ERROR")
        harness.wait(minutes=1)
        self.assertEqual([failed], harness.octavia.load_balancers)
        self.assertIn("is in ERROR", ingress_event(harness, "LoadBalancerFailed"))
        self.serve(spec(ADMIN))
        self.assertNotEqual(failed["id"], harness.octavia.load_balancers[0]["id"])
