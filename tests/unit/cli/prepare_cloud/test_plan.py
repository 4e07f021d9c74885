"""The clouds that the lab cannot be, and the script's quoting. The lab tests the rest."""

import contextlib
import io
import os
import subprocess
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path

import yaml

from k8s_neutron.cli.prepare_cloud import plan, script
from k8s_neutron.cli.prepare_cloud.clouds_yaml import CloudAddress
from k8s_neutron.cli.prepare_cloud.plan import CloudRequest
from k8s_neutron.cli.prepare_cloud.sizing import ClusterSize
from k8s_neutron.cloud.session import NotInCatalog
from k8s_neutron.cmd import flags
from k8s_neutron.runtime.outcome import BadSetting

SIZE = ClusterSize(10, 120, 800, 150, 30, 0, 120)
AWKWARD = """a "b" 'c' $(false) `false` \\ ; * #%s ü"""
# This stands in for the openstack command, and logs each call's arguments and OS_ variables.
RECORDER = """#!/bin/sh
{ printf '%s\\n' "$@"; env | grep ^OS_; } >>"$CALLS"
case $1 in application) printf 'the-id\\n-the_secret\\n' ;; *) echo an-id ;; esac
"""


class Cloud:
    """The reads of a Session."""

    def __init__(self):
        self.roles = ["member", "service", "load-balancer_member"]
        self.lists = {"projects": [], "users": [], "application_credentials": []}
        self.has_octavia = True

    def keystone(self, path, name=None, **query):
        kind = path.rpartition("/")[2]
        roles = [{"id": role} for role in self.roles if name in (None, role)]
        return {kind: roles if kind == "roles" else self.lists[kind]}

    def neutron(self, method, path):
        return {"quota": {"port": 500, "network": 9000, "subnet": -1}}

    def octavia(self, method, path):
        if not self.has_octavia:
            raise NotInCatalog("option", "no Octavia")
        return {"providers": [{"name": "ovn"}], "quota": {"load_balancer": 10, "pool": -1}}


class PlanTest(unittest.TestCase):
    def setUp(self):
        self.cloud = Cloud()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.request = CloudRequest(SIZE, "k8s", "ctl", "default", self.folder / "clouds.yaml")

    def plan(self, **changes):
        return plan.make(self.cloud, replace(self.request, **changes))

    def add_earlier_run(self, *roles):
        present = {"id": "1", "enabled": True, "description": self.request.user_mark}
        credential = {"name": "c", "project_id": "1", "roles": [{"id": role} for role in roles]}
        self.cloud.lists = {
            "projects": [present | {"name": "k8s"}],
            "users": [present | {"name": "ctl"}],
            "application_credentials": [credential],
        }

    def test_a_tenant_project_needs_the_clusters_user_and_gives_even_nested_nodes_service(self):
        tenant = {"project": "retail", "cluster_project": "k8s", "is_nested_only": True}
        with self.assertRaisesRegex(BadSetting, "first run this without --tenant-project"):
            self.plan(**tenant)
        self.add_earlier_run(*self.cloud.roles)
        self.cloud.lists["projects"] = []
        self.cloud.lists["role_assignments"] = []
        self.assertIn("service", str(self.plan(**tenant).roles))

    def test_only_the_quotas_that_are_too_low_change(self):
        planned = self.plan()
        self.assertEqual(["port"], list(planned.neutron_quotas))
        self.assertEqual(["load_balancer"], list(planned.octavia_quotas))

    def test_the_user_gets_only_the_roles_that_it_needs_and_that_exist(self):
        self.assertEqual(self.cloud.roles, list(self.plan().roles))
        self.assertNotIn("service", self.plan(is_nested_only=True).roles)
        self.cloud.has_octavia = False
        self.assertEqual(["member", "service"], list(self.plan().roles))
        self.assertEqual({}, self.plan().octavia_quotas)
        self.cloud.has_octavia, self.cloud.roles = True, ["member"]
        self.assertEqual(["member"], list(self.plan(is_nested_only=True).roles))
        self.assertRaisesRegex(BadSetting, "no role service", self.plan)

    def test_a_credential_that_lacks_a_role_gets_a_successor(self):
        self.add_earlier_run("member", "load-balancer_member")
        self.assertFalse(self.plan(is_nested_only=True).needs_credential)
        with self.assertLogs("k8s_neutron", "WARNING"):
            self.assertTrue(self.plan().needs_credential)

    def test_refusals_name_the_flag(self):
        self.assertRaisesRegex(BadSetting, "--project", self.plan, is_quotas_only=True)
        self.assertRaisesRegex(BadSetting, "no directory", self.plan, output=self.folder / "a/b")
        self.request.output.symlink_to("elsewhere")
        self.assertRaisesRegex(BadSetting, "--output", self.plan)
        self.add_earlier_run()
        self.assertRaisesRegex(BadSetting, "--user.*--quotas-only", self.plan, project="other")
        self.cloud.lists["projects"][0]["enabled"] = False
        self.assertRaisesRegex(BadSetting, "is disabled", self.plan)

    def test_the_script_passes_any_text_unchanged_and_keeps_the_administrators_login_out(self):
        planned = self.plan(project=f"p{AWKWARD}", user=f"u{AWKWARD}", output=self.folder / AWKWARD)
        address = CloudAddress(f"url{AWKWARD}", "public", f"r{AWKWARD}", f"/{AWKWARD}", False)
        (self.folder / "openstack").write_text(RECORDER)
        (self.folder / "openstack").chmod(0o700)
        calls = self.folder / "calls"
        env = {"PATH": f"{self.folder}:{os.defpath}", "CALLS": str(calls), "OS_USERNAME": "admin"}
        text = script.render(planned, address, f"c{AWKWARD}", "name")
        subprocess.run(["sh", "-c", text], env=env, check=True, cwd=self.folder)
        as_admin, _, as_user = calls.read_text().partition("application\n")
        for expected in (f"p{AWKWARD}", f"u{AWKWARD}", f"OS_CLOUD=c{AWKWARD}", "--loadbalancer"):
            self.assertIn(expected, as_admin.splitlines())
        self.assertNotRegex(as_user, "OS_CLOUD|OS_USERNAME")
        written = yaml.safe_load(planned.request.output.read_text())["clouds"]["k8s-neutron"]
        self.assertEqual([address.auth_url, "the-id", "-the_secret"], [*written["auth"].values()])
        self.assertEqual(
            (f"r{AWKWARD}", f"/{AWKWARD}"), (written["region_name"], written["cacert"])
        )
        self.assertEqual(0o600, planned.request.output.stat().st_mode & 0o777)

    def test_bad_flags_are_refused(self):
        size = "prepare-cloud --nodes 1 --namespaces 1 --pods 1 --services 0".split()
        flags.parser().parse_args(size)
        for bad in ("--pods=0", "--nodes=1e3", "--policies=-1", "--user=-x", "--project=a\nb"):
            with self.assertRaises(SystemExit), contextlib.redirect_stderr(io.StringIO()) as said:
                flags.parser().parse_args([*size, bad])
            self.assertIn(f"{bad.partition('=')[0]}: write", said.getvalue())
