import unittest
from dataclasses import replace

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.kube.client import KubeError
from tests.unit.harness.events import event_message
from tests.unit.harness.namespaces import delete_namespace, networks_of
from tests.unit.harness.pods import interface_of, report_address, run_pods
from tests.unit.harness.port_pools import (
    NODE_MAP,
    ask_for_warm_ports,
    offered_ports,
    pool_sizes,
    ports_given_twice,
    stay_idle,
    warm_harness,
    warm_ports,
)
from tests.unit.harness.requests import neutron_outage, neutron_writes


def names(count, prefix="p"):
    return [f"{prefix}{number}" for number in range(count)]


class TakingTest(unittest.TestCase):
    def setUp(self):
        self.harness = warm_harness()
        run_pods(self.harness, "first")
        self.cloud, self.warm = self.harness.cloud, warm_ports(self.harness)

    def test_a_pod_needs_no_request_to_neutron_until_it_runs(self):
        self.assertEqual(
            ({"n1": 3}, set(self.warm)), (pool_sizes(self.harness), offered_ports(self.harness))
        )
        self.cloud.requests.clear()
        run_pods(self.harness, "a", seconds=3)
        port = self.warm[interface_of(self.harness, "a")["port"]]
        self.assertEqual([], self.cloud.requests)
        report_address(self.harness, "a")
        self.harness.run(2)
        uid = self.harness.kube.pod("a")["metadata"]["uid"]
        self.assertEqual(("default/a", f"pod:{uid}"), (port["name"], port["device_id"]))
        self.assertTrue(port["description"].endswith(f"purpose=pod owner={uid}"))
        self.assertEqual({"n1": 3}, pool_sizes(self.harness))

    def test_they_last_through_an_outage_and_a_restart_before_they_are_renamed(self):
        self.cloud.before_request = neutron_outage
        with self.assertLogs(level="WARNING"):
            run_pods(self.harness, *names(4), seconds=60)
        assigned = {name: (interface_of(self.harness, name) or {}).get("port") for name in names(4)}
        self.assertCountEqual([None, *self.warm], assigned.values())
        self.cloud.before_request = lambda method, path: None
        self.harness.restart()
        self.harness.run(20)
        for name, port_id in assigned.items():
            (port,) = self.cloud.all("port", name=f"default/{name}")
            self.assertEqual(
                [port["id"]] * 2, [port_id or port["id"], interface_of(self.harness, name)["port"]]
            )

    def test_the_port_of_a_pod_that_has_gone_serves_no_other(self):
        run_pods(self.harness, "a", seconds=1)
        used = interface_of(self.harness, "a")["port"]
        self.harness.kube.delete_pod("a")
        self.harness.restart()
        run_pods(self.harness, *names(3), seconds=10)
        self.assertEqual([], self.cloud.all("port", id=used))

    def test_an_entry_from_a_backup_does_not_give_a_running_pods_port_away(self):
        backup = self.harness.kube.objects[NODE_MAP + "n1"]
        run_pods(self.harness, "a", seconds=1)
        self.harness.kube.put(NODE_MAP + "n1", backup)
        self.harness.restart()
        run_pods(self.harness, *names(4))
        self.assertEqual([], ports_given_twice(self.harness))

    def test_a_running_pod_keeps_its_port_when_its_annotation_is_lost_before_the_renaming(self):
        run_pods(self.harness, "a", seconds=1)
        assigned = interface_of(self.harness, "a")
        report_address(self.harness, "a")
        self.harness.kube.change_pod(
            "a", {"metadata": {"annotations": {"k8s-neutron.io/vif": None}}}
        )
        self.harness.restart()
        self.harness.run(10)
        self.assertEqual(assigned, interface_of(self.harness, "a"))

    def test_a_port_that_someone_has_changed_goes_to_no_pod(self):
        moved, taken, opened = self.warm.values()
        moved["binding:host_id"] = "n2"
        taken.update(device_owner="compute:nova", device_id="vm")
        opened["port_security_enabled"] = False
        self.harness.resync()
        run_pods(self.harness, *names(3))
        self.assertFalse(
            {interface_of(self.harness, name)["port"] for name in names(3)} & set(self.warm)
        )
        left = [port for port in self.cloud.ports if port["id"] in self.warm]
        self.assertEqual([taken], left)

    def test_a_pod_that_has_taken_a_deleted_port_gets_another(self):
        for port in self.warm.values():
            self.cloud.delete("port", port)
        run_pods(self.harness, "a", seconds=30)
        (port,) = self.cloud.all("port", name="default/a")
        self.assertEqual(port["id"], interface_of(self.harness, "a")["port"])

    def test_an_offer_that_comes_late_does_not_bring_a_used_port_back(self):
        kube, late = self.harness.kube, []
        patch = kube.patch

        def hold_back_one_offer(path, change):
            if not late and any(change.get("data", {}).values()):
                late.append((path, change))
                neutron_outage()
            return patch(path, change)

        kube.patch = hold_back_one_offer
        with self.assertLogs(level="WARNING"):
            run_pods(self.harness, "a", seconds=15)
        run_pods(self.harness, *names(3), seconds=1)
        self.assertRaises(KubeError, patch, *late[0])

    def test_a_config_map_that_cannot_be_written_stops_no_pod_and_no_start(self):
        def refuse(method, path, query):
            if method == "PATCH" and path.startswith(NODE_MAP):
                raise KubeError(500, "failed calling webhook")

        self.cloud.delete("port", next(iter(self.warm.values())))
        self.harness.kube.before_request = refuse
        self.harness.restart()
        with self.assertLogs(level="WARNING"):
            run_pods(self.harness, "a", seconds=2)
        self.assertNotIn(interface_of(self.harness, "a")["port"], self.warm)

    def test_a_port_that_an_outgoing_controller_has_just_given_stays_with_its_pod(self):
        harness, outgoing = self.harness, self.harness.app
        harness.restart()
        incoming, harness.app = harness.app, outgoing
        run_pods(harness, "a", seconds=1)
        assigned, harness.app = interface_of(harness, "a"), incoming
        for informer in incoming.context.informers:
            if informer is not incoming.context.pods:
                informer.catch_up()
        harness.work()
        harness.run(20)
        self.assertEqual(assigned, interface_of(harness, "a"))
        self.assertEqual("default/a", self.cloud.store["port"][assigned["port"]]["name"])

    def test_a_pod_keeps_the_port_that_it_runs_on_when_two_controllers_gave_it_one(self):
        harness, path = self.harness, "/api/v1/namespaces/default/pods/a"
        run_pods(harness, "a", seconds=1)
        assigned = interface_of(harness, "a")
        report_address(harness, "a")
        status = harness.kube.pod("a")["status"]
        unaware = {"metadata": {"annotations": {"k8s-neutron.io/vif": None}}, "status": None}
        harness.kube.patch(path, unaware)
        harness.restart()
        harness.run(1)
        self.assertNotEqual(assigned, interface_of(harness, "a"))
        harness.kube.patch(path, {"status": status})
        harness.run(20)
        ports = [port["id"] for port in self.cloud.all("port", name="default/a")]
        self.assertEqual((assigned, [assigned["port"]]), (interface_of(harness, "a"), ports))

    def test_pods_that_never_stop_coming_do_not_keep_a_pool_empty(self):
        for name in names(40):
            run_pods(self.harness, name, seconds=1)
        self.assertGreater(len(warm_ports(self.harness)), 3)

    def test_a_forged_entry_is_removed(self):
        for node in ("n1", "n2"):
            self.harness.kube.patch(NODE_MAP + node, {"data": {"warm.v1.forged": "{}"}})
        self.harness.run()
        self.harness.resync()
        self.assertEqual(set(self.warm), offered_ports(self.harness))

    def test_a_restart_writes_nothing(self):
        writes = self.harness.kube.writes
        self.cloud.requests.clear()
        self.harness.restart()
        stay_idle(self.harness, 60)
        self.assertEqual(([], writes), (neutron_writes(self.harness), self.harness.kube.writes))
        run_pods(self.harness, "a", seconds=1)
        self.assertIn(interface_of(self.harness, "a")["port"], self.warm)

    def test_without_ovn_they_are_known_to_be_active_before_a_pod_comes(self):
        self.cloud.details = {"bound_drivers": {"0": "openvswitch"}}
        run_pods(self.harness, "elsewhere", node="n2")
        for port in self.cloud.ports:
            port["status"] = "ACTIVE"
        self.harness.run(10)
        self.cloud.requests.clear()
        run_pods(self.harness, "a", node="n2", seconds=2)
        self.assertEqual(
            (True, []), (interface_of(self.harness, "a")["active"], self.cloud.requests)
        )


class SizeTest(unittest.TestCase):
    def test_a_pool_follows_bursts_and_running_pods_and_goes_with_its_last_pod(self):
        harness = warm_harness(max_size=8)
        self.assertEqual({}, pool_sizes(harness))
        for count, size in ((5, 5), (12, 8), (1, 8)):
            run_pods(harness, *names(count, f"of{count}-"), seconds=40)
            self.assertEqual({"n1": size}, pool_sizes(harness))
        running = [known for known in harness.kube.objects if "/pods/" in known]
        for left, sizes in ((18, {"n1": 8}), (5, {"n1": 5}), (1, {"n1": 3}), (0, {})):
            while len(running) > left:
                harness.kube.delete(running.pop())
            harness.run()
            stay_idle(harness, 600)
            self.assertEqual(sizes, pool_sizes(harness))
        self.assertEqual(set(), offered_ports(harness))

    def test_by_default_a_cluster_of_many_nodes_gets_more_than_a_small_one(self):
        harness = warm_harness(total=None)
        for name in names(10, "node"):
            harness.kube.add("nodes", name)
        ask_for_warm_ports(harness, "32")
        self.assertEqual([10] * 12, list(pool_sizes(harness).values()))

    def test_many_namespaces_share_the_clusters_cap_and_the_busy_ones_get_it(self):
        harness = warm_harness(total=7)
        for name in names(6):
            harness.kube.add("namespaces", name)
            for node in ("n1", "n2"):
                run_pods(harness, node, node=node, namespace=name)
                self.assertLessEqual(len(warm_ports(harness)), 7)
        stay_idle(harness, 600)
        run_pods(harness, *names(5), seconds=20)
        shared = [
            port
            for port in warm_ports(harness).values()
            if port["network_id"] == harness.cloud.network["id"]
        ]
        self.assertEqual((5, 7), (len(shared), len(warm_ports(harness))))

    def test_a_namespace_that_asks_for_all_leaves_some_to_one_that_starts_pods(self):
        harness = warm_harness(total=2)
        harness.kube.add("namespaces", "greedy")
        ask_for_warm_ports(harness, "1", "greedy")
        run_pods(harness, "a", seconds=15)
        warm = warm_ports(harness)
        run_pods(harness, "b", seconds=1)
        self.assertIn(interface_of(harness, "b")["port"], warm)

    def test_a_namespace_asks_ahead_up_to_the_cap(self):
        for text, size, words in (
            ("4", 4, None),
            (" 5\n", 5, None),
            ("0", 0, None),
            ("7", 6, "ports_pool_max"),
            ("9" * 5000, 6, "ports_pool_max"),
            ("-1", 0, "whole number"),
            ("\N{SUPERSCRIPT TWO}", 0, "whole number"),
        ):
            with self.subTest(text[:9]):
                harness = warm_harness(max_size=6)
                ask_for_warm_ports(harness, text)
                stay_idle(harness, 6000)
                self.assertEqual(
                    dict.fromkeys(("n1", "n2") if size else (), size), pool_sizes(harness)
                )
                message = event_message(harness, "Namespace", "default", "FieldNotHonoured")
                self.assertRegex(str(message), words or "^None$")

    def test_ports_go_with_their_node_their_namespace_and_the_option(self):
        harness = warm_harness()
        uid = harness.kube.add("namespaces", "own")
        ask_for_warm_ports(harness, "1", "own")
        ask_for_warm_ports(harness, "3")
        self.assertEqual({"n1": 4, "n2": 4}, pool_sizes(harness))
        delete_namespace(harness, "own")
        harness.run(20)
        self.assertEqual(({"n1": 3, "n2": 3}, []), (pool_sizes(harness), networks_of(harness, uid)))
        harness.kube.delete("/api/v1/nodes/n2")
        harness.run(10)
        self.assertEqual({"n1": 3}, pool_sizes(harness))
        harness.pool_settings = replace(harness.pool_settings, total=0)
        harness.restart()
        harness.run(10)
        self.assertEqual({}, pool_sizes(harness))

    def test_a_tenth_of_the_quota_stays_free(self):
        harness = warm_harness()
        harness.cloud.quotas["port"] = 30
        ask_for_warm_ports(harness, "32")
        stay_idle(harness, 60)
        self.assertEqual(27, len(harness.cloud.ports))
        self.assertIn("quota", event_message(harness, "Namespace", "default", "FieldNotHonoured"))

    def test_a_pod_gets_the_quota_that_another_nodes_pool_holds(self):
        harness = warm_harness()
        run_pods(harness, "a")
        harness.cloud.quotas["port"] = len(harness.cloud.ports)
        with self.assertLogs(level="WARNING"):
            run_pods(harness, "b", node="n2")
        self.assertTrue(interface_of(harness, "b"))

    def test_pods_get_every_address_of_a_subnet_before_another_is_added(self):
        harness = warm_harness()
        uid = harness.kube.add("namespaces", "small")
        run_pods(harness, "a", namespace="small")
        self.assertEqual({"n1": 2}, pool_sizes(harness), "half of the 4 free addresses")
        run_pods(harness, *names(4), node="n2", namespace="small", seconds=20)
        self.assertTrue(all(interface_of(harness, name, "small") for name in names(4)))
        (network,) = networks_of(harness, uid)
        self.assertEqual(
            1, len(harness.cloud.all("subnet", network_id=network["id"], ip_version=4))
        )

    def test_a_refusal_is_not_repeated_at_once(self):
        harness = warm_harness()
        run_pods(harness, "a", seconds=1)
        tries = []

        def refuse(method, path):
            if method == "POST":
                tries.append(path)
                raise CloudError(400, "BadRequest", "no")

        harness.cloud.before_request = refuse
        with self.assertLogs(level="WARNING"):
            harness.run(100)
        self.assertEqual(["ports"], tries)
