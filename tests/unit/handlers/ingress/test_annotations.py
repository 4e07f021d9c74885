from k8s_neutron.handlers.ingress.spec import annotations
from tests.ingresses import spec
from tests.unit.handlers.ingress.test_reconciler import A, IngressCase
from tests.unit.harness.events import ingress_event
from tests.unit.harness.ingresses import ingress_addresses, route_of


class AnnotationsTest(IngressCase):
    def test_an_unknown_key_of_ours_is_named_with_the_nearest_real_one(self):
        self.serve(spec(default=A), annotations={"k8s-neutron.io/floatingip": "true"})
        self.assertIn(
            "k8s-neutron.io/floating-ip", ingress_event(self.harness, "AnnotationUnknown")
        )
        self.assertEqual("a", route_of(self.harness))

    def test_a_misspelt_internal_annotation_gives_no_public_address(self):
        self.serve(spec(default=A), annotations={"octavia.ingress.kubernetes.io/intenal": "true"})
        self.assertEqual([], self.harness.cloud.all("floatingip"))
        self.assertEqual(
            [self.harness.octavia.load_balancers[0]["vip_address"]], ingress_addresses(self.harness)
        )
        self.assertIn(
            f"Did you mean {annotations.INTERNAL}?", ingress_event(self.harness, "NotExposed")
        )

    def test_which_keys_count_as_a_misspelling(self):
        for key in (
            "octavia.ingress.kubernetes.io/Internal",
            "octavia.ingress.kubernetes.io/internal-load-balancer",
            "octavia.ingres.kubernetes.io/internal",
            "octavia.ingress.k8s.io/internal",
            "nginx.ingress.kubernetes.io/interal",
            "service.beta.kubernetes.io/openstack-internal-load-balancer",
            "service.beta.kubernetes.io/openstack-internal-loadbalancer",
            "k8s-neutron.io/internal",
        ):
            with self.subTest(key):
                self.assertFalse(annotations.read({key: "true"}).is_public)
                self.assertTrue(annotations.read({key: "False"}).is_public)
        for key in (
            "example.org/internal",
            "external-dns.alpha.kubernetes.io/internal-hostname",
            "octavia.ingress.kubernetes.io/external",
            "nginx.ingress.kubernetes.io/rewrite-target",
        ):
            with self.subTest(key):
                self.assertTrue(annotations.read({key: "true"}).is_public)
