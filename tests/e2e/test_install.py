"""docs/install.md and docs/upgrade.md, word for word, from a wheel and under real systemd.

The lab has no route out, so pip finds the dependencies installed, and does not download them.
"""

import contextlib
import json
import shutil
import site
import tempfile
from functools import partial
from pathlib import Path

from tests import manual
from tests.e2e import lab, upheaval
from tests.e2e.case import OURS, thorough
from tests.e2e.systemd_host import SystemdHost
from tools.labctl import layout, product, seed, shell, vm
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import neutron

PAGE = "install.md"
CONFIG = "/etc/k8s-neutron/k8s-neutron.conf"
EVERY_FILE = "find /etc/k8s-neutron /etc/systemd/system -type f -exec md5sum {} + | sort"
SITE_PACKAGES = "lib/python3.11/site-packages"


def documented(words, page=PAGE):
    return manual.example(page, "sh", words).replace("admin.conf", str(layout.KUBECONFIG))


def build_wheels(folder):
    """Returns the folder of wheels. The source is deleted, so that nothing can depend on it."""
    source, builder = folder / "source", folder / "builder"
    source.mkdir()
    shell.run("cp", "-r", "etc", "k8s_neutron", *product.PACKAGING, source, cwd=layout.CHECKOUT)
    shell.run(layout.CONDA / "bin/python3.11", "-m", "venv", builder)
    env = {"PATH": f"{builder}/bin:/usr/bin:/bin", "PYTHONPATH": site.getsitepackages()[0]}
    env |= {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0"}
    shell.run("sh", "-ec", documented("pip wheel"), cwd=source, env=env)
    shutil.move(source / "wheels", folder)
    shutil.rmtree(source)
    return folder / "wheels"


def link_dependencies(folder):
    folder.mkdir()
    for entry in (layout.PRODUCT_VENV / SITE_PACKAGES).iterdir():
        if "k8s_neutron" not in entry.name:
            (folder / entry.name).symlink_to(entry)
    return folder


def install_package(host, wheels, dependencies):
    shutil.copytree(wheels, host.home / "wheels")
    packages = f"/opt/k8s-neutron/{SITE_PACKAGES}"
    host.run(f"mkdir -p {packages}; echo {dependencies} >{packages}/borrowed.pth")
    host.run(documented("-m venv"), PIP_NO_INDEX="1")


def clouds_yaml():
    auth = {"auth_url": layout.KEYSTONE, "project_name": seed.PROJECT, "password": layout.PASSWORD}
    auth |= {"username": seed.CONTROLLER_USER}
    auth |= {"user_domain_name": "Default", "project_domain_name": "Default"}
    authority = layout.environment().get("OS_CACERT")
    return json.dumps({"clouds": {"lab": {"auth": auth, "cacert": authority}}})


class InstallTest(upheaval.UpheavalTest):
    def setUp(self):
        super().setUp()
        self.stack = contextlib.ExitStack()

    @thorough
    def test_from_a_wheel_to_a_ping_through_an_upgrade_to_nothing(self):
        self.empty_the_lab()
        self.boot_hosts()
        controller, both, node = self.hosts.values()

        shell.write(controller.home / "clouds.yaml", clouds_yaml(), 0o600)
        as_admin = {"KUBECONFIG": str(layout.KUBECONFIG)}
        too_early = node.attempt(documented("On each node"))
        self.assertIn("First run k8s-neutron install controller", too_early.stdout)
        planned = self.follow(controller, documented("--dry-run"), **as_admin)
        self.assertIn("Would create the Namespace k8s-neutron", planned)
        self.assertEqual("", controller.run(EVERY_FILE))
        self.assertFalse(lab.get("namespaces/k8s-neutron"))
        self.assertEqual([], neutron.find("router", name="k8s-neutron"))

        printed = self.follow(controller, documented("On the controller's host"), **as_admin)
        self.follow(node, printed.splitlines()[-1])
        both.run(f"cp -a {controller.config}/. /etc/k8s-neutron")  # The manual uses scp.
        self.follow(both, documented("On the standby"))
        self.follow(both, documented("On each node"))

        home = self.namespace("shop")
        pods = [self.pod(name, name, namespace=home.name) for name in layout.NODES]
        pods[0].ready()
        self.addCleanup(vm.delete, "e2e-installed")
        (address,) = lab.addresses(vm.ensure("e2e-installed", home.network()["name"], "n1"))
        for pod in pods:
            self.assert_reaches(pod.ready(), address)
        vm.delete("e2e-installed")
        for host in self.hosts.values():
            self.assertIn("\n0 failures", self.follow(host, documented("k8s-neutron doctor")))
            self.assertEqual("", host.run("find /etc/k8s-neutron -type f -perm /077"))
        self.assertEqual("", node.run("grep -rl controller /etc/k8s-neutron || true"))
        self.assertRegex(both.run("k8s-neutron doctor node"), r"other-pods +ok")

        self.upgrade_keeps_every_file_and_edit(both)
        self.assert_reaches(self.pod("late", "n1", namespace=home.name).ready(), pods[1].ip)
        self.uninstall_leaves_only_the_edited_file(edited_on=both)

    def upgrade_keeps_every_file_and_edit(self, host):
        host.run(f"printf '[controller]\\nworkers = 7\\n' >>{CONFIG}")
        main_pids = "systemctl show --value -p MainPID k8s-neutron-daemon k8s-neutron-controller"
        files, pids = host.run(EVERY_FILE), set(host.run(main_pids).split())
        for words in ("k8s-neutron install node", "k8s-neutron install controller"):
            self.follow(host, documented(words, "upgrade.md"), PIP_NO_INDEX="1", PIP_NO_DEPS="1")
        self.assertEqual(files, host.run(EVERY_FILE))
        self.assertEqual(set(), {*pids, "0"} & set(host.run(main_pids).split()))

    def uninstall_leaves_only_the_edited_file(self, edited_on):
        controller, both, node = self.hosts.values()
        upheaval.drain()
        for host in (controller, both):
            self.assertNotRegex(host.run("journalctl"), f"Traceback|{layout.PASSWORD}")
            self.follow(host, documented("--now k8s-neutron-controller", "upgrade.md"))
        self.follow(controller, documented("uninstall --yes", "upgrade.md"))
        for host in (both, node):
            self.follow(host, documented("uninstall --node", "upgrade.md"))
        for host in (controller, both):
            self.follow(host, documented("uninstall --controller", "upgrade.md"))
        for host in self.hosts.values():
            left = host.run("find /etc/k8s-neutron /etc/systemd/system ! -type d").split()
            self.assertEqual([CONFIG] if host is edited_on else [], left)
        for name in layout.NODES:
            self.assertEqual([], list(layout.on_disk(name, "/etc/cni/net.d").iterdir()))
        self.assertEqual([], neutron.find("router", name="k8s-neutron"))
        self.assertNotIn("k8s-neutron", kubectl("get", "validatingadmissionpolicies"))

    def follow(self, host, script, **env):
        output = host.run(script, **env)
        print(f"{host.name}$ {script}\n{output}")
        self.assertNotRegex(output, f"{layout.PASSWORD}|eyJ")  # Each token begins like that.
        return output

    def empty_the_lab(self):
        upheaval.drain()
        for name in OURS:
            lab.stop(name)
        self.at_the_end(self.remove_everything)
        self.remove_everything()
        kubectl("annotate", "namespace", "--all", f"{product.SUBNET_ANNOTATION}-")

    def remove_everything(self):
        """After a failure, a controller that was killed holds the Lease for a while."""
        self.stack.close()
        argv = "uninstall", "--yes", "--kubeconfig", layout.KUBECONFIG
        lab.eventually("no leader", lambda: "is at work" not in lab.operate(*argv).stderr, 90, 1)
        self.succeed(*argv)
        for node in layout.NODES:
            self.succeed("uninstall", "--node", "--yes", host=node)
        lab.eventually("the namespace to go", lambda: not lab.get("namespaces/k8s-neutron"))

    def boot_hosts(self):
        folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory(dir=layout.STATE)))
        wheels, dependencies = build_wheels(folder), link_dependencies(folder / "dependencies")
        self.hosts = {
            name: self.stack.enter_context(SystemdHost(name, folder / name))
            for name in ("ctl", *layout.NODES)
        }
        for host in self.hosts.values():  # A failure shows what the test has printed.
            self.stack.callback(lambda at=host: print(at.attempt("journalctl --lines=60").stdout))
        shell.together(
            *(partial(install_package, host, wheels, dependencies) for host in self.hosts.values())
        )
