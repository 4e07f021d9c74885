"""Names that scripts and dashboards rely on, which a rename in the code must not change."""

import dataclasses
import json
import unittest

from k8s_neutron.cli import show, status
from k8s_neutron.cli.topology import sketch
from k8s_neutron.cli.trace import question
from tests.unit.cli.views import plug_all, snapshot_of
from tests.unit.harness import Harness
from tests.unit.harness.pods import add_labelled_pod, start_labelled_pods
from tests.unit.harness.policies import admitting, put_policy
from tests.unit.harness.services import add_service

HANDLERS = """
    pod arrival label wish warm namespace node service ingress policy policy-port port-report
    node-access open-port service-table grant share project peer-group vm-service revision-tag
"""


def keys_of(document, prefix=""):
    """Return the path of every key in a JSON document."""
    if isinstance(document, list):
        return {key for item in document for key in keys_of(item, prefix)}
    if not isinstance(document, dict):
        return set()
    inner = (keys_of(value, f"{prefix}{key}.") for key, value in document.items())
    return {prefix + key for key in document}.union(*inner)


class PublicNamesTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(services=True, policies=True)
        address, _ = start_labelled_pods(harness, "web", "db")
        add_service(harness, "web", [address], type="LoadBalancer")
        put_policy(harness, "db", **admitting("db", "web"))
        harness.run(30)
        plug_all(harness)

    def assert_has_keys(self, text, top, **rows):
        promised = {f"{name}.{key}" for name, keys in rows.items() for key in keys.split()}
        self.assertEqual(set(), promised.union(top.split()) - keys_of(json.loads(text)))

    def test_the_handler_labels_of_the_metrics(self):
        self.assertEqual(
            {*HANDLERS.split(), "policy-status", "vm-port", "drop-log"},
            set(self.harness.controllers),
        )

    def test_the_keys_of_status(self):
        add_labelled_pod(self.harness, "late")
        self.harness.cloud.quotas["port"] = 500
        self.assert_has_keys(
            status.report(snapshot_of(self.harness), "ctl").as_json(),
            "summary leader leader_waits_for_cloud held_orphans warm_pools warnings unreadable",
            nodes="name host port addresses pods warm_ports",
            subnet_pools="name ranges subnets limit",
            quotas="resource used limit",
            waiting="object for why",
        )

    def test_the_keys_of_show(self):
        self.assert_has_keys(
            show.of_text(snapshot_of(self.harness), "10.96.0.5").as_json(),
            "summary",
            objects="kind name uid",
            resources="kind id name ours status details",
        )

    def test_the_keys_of_trace(self):
        asked = question.Question("pod/default/web", "pod/default/db:80", None, None, "default")
        self.assert_has_keys(
            question.report(snapshot_of(self.harness), asked).as_json(),
            "summary verdict protocol port differences",
            hops="branch step at verdict why",
        )

    def test_the_keys_of_topology(self):
        tenants = "kind name id addresses host floating_ips status".split()
        self.assert_has_keys(
            json.dumps(dataclasses.asdict(sketch.of(snapshot_of(self.harness)))),
            " ".join(f"networks.tenants.{key}" for key in tenants),
            routers="name id external_network external_addresses",
            networks="name id ranges router warm_ports",
        )
