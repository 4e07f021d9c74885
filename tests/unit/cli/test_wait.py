"""wait, and the controller's verdicts that it reads."""

import unittest

from k8s_neutron.cli import wait
from k8s_neutron.kube.annotation_keys import GROUP_PEER_KEYS, POLICY_STATUS_KEY
from k8s_neutron.kube.client import KubeError
from k8s_neutron.runtime.outcome import NotFound, Outage, UsageError
from tests.unit.cli.tenant import TenantKube
from tests.unit.harness import Harness
from tests.unit.harness.pods import start_labelled_pods
from tests.unit.harness.policies import admitting, policy_path, put_cluster_policy, put_policy, to
from tests.unit.harness.security_groups import INGRESS, passes

PATH = policy_path("default", "p")


def down(*_):
    raise Outage("NeutronUnavailable", "It is down.")


class WaitTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True, policies=True)
        self.a, self.b, self.c = start_labelled_pods(self.harness, "a", "b", "c")

    def wait(self, words="policy/p", seconds=30):
        """The controller runs while the command sleeps. Returns each policy's reason."""
        harness = self.harness
        kube = TenantKube(harness.kube)
        self.report = wait.until_in_force(
            kube, words.split(), "default", seconds, harness.clock, lambda _: harness.run(1)
        )
        reasons = " ".join(row["reason"] for row in self.report.sections["policies"])
        self.assertEqual(set(reasons.split()) == {"InForce"}, self.report.is_good)
        return reasons

    def status(self):
        return self.harness.kube.objects[PATH]["metadata"]["annotations"][POLICY_STATUS_KEY]

    def admits(self, name, address):
        return passes(self.harness, name, INGRESS, address)

    def test_each_version_counts_only_once_neutron_has_it(self):
        harness = self.harness
        for spec, wanted in (
            (admitting("a", "b"), (True, False)),
            (admitting("a", "c"), (False, True)),
            (admitting("nobody", "c"), (True, True)),
        ):
            harness.cloud.before_request = down
            put_policy(harness, "p", **spec)
            self.assertEqual("NoVerdict", self.wait(seconds=0))
            self.assertEqual("NeutronUnavailable", self.wait(seconds=20))
            harness.cloud.before_request = lambda *_: None
            self.assertEqual("InForce", self.wait(seconds=120))
            self.assertEqual(wanted, (self.admits("a", self.b), self.admits("a", self.c)))

    def test_a_version_is_pending_while_a_port_lacks_its_groups(self):
        ports = self.harness.controllers.pop("policy-port")
        put_policy(self.harness, "p", **admitting("a", "b"))
        self.assertEqual("Pending", self.wait(seconds=10))
        self.harness.controllers["policy-port"] = ports
        self.assertEqual("InForce", self.wait("policy p"))

    def test_a_version_is_pending_while_a_pod_that_it_selects_no_more_has_its_group(self):
        put_policy(self.harness, "p", **admitting("a", "b"))
        self.assertEqual("InForce", self.wait())
        del self.harness.controllers["policy-port"]
        put_policy(self.harness, "p", **admitting("nobody", "b"))
        self.assertEqual("Pending", self.wait(seconds=10))

    def test_a_quota_is_waited_out_and_holds_up_no_other_policy(self):
        cloud = self.harness.cloud
        put_policy(self.harness, "q", **admitting("c", "b"))
        self.assertEqual("InForce", self.wait("policies"))
        cloud.quotas["security_group"] = len(cloud.all("security_group"))
        put_policy(self.harness, "p", **admitting("a", "b"))
        self.assertEqual("SecurityGroupQuotaExceeded InForce", self.wait("policies"))
        cloud.quotas["security_group"] = 100
        self.assertEqual("InForce InForce", self.wait("policies", seconds=120))

    def test_a_wrong_policy_ends_the_wait_at_once(self):
        began = self.harness.clock()
        put_policy(
            self.harness, "p", **to(app="a"), ingress=[{"from": [{"ipBlock": {"cidr": "x"}}]}]
        )
        self.assertEqual("PolicyInvalid", self.wait())
        self.assertLess(self.harness.clock() - began, 10)

    def test_a_verdict_is_void_on_a_copy_and_after_an_edit_of_the_groups(self):
        put_policy(self.harness, "p", **admitting("a", "b"))
        self.assertEqual("InForce", self.wait())
        copied = {POLICY_STATUS_KEY: self.status()}
        put_policy(self.harness, "copy", annotations=copied, **admitting("a", "b"))
        groups = {GROUP_PEER_KEYS["ingress"]: "vms"}
        put_policy(self.harness, "p", annotations=groups, **admitting("a", "b"))
        self.assertEqual("NoVerdict NoVerdict", self.wait("policies", seconds=0))
        self.assertIn("unknown, since you may not read its Lease", self.report.as_tables())
        self.assertEqual("InForce NotOffered", self.wait("policies", seconds=5))

    def test_only_a_changed_annotation_is_written_again(self):
        harness = self.harness
        put_policy(harness, "p", **admitting("a", "b"))
        self.wait()
        before = harness.kube.objects[PATH]
        start_labelled_pods(harness, "later")
        harness.restart()
        harness.wait(2)
        self.assertEqual(before, harness.kube.objects[PATH])
        status = self.status()
        for text in (None, "x" * 5000):
            harness.kube.patch(PATH, {"metadata": {"annotations": {POLICY_STATUS_KEY: text}}})
            harness.run(2)
            self.assertEqual(status, self.status())

    def test_a_policy_that_cannot_be_annotated_holds_up_no_other(self):
        def refuse(method, path, _):
            if (method, path) == ("PATCH", PATH):
                raise KubeError(400, "A webhook says no.")

        self.harness.kube.before_request = refuse
        for name in "pq":
            put_policy(self.harness, name, **admitting("a", "b"))
        self.assertEqual("NoVerdict InForce", self.wait("policies", seconds=10))

    def test_a_cluster_wide_policy_counts_by_its_generation(self):
        for action in ("Deny", "Accept"):
            rule = {"action": action, "from": [{"namespaces": {}}]}
            put_cluster_policy(self.harness, "top", ingress=[rule])
            self.assertEqual("NoVerdict", self.wait("clusterpolicy/top", seconds=0))
            self.assertEqual("InForce", self.wait("clusterpolicy/top"))
            self.assertEqual(action == "Accept", self.admits("a", self.b))

    def test_a_wrong_name_is_no_success(self):
        for words, error in (
            ("policies", NotFound),
            ("policy/p", NotFound),
            ("pod/a", UsageError),
            ("policy/../p", UsageError),
        ):
            with self.assertRaises(error):
                self.wait(words)
