import unittest

import yaml

from k8s_neutron.cli.doctor import rights
from k8s_neutron.cli.doctor.findings import OK
from tests.manual import ROOT


class Reviewer:
    """Answers access reviews for an account with these rights."""

    def __init__(self, granted):
        self._granted = granted.split(", ")

    def create(self, path, review):
        asked = "{verb} {resource}/{subresource}".format(**review["spec"]["resourceAttributes"])
        return {"status": {"allowed": asked.rstrip("/") in self._granted}}


class RightsTest(unittest.TestCase):
    def test_doctor_asks_for_just_what_the_manifest_grants(self):
        roles = list(yaml.safe_load_all((ROOT / "etc/kubernetes/rbac.yaml").read_text()))
        for whose, needed in (("controller", rights.CONTROLLER), ("daemon", rights.DAEMON)):
            granted = {
                (verb, resource, *rule["apiGroups"], role["metadata"].get("namespace", ""), name)
                for role in roles
                if role["metadata"]["name"].startswith(f"k8s-neutron-{whose}")
                for rule in role.get("rules", ())
                for verb in rule["verbs"]
                for resource in rule["resources"]
                for name in rule.get("resourceNames", [""])
            }
            self.assertEqual(granted, set(needed))

    def test_no_shipped_manifest_lets_the_daemons_account_write_or_touch_a_pod(self):
        files = (ROOT / "etc/kubernetes").glob("*.yaml")
        documents = [
            document for file in files for document in yaml.safe_load_all(file.read_text())
        ]
        bound = [
            binding["roleRef"]
            for binding in documents
            if any(who["name"] == "k8s-neutron-daemon" for who in binding.get("subjects", ()))
        ]
        roles = {(role["kind"], role["metadata"]["name"]): role for role in documents}
        rules = [rule for ref in bound for rule in roles[ref["kind"], ref["name"]]["rules"]]
        self.assertEqual({"list", "watch"}, {verb for rule in rules for verb in rule["verbs"]})
        self.assertNotIn("pods", str(rules))
        # Or applying the file would take the pods from daemons that are not upgraded yet.
        self.assertNotIn(("ClusterRole", "k8s-neutron-daemon"), roles)

    def test_each_way_to_read_the_pods_of_other_nodes_is_named(self):
        for account, kubelet, expected in (
            ("list services", "", "^$"),
            ("get pods", "", "^fail: .*kubectl delete .* k8s-neutron-daemon "),
            ("watch pods", "", "^fail"),
            ("patch pods/status", "", "^fail: .* k8s-neutron-daemon-extras$"),
            ("get secrets, list pods", "", "^warn: .* controller's"),
            ("", "list pods", "^warn: .*1.32"),
        ):
            findings = rights.check_other_pods(Reviewer(account), Reviewer(kubelet))
            said = "".join(f"{result}: {text}" for result, text in findings if result != OK)
            self.assertRegex(said, expected)
