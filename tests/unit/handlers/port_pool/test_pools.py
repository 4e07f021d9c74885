import unittest
from dataclasses import replace

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.kube.client import KubeError
from tests.unit.handlers.port_pool.world import MAP, WarmWorld, down


def names(count, prefix="p"):
    return [f"{prefix}{number}" for number in range(count)]


class TakingTest(unittest.TestCase):
    def setUp(self):
        self.world = WarmWorld()
        self.world.start("first")
        self.cloud, self.warm = self.world.cloud, self.world.warm()

    def test_a_pod_needs_no_request_to_neutron_until_it_runs(self):
        self.assertEqual(({"n1": 3}, set(self.warm)), (self.world.sizes(), self.world.offered()))
        self.cloud.requests.clear()
        self.world.start("a", seconds=3)
        port = self.warm[self.world.interface("a")["port"]]
        self.assertEqual([], self.cloud.requests)
        self.world.report_address("a")
        self.world.run(2)
        uid = self.world.kube.pod("a")["metadata"]["uid"]
        self.assertEqual(("default/a", f"pod:{uid}"), (port["name"], port["device_id"]))
        self.assertTrue(port["description"].endswith(f"purpose=pod owner={uid}"))
        self.assertEqual({"n1": 3}, self.world.sizes())

    def test_they_last_through_an_outage_and_a_restart_before_they_are_renamed(self):
        self.cloud.before_request = down
        with self.assertLogs(level="WARNING"):
            self.world.start(*names(4), seconds=60)
        given = {each: (self.world.interface(each) or {}).get("port") for each in names(4)}
        self.assertCountEqual([None, *self.warm], given.values())
        self.cloud.before_request = lambda method, path: None
        self.world.restart()
        self.world.run(20)
        for name, port_id in given.items():
            (port,) = self.cloud.all("port", name=f"default/{name}")
            self.assertEqual(
                [port["id"]] * 2, [port_id or port["id"], self.world.interface(name)["port"]]
            )

    def test_the_port_of_a_pod_that_has_gone_serves_no_other(self):
        self.world.start("a", seconds=1)
        used = self.world.interface("a")["port"]
        self.world.kube.delete_pod("a")
        self.world.restart()
        self.world.start(*names(3), seconds=10)
        self.assertEqual([], self.cloud.all("port", id=used))

    def test_an_entry_from_a_backup_does_not_give_a_running_pods_port_away(self):
        backup = self.world.kube.objects[MAP + "n1"]
        self.world.start("a", seconds=1)
        self.world.kube.put(MAP + "n1", backup)
        self.world.restart()
        self.world.start(*names(4))
        self.assertEqual([], self.world.ports_given_twice())

    def test_a_running_pod_keeps_its_port_when_its_annotation_is_lost_before_the_renaming(self):
        self.world.start("a", seconds=1)
        given = self.world.interface("a")
        self.world.report_address("a")
        self.world.kube.change_pod("a", {"metadata": {"annotations": {"k8s-neutron.io/vif": None}}})
        self.world.restart()
        self.world.run(10)
        self.assertEqual(given, self.world.interface("a"))

    def test_a_port_that_someone_has_changed_goes_to_no_pod(self):
        moved, taken, opened = self.warm.values()
        moved["binding:host_id"] = "n2"
        taken.update(device_owner="compute:nova", device_id="vm")
        opened["port_security_enabled"] = False
        self.world.resync()
        self.world.start(*names(3))
        self.assertFalse({self.world.interface(each)["port"] for each in names(3)} & set(self.warm))
        left = [each for each in self.cloud.ports if each["id"] in self.warm]
        self.assertEqual([taken], left)

    def test_a_pod_that_has_taken_a_deleted_port_gets_another(self):
        for port in self.warm.values():
            self.cloud.delete("port", port)
        self.world.start("a", seconds=30)
        (port,) = self.cloud.all("port", name="default/a")
        self.assertEqual(port["id"], self.world.interface("a")["port"])

    def test_an_offer_that_comes_late_does_not_bring_a_used_port_back(self):
        kube, late = self.world.kube, []
        patch = kube.patch

        def hold_back_one_offer(path, change):
            if not late and any(change.get("data", {}).values()):
                late.append((path, change))
                down()
            return patch(path, change)

        kube.patch = hold_back_one_offer
        with self.assertLogs(level="WARNING"):
            self.world.start("a", seconds=15)
        self.world.start(*names(3), seconds=1)
        self.assertRaises(KubeError, patch, *late[0])

    def test_a_config_map_that_cannot_be_written_stops_no_pod_and_no_start(self):
        def refuse(method, path, query):
            if method == "PATCH" and path.startswith(MAP):
                raise KubeError(500, "failed calling webhook")

        self.cloud.delete("port", next(iter(self.warm.values())))
        self.world.kube.before_request = refuse
        self.world.restart()
        with self.assertLogs(level="WARNING"):
            self.world.start("a", seconds=2)
        self.assertNotIn(self.world.interface("a")["port"], self.warm)

    def test_a_port_that_an_outgoing_controller_has_just_given_stays_with_its_pod(self):
        world, outgoing = self.world, self.world.controller
        world.restart()
        incoming, world.controller = world.controller, outgoing
        world.start("a", seconds=1)
        given, world.controller = world.interface("a"), incoming
        for cache in incoming.context.informers[1:]:  # All but the pods.
            cache.catch_up()
        world.work()
        world.run(20)
        self.assertEqual(given, world.interface("a"))
        self.assertEqual("default/a", self.cloud.store["port"][given["port"]]["name"])

    def test_a_pod_keeps_the_port_that_it_runs_on_when_two_controllers_gave_it_one(self):
        world, path = self.world, "/api/v1/namespaces/default/pods/a"
        world.start("a", seconds=1)
        given = world.interface("a")
        world.report_address("a")
        status = world.kube.pod("a")["status"]
        unaware = {"metadata": {"annotations": {"k8s-neutron.io/vif": None}}, "status": None}
        world.kube.patch(path, unaware)
        world.restart()
        world.run(1)
        self.assertNotEqual(given, world.interface("a"))
        world.kube.patch(path, {"status": status})
        world.run(20)
        ports = [each["id"] for each in self.cloud.all("port", name="default/a")]
        self.assertEqual((given, [given["port"]]), (world.interface("a"), ports))

    def test_pods_that_never_stop_coming_do_not_keep_a_pool_empty(self):
        for name in names(40):
            self.world.start(name, seconds=1)
        self.assertGreater(len(self.world.warm()), 3)

    def test_a_forged_entry_is_removed(self):
        for node in ("n1", "n2"):
            self.world.kube.patch(MAP + node, {"data": {"warm.v1.forged": "{}"}})
        self.world.run()
        self.world.resync()
        self.assertEqual(set(self.warm), self.world.offered())

    def test_a_restart_writes_nothing(self):
        writes = self.world.kube.writes
        self.cloud.requests.clear()
        self.world.restart()
        self.world.idle(60)
        self.assertEqual(([], writes), (self.world.cloud_writes(), self.world.kube.writes))
        self.world.start("a", seconds=1)
        self.assertIn(self.world.interface("a")["port"], self.warm)

    def test_without_ovn_they_are_known_to_be_active_before_a_pod_comes(self):
        self.cloud.details = {"bound_drivers": {"0": "openvswitch"}}
        self.world.start("elsewhere", node="n2")
        for port in self.cloud.ports:
            port["status"] = "ACTIVE"
        self.world.run(10)
        self.cloud.requests.clear()
        self.world.start("a", node="n2", seconds=2)
        self.assertEqual((True, []), (self.world.interface("a")["active"], self.cloud.requests))


class SizeTest(unittest.TestCase):
    def test_a_pool_follows_bursts_and_goes_with_its_last_pod(self):
        world = WarmWorld(max_size=8)
        self.assertEqual({}, world.sizes())
        for count, size in ((5, 5), (12, 8), (1, 8)):
            world.start(*names(count, f"of{count}-"), seconds=40)
            self.assertEqual({"n1": size}, world.sizes())
        world.idle(600)
        self.assertEqual({"n1": 3}, world.sizes())
        for path in [each for each in world.kube.objects if "/pods/" in each]:
            world.kube.delete(path)
        world.run()
        world.idle(60)
        self.assertEqual(({}, set()), (world.sizes(), world.offered()))

    def test_many_namespaces_share_the_clusters_cap_and_the_busy_ones_get_it(self):
        world = WarmWorld(total=7)
        for name in names(6):
            world.kube.add("namespaces", name)
            for node in ("n1", "n2"):
                world.start(node, node=node, namespace=name)
                self.assertLessEqual(len(world.warm()), 7)
        world.idle(600)
        world.start(*names(5), seconds=20)
        shared = [e for e in world.warm().values() if e["network_id"] == world.cloud.network["id"]]
        self.assertEqual((5, 7), (len(shared), len(world.warm())))

    def test_a_namespace_that_asks_for_all_leaves_some_to_one_that_starts_pods(self):
        world = WarmWorld(total=2)
        world.kube.add("namespaces", "greedy")
        world.ask("1", "greedy")
        world.start("a", seconds=15)
        warm = world.warm()
        world.start("b", seconds=1)
        self.assertIn(world.interface("b")["port"], warm)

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
                world = WarmWorld(max_size=6)
                world.ask(text)
                world.idle(6000)
                self.assertEqual(dict.fromkeys(("n1", "n2") if size else (), size), world.sizes())
                said = world.said("Namespace", "default", "FieldNotHonoured")
                self.assertRegex(str(said), words or "^None$")

    def test_ports_go_with_their_node_their_namespace_and_the_option(self):
        world = WarmWorld()
        uid = world.kube.add("namespaces", "own")
        world.ask("1", "own")
        world.ask("3")
        self.assertEqual({"n1": 4, "n2": 4}, world.sizes())
        world.delete_namespace("own")
        world.run(20)
        self.assertEqual(({"n1": 3, "n2": 3}, []), (world.sizes(), world.networks_of(uid)))
        world.kube.delete("/api/v1/nodes/n2")
        world.run(10)
        self.assertEqual({"n1": 3}, world.sizes())
        world.ahead = replace(world.ahead, total=0)
        world.restart()
        world.run(10)
        self.assertEqual({}, world.sizes())

    def test_a_tenth_of_the_quota_stays_free(self):
        world = WarmWorld()
        world.cloud.quotas["port"] = 30
        world.ask("32")
        world.idle(60)
        self.assertEqual(27, len(world.cloud.ports))
        self.assertIn("quota", world.said("Namespace", "default", "FieldNotHonoured"))

    def test_a_pod_gets_the_quota_that_another_nodes_pool_holds(self):
        world = WarmWorld()
        world.start("a")
        world.cloud.quotas["port"] = len(world.cloud.ports)
        with self.assertLogs(level="WARNING"):
            world.start("b", node="n2")
        self.assertTrue(world.interface("b"))

    def test_pods_get_every_address_of_a_subnet_before_another_is_added(self):
        world = WarmWorld()
        uid = world.kube.add("namespaces", "small")
        world.start("a", namespace="small")
        self.assertEqual({"n1": 2}, world.sizes(), "half of the 4 free addresses")
        world.start(*names(4), node="n2", namespace="small", seconds=20)
        self.assertTrue(all(world.interface(each, "small") for each in names(4)))
        (network,) = world.networks_of(uid)
        self.assertEqual(1, len(world.cloud.all("subnet", network_id=network["id"], ip_version=4)))

    def test_a_refusal_is_not_repeated_at_once(self):
        world = WarmWorld()
        world.start("a", seconds=1)
        tries = []

        def refuse(method, path):
            if method == "POST":
                tries.append(path)
                raise CloudError(400, "BadRequest", "no")

        world.cloud.before_request = refuse
        with self.assertLogs(level="WARNING"):
            world.run(100)
        self.assertEqual(["ports"], tries)
