"""k8s-neutron prepare-cloud, against the lab's Keystone, Neutron and Octavia."""

import re
import subprocess
import tempfile
from pathlib import Path

from k8s_neutron.cloud import login
from k8s_neutron.cloud.session import Session
from k8s_neutron.config.cloud import CloudSettings
from tests.e2e import lab
from tests.e2e.case import LabTest, thorough
from tools.labctl import layout, seed
from tools.labctl.rest import keystone, neutron, octavia

SIZE = "--nodes 10 --namespaces 120 --pods 800 --services 150".split()
ROLES = {"member", "reader", "load-balancer_member"}  # The role member implies reader.


class PrepareCloudTest(LabTest):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.file = self.folder / "clouds.yaml"
        self.name = self.unique("it's $k8s")  # Of both the project and the user.
        self.addCleanup(self.delete_all)

    def attempt(self, *argv, **variables):
        """Runs a command as the administrator, who has no Kubernetes."""
        env = layout.environment() | {"KUBECONFIG": "", "HOME": str(self.folder)} | variables
        quiet = {"capture_output": True, "text": True, "timeout": 200}
        return subprocess.run(argv, env=env, cwd=self.folder, **quiet)

    def succeed(self, *argv, **variables):
        done = self.attempt(*argv, **variables)
        self.assertEqual(0, done.returncode, done.stdout + done.stderr)
        return done

    def command(self, *more):
        names = "--project", self.name, "--user", self.name
        return lab.OPERATOR, "prepare-cloud", *SIZE, *names, *more

    def session(self, file=None):
        return Session(login.prepare(CloudSettings(clouds_file=str(file or self.file))))

    def quotas(self, api=neutron):
        return api.call("GET", f"quotas/{seed.project_id(self.name)}")["quota"]

    def assert_prepared(self, roles):
        self.assertEqual(0o600, self.file.stat().st_mode & 0o777)
        session = self.session()
        self.assertEqual((self.name, roles), (session.scope()[1], session.roles()))
        self.assertEqual([], session.octavia("GET", "loadbalancers")["loadbalancers"])
        quotas = self.quotas()
        for resource, least in (("port", 1200), ("network", 150), ("security_group_rule", 3600)):
            self.assertGreater(quotas[resource], least)
        self.assertEqual(-1, self.quotas(octavia)["load_balancer"])
        again = self.succeed(*self.command(*([] if "service" in roles else ["--nested-only"])))
        self.assertEqual("", again.stdout)
        self.assertIn("has all that it needs", again.stderr)

    def delete_all(self):
        for user in keystone.find("user", name=self.name):
            keystone.call("DELETE", f"users/{user['id']}")
        for project in keystone.find("project", name=self.name):
            mine = {"project_id": project["id"]}
            for port in neutron.find("port", **mine):
                if port["device_owner"] == "network:router_interface":
                    path = f"routers/{port['device_id']}/remove_router_interface"
                    neutron.call("PUT", path, {"port_id": port["id"]})
                elif not port["device_owner"].startswith("network:"):
                    neutron.call("DELETE", f"ports/{port['id']}")
            for kind in ("router", "network", "subnetpool", "security_group"):
                for found in neutron.find(kind, **mine):
                    neutron.call("DELETE", f"{kind.replace('_', '-')}s/{found['id']}")
            neutron.call("DELETE", f"quotas/{project['id']}")
            octavia.call("PUT", f"quotas/{project['id']}", {"quota": {"member": -1}})
            octavia.call("DELETE", f"quotas/{project['id']}")  # This needs a quota that was set.
            keystone.call("DELETE", f"projects/{project['id']}")

    @thorough
    def test_the_printed_commands_prepare_a_cloud_for_nested_nodes(self):
        printed = self.succeed(*self.command("--nested-only")).stdout
        self.assertEqual([], keystone.find("project", name=self.name))
        self.assertNotIn(layout.PASSWORD, printed)
        self.succeed("sh", "-c", printed)
        self.assert_prepared(ROLES)

    @thorough
    def test_the_applied_credential_bootstraps_kubeadms_range_and_binds_a_port(self):
        self.succeed(*self.command("--apply"))
        self.assert_prepared(ROLES | {"service"})
        config = self.folder / "k8s-neutron.conf"
        config.write_text(
            f"[neutron]\nclouds_file = {self.file}\n"
            f"[kubernetes]\nkubeconfig = {layout.KUBECONFIG}\nservice_cidrs = 10.96.0.0/12\n"
        )
        bootstrap = lab.OPERATOR, "bootstrap", "--config-file", config, "--pool", "10.244.0.0/16"
        printed = self.succeed(*bootstrap).stdout
        self.assertIn("endpoints_driver_octavia_provider = ovn", printed)
        (subnet,) = re.findall(r"# 10\.96\.0\.0/11\nservice_subnet = (\S+)", printed)
        network = neutron.find("subnet", id=subnet)[0]["network_id"]
        fields = {"network_id": network, "binding:host_id": "n1"}
        port = self.session().neutron("POST", "ports", {"port": fields})["port"]
        self.assertEqual("ovs", port["binding:vif_type"])
        self.assertRegex(lab.addresses(port)[0], r"^10\.(11[2-9]|12[0-7])\.")

    @thorough
    def test_a_later_run_lowers_no_quota_and_ends_no_credential(self):
        self.succeed(*self.command("--apply", "--nested-only"))
        first, path = self.file.read_text(), f"quotas/{seed.project_id(self.name)}"
        neutron.call("PUT", path, {"quota": {"port": 99_999, "subnet": -1, "network": 5}})
        octavia.call("PUT", path, {"quota": {"load_balancer": 5, "member": 99_999}})
        self.assertIn("--output", self.attempt(*self.command("--apply")).stderr)
        self.assertEqual(5, self.quotas()["network"])

        self.succeed(*self.command("--apply", "--output", "second.yaml"))
        of_neutron, of_octavia = self.quotas(), self.quotas(octavia)
        self.assertEqual((99_999, -1), (of_neutron["port"], of_neutron["subnet"]))
        self.assertEqual((99_999, -1), (of_octavia["member"], of_octavia["pool"]))
        self.assertGreater(min(of_neutron["network"], of_octavia["load_balancer"]), 150)
        self.assertEqual((first, ROLES), (self.file.read_text(), self.session().roles()))
        self.assertIn("service", self.session(self.folder / "second.yaml").roles())

    def test_it_leaves_alone_a_user_that_it_has_not_made_and_needs_an_administrator(self):
        refused = self.attempt(*self.command("--apply", "--user", seed.MEMBER_USER))
        self.assertRegex(refused.stderr, "--user: .* has not made it")
        as_member = {"OS_USERNAME": seed.MEMBER_USER, "OS_PROJECT_NAME": seed.PROJECT}
        forbidden = self.attempt(*self.command("--apply"), **as_member)
        self.assertRegex(forbidden.stderr, "403.* the role admin")
        self.assertEqual((1, 1), (refused.returncode, forbidden.returncode))
        self.assertEqual([], keystone.find("project", name=self.name))
        self.assertFalse(self.file.exists())
