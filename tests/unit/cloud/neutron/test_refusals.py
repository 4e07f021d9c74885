"""Neutron's refusals and short lists must lead to the right result, and name the right cause."""

import unittest
from dataclasses import replace
from unittest import mock

from k8s_neutron.cloud import login
from k8s_neutron.cloud.limiter import Limiter
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.session import CloudError, Session
from k8s_neutron.config.cloud import CloudSettings
from k8s_neutron.runtime.outcome import BadSetting, Outage, Problem
from tests.fakes import http
from tests.fakes.neutron import PROJECT, FakeNeutron
from tests.unit import samples
from tests.unit.cli.bootstrap import test_bootstrap
from tests.unit.cli.views import snapshot_of
from tests.unit.harness import Harness
from tests.unit.harness.events import event_message
from tests.unit.harness.namespaces import choose_subnet

NO_SEGMENT = "Unable to create the network. No tenant network is available for allocation."


def page_as_for_the_service_role(cloud):
    """Neutron fills a page from all projects, hides others' rows, and links only a full page."""
    usual = cloud._page

    def page(kind, query, login):
        if kind not in ("security_group", "subnet"):
            return usual(kind, query, login)
        size, cloud.page = cloud.page, 10**6
        rows = usual(kind, query, login)[f"{kind}s"]
        cloud.page = size
        rows = [row for row in rows if query.get("project_id") in (None, row["project_id"])]
        seen = [row for row in rows[:size] if row["project_id"] == PROJECT or row.get("shared")]
        links = [
            {"rel": "next", "href": f"?marker={row['created_at']}"} for row in seen[size - 1 :]
        ]
        return {f"{kind}s": seen, f"{kind}s_links": links}

    cloud._page = page


class SearchByNameTest(unittest.TestCase):
    def test_our_group_is_found_behind_a_page_of_other_projects_namesakes(self):
        cloud = FakeNeutron()
        page_as_for_the_service_role(cloud)
        for number in range(cloud.page):
            cloud.add("security_group", name="default", project_id=f"other-{number}")
        ours = cloud.add("security_group", name="default")
        shared = cloud.add("security_group", name="theirs", project_id="other", shared=True)
        for group in (ours, shared):
            found = cloud.client.require("security_group", group["name"], "an option")
            self.assertEqual(group["id"], found["id"])

    def test_bootstrap_sees_an_overlap_behind_a_page_of_other_projects_subnets(self):
        cloud = FakeNeutron()
        page_as_for_the_service_role(cloud)
        for number in range(cloud.page):
            cloud.add("subnet", network_id=cloud.network["id"], project_id=f"other-{number}")
        public = cloud.add("network", name="public", **{"router:external": True})
        cloud.add("subnet", name="outside", network_id=public["id"], cidr="10.1.7.0/24")
        with self.assertRaisesRegex(BadSetting, "overlaps 10.1.7.0/24"):
            test_bootstrap.run(cloud, test_bootstrap.POOLS)


class CauseTest(unittest.TestCase):
    def setUp(self):
        samples.environment(self)
        self.limiter = Limiter(16, timeout=0)
        settings = CloudSettings(
            auth={"auth_type": "none"}, endpoint=http.serve(self, self.respond)
        )
        self.neutron = Neutron(Session(login.prepare(settings), self.limiter), "id", "demo")

    def respond(self, request):
        if "/quotas/" in request.path:
            groups, rules = {"used": 30, "limit": 200}, {"used": 99, "limit": 100}
            return 200, {"quota": {"security_group": groups, "security_group_rule": rules}}
        status, kind, message = self.error
        return status, {"NeutronError": {"type": kind, "message": message}}

    def refusal(self, kind, *error):
        self.error = error
        with self.assertRaises(Problem) as raised:
            self.neutron.create(kind)
        return raised.exception

    def test_the_quota_that_is_named_is_the_one_that_is_full(self):
        for resources, reason, words in (
            ("['security_group_rule']", "SecurityGroupRule", "99 of 100 .* --secgroup-rules N"),
            ("['security_group']", "SecurityGroup", "30 of 200 .* --secgroups N"),
            ("no list", "SecurityGroup", "30 of 200 .* --secgroups N"),
        ):
            message = f"Quota exceeded for resources: {resources}."
            refusal = self.refusal("security_group", 409, "OverQuota", message)
            self.assertEqual(f"{reason}QuotaExceeded", refusal.reason)
            self.assertRegex(str(refusal), words)

    def test_octavias_full_quota_is_named_in_the_command(self):
        for resource, flag in (("Load Balancer", "loadbalancer"), ("L7 Rule", "l7rule")):
            error = CloudError(403, "", f"Quota has been met for resources: {resource}.")
            octavia = Octavia(mock.Mock(**{"octavia.side_effect": error}), "demo")
            self.assertRaisesRegex(Problem, f"quota set --{flag} N demo$", octavia.providers)

    def test_a_lack_of_segments_is_no_overload(self):
        for _ in range(4):
            refusal = self.refusal("network", 503, "NoNetworkAvailable", NO_SEGMENT)
        self.assertEqual(
            ("NetworkSegmentsExhausted", 16), (refusal.reason, self.limiter.window.size)
        )
        self.assertNotIsInstance(refusal, Outage)
        self.assertIn("vni_ranges", str(refusal))

        self.assertIsInstance(self.refusal("network", 503, "ServiceUnavailable", "Busy."), Outage)
        self.assertEqual(8, self.limiter.window.size)

    def test_a_namespace_and_its_pod_are_told_of_the_lack_of_segments(self):
        def refuse(method, path):
            if (method, path) == ("POST", "networks"):
                raise CloudError(503, "NoNetworkAvailable", NO_SEGMENT)

        harness = Harness(routed=True)
        harness.cloud.before_request = refuse
        harness.kube.add("namespaces", "shop")
        harness.kube.add_pod("web", namespace="shop")
        harness.run(15)
        for kind, name in (("Namespace", "shop"), ("Pod", "web")):
            self.assertIn(
                "vni_ranges", event_message(harness, kind, name, "NetworkSegmentsExhausted")
            )


class DeletionByAMemberTest(unittest.TestCase):
    """Neutron 29 lets a member delete a port only if its device_owner is not compute:*."""

    def setUp(self):
        self.harness = Harness()
        self.cloud = self.harness.cloud
        self.harness.kube.add_pod("web")
        self.harness.run()
        (self.port,) = self.cloud.ports
        self.protected = "compute:"
        self.cloud.before_request = self.enforce_policy

    def enforce_policy(self, method, path):
        port = self.cloud.store["port"].get(path.removeprefix("ports/"))
        if method == "DELETE" and port and port["device_owner"].startswith(self.protected):
            raise CloudError(
                403, "PolicyNotAuthorized", "rule:delete_port is disallowed by policy."
            )

    def delete(self):
        snapshot_of(self.harness).cloud.binder.delete_if_exists(self.port["id"])

    def test_a_deleted_pods_port_goes(self):
        self.harness.kube.delete_pod("web")
        self.harness.run(10)
        self.assertEqual([], self.cloud.ports)

    def test_a_port_goes_after_a_crash_between_the_two_requests(self):
        def crash(method, path):
            if method == "PUT":
                raise Outage("NeutronUnavailable", "The reply is lost.")

        self.cloud.after_request = crash
        self.assertRaises(Outage, self.delete)
        self.cloud.after_request = lambda method, path: None
        self.harness.kube.delete_pod("web")
        self.harness.restart()
        self.harness.wait(minutes=2)
        self.assertEqual([], self.cloud.ports)

    def test_an_unused_port_of_kuryr_goes(self):
        self.port["device_owner"] = "compute:kuryr"
        self.delete()
        self.assertEqual([], self.cloud.ports)

    def test_a_port_that_a_vm_has_taken_meanwhile_is_left_as_it_is(self):
        self.port["device_owner"] = "compute:nova"
        before = dict(self.port)
        self.assertRaisesRegex(Problem, "compute:nova", self.delete)
        self.assertEqual([before], self.cloud.ports)

    def test_a_policy_that_forbids_every_deletion_is_named(self):
        self.protected = ""
        self.assertRaisesRegex(Problem, "delete_port.*docs/openstack.md", self.delete)


class RefusedPortTest(unittest.TestCase):
    def test_a_refusal_does_not_read_the_topology_again(self):
        harness = Harness(routed=True)
        choose_subnet(harness, "default", "pods")
        harness.run(5)
        subnet = harness.cloud.subnet["id"]
        for number, error in enumerate(
            (
                CloudError(409, "IpAddressAlreadyAllocated", f"It is taken in subnet {subnet}."),
                CloudError(400, "InvalidIpForSubnet", "It is not valid for the subnet."),
                CloudError(404, "SecurityGroupNotFound", "The group of some policy has gone."),
            )
        ):

            def refuse(method, path, error=error):
                if (method, path) == ("POST", "ports"):
                    raise error

            harness.cloud.before_request = refuse
            harness.cloud.requests.clear()
            harness.kube.add_pod(f"web{number}")
            harness.run(1)
            self.assertEqual(
                str(error), event_message(harness, "Pod", f"web{number}", "NeutronRefused")
            )
            self.assertEqual([], [path for _, path in harness.cloud.requests if path != "ports"])

    def test_what_was_made_anew_under_its_name_is_found_without_a_resync(self):
        for kinds in (["security_group"], ["subnet"], ["network", "subnet"]):
            harness = Harness()
            cloud = harness.cloud
            cloud.add("security_group", name="web")
            harness.pod_settings = replace(harness.pod_settings, security_groups=["web"])
            harness.restart()
            harness.kube.add_pod("first")
            harness.run()
            for kind in kinds:
                _, old = cloud.store[kind].popitem()
                home = {"network_id": cloud.all("network")[0]["id"]} if kind == "subnet" else {}
                new = cloud.add(kind, name=old["name"], mtu=1442, **home)
            harness.kube.add_pod("web")
            harness.run(5)
            (port,) = cloud.all("port", name="default/web")
            self.assertIn(new["id"], str(port))

    def test_a_subnet_that_was_made_anew_on_another_network_is_found(self):
        def refuse_once(method, path):
            if (method, path) == ("POST", "ports"):
                cloud.before_request = lambda method, path: None
                raise CloudError(400, "InvalidInput", "IP allocation requires subnets for network.")

        harness = Harness()
        cloud = harness.cloud
        cloud.store["subnet"].clear()
        network = cloud.add("network", name="new", mtu=1442)
        cloud.add("subnet", name="pods", network_id=network["id"])
        cloud.before_request = refuse_once
        harness.kube.add_pod("web")
        harness.run(5)
        self.assertEqual([network["id"]], [port["network_id"] for port in cloud.ports])
