"""What earlier releases have stored must open in this one. Add samples; never edit one."""

import base64
import json
import shutil
import unittest
from pathlib import Path

from k8s_neutron.cloud.mark import Mark
from k8s_neutron.cloud.neutron import kept_ports
from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.warm_ports import pool_key
from k8s_neutron.cni.executable import attachment_id
from k8s_neutron.cni.extras import ExtrasRecord
from k8s_neutron.cni.folder import Folder
from k8s_neutron.cni.ovs import plugin
from k8s_neutron.cni.ovs.definition import BridgePortSpec
from k8s_neutron.cni.records import AttachmentRecord, Records
from k8s_neutron.controller.signing_key import SigningKey
from k8s_neutron.kube.node import NodeMap, node_map_name
from k8s_neutron.kube.pod import Pod
from k8s_neutron.vif import annotation, signing
from k8s_neutron.vif.drivers.protocol import PARKED
from k8s_neutron.vif.model import Extra, NodeVif, Vif
from tests.fakes.clock import Clock
from tests.fakes.kube import CLUSTER, FakeKube
from tests.ingresses import backend, spec
from tests.unit import samples
from tests.unit.harness import Harness
from tests.unit.harness.ingresses import pool_members, put_ingress, put_secret
from tests.unit.harness.pod_annotations import FLOATING, INWARDS, add_replica
from tests.unit.harness.pods import port_of, run_pods, start_labelled_pods
from tests.unit.harness.policies import policy_groups
from tests.unit.harness.port_pools import spare_networks, warm_harness, warm_ports
from tests.unit.harness.security_groups import add_group, group_names
from tests.unit.harness.services import LONG, add_service

VERSION_1 = Path(__file__).parent / "released/1"
VIF = Vif("uid", "n1", (samples.interface(),))


class VersionOneTest(unittest.TestCase):
    def test_annotation_and_public_keys(self):
        keys = signing.decode_keys(json.loads((VERSION_1 / "public-keys.json").read_text()))
        text = (VERSION_1 / "annotation.json").read_text()
        self.assertEqual(VIF, annotation.verify(text, keys, "uid", "n1"))
        text = (VERSION_1 / "annotation-await-gateway.json").read_text()
        self.assertTrue(annotation.verify(text, keys, "uid", "n1").primary.await_gateway)

    def test_the_annotation_of_a_nested_pod_with_extra_interfaces(self):
        keys = signing.decode_keys(json.loads((VERSION_1 / "public-keys.json").read_text()))
        text = (VERSION_1 / "annotation-extras-vlan.json").read_text()
        first = samples.interface(kind="vlan", vlan=7, parent_mac="fa:16:3e:00:00:02")
        extras = (
            Extra("default/a", "net1", default_route=("10.0.0.1",)),
            Extra("default/b", "net2", '{"type":"ovs"}'),
            Extra("default/c", "net3", refusal="No.", is_awaited=True),
        )
        expected = Vif("uid", "n1", (first, samples.interface(name="net1")), extras)
        self.assertEqual(expected, annotation.verify(text, keys, "uid", "n1"))

    def test_the_records_of_extra_interfaces(self):
        copy = shutil.copytree(VERSION_1, samples.folder(self) / "copy")
        kinds, results = {"net1": "neutron", "net2": "ovs"}, {"net1": {"ips": []}}
        bundle = ExtrasRecord("c1", "default/a", "uid", kinds, results, [{"name": "net"}])
        self.assertEqual(bundle, Folder(copy / "extras", ExtrasRecord.parse).get("bundle"))
        seat, ipam = (
            BridgePortSpec("br1", None, (7, 8), 5, "system", "vm"),
            {"ipam": {"type": "static"}},
        )
        record = plugin.OvsRecord(
            "net", seat, {"contIface": "net1"}, {"CNI_IFNAME": "net1"}, ipam, True
        )
        self.assertEqual(record, Folder(copy / "ovs", plugin.OvsRecord.parse).get("record"))

    def test_a_nodes_config_map(self):
        keys = signing.decode_keys(json.loads((VERSION_1 / "public-keys.json").read_text()))
        text = (VERSION_1 / "node.json").read_text()
        stored = {"metadata": {"name": "k8s-neutron-node-n1"}, "data": {"v1.json": text}}
        self.assertEqual(NodeMap(node_map_name("n1"), (), text), NodeMap.parse(stored))
        expected = NodeVif(
            "n1", samples.interface(name="k8s-neutron0"), ("10.0.0.6/24", "fd00::6/64")
        )
        self.assertEqual(expected, annotation.verify_node(text, keys, "n1"))
        self.assertRaisesRegex(
            signing.Untrusted, "not signed", annotation.verify, text, keys, "uid", "n1"
        )

    def test_the_marks_and_names_of_a_routed_cluster(self):
        harness = Harness(routed=True)
        harness.run()
        kinds = ("network", "subnet", "port")
        marks = ((kind, resource) for kind in kinds for resource in harness.cloud.all(kind))
        seen = {
            (kind, resource["name"], resource["description"].replace(CLUSTER, "c"))
            for kind, resource in marks
        }
        node = harness.kube.objects["/api/v1/nodes/n1"]["metadata"]["uid"]
        prefix = "k8s-neutron/1 cluster=c purpose="
        expected = {
            ("network", "k8s-neutron-ns-kube-system", f"{prefix}namespace owner=c"),
            ("subnet", "k8s-neutron-ns-kube-system-v4", f"{prefix}namespace owner=c"),
            ("port", "k8s-neutron-router", f"{prefix}router-port"),
            ("port", "k8s-neutron-node-n1", f"{prefix}node owner={node}"),
        }
        self.assertLessEqual(expected, seen)

    def test_the_entry_of_a_warm_port(self):
        keys = signing.decode_keys(json.loads((VERSION_1 / "public-keys.json").read_text()))
        text, interface = (VERSION_1 / "warm.json").read_text(), samples.interface()
        stored = {"metadata": {"name": "map"}, "data": {f"warm.v1.{interface.port}": text}}
        self.assertEqual({interface.port: text}, NodeMap.parse(stored).warm)
        self.assertEqual((interface, ()), annotation.verify_warm(text, keys, "n1", interface.port))
        self.assertRaises(
            signing.Untrusted, annotation.verify_warm, text, keys, "n2", interface.port
        )
        self.assertEqual(("k8swaaaaaaaa-bb", "f" * 18), (interface.parked_device, PARKED))

    def test_the_marks_of_warm_ports_and_spare_networks(self):
        harness = warm_harness()
        run_pods(harness, "a")
        node = harness.kube.objects["/api/v1/nodes/n1"]["metadata"]["uid"]
        prefix = f"k8s-neutron/1 cluster={CLUSTER} purpose="
        self.assertEqual(
            f"{prefix}namespace owner=spare-0", spare_networks(harness)[0]["description"]
        )
        port = next(iter(warm_ports(harness).values()))
        self.assertRegex(port["description"], f"^{prefix}warm owner={node}/[0-9a-f]{{16}}$")
        self.assertEqual(
            "node/3d77219ae92e286c", pool_key("node", Placement("net", ("s",), ("b", "a")))
        )

    def test_the_marks_of_services(self):
        harness = Harness(services={"provider": "amphora", "client_timeout": 5})
        keep = {"loadbalancer.openstack.org/keep-floatingip": "true"}
        uid = add_service(harness, type="LoadBalancer", annotations=keep)
        harness.run(LONG)
        (listener,) = harness.octavia.store["listeners"].values()
        marked = (*harness.octavia.load_balancers, *harness.cloud.all("floatingip"), listener)
        prefix = f"k8s-neutron/1 cluster={CLUSTER} purpose="
        expected = [f"{prefix}service owner={uid}", f"{prefix}kept owner={uid}"]
        expected.append("k8s-neutron/1 sets=timeout_client_data")
        self.assertEqual(expected, [resource["description"] for resource in marked])

    def test_the_marks_of_policies(self):
        harness = Harness(services=True, policies=True)
        start_labelled_pods(harness, "a", "b", "c")
        mark = f"k8s-neutron/1 cluster={CLUSTER} purpose=policy owner="
        group = add_group(harness, "any", description=f"{mark}group/policy-gone")
        harness.cloud.add("address_group", description=f"{mark}set/peers-gone", addresses=[])
        port_of(harness, "a").update(security_groups=[group])
        port_of(harness, "b").update(security_groups=[], tags=["k8s-neutron-isolated"])
        harness.restart()
        harness.run()
        self.assertEqual([{"pods"}] * 3, [group_names(harness, name) for name in "abc"])
        self.assertEqual([], policy_groups(harness) + policy_groups(harness, "address_group"))

    def test_the_marks_of_ingresses(self):
        harness = Harness(services=True, ingresses=True)
        harness.barbican.is_in_catalog = True
        put_secret(harness, "key")
        uid = put_ingress(harness, spec(default=backend("a"), tls=[{"secretName": "key"}]))
        harness.run(LONG)
        mark = f"k8s-neutron/1 cluster={CLUSTER} purpose=ingress owner={uid}"
        marked = *harness.octavia.load_balancers, *harness.cloud.all("floatingip")
        self.assertEqual([mark, mark], [resource["description"] for resource in marked])
        (secret,) = harness.barbican.secrets.values()
        self.assertRegex(secret["name"], f"^{mark}/[0-9a-f]{{32}}$")
        self.assertEqual(["default/a:80"], list(pool_members(harness)))

    def test_the_marks_of_what_pods_ask_for(self):
        harness = Harness(services=True, policies=True, annotations=True)
        add_replica(harness, annotations={FLOATING: "auto", INWARDS: "1M"})
        harness.run(10)
        port, (policy,), (floating,) = (
            port_of(harness, "db-0"),
            *map(harness.cloud.all, ("policy", "floatingip")),
        )
        harness.kube.delete_pod("db-0")
        harness.run(10)
        prefix = f"k8s-neutron/1 cluster={CLUSTER} purpose="
        key = kept_ports.key_for(
            harness.kube.objects["/api/v1/namespaces/default"]["metadata"]["uid"], "db-0"
        )
        expected = [
            f"{prefix}kept owner={key}",
            f"{prefix}bandwidth owner=1000/0",
            f"{prefix}pod owner={port['network_id']}/{port['mac_address']}",
        ]
        self.assertEqual(
            expected, [resource["description"] for resource in (port, policy, floating)]
        )
        self.assertIn(f"k8s-neutron-keep={key}", port["tags"])
        self.assertEqual("513845c2ba25a23cc37a380e50d22daf", kept_ports.key_for("uid", "db-0"))

    def test_signing_key(self):
        # PKCS #8 of the key whose bytes count from 0 to 31.
        der = bytes.fromhex("302e020100300506032b657004220420") + bytes(range(32))
        pem = b"-----BEGIN %s-----\n%s\n-----END %s-----\n"
        pem %= (b"PRIVATE KEY", base64.b64encode(der), b"PRIVATE KEY")
        kube = FakeKube()
        secret = {"data": {"v1.pem": base64.b64encode(pem).decode()}}
        kube.put("/api/v1/namespaces/k8s-neutron/secrets/k8s-neutron-signing-key", secret)
        key = SigningKey(kube, Clock())
        key.synchronise()
        text = (VERSION_1 / "annotation.json").read_text()
        self.assertEqual(VIF, key.vif_of(Pod("default", "a", "uid", "n1", vif_annotation=text)))

    def test_marks(self):
        for text, mark in (
            ("k8s-neutron/1 cluster=c purpose=pod owner=o", Mark("c", "pod", "o")),
            ("k8s-neutron/1 cluster=c purpose=pods", Mark("c", "pods")),
        ):
            self.assertEqual((mark, text), (Mark.parse(text), str(mark)))
        mirror = Pod("default", "a", "any", "n1", static_uid="0123")
        self.assertEqual("static-d1a99ea16ae21b0c6e7b4731cc525440", mirror.identity)

    def test_records(self):
        folder = shutil.copytree(VERSION_1 / "attachments", samples.folder(self) / "copy")
        (file,) = folder.iterdir()
        self.assertEqual(attachment_id("c1", "eth0"), file.stem)
        expected = AttachmentRecord(
            "c1", "eth0", "net", "default/a", samples.interface(), ready=True
        )
        self.assertEqual([expected], Records(folder).all())

    def test_the_record_of_a_pod_on_its_way_to_another_port(self):
        folder = shutil.copytree(VERSION_1 / "attachments", samples.folder(self) / "copy")
        (file,), former = folder.iterdir(), "bbbbbbbb-bbbb-4ccc-8ddd-eeeeeeeeeeee"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"former_port": former}))
        self.assertEqual({former, samples.interface().port}, Records(folder).all()[0].ports)

    def test_a_halt_and_the_consent_of_gc(self):
        harness = Harness(routed=True)
        uid = harness.kube.add_pod("a")
        harness.run(5)
        harness.kube.delete_pod("a")
        text = f'{{"version": 1, "owners": ["{uid}"]}}'
        path = "/api/v1/namespaces/k8s-neutron/configmaps/k8s-neutron-gc"
        harness.kube.put(
            path, {"metadata": {"name": "k8s-neutron-gc"}, "data": {"held.v1.json": text}}
        )
        harness.restart()
        harness.run(20)
        self.assertEqual(1, len(harness.cloud.all("port", name="default/a")))
        harness.kube.patch(path, {"data": {"consented.v1.json": text}})
        harness.run(10)
        self.assertEqual([], harness.cloud.all("port", name="default/a"))

    def test_a_record_of_a_later_release_is_left_alone(self):
        file = samples.folder(self) / "later.json"
        file.write_text('{"version": 2}')
        self.assertEqual(([], True), (Records(file.parent).all(), file.exists()))
