"""Each check, with the real thing broken."""

import contextlib
import json
import tempfile
from pathlib import Path

from tests.e2e import lab
from tests.e2e.case import LabTest, thorough
from tests.e2e.pod import LABEL
from tools.labctl import hosts, kube_api, layout, seed
from tools.labctl.chaos import netns
from tools.labctl.rest import neutron

DEPLOYED = "/etc/k8s-neutron/k8s-neutron.conf"
LEVEL = "pod-security.kubernetes.io/enforce"
# The lab has Neutron's default, so each node warns of it.
UNTUNED = (
    {} if layout.PROFILE.has_need_to_frag else {"need_to_frag": ("warn", "ovn_emit_need_to_frag")}
)


class DoctorTest(LabTest):
    def problems(self, *scopes, host="ctl", config="", through=()):
        """What is not in order, by check and result."""
        file = Path(self.enterContext(tempfile.TemporaryDirectory()), "more.conf")
        file.write_text(config)
        flags = "--config-file", DEPLOYED, "--config-file", file, "-f", "json"
        done = lab.attempt(host, *through, lab.OPERATOR, "doctor", *scopes, *flags)
        self.assertNotRegex(done.stdout + done.stderr, f"Traceback|{layout.PASSWORD}")
        found = {}
        for check in (
            entry for entry in json.loads(done.stdout)["checks"] if entry["result"] != "ok"
        ):
            key = "{check} {result}".format(**check)
            found[key] = found.get(key, "") + check["message"]
        self.assertEqual(3 * any(key.endswith("fail") for key in found), done.returncode)
        return found

    def assert_says(self, found, **expected):
        """Each check's result and the words of its fix. No other check may complain."""
        wanted = {
            f"{key.replace('_', '-')} {result}": fix for key, (result, fix) in expected.items()
        }
        outcomes = {key: outcome for key, outcome in found.items() if not key.endswith("skip")}
        self.assertEqual(
            wanted, {k: wanted[k] if wanted.get(k, "\0") in v else v for k, v in outcomes.items()}
        )

    def label(self, namespace, level):
        change = {"metadata": {"labels": {LEVEL: level}}}
        kube_api.call("PATCH", f"namespaces/{namespace}", change)

    def ovs(self, *argv):
        hosts.on("n1", "ovs-vsctl", "--timeout=30", *argv)

    def test_a_sound_lab_warns_only_of_privileged_pods_and_large_packets(self):
        self.assert_says(self.problems(), privileged_pods=("warn", f"{LEVEL}=baseline"))
        for name in (namespace["metadata"]["name"] for namespace in lab.get("namespaces")["items"]):
            self.addCleanup(self.label, name, None)
            self.label(name, "baseline")
        self.assertEqual({}, self.problems("cluster"))
        self.assert_says(self.problems(host="n1"), **UNTUNED)

    def test_credentials(self):
        wrong = "[neutron]\npassword = wrong\n[kubernetes]\napi_root = https://127.0.0.1:1\n"
        found = self.problems(config=wrong)
        self.assert_says(found, login=("fail", "[neutron]"), kubernetes=("fail", "api_root"))
        self.assertIn("login", found["roles skip"])

        weak = f"[neutron]\nusername = {seed.MEMBER_USER}\n[kubernetes]\n"
        weak += f"token_file = {layout.on_disk('n1', '/etc/k8s-neutron/token')}\n"
        found = self.problems(config=weak)
        self.assertIn("service", found["roles fail"])
        self.assertIn("rbac.yaml", found["rbac fail"])

        swapped = f"[kubernetes]\ntoken_file = {self.token_of_default_account()}\n"
        found = self.problems(
            host="n1", config=swapped + "[os_vif_ovs]\novsdb_connection = /run/no\n"
        )
        self.assert_says(found, node_rbac=("fail", "rbac.yaml"), ovsdb=("fail", "ovsdb_connection"))

    def token_of_default_account(self):
        file = Path(self.enterContext(tempfile.TemporaryDirectory()), "token")
        made = lab.create("namespaces/default/serviceaccounts/default/token", {"spec": {}})
        file.write_text(made["status"]["token"])
        return file

    def test_a_cloud_and_a_cluster_in_disorder(self):
        self.addCleanup(kube_api.call, "DELETE", "nodes/stray")
        uid = lab.create("nodes", {"metadata": {"name": "stray"}})["metadata"]["uid"]
        network = self.create("network", name=self.unique("narrow"), mtu=1300)
        plain = {"cidr": "10.244.200.0/24", "ip_version": 4, "enable_dhcp": False}
        subnet = self.create("subnet", network_id=network["id"], **plain)
        lab.warning(uid, "PortBindingFailed")
        self.stop("controller")
        used = len(neutron.find("security_group", project_id=self.project))
        self.change("quota", self.project, security_group=used)
        config = f"[neutron_defaults]\noffered_subnets = {subnet['id']}\n"
        self.assert_says(
            self.problems(config=config),
            controller=("fail", "Start k8s-neutron-controller"),
            privileged_pods=("warn", lab.NAMESPACE),
            quotas=("fail", "openstack quota set --secgroups N k8s"),
            settings=("warn", "k8s-neutron bootstrap"),
            ranges=("fail", "10.244.200.0/24"),
            network_mtu=("warn", "network_device_mtu = 1300"),
            hosts=("fail", "host_map = stray:HOST"),
        )

    def test_a_node_in_disorder(self):
        self.pod("any").ready()
        self.stop("daemon-n1")
        hosts.on("n1", "ip", "link", "delete", "k8s-neutron0")
        self.addCleanup(self.ovs, "del-manager")
        self.ovs("set-manager", "ptcp:6640:127.0.0.1")
        self.addCleanup(self.ovs, "set", "Interface", "br-phy", "mtu_request=1500")
        self.ovs("set", "Interface", "br-phy", "mtu_request=1450")
        ours = layout.on_disk("n1", "/etc/cni/net.d/10-k8s-neutron.conflist")
        self.addCleanup((earlier := ours.with_name("05-other.conflist")).unlink)
        earlier.write_text(ours.read_text())
        hiding = "unshare", "--mount", "sh", "-c", 'mount --bind /dev/null /usr/sbin/nft; exec "$@"'
        self.assert_says(
            self.problems(
                host="n1", config="[kubernetes]\nnode_name = x\n", through=(*hiding, "sh")
            ),
            node_name=("fail", "node_name"),
            ovsdb_tcp=("warn", "TCP port 6640"),
            host_name=("warn", "host_map = x:n1"),
            tunnel_mtu=("fail", "the MTU 1500 on br-phy"),
            nft=("fail", "Install nftables"),
            cni_files=("fail", "05-other.conflist"),
            daemon=("fail", "Start it"),
        )

    @thorough
    def test_a_stopped_daemon_shows_in_its_pods_tables_and_in_its_report(self):
        pod = self.pod("bare", labels={LABEL: "", "app": "bare"}).ready()
        intact = self.pod("intact").ready()
        self.stop("daemon-n1")
        netns.delete_tables(pod.netns)
        self.service("unseen", selector={"app": "bare"})
        found = self.problems(host="n1")
        self.assertIn(pod.name, found["pod-tables fail"])
        self.assertNotIn(intact.name, found["pod-tables fail"])
        self.assertIn("on n1 use outdated", self.problems("cluster")["table-reports fail"])
        lab.start("daemon-n1")
        self.assert_says(self.problems(host="n1"), **UNTUNED)
        self.assertNotIn("table-reports fail", self.problems("cluster"))

    @thorough
    def test_what_only_a_restart_of_the_cloud_breaks(self):
        self.stop("ovn-controller-n1", "kill")  # It would make the bridge.
        self.addCleanup(self.ovs, "remove", "Open_vSwitch", ".", "external_ids", "ovn-bridge")
        self.ovs("set", "Open_vSwitch", ".", "external_ids:ovn-bridge=br-gone")
        self.assert_says(self.problems(host="n1"), bridge=("fail", "ovn-controller"))

        self.stop("controller")
        for name, part in (("neutron", ",trunk"), ("octavia", "ovn:OVN,")):
            file = layout.ETC / f"{name}.conf"
            self.addCleanup(lab.restart, name)
            self.addCleanup(file.write_text, usual := file.read_text())
            file.write_text(usual.replace(part, ""))
            lab.restart(name)
        self.assert_says(
            self.problems("cloud"),
            extensions=("fail", "trunk"),
            provider=("fail", "endpoints_driver_octavia_provider"),
        )

    @thorough
    def test_services_that_are_down(self):
        for name, host, scope, check, words in (
            ("keystone", "ctl", "cloud", "login", "Keystone at"),
            ("neutron", "ctl", "cloud", "login", "Neutron at"),
            ("octavia-api", "ctl", "cloud", "provider", "Load balancers need Octavia"),
            ("apiserver", "ctl", "cluster", "kubernetes", "does not answer"),
            ("ovsdb-n1", "n1", "node", "ovsdb", "ovsdb_connection"),
        ):
            with self.subTest(name):
                self.stop(name)
                found = self.problems(scope, host=host)
                lab.start(name)
                self.assertIn(words, found.get(f"{check} fail", found))
        usual = {"need-to-frag warn"} if UNTUNED else set()
        lab.eventually("the node to be well", lambda: self.problems(host="n1").keys() == usual)

    @thorough
    def test_each_way_in_which_the_cni_files_go_wrong(self):
        config = layout.on_disk("n1", "/etc/cni/net.d/10-k8s-neutron.conflist")
        program = layout.on_disk("n1", "/opt/cni/bin/k8s-neutron-cni")
        for file, old, new, result, words in (
            (config, '"plugins"', "plugins", "fail", "no list of plugins"),
            (config, '"portmap"', '"firewall"', "fail", "names firewall"),
            (program, "#!/", "#!/gone/", "fail", "Its Python may have gone"),
            (program, "import json\n", "import json  # Older.\n", "warn", "another release"),
        ):
            usual = file.read_text()
            with self.subTest(words), contextlib.ExitStack() as undo:
                undo.callback(file.write_text, usual)
                file.write_text(usual.replace(old, new, 1))
                self.assert_says(self.problems(host="n1"), cni_files=(result, words), **UNTUNED)
        self.addCleanup(config.rename(config.with_suffix(".away")).rename, config)
        self.assert_says(self.problems(host="n1"), cni_files=("fail", "This node lacks"), **UNTUNED)

    @thorough
    def test_a_quota_that_runs_short_and_an_mtu_too_small_for_ipv6(self):
        used = len(neutron.find("port", project_id=self.project))
        self.change("quota", self.project, port=used + 1)
        self.assert_says(
            self.problems("cloud", config="[neutron_defaults]\nnetwork_device_mtu = 1200\n"),
            quotas=("warn", "openstack quota set --ports N k8s"),
            network_mtu=("fail", "too small for IPv6"),
        )
