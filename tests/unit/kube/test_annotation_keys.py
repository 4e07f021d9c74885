import sys
import unittest

from k8s_neutron.handlers.pod.annotations import ANNOTATIONS, real_keys
from k8s_neutron.kube import namespace, node, pod
from k8s_neutron.kube.annotation_keys import PREFIX, KeyCatalog, find_prefixed_keys

CATALOG = KeyCatalog(real_keys())


def warning(kind, annotations=(), labels=(), name="a"):
    metadata = {"annotations": dict.fromkeys(annotations, ""), "labels": dict.fromkeys(labels, "")}
    return CATALOG.describe_unknown(kind, name, find_prefixed_keys(metadata))


def keys_of(module):
    texts = (value for value in vars(module).values() if isinstance(value, str))
    return [text for text in texts if text.startswith(PREFIX)]


class UnknownKeysTest(unittest.TestCase):
    def test_every_key_that_the_parsers_read_is_known(self):
        modules = pod, *(sys.modules[annotation.__module__] for annotation in ANNOTATIONS)
        keys = {key for module in modules for key in keys_of(module)} - {PREFIX}
        self.assertGreater(len(keys), 5)
        metadata = {
            "namespace": "a",
            "name": "a",
            "uid": "a",
            "annotations": dict.fromkeys(keys, ""),
        }
        parsed = pod.Pod.parse({"metadata": metadata, "spec": {}})
        self.assertIsNone(CATALOG.describe_unknown("Pod", "a", parsed.prefixed_keys))
        self.assertIsNone(warning("Namespace", keys_of(namespace)))
        self.assertIsNone(warning("Node", labels=keys_of(node)))

    def test_keys_of_others_are_left_alone(self):
        self.assertIsNone(warning("Pod", ["example.com/ip", "k8s-neutron", "ip"], ["app"]))
        self.assertEqual((), find_prefixed_keys({"annotations": None}))

    def test_a_misspelt_key_gets_the_nearest_real_one(self):
        for written, meant in {
            "k8s-neutron.io/security-group": "security-groups",
            "k8s-neutron.io/floatingip": "floating-ip",
            "k8s-neutron.io/keep-adress": "keep-address",
            "k8s-neutron.io/IP": "ip",
            "K8s-Neutron.io/ip": "ip",
            "k8s-neutron/ip": "ip",
        }.items():
            expected = f"The annotation {written} is ignored. Did you mean {PREFIX}{meant}?"
            self.assertEqual(warning("Pod", [written]), expected)

    def test_a_real_key_in_the_wrong_place_is_told_where_it_belongs(self):
        self.assertIn("a Namespace's annotations", warning("Pod", [PREFIX + "subnet"]))
        self.assertIn("a Pod's annotations", warning("Pod", labels=[PREFIX + "ip"]))
        self.assertIn("a Node's labels", warning("Node", [PREFIX + "vif-driver"]))
        self.assertIn("floating-ip, among a Pod's", warning("Service", [PREFIX + "floatingip"]))

    def test_the_offer_of_external_ips_counts_only_on_kube_system(self):
        key = PREFIX + "offered-external-ips"
        self.assertIsNone(warning("Namespace", [key], name="kube-system"))
        self.assertIn("of the Namespace kube-system.", warning("Namespace", [key]))

    def test_a_key_that_resembles_none_gets_those_of_its_kind(self):
        self.assertIn(
            "only subnet, project, warm-ports, egress-ip", warning("Namespace", [PREFIX + "zzz"])
        )
        self.assertIn("no Ingress takes", warning("Ingress", [PREFIX + "rewrite"]))

    def test_very_many_keys_fit_one_event(self):
        message = warning("Pod", [f"{PREFIX}{number:063}" for number in range(3000)])
        self.assertLess(len(message), 1000)
        self.assertIn("not named here: 2995.", message)
