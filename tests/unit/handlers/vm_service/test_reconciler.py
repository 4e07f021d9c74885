import unittest

from k8s_neutron.cli.uninstall import cluster as cluster_removal
from k8s_neutron.kube.service import service_path
from k8s_neutron.runtime.outcome import Outage
from tests.unit.cli.views import carry_out, snapshot_of
from tests.unit.harness import Harness
from tests.unit.harness.events import service_event
from tests.unit.harness.grants import add_subnet, delete_grant, put_grant
from tests.unit.harness.projects import BLUE, RED, add_namespace
from tests.unit.harness.security_groups import add_group
from tests.unit.harness.services import (
    LONG,
    change_service,
    delete_service,
    members_of,
    service_manifest,
    set_endpoints,
)
from tests.unit.harness.vms import add_vm, port_at

GROUP, TAG = "k8s-neutron.io/backend-group", "k8s-neutron.io/backend-tag"
A_POLL = 6


def put_service(harness, annotations, name="web", namespace="default", seconds=A_POLL, **more):
    service = service_manifest(name, annotations=annotations, **more)
    service["metadata"]["namespace"] = namespace
    harness.kube.put(service_path(namespace, name), service)
    harness.run(seconds)


def slices(harness, name="web"):
    found = (body for path, body in harness.kube.objects.items() if "/endpointslices/" in path)
    return [each for each in found if each["metadata"]["name"].startswith(f"{name}-vms-")]


def endpoints(harness, name="web"):
    """Return by address whether each endpoint is ready."""
    listed = (endpoint for each in slices(harness, name) for endpoint in each["endpoints"])
    return {endpoint["addresses"][0]: endpoint["conditions"]["ready"] for endpoint in listed}


class ServiceOfVmsTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(routed=True)
        harness.cloud.page = 500
        self.group = add_group(harness, "db")
        self.vm, self.stranger = add_vm(harness, self.group), add_vm(harness, tags=["primary"])
        put_grant(harness, securityGroups=["db"])

    def test_the_slice_follows_the_members_and_their_state(self):
        harness = self.harness
        put_service(harness, {GROUP: "db"})
        self.assertEqual({self.vm: True}, endpoints(harness))
        second = add_vm(harness, self.group)
        port_at(harness, self.vm)["status"] = "DOWN"
        harness.run(A_POLL)
        self.assertEqual({self.vm: False, second: True}, endpoints(harness))
        for address in (self.vm, second):
            harness.cloud.delete("port", port_at(harness, address))
        harness.run(A_POLL)
        self.assertEqual([], slices(harness))

    def test_a_tag_chooses_only_among_the_members_of_offered_groups(self):
        tagged = add_vm(self.harness, self.group, tags=["primary"])
        put_service(self.harness, {TAG: "primary"})
        put_service(self.harness, {TAG: "primary", GROUP: self.group}, "both")
        self.assertEqual({tagged: True}, endpoints(self.harness))
        self.assertEqual({tagged: True}, endpoints(self.harness, "both"))
        delete_grant(self.harness)
        self.assertEqual([], slices(self.harness) + slices(self.harness, "both"))
        self.assertIn("has none", service_event(self.harness, "NotOffered"))
        self.assertIn("not on offer", service_event(self.harness, "NotOffered", "both"))

    def test_another_projects_address_counts_only_on_a_subnet_that_the_cluster_routes(self):
        harness, subnet = self.harness, add_subnet(self.harness)
        add_vm(harness, self.group, project_id="other", network_id=subnet["network_id"])
        put_service(harness, {GROUP: "db"})
        self.assertEqual({self.vm}, set(endpoints(harness)))
        self.assertIn("does not route", service_event(harness, "SubnetNotRouted"))
        harness.cloud.add_router_interface(harness.router, subnet_id=subnet["id"])
        harness.resync()
        self.assertEqual({self.vm, "10.40.0.2"}, set(endpoints(harness)))

    def test_a_restart_and_an_outage_leave_the_slice_alone(self):
        harness = self.harness
        put_service(harness, {GROUP: "db"})
        before = slices(harness)

        def fail(method, path):
            raise Outage("NeutronUnavailable", "It is down.")

        harness.restart()
        harness.cloud.before_request = fail
        harness.run(20)
        harness.cloud.before_request = lambda method, path: None
        harness.wait(1)
        self.assertEqual(before, slices(harness))

    def test_an_edited_or_deleted_slice_is_restored(self):
        harness = self.harness
        put_service(harness, {GROUP: "db"})
        (path,) = (path for path in harness.kube.objects if "/endpointslices/" in path)
        for damage in (
            lambda: harness.kube.patch(path, {"endpoints": []}),
            lambda: harness.kube.delete(path),
        ):
            damage()
            harness.run()
            self.assertEqual({self.vm: True}, endpoints(harness))

    def test_the_slice_and_the_polling_end_with_the_annotation_and_other_slices_stay(self):
        harness = self.harness
        put_service(harness, {GROUP: "db"})
        set_endpoints(harness, "web", ["10.0.9.9"])
        change_service(harness, annotations={GROUP: None})
        harness.run(A_POLL)
        names = [path.split("/")[-1] for path in harness.kube.objects if "/endpointslices/" in path]
        self.assertEqual(["web"], names)
        harness.cloud.requests.clear()
        harness.run(A_POLL)
        self.assertEqual([], harness.cloud.requests)

    def test_a_new_controller_deletes_the_slice_of_a_deleted_service(self):
        put_service(self.harness, {GROUP: "db"})
        delete_service(self.harness)
        self.harness.restart()
        self.harness.run()
        self.assertEqual([], slices(self.harness))

    def test_uninstall_deletes_the_slices(self):
        put_service(self.harness, {GROUP: "db"})
        carry_out(list(cluster_removal.plan(snapshot_of(self.harness))))
        self.assertEqual([], slices(self.harness))

    def test_bad_input_gets_an_event(self):
        harness = self.harness
        put_service(harness, {TAG: "a,b"})
        self.assertIn("without a comma", service_event(harness, "AnnotationInvalid"))
        put_service(harness, {GROUP: "db"}, "named")
        ports = [
            {"name": "a", "port": 80, "targetPort": "sql"},
            {"name": "b", "port": 81, "targetPort": 9},
        ]
        change_service(harness, "named", ports=ports)
        harness.run()
        self.assertIn("a number", service_event(harness, "FieldNotHonoured", "named"))
        self.assertEqual([9], [port["port"] for port in slices(harness, "named")[0]["ports"]])


class LoadBalancerTest(unittest.TestCase):
    def test_the_vms_become_members(self):
        harness = Harness(services=True)
        vm = add_vm(harness, add_group(harness, "db"))
        put_grant(harness, securityGroups=["db"])
        put_service(harness, {GROUP: "db"}, seconds=LONG)
        self.assertEqual({vm}, members_of(harness))


class TenantProjectTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(routed=True, tenants=True)
        self.vm = add_vm(
            harness, add_group(harness, "db", project_id=RED), project_id=RED, tags=["db"]
        )
        add_vm(harness, project_id=BLUE, tags=["db"])
        add_namespace(harness, "shop", "red")
        harness.run(10)
        harness.resync()

    def test_a_tag_finds_the_ports_of_the_namespaces_project_alone(self):
        put_service(self.harness, {TAG: "db"}, namespace="shop")
        self.assertEqual({self.vm: True}, endpoints(self.harness))

    def test_a_start_while_the_project_refuses_the_login_keeps_the_slice(self):
        put_service(self.harness, {GROUP: "db"}, namespace="shop")
        self.harness.cloud.disabled.add(RED)
        self.harness.restart()
        self.harness.run(A_POLL)
        self.assertEqual({self.vm: True}, endpoints(self.harness))
