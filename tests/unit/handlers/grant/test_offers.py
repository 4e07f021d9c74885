import json
import unittest
from ipaddress import ip_network

from k8s_neutron.config.namespaces import NamespaceSettings
from k8s_neutron.controller.namespace_offers import NamespaceOffers
from k8s_neutron.kube.client import KubeError
from k8s_neutron.kube.cluster import CONFIG_MAPS
from tests.unit.harness import Harness
from tests.unit.harness.events import event_message, pod_event, service_event
from tests.unit.harness.grants import (
    add_subnet,
    delete_grant,
    grant_path,
    put_grant,
    verdict_of,
    withdrawal_event,
)
from tests.unit.harness.pod_annotations import (
    FLOATING,
    GROUPS,
    IP,
    floating_ip_of,
    run_annotated_pod,
)
from tests.unit.harness.pods import port_of, report_address, start_pod, vif_of
from tests.unit.harness.security_groups import add_group
from tests.unit.harness.services import add_service, status_ingress
from tests.unit.samples import ON_BRIDGE, ON_STORAGE, asking

RECORD = f"{CONFIG_MAPS}/k8s-neutron-grants"


def projects(harness):
    return harness.context.offers.named("default").projects


def refuse_grants(harness, status):
    def refuse(method, path, query):
        if "networkgrants" in path:
            raise KubeError(status, "refused")

    harness.kube.before_request = refuse if status else lambda *_: None


class VersionsTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness()

    def test_the_file_grants_and_further_offers_add_up(self):
        harness = self.harness
        harness.namespace_settings = NamespaceSettings(
            [("*", "a"), ("other", "x")], [("default", "auto")]
        )
        harness.restart()
        put_grant(harness, "one", projects=["b"], egressIPs=["203.0.113.7"])
        put_grant(harness, "two", namespaces=["*"], projects=["c", "a"])
        put_grant(harness, "three", namespaces=["other"], projects=["y"])
        harness.context.offers.set_of_projects({"default": NamespaceOffers(projects=("d",))})
        self.assertEqual(("a", "b", "c", "d"), projects(harness))
        self.assertEqual(
            ("auto", "203.0.113.7"), harness.context.offers.named("default").egress_ips
        )
        statuses = [harness.kube.objects[grant_path(name)]["status"] for name in ("two", "three")]
        self.assertEqual([2, 0], [status["namespaces"] for status in statuses])

    def test_a_bad_edit_changes_nothing_even_after_a_restart(self):
        harness = self.harness
        put_grant(harness, projects=["good"])
        for mistake in ({"addresses": ["10.0.0.1/24"]}, {"securityGroups": ["typo"]}):
            put_grant(harness, projects=["bad"], **mistake)
            harness.restart()
            harness.run()
            self.assertEqual(("good",), projects(harness))
            words = f"The last good version stays in force. spec.{next(iter(mistake))}"
            self.assertIn(words, verdict_of(harness))
        self.assertTrue(event_message(harness, "NetworkGrant", "team", "GrantRefused"))

    def test_a_deletion_while_no_controller_ran_holds_before_any_work(self):
        put_grant(self.harness, projects=["good"])
        delete_grant(self.harness, seconds=0)
        self.harness.restart()
        self.assertEqual((), projects(self.harness))

    def test_the_kind_and_the_right_to_it_may_come_later(self):
        for status in (403, 404):
            harness = Harness(start=False)
            refuse_grants(harness, status)
            harness.restart()
            start_pod(harness, "a")
            self.assertEqual([None], list({each.last_error for each in harness.context.informers}))
            self.assertNotIn(RECORD, harness.kube.objects)
            refuse_grants(harness, None)
            put_grant(harness, projects=["good"])
            self.assertEqual(("good",), projects(harness))

    def test_a_refused_list_withdraws_nothing_but_the_end_of_the_kind_does(self):
        harness = self.harness
        put_grant(harness, projects=["good"])
        refuse_grants(harness, 403)
        harness.restart()
        harness.run()
        self.assertEqual(("good",), projects(harness))
        refuse_grants(harness, 404)
        harness.run()
        self.assertEqual((), projects(harness))

    def test_a_deleted_or_garbled_record_is_written_again(self):
        harness = self.harness
        put_grant(harness, projects=["good"])
        data = harness.kube.objects[RECORD]["data"]
        harness.kube.delete(RECORD)
        harness.resync()
        self.assertEqual(data, harness.kube.objects[RECORD]["data"])
        harness.kube.patch(RECORD, {"data": {"v1.json": "[1"}})
        harness.restart()
        harness.run()
        self.assertEqual(data, harness.kube.objects[RECORD]["data"])

    def test_a_grant_past_the_size_limit_is_refused_alone(self):
        harness = self.harness
        put_grant(harness, "huge", projects=[f"{number:0255}" for number in range(2100)])
        put_grant(harness, projects=["good"])
        self.assertIn("512 KiB", verdict_of(harness, "huge"))
        self.assertEqual(("good",), projects(harness))

    def test_a_group_that_disappears_costs_only_itself(self):
        harness = self.harness
        group = add_group(harness, "clients")
        put_grant(harness, securityGroups=["clients"], projects=["good"])
        del harness.cloud.store["security_group"][group]
        harness.resync()
        self.assertRegex(verdict_of(harness), "^Incomplete: .*clients")
        self.assertEqual(("good",), projects(harness))


class WithdrawalTest(unittest.TestCase):
    def test_a_pod_keeps_its_address(self):
        harness = Harness()
        run_annotated_pod(harness, "a", {IP: "10.0.0.50"}, seconds=60)
        self.assertIsNone(port_of(harness, "a"))
        put_grant(harness, addresses=["10.0.0.48/28"])
        report_address(harness, "a")
        delete_grant(harness)
        run_annotated_pod(harness, "b", {IP: "10.0.0.51"})
        self.assertEqual((True, None), (bool(port_of(harness, "a")), port_of(harness, "b")))
        self.assertIn("the address 10.0.0.50 (pod a)", withdrawal_event(harness))

    def test_a_pod_leaves_the_group(self):
        harness = Harness(policies=True)
        group = add_group(harness, "clients")
        run_annotated_pod(harness, "a", {GROUPS: "clients"}, seconds=60)
        put_grant(harness, securityGroups=["clients"])
        report_address(harness, "a")
        self.assertIn(group, port_of(harness, "a")["security_groups"])
        delete_grant(harness, seconds=0)
        harness.restart()
        harness.run(5)
        self.assertNotIn(group, port_of(harness, "a")["security_groups"])
        self.assertIn("not on offer", pod_event(harness, "a", "NotOffered"))
        harness.wait(minutes=2)
        record = json.loads(harness.kube.objects[RECORD]["data"]["v1.json"])
        self.assertEqual([], record["withdrawn"]["groups"])

    def test_a_pod_loses_its_floating_ip_with_the_right_to_one(self):
        harness = Harness(services=True, policies=True)
        group = add_group(harness, "public")
        put_grant(harness, podFloatingIPs=True, floatingSecurityGroups=["public"])
        run_annotated_pod(harness, "a", {FLOATING: "auto"})
        report_address(harness, "a")
        self.assertTrue(floating_ip_of(harness, "a"))
        self.assertIn(group, port_of(harness, "a")["security_groups"])
        delete_grant(harness)
        self.assertIsNone(floating_ip_of(harness, "a"))

    def test_a_service_keeps_its_floating_ip_and_no_other_gets_one(self):
        harness = Harness(services=True)
        first, second = (
            harness.cloud.add("floatingip", floating_network_id=harness.public_network)[
                "floating_ip_address"
            ]
            for _ in range(2)
        )
        put_grant(harness, floatingIPs=["203.0.113.0/24"])
        add_service(harness, type="LoadBalancer", loadBalancerIP=first)
        harness.run(30)
        delete_grant(harness)
        add_service(
            harness, "new", addresses=["10.96.0.6"], type="LoadBalancer", loadBalancerIP=second
        )
        harness.restart()
        harness.wait(minutes=2)
        self.assertEqual([first], [entry["ip"] for entry in status_ingress(harness)])
        self.assertIn("not on offer", service_event(harness, "AddressUnavailable", "new"))
        self.assertIn(f"the floating IP {first} (Service web).", withdrawal_event(harness))

    def test_a_grant_reserves_an_address_that_the_file_leaves_open(self):
        harness = Harness(services={"offered": [ip_network("203.0.113.0/24")]})
        put_grant(harness, namespaces=["shop"], floatingIPs=["203.0.113.7"])
        allows = harness.context.offers.allows_floating_ip
        asked = [("shop", 7), ("default", 7), ("default", 8)]
        self.assertEqual([True, False, True], [allows(n, f"203.0.113.{i}") for n, i in asked])

    def test_a_lost_extra_port_is_restored_on_its_own_subnet_beside_anothers_with_that_range(self):
        harness = Harness(routed=True)
        ours = add_subnet(harness, "storage", "10.30.0.0/24")
        add_subnet(harness, "theirs", "10.30.0.0/24")
        put_grant(harness, extraSubnets=["storage"])
        put_grant(harness, "other", namespaces=["other"], extraSubnets=["theirs"])
        harness.kube.define("storage", ON_STORAGE)
        harness.kube.add_pod("a", annotations=asking("storage"))
        harness.run(10)
        report_address(harness, "a")
        del harness.cloud.store["port"][port_of(harness, "a/net1")["id"]]
        harness.wait(minutes=1)
        self.assertEqual(ours["network_id"], port_of(harness, "a/net1")["network_id"])

    def test_extra_interfaces_stay(self):
        harness = Harness(routed=True)
        network = harness.cloud.add("network", name="storage-net")["id"]
        harness.cloud.add("subnet", name="storage", network_id=network, cidr="10.30.0.0/24")
        harness.kube.define("storage", ON_STORAGE)
        harness.kube.define("bridge", ON_BRIDGE)
        bridges = [{"name": "br1", "vlans": [100, "200-299"]}, {"name": "br2", "vlans": ["all"]}]
        put_grant(harness, extraSubnets=["storage-net"], macAddresses=["02:AA"], bridges=bridges)
        asked = [{"name": "storage", "mac": "02:aa:00:00:00:01"}, {"name": "bridge"}]
        harness.kube.add_pod("a", annotations=asking(json.dumps(asked)))
        harness.run(10)
        report_address(harness, "a")
        before = vif_of(harness, "a")
        self.assertEqual(["br1:100", "br1:200-299"], before["extras"][1]["granted_vlans"])
        put_grant(harness, bridges=[{"name": "br1", "vlans": ["150-300"]}])
        harness.wait(minutes=1)
        self.assertEqual(before, vif_of(harness, "a"))
        things = "the MAC address 02:aa:00:00:00:01", "the VLANs br1:100", "the subnet storage"
        self.assertIn("; ".join(f"{thing} (pod a)" for thing in things), withdrawal_event(harness))
