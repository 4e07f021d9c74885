"""The controller logs drops at just the requested ports, opens nothing, and leaves nothing."""

import unittest
from dataclasses import replace

from k8s_neutron.handlers.app import ControllerApp
from k8s_neutron.kube import drops_map
from k8s_neutron.kube.cluster import put_config_map
from tests.unit.harness.drops import REQUEST, harness_with_logging, made_for_drops, put_request
from tests.unit.harness.faults import each_write_fails
from tests.unit.harness.pods import add_labelled_pod, pod_addresses, port_of, run_pods
from tests.unit.harness.policies import put_policy
from tests.unit.harness.projects import RED, add_namespace

CLOSED = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}


def cluster_with_pods():
    harness = harness_with_logging()
    harness.kube.add("namespaces", "other")
    for name, namespace, node in (
        ("a", "default", "n1"),
        ("b", "default", "n1"),
        ("far", "default", "n2"),
        ("c", "other", "n1"),
    ):
        add_labelled_pod(harness, name, namespace=namespace, node=node)
    put_policy(harness, "closed", **CLOSED | {"podSelector": {"matchLabels": {"app": "a"}}})
    harness.run(10)
    return harness


def groups_of_ports(harness):
    return {port["name"]: set(port["security_groups"]) for port in harness.cloud.ports}


class DropLogTest(unittest.TestCase):
    def setUp(self):
        self.harness = cluster_with_pods()
        self.cloud = self.harness.cloud
        self.before = groups_of_ports(self.harness)

    def assert_all_is_off(self):
        self.assertEqual([], made_for_drops(self.harness))
        self.assertEqual(self.before, groups_of_ports(self.harness))

    def test_only_the_namespaces_pods_on_the_node_are_logged_until_the_request_goes(self):
        answer = put_request(self.harness)
        self.assertEqual({"default/a", "default/b"}, self.cloud.logged_ports())
        macs = {port_of(self.harness, name)["mac_address"] for name in "ab"}
        self.assertEqual(macs, {port.mac for port in answer.ports})
        self.assertIsNone(put_request(self.harness, None))
        self.assert_all_is_off()

    def test_a_new_request_for_one_pod_replaces_the_last(self):
        put_request(self.harness)
        put_request(self.harness, replace(REQUEST, id="f" * 16, pod="b"))
        self.assertEqual({"default/b"}, self.cloud.logged_ports())
        self.assertEqual(2, len(made_for_drops(self.harness)))

    def test_no_port_ever_has_the_group_while_that_has_a_rule(self):
        def check(method, path):
            for group in self.cloud.all("security_group", name="k8s-neutron-drops"):
                is_used = any(group["id"] in port["security_groups"] for port in self.cloud.ports)
                opened.append(is_used and bool(group["security_group_rules"]))

        opened = []
        self.cloud.after_request = check
        put_request(self.harness)
        self.assertEqual({False}, set(opened))
        group, _ = made_for_drops(self.harness)
        rule = {"direction": "ingress", "ethertype": "IPv4", "security_group_id": group["id"]}
        self.cloud.add("security_group_rule", **rule)
        self.harness.run(11)
        self.assertEqual([], group["security_group_rules"])

    def test_logging_follows_new_pods_and_outlasts_new_policies_and_a_restart(self):
        put_request(self.harness)
        put_policy(self.harness, "all", **CLOSED)
        run_pods(self.harness, "new", seconds=4)
        logged = {"default/a", "default/b", "default/new"}
        self.assertEqual(logged, self.cloud.logged_ports())
        self.assertEqual(3, len(drops_map.read(self.harness.kube).answer.ports))
        self.harness.run(15)  # The new pod's port gets its tags.
        self.cloud.requests.clear()
        self.harness.restart()
        self.harness.resync()
        self.harness.run(20)
        self.assertEqual(logged, self.cloud.logged_ports())
        self.assertEqual({"GET"}, {method for method, _ in self.cloud.requests})

    def test_a_request_that_nobody_renews_expires(self):
        for renewals in range(3):
            put_request(self.harness, replace(REQUEST, renewals=renewals))
            self.harness.run(45)
            self.assertTrue(self.cloud.logged_ports())
        self.harness.run(25)
        self.assert_all_is_off()
        self.assertEqual((None, None), drops_map.read(self.harness.kube)[:2])

    def test_gc_lists_what_a_dead_controller_has_left_and_the_next_one_deletes_it(self):
        def orphans():
            apis = harness.kube, self.cloud.client, harness.octavia.client
            observer = ControllerApp(*apis, harness.settings, harness.clock, is_observer=True)
            return {orphan.id for orphan in observer.unneeded_resources()[0]}

        harness = self.harness
        put_request(harness)
        self.assertEqual(set(), orphans())
        drops_map.replace_request(harness.kube, drops_map.read(harness.kube), None)
        self.assertEqual({each["id"] for each in made_for_drops(harness)}, orphans())
        harness.restart()
        harness.run(3)
        self.assert_all_is_off()

    def test_what_the_cloud_lacks_is_named_and_nothing_stays(self):
        for number, (lack, fix) in enumerate(
            (
                ({"may_read_logs": False}, "k8s-neutron-drops.yaml"),
                ({"may_create_logs": False}, "k8s-neutron-drops.yaml"),
                ({"quotas": {"security_group": 1}}, "openstack quota set --secgroups"),
                ({"extensions": ["logging"]}, "every port of the cloud"),
                ({"extensions": []}, "service_plugins"),
            )
        ):
            with self.subTest(lack):
                vars(self.cloud).update(lack)
                answer = put_request(self.harness, replace(REQUEST, id=f"{number:016}"))
                self.assertIn(fix, answer.refusal)
                self.assert_all_is_off()

    def test_with_an_existing_log_nothing_is_written_even_on_an_older_neutron(self):
        self.cloud.extensions = ["logging"]
        self.cloud.requests.clear()
        answer = put_request(self.harness, replace(REQUEST, has_own_log=False))
        self.assertEqual(("", 2), (answer.refusal, len(answer.ports)))
        self.assertEqual({"GET"}, {method for method, _ in self.cloud.requests})

    def test_a_disabled_log_ends_the_request_and_someone_elses_log_stays(self):
        put_request(self.harness)
        _, log = made_for_drops(self.harness)
        foreign = self.cloud.add("log", resource_id=log["resource_id"], enabled=False)
        log["enabled"] = False
        self.harness.run(13)
        self.assertIn("disabled", drops_map.read(self.harness.kube).answer.refusal)
        self.assert_all_is_off()
        self.assertEqual([foreign], self.cloud.all("log"))

    def test_a_port_without_port_security_is_left_out(self):
        port_of(self.harness, "b").update(port_security_enabled=False, security_groups=[])
        self.harness.resync()
        self.assertEqual(1, len(put_request(self.harness).ports))
        self.assertEqual({"default/a"}, self.cloud.logged_ports())

    def test_a_malformed_request_counts_as_none(self):
        for text in ("{", "[]", '{"id": "x owner=y"}', '{"id": 7}', "[" * 9999):
            put_config_map(self.harness.kube, {"name": drops_map.NAME}, {"request.v1.json": text})
            self.harness.run()
            self.assert_all_is_off()


class TenantProjectTest(unittest.TestCase):
    def test_the_log_is_in_the_namespaces_project_and_no_strangers_vm_is_named(self):
        harness = harness_with_logging(routed=True, tenants=True)
        add_namespace(harness, "shop", "red")
        run_pods(harness, "web", namespace="shop", seconds=20)
        on_network = {"network_id": port_of(harness, "web", "shop")["network_id"]}
        vm, _ = (
            harness.cloud.add("port", device_owner="compute:nova", **on_network | fields)
            for fields in ({"name": "db", "project_id": RED}, {"name": "x", "project_id": "else"})
        )
        answer = put_request(harness, replace(REQUEST, namespace="shop"))
        self.assertEqual({"shop/web"}, harness.cloud.logged_ports())
        self.assertEqual([RED, RED], [each["project_id"] for each in made_for_drops(harness)])
        self.assertEqual({fixed["ip_address"]: "db" for fixed in vm["fixed_ips"]}, answer.vms)
        self.assertCountEqual(pod_addresses(harness, "web", "shop"), answer.ports[0].addresses)
        harness.restart()
        put_request(harness, None)
        self.assertEqual([], made_for_drops(harness))


class FaultTest(unittest.TestCase):
    def test_nothing_stays_whichever_write_is_lost(self):
        def one_pod():
            harness = harness_with_logging()
            run_pods(harness, "a", seconds=3)
            drops_map.replace_request(harness.kube, drops_map.read(harness.kube), REQUEST)
            return harness

        def expire(harness):
            def check():
                self.assertEqual([], made_for_drops(harness))
                self.assertEqual((None, None), drops_map.read(harness.kube)[:2])

            return check

        each_write_fails(self, one_pod, [expire])
