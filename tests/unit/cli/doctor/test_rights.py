import unittest

import yaml

from k8s_neutron.cli.doctor import rights
from tests.manual import ROOT


class RightsTest(unittest.TestCase):
    def test_doctor_asks_for_just_what_the_manifest_grants(self):
        roles = list(yaml.safe_load_all((ROOT / "etc/kubernetes/rbac.yaml").read_text()))
        for whose, needed in (("controller", rights.CONTROLLER), ("daemon", rights.DAEMON)):
            granted = {
                (verb, resource, *rule["apiGroups"], role["metadata"].get("namespace", ""), name)
                for role in roles
                if role["metadata"]["name"] == f"k8s-neutron-{whose}"
                for rule in role.get("rules", ())
                for verb in rule["verbs"]
                for resource in rule["resources"]
                for name in rule.get("resourceNames", [""])
            }
            self.assertEqual(granted, set(needed))
