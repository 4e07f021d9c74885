import unittest

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.config.namespaces import NamespaceSettings
from k8s_neutron.kube.cluster import CONFIG_MAPS
from tests.fakes.neutron import PROJECT
from tests.unit.harness import Harness
from tests.unit.harness.events import event_message, pod_event, service_event
from tests.unit.harness.namespaces import delete_namespace, networks_of, routed_addresses
from tests.unit.harness.pods import port_of, report_address, run_pods, vif_of
from tests.unit.harness.projects import BLUE, RED, add_namespace, marked_in, name_project
from tests.unit.harness.requests import neutron_writes
from tests.unit.harness.services import add_service, members_of, status_ingress
from tests.unit.policy.random_cluster import OPERATORS

KURYR = "openstack.org/kuryr-project"
RECORDS = f"{CONFIG_MAPS}/k8s-neutron-projects"


class ProjectMoverTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True, policies=True, port_pools=True, tenants=True)

    def project_of(self, pod, namespace="shop"):
        run_pods(self.harness, pod, namespace=namespace, seconds=15)
        port = port_of(self.harness, pod, namespace)
        return port and port["project_id"]

    def event(self, reason, namespace="shop"):
        return event_message(self.harness, "Namespace", namespace, reason) or ""

    def test_a_project_is_named_by_its_name_in_any_case_or_by_its_id(self):
        for number, text in enumerate(("red", " Red\n", RED, "ours")):
            add_namespace(self.harness, f"ns{number}", text)
        found = [self.project_of("a", f"ns{number}") for number in range(4)]
        self.assertEqual([RED, RED, RED, PROJECT], found)

    def test_the_network_is_routed_and_goes_with_its_namespace_as_does_the_record(self):
        harness = self.harness
        uid = add_namespace(harness, "shop", "red")
        self.project_of("a")
        (network,) = networks_of(harness, uid)
        gateways = {s["gateway_ip"] for s in harness.cloud.all("subnet", network_id=network["id"])}
        self.assertEqual((RED, 2), (network["project_id"], len(gateways)))
        self.assertLessEqual(gateways, routed_addresses(harness))
        delete_namespace(harness, "shop")
        harness.wait(minutes=2)
        self.assertEqual(([], {}), (marked_in(harness, RED), harness.kube.objects[RECORDS]["data"]))

    def test_pods_wait_for_a_project_that_is_not_on_offer_to_their_namespace(self):
        harness = self.harness
        harness.namespace_settings = NamespaceSettings([("shop", "red"), ("bank", "blue")])
        harness.restart()
        uid = add_namespace(harness, "shop", "blue")
        self.assertIsNone(self.project_of("a"))
        self.assertIn("Choose from: red;", pod_event(harness, "a", "ProjectNotOffered"))
        self.assertEqual(([], []), (networks_of(harness, uid), marked_in(harness, BLUE)))
        name_project(harness, "shop", "red")
        harness.run(15)
        self.assertEqual(RED, port_of(harness, "a", "shop")["project_id"])

    def test_a_withdrawn_offer_stops_new_pods_and_leaves_the_others(self):
        harness = self.harness
        add_namespace(harness, "shop", "red")
        self.project_of("a")
        harness.namespace_settings = NamespaceSettings()
        harness.restart()
        self.assertIsNone(self.project_of("b"))
        self.assertIn("not on offer", self.event("ProjectNotOffered"))
        self.assertEqual(RED, port_of(harness, "a", "shop")["project_id"])

    def test_kuryrs_annotation_counts_only_if_its_project_is_on_offer(self):
        for name, text in (("shop", BLUE), ("bank", "0" * 32)):
            self.harness.kube.add("namespaces", name, annotations={KURYR: text})
        self.assertEqual((BLUE, PROJECT), (self.project_of("a"), self.project_of("a", "bank")))
        self.assertIn("is ignored", self.event("ProjectNotOffered", "bank"))

    def test_a_missing_role_is_named(self):
        self.harness.logins.roles = {"member"}
        add_namespace(self.harness, "shop", "red")
        self.assertIsNone(self.project_of("a"))
        self.assertIn(f"--project {RED} service", self.event("ProjectUnavailable"))

    def test_pod_groups_that_admit_only_their_members_rule_out_other_projects(self):
        self.harness = Harness(routed=True, policies={"operator": OPERATORS[3]}, tenants=True)
        add_namespace(self.harness, "shop", "red")
        self.assertIsNone(self.project_of("a"))
        self.assertIn("Add a rule for each range", self.event("ProjectUnavailable"))

    def test_a_namespace_moves_only_once_its_pods_are_gone(self):
        harness = self.harness
        uid = add_namespace(harness, "shop", "red")
        self.project_of("a")
        before = vif_of(harness, "a", "shop")
        name_project(harness, "shop", "blue")
        self.assertEqual(RED, self.project_of("b"))
        self.assertIn("stays in the project red", self.event("ProjectChangePending"))
        self.assertEqual(before, vif_of(harness, "a", "shop"))
        for name in "ab":
            harness.kube.delete_pod(name, "shop")
        harness.wait(minutes=2)
        self.assertEqual([BLUE], [network["project_id"] for network in networks_of(harness, uid)])
        self.assertEqual((BLUE, []), (self.project_of("c"), marked_in(harness, RED)))

    def test_load_balancers_follow_unless_one_has_an_external_address(self):
        harness = self.harness
        for number in range(12):  # These are enough orphans for a halt of garbage collection.
            add_service(harness, f"s{number}", addresses=[f"10.96.1.{number}"])
        add_service(harness, type="LoadBalancer")
        harness.wait(minutes=1)
        address = status_ingress(harness)
        name_project(harness, "default", "red")
        harness.wait(minutes=1)
        self.assertIn("the Service web", self.event("ProjectChangePending", "default"))
        self.assertEqual(address, status_ingress(harness))
        harness.kube.patch(
            "/api/v1/namespaces/default/services/web", {"spec": {"type": "ClusterIP"}}
        )
        harness.wait(minutes=4)
        self.assertEqual(
            [RED] * 13, [each["project_id"] for each in harness.octavia.load_balancers]
        )
        self.assertEqual({"10.0.0.7"}, members_of(harness))

    def test_a_service_names_the_policy_rule_if_octavia_cannot_see_its_subnet(self):
        def refuse(method, path):
            if method == "POST":
                raise CloudError(400, "", "Octavia answers 400: Subnet 17bcfcff not found.")

        self.harness.octavia.before_request = refuse
        name_project(self.harness, "default", "red")
        add_service(self.harness)
        self.harness.run(30)
        said = service_event(self.harness, "ProjectUnavailable")
        self.assertIn("print-file k8s-neutron-projects.yaml", said)

    def test_a_restart_writes_nothing_even_if_the_records_are_lost(self):
        harness = self.harness
        add_namespace(harness, "shop", "red")
        self.project_of("a")
        report_address(harness, "a", "shop")
        harness.wait(minutes=1)
        port, writes = port_of(harness, "a", "shop"), len(neutron_writes(harness))
        harness.restart()
        harness.wait(minutes=1)
        self.assertEqual([], neutron_writes(harness)[writes:])
        harness.kube.delete(RECORDS)
        harness.restart()
        harness.wait(minutes=2)
        self.assertEqual([port], harness.cloud.all("port", name="shop/a"))
        self.assertIn(RED, str(harness.kube.objects[RECORDS]))
