import itertools
import json
import os
import sys
import unittest
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

from k8s_neutron.cli import plan
from k8s_neutron.cli.install import host as host_module
from k8s_neutron.cli.install.host import CONTROLLER, DAEMON
from k8s_neutron.cli.install.units import Unit
from k8s_neutron.cli.uninstall import installed
from k8s_neutron.config.kubernetes import KubeSettings
from k8s_neutron.kube import lease
from k8s_neutron.runtime.outcome import Problem
from tests.manual import ROOT
from tests.unit.cli.install.setting import PASSWORD, ApiServer, Site, append, files_of

ROLE = "/apis/rbac.authorization.k8s.io/v1/clusterroles/k8s-neutron-controller"


def token_in_use(host, is_daemon):
    return Path(KubeSettings.read(host.config(), is_daemon).token_file).read_text()


class SiteTest(unittest.TestCase):
    def setUp(self):
        self.site = Site(self)
        self.api, self.install = self.site.api, self.site.install
        self.credentials = "--clouds-yaml", self.site.clouds_yaml
        self.as_admin = "--kubeconfig", self.api.kubeconfig("admin")

    def assert_refused(self, words, host, *argv):
        before = files_of(host)
        self.assertRaisesRegex(Problem, words, self.install, host, *argv)
        self.assertEqual(before, files_of(host))


class ControllerTest(SiteTest):
    def test_no_flag_gives_a_network_for_each_namespace_and_a_running_unit(self):
        self.addCleanup(os.umask, os.umask(0))
        host = self.site.new_host()
        output = self.install(host, "controller", *self.credentials)
        options = host.config().options
        (pool,) = self.site.listed("subnetpools")
        self.assertEqual(["10.244.0.0/16"], pool["prefixes"])
        self.assertEqual([pool["id"]], options.namespace_subnet.pod_subnet_pool)
        self.assertEqual("namespace", options.kubernetes.pod_subnets_driver)
        unit = Unit(host, CONTROLLER)
        self.assertIn(
            f"\nExecStart={self.site.bin}/k8s-neutron-controller\n", unit.path.read_text()
        )
        self.assertIn(f"restart {unit.name}", self.site.systemctl_calls())
        self.assertEqual(f"  {self.site.bin}/k8s-neutron install node", output.splitlines()[-1])
        for path in (host.directory, *host.directory.iterdir()):
            self.assertEqual(0, path.stat().st_mode & 0o077, path)
        self.assertNotRegex(output, f"{PASSWORD}|eyJ")

    def test_a_dry_run_changes_nothing_shows_no_secret_and_checks_the_ranges(self):
        host, objects = self.site.new_host(), dict(self.api.objects)
        output = self.install(host, "controller", *self.credentials, "--dry-run")
        self.assertIn(f"Would write {host.directory}/clouds.yaml", output)
        self.assertNotIn(PASSWORD, output)
        self.assertFalse((host.root / "etc").exists())
        self.assertEqual((objects, []), (self.api.objects, self.site.listed("routers")))
        self.assertEqual([], self.site.systemctl_calls())
        overlapping = "--dry-run", "--pool=10.96.0.0/16"
        self.assert_refused("overlaps", host, "controller", *self.credentials, *overlapping)

    def test_a_later_run_keeps_the_layout_and_every_edit(self):
        host = self.site.controller("--pool=10.7.0.0/16")
        lines = host.config_file.read_text().splitlines(keepends=True)
        host.config_file.write_text("".join(line for line in lines if "service_subnet" not in line))
        append(Unit(host, CONTROLLER).path, "# Mine.\n")
        append(host.directory / "clouds.yaml", "# Mine.\n")
        edit = {"manager": "kubectl-edit", "fieldsV1": {"f:rules": {}}}
        self.api.objects[ROLE] |= {"rules": [], "metadata": {"managedFields": [edit]}}
        before = files_of(host)
        output = self.install(host, "controller", *self.credentials, *self.as_admin)
        self.assertEqual(before, files_of(host))
        self.assertEqual([], self.api.objects[ROLE]["rules"])
        self.assertEqual(3, output.count("Delete it to get the new one"))
        self.assertEqual(
            [["10.7.0.0/16"]], [p["prefixes"] for p in self.site.listed("subnetpools")]
        )

    def test_a_label_on_a_role_does_not_stop_its_upgrade(self):
        host = self.site.controller()
        label = {"manager": "kubectl-label", "fieldsV1": {"f:metadata": {}}}
        self.api.objects[ROLE] |= {"rules": [], "metadata": {"managedFields": [label]}}
        self.assertIn("Updated the ClusterRole", self.install(host, "controller", *self.as_admin))
        self.assertTrue(self.api.objects[ROLE]["rules"])

    def test_a_run_that_is_cut_off_at_any_write_is_finished_by_the_next(self):
        write = host_module._write
        for allowed in itertools.count():
            host, left = self.site.new_host(), iter(range(allowed))

            def write_or_die(*arguments, left=left):
                if next(left, None) is None:
                    raise KeyboardInterrupt
                write(*arguments)

            try:
                with mock.patch.object(host_module, "_write", write_or_die):
                    self.install(host, "controller", *self.credentials)
                break
            except KeyboardInterrupt:
                self.assertNotIn("edited", self.install(host, "controller", *self.credentials))
            self.assertEqual("namespace", host.config().options.kubernetes.pod_subnets_driver)
            plan.carry_out(installed.files(host, CONTROLLER), is_best_effort=False)
            self.assertEqual({}, files_of(host))
        self.assertGreater(allowed, 10)
        self.assertEqual(1, len(self.site.listed("routers")))

    def test_a_standby_needs_only_the_first_controllers_files(self):
        host = self.site.controller()
        held = {"holderIdentity": "first", "leaseDurationSeconds": 10**6}
        held["renewTime"] = datetime.now(UTC).isoformat()
        self.api.objects[f"{lease.LEASES}/{lease.NAME}"] = {"metadata": {}, "spec": held}
        self.assert_refused("first copy", self.site.new_host(), "controller", *self.credentials)
        Unit(host, CONTROLLER).path.unlink()  # What is left is a copy of the directory.
        before = files_of(host)
        del self.api.users["admin"]
        self.install(host, "controller")
        unit = Unit(host, CONTROLLER)
        self.assertEqual(before | {unit.name: unit.path.read_text()}, files_of(host))

    def test_credentials_that_work_are_not_replaced_by_wrong_ones(self):
        host, other = self.site.controller(), ApiServer(self)
        elsewhere = "--kubeconfig", other.kubeconfig("admin")
        self.assert_refused("another cluster", host, "controller", *elsewhere)
        self.assertEqual(1, len(other.objects))
        self.site.entry["auth"]["auth_url"] = self.api.url
        self.site.clouds_yaml.write_text(json.dumps({"clouds": {"a": self.site.entry}}))
        self.assert_refused("certificate|verify", host, "controller", *self.credentials)

    def test_a_revoked_token_is_replaced(self):
        host = self.site.controller()
        self.api.revoke(CONTROLLER)
        self.assert_refused("refuses the login", host, "controller")
        self.install(host, "controller", *self.as_admin)
        self.assertEqual(self.api.token_of(CONTROLLER), token_in_use(host, is_daemon=False))

    def test_worker_subnets_make_only_a_new_cluster_nested(self):
        self.assert_refused(
            "--worker-subnet",
            self.site.new_host(),
            "controller",
            *self.credentials,
            "--worker-subnet=x",
        )
        running = self.site.controller()
        workers = f"--worker-subnet={self.site.listed('subnets')[0]['id']}"
        self.assertNotIn("--nested", self.install(running, "controller", workers))
        new = self.site.new_host()
        self.assertIn("node --nested", self.install(new, "controller", *self.credentials, workers))
        for host in (running, new):
            self.assertEqual(1, len(host.config().options.pod_vif_nested.worker_nodes_subnets))

    def test_a_unit_that_could_not_start_is_refused(self):
        host = self.site.new_host()
        with mock.patch.object(sys, "executable", str(host.root / "root/.pyenv/python")):
            self.assert_refused("hides /root", host, "controller", *self.credentials)
        (host.root / "run/systemd/system").rmdir()
        self.assert_refused("does not run systemd", host, "controller", *self.credentials)

    def test_a_failed_start_shows_its_cause(self):
        self.site.put_program("systemctl", '[ "$1" != restart ]')
        self.site.put_program("journalctl", "echo 'k8s-neutron-controller: No such group.'; echo x")
        self.assertRaisesRegex(Problem, "not started.* No such group", self.site.controller)


class NodeTest(SiteTest):
    def test_a_node_gets_the_daemons_token_and_its_kubelets_name_with_nothing_copied(self):
        host = self.site.new_host()
        self.assert_refused("First run k8s-neutron install controller", host, "node")
        self.site.controller()
        self.assertNotIn("eyJ", self.install(host, "node", "--dry-run"))
        self.assertEqual({"run", "db.sock"}, {path.name for path in host.root.iterdir()})
        self.install(host, "node")
        self.assertEqual(self.api.token_of(DAEMON), token_in_use(host, is_daemon=True))
        self.assertEqual("n1", host.config().options.kubernetes.node_name)
        self.assertTrue((host.root / "net.d/10-k8s-neutron.conflist").exists())

    def test_a_node_without_ovs_must_be_nested(self):
        self.site.controller()
        host = self.site.new_host()
        (host.root / "db.sock").unlink()
        self.assert_refused("add --nested", host, "node")
        self.install(host, "node", "--nested")
        self.install(host, "node")
        self.assertEqual("nested-vlan", host.config().options.kubernetes.pod_vif_driver)

    def test_an_upgrade_before_the_new_rbac_leaves_the_daemon_running(self):
        host = self.site.controller()
        self.install(host, "node")
        calls, self.api.grants_rights = self.site.systemctl_calls(), False
        self.assert_refused("may not .*print-file rbac.yaml", host, "node")
        self.assertEqual(calls, self.site.systemctl_calls())

    def test_an_administrators_kubeconfig_is_not_taken_for_the_kubelets(self):
        admin = f"--kubelet-kubeconfig={self.api.kubeconfig('admin')}"
        self.assert_refused("which is no node", self.site.new_host(), "node", admin)

    def test_a_node_of_the_last_release_keeps_its_file_and_gets_the_new_unit(self):
        self.site.controller()
        host = self.site.new_host()
        unit = Unit(host, DAEMON)
        append(unit.path, (ROOT / "tests/unit/released/1" / unit.name).read_text())
        append(host.directory / "token", self.api.token_of(DAEMON))
        text = f"[kubernetes]\r\napi_root = {self.api.url}\r\ntoken_file = {host.directory}/token"
        text += f"\r\nssl_ca_crt_file = {self.api.authority}\r\nservice_cidrs = 10.96.0.0/16,"
        host.config_file.write_text(text, "utf-16", newline="")
        self.install(host, "node")
        self.assertIn(f"ExecStart={self.site.bin}/", unit.path.read_text())
        self.assertTrue(host.config_file.read_bytes().startswith(text.encode()))
        options = host.config().options.kubernetes
        self.assertEqual((["10.96.0.0/16"], "n1"), (options.service_cidrs, options.node_name))
        plan.carry_out(installed.files(host, DAEMON), is_best_effort=False)
        self.assertEqual({"token", "k8s-neutron.conf"}, files_of(host).keys())

    def test_an_option_in_a_drop_in_stays_and_is_not_appended_at_each_run(self):
        host = self.site.controller()
        append(host.directory / "k8s-neutron.conf.d/mine.conf", "[kubernetes]\nnode_name = mine\n")
        self.assertIn("Kept [kubernetes] node_name", self.install(host, "node"))
        self.assertNotIn("node_name", host.config_file.read_text())


class BothRolesTest(SiteTest):
    def test_each_process_has_its_own_token_in_either_order(self):
        first, second = self.site.controller(), self.site.new_host()
        self.install(first, "node")
        self.install(second, "node")
        self.install(second, "controller", *self.credentials)
        for host in (first, second):
            before = files_of(host)
            self.install(host, "node")
            self.install(host, "controller", *self.as_admin)
            self.assertEqual(before, files_of(host))
            self.assertEqual(self.api.token_of(DAEMON), token_in_use(host, is_daemon=True))
            self.assertEqual(self.api.token_of(CONTROLLER), token_in_use(host, is_daemon=False))

    def test_nested_does_not_change_the_controllers_default_in_passing(self):
        self.assert_refused("as its default", self.site.controller(), "node", "--nested")

    def test_shared_files_go_with_the_last_process(self):
        host = self.site.controller()
        self.install(host, "node")
        plan.carry_out(installed.files(host, CONTROLLER), is_best_effort=False)
        left = {"ca.crt", "daemon-token", "k8s-neutron.conf", "k8s-neutron-daemon.service"}
        self.assertEqual(left, files_of(host).keys())
        self.install(host, "node")
        plan.carry_out(installed.files(host, DAEMON), is_best_effort=False)
        self.assertEqual({}, files_of(host))
        self.assertFalse(host.directory.exists())
        self.assertIn("disable --now k8s-neutron-daemon.service", self.site.systemctl_calls())

    def test_a_failed_step_leaves_the_files_for_a_second_run(self):
        def fail():
            raise Problem("Busy", "It is busy.")

        host = self.site.controller()
        before = files_of(host)
        steps = [plan.PlanStep(plan.DELETE, "device", "d", "", run=fail)]
        steps += installed.files(host, CONTROLLER)
        self.assertRaisesRegex(Problem, "busy", plan.carry_out, steps, is_best_effort=True)
        self.assertEqual(before, files_of(host))
