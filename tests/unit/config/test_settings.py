import re
import subprocess
import sys
import unittest
from pathlib import Path

from k8s_neutron.config import loader
from k8s_neutron.config.cloud import CloudSettings
from k8s_neutron.config.kubernetes import KubeSettings
from k8s_neutron.config.node import NodeSettings
from k8s_neutron.config.pod_annotations import PodAnnotationSettings
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.config.port_pool import PortPoolSettings
from k8s_neutron.config.topology import TopologySettings
from k8s_neutron.runtime.outcome import BadSetting
from tests.unit import samples

SAMPLE = Path(__file__).parents[3] / "etc/k8s-neutron.conf.sample"


class SettingsTest(unittest.TestCase):
    def setUp(self):
        samples.environment(self)
        self.folder = samples.folder(self)

    def load(self, text):
        (self.folder / "a.conf").write_text(text)
        return loader.load([self.folder / "a.conf"])

    def all_settings(self, text):
        config = self.load(text)
        return [
            kind.read(config)
            for kind in (KubeSettings, NodeSettings, PodSettings, TopologySettings)
        ]

    def test_the_sample_is_current(self):
        generate = "from oslo_config.generator import main; main()"
        argv = [sys.executable, "-c", generate, "--namespace", "k8s_neutron", "--wrap-width", "100"]
        generated = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
        self.assertEqual(generated, SAMPLE.read_text(), "Run: tox -e sample")

    def test_the_sample_with_every_line_uncommented_means_the_defaults(self):
        uncommented = re.sub(r"(?m)^#(?=\w)", "", SAMPLE.read_text())
        self.assertEqual([], self.load(uncommented).warnings)
        self.assertEqual(self.all_settings("")[1:], self.all_settings(uncommented)[1:])

    def test_kuryrs_pool_sizes_are_taken_whatever_they_are(self):
        for least, most, expected in ((5, 0, (5, 200)), (10, 4, (4, 4)), (-1, 999, (0, 200))):
            text = f"[vif_pool]\nports_pool_min = {least}\nports_pool_max = {most}\n"
            config = self.load(text + "ports_pool_batch = 10\nports_pool_update_frequency = 20\n")
            warm = PortPoolSettings.read(config)
            self.assertEqual((expected, []), ((warm.min_size, warm.max_size), config.warnings))

    def test_tls_is_verified_unless_turned_off(self):
        self.assertTrue(KubeSettings.read(self.load("[kubernetes]\nssl_verify_server_crt=")).verify)
        self.assertFalse(CloudSettings.read(self.load("")).insecure)

    def test_lists_as_people_type_them(self):
        for typed in ("a,b c", " a , b c ,", '"a", "b c"', "[a, 'b c']", "a\n  b c", "a,a,b c"):
            pods = PodSettings.read(self.load(f"[neutron_defaults]\npod_security_groups = {typed}"))
            self.assertEqual(("a", "b c"), pods.security_groups, typed)

    def test_offers_to_pods_as_people_type_them(self):
        text = "[pod_annotations]\nsecurity_groups = web servers, shop : db,*:a:b,\n"
        found = PodAnnotationSettings.read(
            self.load(f"{text}floating_ip_namespaces = edge voip, *\n")
        )
        self.assertEqual((("*", "web servers"), ("shop", "db"), ("*", "a:b")), found.groups)
        self.assertEqual(("edge", "voip", "*"), found.floating_namespaces)
        for line in ("security_groups = Shop:db", "floating_ip_namespaces = edge-*"):
            with self.assertRaisesRegex(BadSetting, "is not valid. Write"):
                PodAnnotationSettings.read(self.load(f"[pod_annotations]\n{line}\n"))

    def test_bridges_and_vlans_as_people_type_them(self):
        for typed in ("7, 10-11, br2:20", "7,10 - 11,br2 : 20", "[7, '10-11', br2:20]"):
            text = f"[ovs_networks]\nbridges = br1 br2\nvlans = {typed}"
            offer = NodeSettings.read(self.load(text)).ovs_offer
            self.assertEqual(
                [{7, 10, 11}, {7, 10, 11, 20}], list(map(offer.vlans_on, offer.bridges))
            )

    def test_kuryrs_settings_for_nested_nodes_work_unchanged(self):
        text = "[kubernetes]\npod_vif_driver = nested-vlan\n[binding]\nlink_iface = ens3\n"
        text += (
            "driver = kuryr.lib.binding.drivers.vlan\n[pod_vif_nested]\nworker_nodes_subnet = a\n"
        )
        _, node, pods, _ = self.all_settings(text)
        self.assertEqual((True, "ens3"), (node.is_nested, node.trunk_device))
        self.assertEqual((True, ("a",)), (pods.nested.is_default, pods.nested.subnets))

    def test_a_dollar_sign_is_no_variable(self):
        config = self.load("[kubernetes]\ntoken_file = /$debug/${x}\n[neutron]\npassword = a$b")
        self.assertEqual("/$debug/${x}", KubeSettings.read(config).token_file)
        self.assertEqual("a$b", CloudSettings.read(config).auth["password"])
        self.assertNotIn("a$b", repr(CloudSettings.read(config)) + repr(config))

    def test_the_catalogs_interface_goes_by_all_its_usual_names(self):
        for line in (
            "endpoint_type = internalURL",
            "interface = internal",
            "valid_interfaces = internal,public",
        ):
            self.assertEqual(
                "internal", CloudSettings.read(self.load(f"[neutron]\n{line}")).interface
            )

    def test_host_map(self):
        text = "[neutron_defaults]\nhost_map = n1 : cmp1,\n  *:{node}.example.org"
        hosts = PodSettings.read(self.load(text)).host_map
        self.assertEqual(["cmp1", "n2.example.org"], [hosts.host_of("n1"), hosts.host_of("n2")])
        self.assertEqual("n2", PodSettings().host_map.host_of("n2"))

    def test_the_driver_alone_decides_whether_namespaces_get_networks(self):
        shared = "[neutron_defaults]\npod_subnet = a\n"
        routed = "[namespace_subnet]\npod_router = r\npod_subnet_pool = p\n"
        for driver, rest, expected in (
            ("namespace", shared + routed, True),
            ("namespace", shared, True),  # The start then stops, and asks for a router and a pool.
            ("default", shared + routed, False),
        ):
            config = self.load(f"[kubernetes]\npod_subnets_driver = {driver}\n{rest}")
            self.assertEqual(expected, TopologySettings.read(config).per_namespace)

    def test_ovsdb_is_never_reached_by_tcp(self):
        node = NodeSettings.read(self.load("[os_vif_ovs]\novsdb_connection = tcp:127.0.0.1:6640"))
        self.assertEqual("unix:/run/openvswitch/db.sock", node.ovsdb)

    def test_later_files_and_then_the_environment_win(self):
        for name, workers in (("2.conf", 2), ("1.conf", 1), ("3.conf.bak", 3), ("main", 4)):
            (self.folder / name).write_text(f"[controller]\nworkers = {workers}")
        files = loader.find_files([self.folder / "main"], [self.folder])
        self.assertEqual(2, loader.load(files).options.controller.workers)
        samples.environment(self, OS_CONTROLLER__WORKERS="5")
        self.assertEqual(5, loader.load(files).options.controller.workers)
        samples.environment(self, OS_CONTROLLER__WORKERS="many")
        self.assertRaisesRegex(BadSetting, r"\$OS_CONTROLLER__WORKERS", loader.load, files)

    def test_a_wrong_value_names_its_option_and_the_fix(self):
        for section, line, fix in (
            ("controller", "workers = 0", "a whole number from 1 to 64"),
            ("health_server", "port = http", "a whole number from 0 to 65535"),
            ("kubernetes", "ssl_verify_server_crt = maybe", "true or false"),
            ("kubernetes", "pod_vif_driver = nested-macvlan", "write neutron-vif"),
            ("ovs_networks", "vlans = 200-100", "100, 200-299"),
            ("ovs_networks", "vlans = 4096", "from 0 to 4095"),
            ("ovs_networks", "vlans = br9:100", "not among the bridges"),
            ("ovs_networks", "ipam_types = /bin/sh", "Write names"),
            ("extra_interfaces", "shared = a/b/c", "default/storage"),
            ("kubernetes", "pod_subnets_driver = namespaces", "write namespace or default"),
            ("kubernetes", "service_cidrs = 10.96.0.0", "10.96.0.0/16"),
            ("neutron_defaults", "host_map = n1", "n1:cmp1"),
            ("neutron_defaults", 'host_map = {"n1": "cmp1"}', "n1:cmp1"),
            ("neutron_defaults", "network_device_mtu = 10", "at least 68"),
        ):
            with self.assertRaises(BadSetting) as refusal:
                self.all_settings(f"[{section}]\n{line}")
            self.assertRegex(str(refusal.exception), rf"^\[{section}\] {line.split()[0]}: .*{fix}")

    def test_what_would_be_silently_lost_gets_a_warning(self):
        for text, words in (
            (
                "[neutron_defaults]\npod_security_group = a",
                "[neutron_defaults] pod_security_groups?",
            ),
            ("[neutron_default]\npod_subnet = a", "mean [neutron_defaults] pod_subnet?"),
            ("[neutron_defaults]\nhost_map =\n  n1 = cmp1", "If it belongs to host_map"),
            ("api_root = a", "mean [kubernetes] api_root?"),
            ("[kubernetes]\npod_security_groups_driver = namespace", "only NetworkPolicies"),
        ):
            (warning,) = self.load(text).warnings
            self.assertIn(words, warning)

    def test_files_that_are_not_configuration_are_refused(self):
        (self.folder / "huge").write_bytes(b"#" * (2 << 20))
        for name in ("missing", "huge", "."):
            self.assertRaisesRegex(BadSetting, "^--config-file", loader.load, [self.folder / name])
