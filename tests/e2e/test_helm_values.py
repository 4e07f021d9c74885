"""What Helm makes of the chart's values. These tests need the lab's Helm, and no cluster."""

import base64
import json
import shutil
import tempfile
import unittest
from pathlib import Path

import yaml

from k8s_neutron.cli import bootstrap
from k8s_neutron.cmd import flags
from k8s_neutron.config import loader
from k8s_neutron.config.cloud import CloudSettings
from k8s_neutron.config.controller import ControllerSettings
from tests import manual
from tools.labctl import layout, shell

CHART = layout.CHECKOUT / "etc/helm/k8s-neutron"
LEAST = {"image": "registry.example.org/k8s-neutron:1", "apiServer": "https://192.0.2.10:6443"}
CONTROLLER, DAEMON = ("Deployment", "k8s-neutron-controller"), ("DaemonSet", "k8s-neutron-daemon")


def by_name(text):
    objects = filter(None, yaml.safe_load_all(text))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


def differences(old, new, path=""):
    """The paths at which new lacks something of old, or has something else."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [at for key in old for at in differences(old[key], new.get(key), f"{path}/{key}")]
    if isinstance(old, list) and isinstance(new, list):
        return differences(dict(enumerate(old)), dict(enumerate(new)), path)
    if isinstance(old, str) and isinstance(new, str):  # kustomize breaks long lines anew.
        old, new = old.split(), new.split()
    return [] if old == new else [path]


class HelmValuesTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def helm(self, *argv, stdin=""):
        return shell.run(layout.HELM / "bin/helm", *argv, stdin=stdin, env={"HOME": self.folder})

    def render(self, namespace="k8s-neutron", chart=CHART, **values):
        argv = "template", "k8s-neutron", chart, f"--namespace={namespace}", "--values=-"
        return by_name(self.helm(*argv, stdin=json.dumps(LEAST | values)))

    def config(self, objects, role):
        data = objects["Secret", f"k8s-neutron-{role}-config"]["data"]["k8s-neutron.conf"]
        (file := self.folder / "k8s-neutron.conf").write_bytes(base64.b64decode(data))
        config = loader.load([file])
        self.assertEqual([], list(config.warnings))
        return config

    def init_flags(self, objects):
        (init,) = pod_of(objects[CONTROLLER])["initContainers"]
        return flags.parser().parse_args(init["command"][1:])

    def test_the_chart_only_adds_to_what_kustomize_installs(self):
        (self.folder / "kustomization.yaml").write_text(
            "resources: [etc]\nimages: [{name: k8s-neutron, newName: example, newTag: a}]"
        )
        shutil.copytree(layout.CHECKOUT / "etc", self.folder / "etc")
        kubectl = layout.CONDA / "bin/kubectl"
        theirs = by_name(shell.run(kubectl, "kustomize", self.folder, env={}))
        del theirs["Namespace", "k8s-neutron"]
        ours = self.render(image="example:a")
        self.assertEqual([], differences(theirs, ours))
        added = {
            ("ConfigMap", "helm-uninstall-removes-nothing-from-openstack"),
            *((kind, "k8s-neutron-controller-init") for kind in ("Role", "RoleBinding")),
            *(("Secret", f"k8s-neutron-{role}-config") for role in ("controller", "daemon")),
        }
        self.assertEqual(added, set(ours) - set(theirs))

    def test_a_package_of_the_chart_needs_no_checkout(self):
        self.helm(
            "lint", "--strict", CHART, "-n=k8s-neutron", "--values=-", stdin=json.dumps(LEAST)
        )
        self.helm("package", CHART, f"--destination={self.folder}")
        (package,) = self.folder.glob("*.tgz")
        self.assertEqual(self.render(), self.render(chart=package))

    def test_options_arrive_as_they_are_written(self):
        own = {
            "DEFAULT": {"debug": True},
            "kubernetes": {"open_node_ports": [9100, "udp:8125"]},
            "neutron_defaults": {"use_address_groups": False, "project": "a$$b #c ;d 'e'"},
            "octavia_defaults": {"timeout_client_data": 5_000_000},
        }
        objects = self.render(
            cloud={"name": "one", "caFile": "ca.crt"},
            nested={"subnets": ["workers", "more"]},
            controller={"options": own},
            daemon={"options": {"binding": {"link_iface": "ens3"}}},
        )
        config = self.config(objects, "controller")
        ControllerSettings.read(config)
        options, cloud = config.options, CloudSettings.read(config)
        self.assertEqual(("one", "/etc/openstack/ca.crt"), (cloud.cloud, cloud.ca_file))
        self.assertEqual(["workers", "more"], options.pod_vif_nested.worker_nodes_subnets)
        self.assertEqual(["9100", "udp:8125"], options.kubernetes.open_node_ports)
        self.assertEqual("a$$b #c ;d 'e'", options.neutron_defaults.project)
        self.assertEqual(
            (True, False), (options.debug, options.neutron_defaults.use_address_groups)
        )
        self.assertEqual(5_000_000, options.octavia_defaults.timeout_client_data)
        shared = {"api_root": LEAST["apiServer"], "pod_vif_driver": "nested-vlan"}
        self.assertEqual([], differences(shared, config.sections["kubernetes"]))
        self.assertEqual(
            {"kubernetes": shared, "binding": {"link_iface": "ens3"}},
            self.config(objects, "daemon").sections,
        )

    def test_each_flag_of_bootstrap_has_a_value(self):
        routing = {
            "externalNetwork": "-public",
            "router": "edge router",
            "offers": ["a", "b"],
            "nodeCidrs": ["10.1.0.0/20"],
            "freeGateway": "take",
            "prefixLength": 26,
        }
        words = "--external-network=-public --offer=a --offer=b --node-cidr=10.1.0.0/20"
        words += " --free-gateway=take --prefix-length=26"
        for where, more in (
            ({"pools": ["10.2.0.0/16", "fd02::/48"]}, "--pool=10.2.0.0/16 --pool=fd02::/48"),
            ({"cidrs": ["10.2.0.0/16"]}, "--cidr=10.2.0.0/16"),
            ({"network": "apps"}, "--network=apps"),
            ({"subnets": ["apps"]}, "--subnet=apps"),
        ):
            typed = ["bootstrap", "--router=edge router", *words.split(), *more.split()]
            self.assertEqual(
                bootstrap.flags_of(flags.parser().parse_args(typed)),
                bootstrap.flags_of(self.init_flags(self.render(bootstrap=routing | where))),
            )

    def test_both_steps_of_the_init_container_can_be_turned_off(self):
        for values, expected in (
            ({}, (LEAST["image"], False)),
            ({"bootstrap": {"enabled": False}}, (LEAST["image"], True)),
            ({"controller": {"awaitDaemons": False}}, (None, False)),
            ({"idle": True}, (None, True)),
        ):
            args = self.init_flags(self.render(**values))
            self.assertEqual(expected, (args.await_daemons, args.no_bootstrap))

    def test_placement_and_resources(self):
        taint = {"key": "edge", "operator": "Exists"}
        own = {"nodeSelector": {"a": "b"}, "tolerations": [taint]}
        own["resources"] = {"requests": {"cpu": 1}, "limits": {"memory": "1Gi"}}
        usual = self.render()
        objects = self.render(
            imagePullSecrets=[{"name": "registry"}],
            imagePullPolicy="Always",
            controller=own | {"replicas": 1, "options": {"health_server": {"port": 18082}}},
            daemon=own | {"options": {"prometheus_exporter": {"cni_exporter_port": 0}}},
        )
        self.assertEqual(1, objects[CONTROLLER]["spec"]["replicas"])
        for workload, tolerations, ports in (
            (
                CONTROLLER,
                pod_of(usual[CONTROLLER])["tolerations"],
                {"health": 18082, "metrics": 9654},
            ),
            (DAEMON, [], {"health": 8090}),
        ):
            pod, before = pod_of(objects[workload]), pod_of(usual[workload])
            self.assertEqual([{"name": "registry"}], pod["imagePullSecrets"])
            self.assertEqual(before.get("nodeSelector", {}) | {"a": "b"}, pod["nodeSelector"])
            self.assertEqual([*tolerations, taint], pod["tolerations"])
            named = {port["name"]: port["containerPort"] for port in pod["containers"][0]["ports"]}
            self.assertEqual(ports, named)
            requests = before["containers"][0]["resources"]["requests"] | {"cpu": 1}
            for container in (*pod["initContainers"], *pod["containers"]):
                self.assertEqual(LEAST["image"], container["image"])
                self.assertEqual("Always", container["imagePullPolicy"])
                self.assertEqual(own["resources"] | {"requests": requests}, container["resources"])

    def test_an_option_replaces_only_the_pods_that_read_it(self):
        usual = self.render()
        for role, changed, same in (
            ("controller", CONTROLLER, DAEMON),
            ("daemon", DAEMON, CONTROLLER),
        ):
            objects = self.render(**{role: {"options": {"DEFAULT": {"debug": True}}}})
            self.assertNotEqual(usual[changed], objects[changed])
            self.assertEqual(usual[same], objects[same])

    def test_the_optional_manifests(self):
        objects = self.render(ingress={"enabled": True}, extraInterfaces={"installCRD": True})
        folder = layout.CHECKOUT / "etc/kubernetes"
        ingress = by_name((folder / "ingress.yaml").read_text())
        kind = by_name((folder / "network-attachment-definitions.yaml").read_text())
        self.assertEqual([], differences(ingress | kind, objects))
        (name,) = kind
        self.assertEqual(
            "keep", objects[name]["metadata"]["annotations"]["helm.sh/resource-policy"]
        )

    def test_the_values_in_the_manual_are_accepted(self):
        examples = [text for text in manual.blocks("yaml") if text.startswith("# values.yaml")]
        self.assertGreater(len(examples), 1)
        for text in examples:
            objects = self.render(**yaml.safe_load(text))
            ControllerSettings.read(self.config(objects, "controller"))
            self.init_flags(objects)

    def test_a_mistake_is_named(self):
        for values, words in (
            ({"image": ""}, "image: build the image"),
            ({"image": {"tag": "1"}}, "/image.*want string"),
            ({"apiServer": ""}, "--set apiServer=https://"),
            ({"apiServer": "192.0.2.10:6443"}, "/apiServer.*https://"),
            ({"namespace": "default"}, "Add: --namespace k8s-neutron"),
            ({"boostrap": {}}, "'boostrap' not allowed"),
            ({"bootstrap": {"pool": "10.0.0.0/8"}}, "/bootstrap.*'pool' not allowed"),
            ({"bootstrap": {"pools": "10.0.0.0/8"}}, "/bootstrap/pools.*want array"),
            ({"bootstrap": {"pools": ["10.0.0.0"]}}, "/bootstrap/pools/0"),
            ({"bootstrap": {"pools": ["10.0.0.0/8"], "network": "a"}}, "Set only one"),
            ({"bootstrap": {"prefixLength": 7}}, "/bootstrap/prefixLength.*want 8"),
            ({"idle": "false"}, "/idle.*want boolean"),
            ({"daemon": {"resources": {"limit": {}}}}, "/daemon/resources.*'limit' not allowed"),
            ({"daemon": {"options": {"bindings": {}}}}, 'no section "bindings".* binding,'),
            ({"daemon": {"options": {"binding": {"link": "a"}}}}, 'no option "link".* link_iface'),
            ({"daemon": {"options": {"binding": {"link_iface": "a\n[b]"}}}}, "/link_iface"),
            ({"daemon": {"options": {"cni_health_server": {"port": 0}}}}, "need the health port"),
        ):
            with self.subTest(values), self.assertRaisesRegex(shell.LabError, words):
                self.render(**values)
