import unittest

from k8s_neutron.cli import status
from k8s_neutron.cli.topology import sketch
from k8s_neutron.cli.uninstall import cloud, cluster
from tests.unit.cli.views import carry_out, plug_all, sleeper, snapshot_of
from tests.unit.harness import Harness
from tests.unit.harness.pods import run_pods
from tests.unit.harness.projects import BLUE, RED, add_namespace, marked_in, name_project
from tests.unit.harness.services import add_service


class TenantProjectCommandsTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(services=True, policies=True, tenants=True)
        for namespace, project in (("shop", "red"), ("bank", "blue")):
            add_namespace(harness, namespace, project)
            run_pods(harness, "a", namespace=namespace, seconds=15)
        plug_all(harness)

    def status(self):
        return status.report(snapshot_of(self.harness), "ctl").sections

    def uninstall(self):
        snapshot = snapshot_of(self.harness)
        steps = list(cloud.plan(snapshot.cloud, snapshot.settings, sleeper(self.harness)))
        carry_out([*cluster.plan(snapshot), *steps])
        return steps

    def test_status_names_a_disabled_project_and_a_namespace_that_waits_to_move(self):
        self.harness.cloud.disabled.add(BLUE)
        name_project(self.harness, "shop", None)
        self.harness.run(5)
        sections = self.status()
        rows = [
            (row["name"], row["namespaces"], bool(row["problem"])) for row in sections["projects"]
        ]
        self.assertEqual([("blue", ["bank"], True), ("red", ["shop"], False)], rows)
        waiting = [(row["object"], row["for"]) for row in sections["waiting"]]
        self.assertIn(("namespace/shop", "its project"), waiting)

    def test_topology_names_each_networks_project(self):
        drawn = {net.name: net.project for net in sketch.of(snapshot_of(self.harness)).networks}
        self.assertEqual(["red", "blue"], [drawn[f"k8s-neutron-ns-{n}"] for n in ("shop", "bank")])

    def test_uninstall_empties_each_project_and_spares_what_is_the_tenants(self):
        theirs = self.harness.cloud.add("security_group", name="theirs", project_id=RED)
        name_project(self.harness, "default", "red")
        add_service(self.harness)
        self.harness.run(30)
        self.assertIn("loadbalancer", dict(marked_in(self.harness, RED)))
        self.uninstall()
        self.assertEqual([], marked_in(self.harness, RED) + marked_in(self.harness, BLUE))
        self.assertIn(theirs, self.harness.cloud.all("security_group"))
