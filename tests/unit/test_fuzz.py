"""Valid input with one part replaced by anything, for each parser that strangers can feed."""

import base64
import contextlib
import json
import tempfile
import unittest
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from k8s_neutron.cni import executable, results
from k8s_neutron.cni.ovs import definition
from k8s_neutron.cni.request import CniRequest
from k8s_neutron.config.extra_interfaces import OvsOffer
from k8s_neutron.kube import network_selection
from k8s_neutron.vif import annotation, signing
from k8s_neutron.vif.model import NodeVif, Vif
from tests.unit import samples
from tests.unit.cni.node import Node, variables
from tests.unit.harness import Harness
from tests.unit.harness.pods import offer_storage, start_labelled_pods, vif_of
from tests.unit.harness.policies import put_policy
from tests.unit.harness.services import LONG, add_service, members_of, status_ingress
from tests.unit.samples import ODD_TEXT

KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
KEYS = {signing.key_id(KEY.public_key()): KEY.public_key()}
INTERFACE = samples.interface()
ANYTHING = samples.ANY_JSON | ODD_TEXT | st.floats() | st.just("\ud800")
SERVICE_KEYS = [
    *(
        f"loadbalancer.openstack.org/{name}"
        for name in """class hostname lb-method connection-limit keep-floatingip proxy-protocol
        floating-network-id floating-subnet-id timeout-client-data x-forwarded-for""".split()
    ),
    "service.beta.kubernetes.io/openstack-internal-load-balancer",
    "service.beta.kubernetes.io/load-balancer-source-ranges",
]


@st.composite
def damaged(draw, value):
    """With one part at any depth replaced, or left out."""
    if not value or not isinstance(value, dict | list) or draw(st.integers(0, 5)) == 5:
        return draw(ANYTHING)
    changed = value.copy()
    key = draw(st.sampled_from(sorted(value) if isinstance(value, dict) else range(len(value))))
    if draw(st.integers(0, 5)) == 5:
        del changed[key]
    else:
        changed[key] = draw(damaged(value[key]))
    return changed


def signed_anew(purpose, document):
    if not isinstance(document, dict):
        return json.dumps(document)
    document = {key: value for key, value in document.items() if key != "signature"}
    text = json.dumps(document, sort_keys=True, separators=(",", ":"))
    signature = KEY.sign(f"k8s-neutron.io/{purpose}\n{text}".encode())
    return json.dumps(document | {"signature": base64.b64encode(signature).decode()})


POD = json.loads(annotation.sign(Vif("uid", "n1", (INTERFACE,)), KEY))
NODE = json.loads(annotation.sign_node(NodeVif("n1", INTERFACE, ("10.0.0.6/24",)), KEY))
WARM = json.loads(annotation.sign_warm("n1", annotation.WarmEntry(INTERFACE, ("a",)), KEY))
CHECKS = {
    "vif": (POD, lambda text: annotation.verify(text, KEYS, "uid", "n1").primary),
    "node": (NODE, lambda text: annotation.verify_node(text, KEYS, "n1").interface),
    "warm": (WARM, lambda text: annotation.verify_warm(text, KEYS, "n1", INTERFACE.port).interface),
}
CALL = {
    "protocol": 1,
    "variables": variables("ADD"),
    "config": {
        "cniVersion": "1.1.0",
        "name": "net",
        "prevResult": {
            "interfaces": [{"name": "eth0", "mac": "02:00:00:00:00:01", "sandbox": "/x"}],
            "ips": [{"address": "10.0.0.5/24"}],
            "routes": [{"dst": "0.0.0.0/0"}],
        },
        "cni.dev/valid-attachments": [{"containerID": "c1", "ifname": "eth0"}],
    },
}
SELECTIONS = [
    {"name": "storage", "ips": ["10.30.0.9/24"], "mac": "02:00:00:00:00:09", "default-route": []},
    {"name": "bridge", "namespace": "default", "interface": "x", "cni-args": {"a": 1}},
]
OVS = {
    "type": "ovs",
    "bridge": "br1",
    "trunk": [{"id": 100}, {"minID": 110, "maxID": 120}],
    "mtu": 1400,
    "ofport_request": 5,
    "interface_type": "system",
    "link_state_check_retries": 5,
    "args": {"cni": {"mac": "02:00:00:00:00:01"}},
    "ipam": {"type": "static", "addresses": [{"address": "10.7.0.9/24"}]},
}
WANTED = {"selections": SELECTIONS, "storage": {"plugins": [samples.ON_STORAGE]}, "bridge": OVS}


class FuzzTest(unittest.TestCase):
    @settings(max_examples=300)
    @given(st.sampled_from(sorted(CHECKS)), st.data())
    def test_a_damaged_document_is_untrusted_and_even_if_signed_does_no_worse(self, kind, data):
        genuine, check = CHECKS[kind]
        document = data.draw(damaged(genuine))
        if json.dumps(document) != json.dumps(genuine):
            self.assertRaises(signing.Untrusted, check, json.dumps(document))
        try:
            interface = check(signed_anew(kind, document))
        except signing.Untrusted:
            return
        self.assertRegex(interface.host_device, r"^tap[0-9a-f-]{11}$")

    @settings(max_examples=400)
    @given(damaged(CALL))
    def test_a_damaged_cni_call_is_understood_or_refused_with_a_code(self, message):
        try:
            request = CniRequest.parse(json.loads(json.dumps(message)))
            request.valid_attachments()
            self.assertRegex(f"{request.attachment} {request.pod()}", r"^[0-9a-f]{18} [\w./-]+$")
            json.dumps(results.add_result(request, results.PodEnd.of(INTERFACE), None))
        except executable.CniError as refusal:
            self.assertIn(refusal.code, (1, 4, 6, 7))

    @settings(max_examples=400)
    @given(damaged(SELECTIONS).map(json.dumps) | st.text("ab/@, .[", max_size=12))
    def test_a_damaged_list_of_networks_is_understood_or_called_invalid(self, text):
        with contextlib.suppress(network_selection.InvalidError):
            for selection in network_selection.parse(text, "own"):
                self.assertRegex(
                    f"{selection.full_name} {selection.interface}", r"^[\w-]+/\w[\w.-]* [\w.-]+$"
                )

    @settings(max_examples=400)
    @given(damaged(OVS).filter(lambda value: isinstance(value, dict)))
    def test_a_damaged_ovs_definition_is_refused_or_stays_within_the_offer(self, config):
        offer = OvsOffer(["br1"], [(None, range(100, 200))], ["static"])
        with contextlib.suppress(executable.CniError):
            port_spec = definition.parse(
                CniRequest(variables("ADD"), config | {"name": "n"}), offer
            ).port_spec
            self.assertEqual("br1", port_spec.bridge)
            self.assertLessEqual(set(port_spec.trunks or [port_spec.tag]), set(range(100, 200)))

    @settings(max_examples=150)
    @given(st.sampled_from(sorted(WANTED)), st.data())
    def test_damaged_selections_and_definitions_get_an_annotation_that_a_node_can_read(
        self, part, data
    ):
        wanted, harness = WANTED | {part: data.draw(damaged(WANTED[part]))}, Harness()
        offer_storage(harness)
        harness.restart()
        for name in ("storage", "bridge"):
            harness.kube.define(name, json.dumps(wanted[name]))
        with tempfile.TemporaryDirectory() as folder, self.assertLogs(level="INFO") as logs:
            node = Node(Path(folder), harness=harness)
            node.uids["a"] = harness.kube.add_pod(
                "a", "n1", samples.asking(json.dumps(wanted["selections"]))
            )
            harness.run()
            node.restart()
            self.assertEqual(node.uids["a"], vif_of(harness, "a")["pod"])
            try:
                node.call("ADD")
            except executable.CniError as refusal:
                self.assertIn("default/" if part != "selections" else "/", str(refusal))
                self.assertEqual({}, node.drivers.devices)
        self.assertEqual([], [record.exc_info for record in logs.records if record.exc_info])

    @settings(max_examples=40)
    @given(
        st.dictionaries(st.sampled_from(SERVICE_KEYS), ODD_TEXT, max_size=4),
        st.lists(ODD_TEXT, min_size=6, max_size=6),
    )
    def test_any_value_of_any_annotation_or_field_hurts_only_its_own_object(self, given, texts):
        harness, (subnet, warm, vif, mirror, address, source) = (
            Harness(services=True, policies=True),
            texts,
        )
        on_namespace = {"k8s-neutron.io/subnet": subnet, "k8s-neutron.io/warm-ports": warm}
        harness.kube.add("namespaces", "odd", annotations=on_namespace)
        on_pod = {"k8s-neutron.io/vif": vif, "kubernetes.io/config.mirror": mirror}
        for namespace in ("odd", "default"):
            harness.kube.add_pod("odd", annotations=on_pod, namespace=namespace)
        fields = {"loadBalancerIP": address, "loadBalancerSourceRanges": [source][: len(given) % 2]}
        add_service(
            harness,
            "odd",
            [address],
            addresses=["10.96.0.9"],
            annotations=given,
            type="LoadBalancer",
            **fields,
        )
        block = {"ipBlock": {"cidr": source, "except": [address]}}
        put_policy(
            harness,
            "odd",
            "odd",
            podSelector={},
            ingress=[{"from": [block], "ports": [{"port": vif}]}],
        )
        with self.assertLogs(level="INFO") as logs:
            (healthy,) = start_labelled_pods(harness, "healthy")
            add_service(harness, endpoints=[healthy], type="LoadBalancer")
            harness.run(LONG)
        self.assertEqual(({healthy}, 1), (members_of(harness), len(status_ingress(harness))))
        self.assertEqual([], [record.exc_info for record in logs.records if record.exc_info])
