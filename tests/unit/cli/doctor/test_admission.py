"""doctor's checks of the admission policies. The policies themselves are tested on the lab."""

import unittest

import yaml

from k8s_neutron.cli.doctor import admission
from k8s_neutron.cli.doctor.findings import OK
from k8s_neutron.kube.annotation_keys import KeyCatalog, find_prefixed_keys
from k8s_neutron.kube.client import KubeError
from k8s_neutron.kube.external_ips import OFFER_ANNOTATION, OFFER_NAMESPACE, ExternalIpOffer
from tests import admission as cases
from tests.fakes.kube import FakeKube
from tests.manual import ROOT

API = "/apis/admissionregistration.k8s.io/v1"
COLLECTIONS = {
    "ValidatingAdmissionPolicy": f"{API}/validatingadmissionpolicies",
    "ValidatingAdmissionPolicyBinding": f"{API}/validatingadmissionpolicybindings",
}
POLICY, BINDING = (f"{path}/k8s-neutron-external-ips" for path in COLLECTIONS.values())


def cluster_as_shipped():
    kube = FakeKube()
    for document in yaml.safe_load_all((ROOT / "etc/kubernetes/rbac.yaml").read_text()):
        if document["kind"] in COLLECTIONS:
            kube.create(COLLECTIONS[document["kind"]], document)
    return kube


def problems(findings):
    return [f"{result}: {message}" for result, message in findings if result != OK]


class PoliciesTest(unittest.TestCase):
    def test_the_shipped_manifest_passes_and_reads_the_same_offer(self):
        kube = cluster_as_shipped()
        self.assertEqual([], problems(admission.check_policies(kube)))
        self.assertEqual(OFFER_NAMESPACE, kube.get(BINDING)["spec"]["paramRef"]["name"])
        self.assertIn(
            f'"{OFFER_ANNOTATION}"', kube.get(POLICY)["spec"]["variables"][0]["expression"]
        )

    def test_each_way_of_not_being_in_force_is_named(self):
        narrow = {"matchResources": {"namespaceSelector": {"matchLabels": {"a": "b"}}}}
        for path, change, expected in (
            (POLICY, None, "^fail: .* is missing.*rbac.yaml"),
            (POLICY, {"failurePolicy": "Ignore"}, "^fail: .* ignores"),
            (BINDING, None, "^fail: .* has no binding"),
            (BINDING, {"policyName": "another"}, "^fail: .* has no binding"),
            (BINDING, {"validationActions": ["Warn"]}, "^fail: .* denies nothing"),
            (BINDING, narrow, "^warn: .* only some objects"),
        ):
            kube = cluster_as_shipped()
            if change:
                kube.patch(path, {"spec": change})
            else:
                kube.delete(path)
            (problem,) = problems(admission.check_policies(kube))
            self.assertRegex(problem, expected)

    def test_an_old_cluster_is_told_of_the_admission_plugin_and_a_refusal_is_not(self):
        def refuse(method, path, query):
            raise KubeError(status, "No.")

        kube, status = FakeKube(), 404
        kube.before_request = refuse
        (problem,) = problems(admission.check_policies(kube))
        self.assertRegex(problem, "^warn: .*DenyServiceExternalIPs")
        status = 403
        self.assertRaises(KubeError, list, admission.check_policies(kube))


class OfferTest(unittest.TestCase):
    def test_an_offer_means_what_it_means_to_the_api_server(self):
        offer = ExternalIpOffer.parse(cases.OFFER)
        included = tuple(filter(offer.includes, (*cases.OFFERED, *cases.NOT_OFFERED, "010.0.0.1")))
        self.assertEqual((cases.OFFERED, cases.MALFORMED), (included, offer.malformed))

    def test_the_offer_is_no_unknown_key(self):
        metadata = {"name": OFFER_NAMESPACE, "annotations": {OFFER_ANNOTATION: ""}}
        keys = find_prefixed_keys(metadata)
        self.assertIsNone(KeyCatalog(()).describe_unknown("Namespace", metadata["name"], keys))

    def test_services_outside_the_offer_are_named(self):
        kube = FakeKube()
        for name, addresses in (("plain", None), ("web", ["203.0.113.7", "203.0.113.8"])):
            metadata = {"namespace": "shop", "name": name}
            service = {"metadata": metadata, "spec": {"externalIPs": addresses}}
            kube.create("/api/v1/namespaces/shop/services", service)
        for offer, expected in (
            (None, ["^fail: The Service shop/web .*: 203.0.113.7, 203.0.113.8"]),
            ("203.0.113.7 203.0.113", ["^warn: .* by 203.0.113 in", "^fail: .*: 203.0.113.8"]),
            ("203.0.113.0/24", []),
        ):
            change = {"metadata": {"annotations": {OFFER_ANNOTATION: offer}}}
            kube.patch("/api/v1/namespaces/kube-system", change)
            found = problems(admission.check_external_ips(kube))
            for problem, pattern in zip(found, expected, strict=True):
                self.assertRegex(problem, pattern)
