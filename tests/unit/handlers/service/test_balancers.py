import unittest
import uuid
from unittest import mock

from k8s_neutron.cloud.session import CloudError
from tests.unit.handlers.service.world import LONG, PORTS, TARGETS, ServiceWorld, service


class BalancerTest(unittest.TestCase):
    def setUp(self):
        self.world = ServiceWorld()
        self.octavia = self.world.octavia

    def serve(self, **more):
        self.world.add_service(**more)
        self.world.run(LONG)
        return self.octavia.named(f"default/{more.get('name', 'web')}")

    def test_one_call_creates_it_and_a_burst_of_changes_is_one_batch(self):
        self.world.add_service(ports=[80, 81])
        self.world.run(1)
        for count in range(1, 31):
            self.world.set_endpoints("web", [f"10.0.1.{n}" for n in range(count)])
            if count % 10 == 0:
                self.world.run(1)
        self.world.run(LONG)
        self.assertEqual(30, len(self.world.members()))
        self.assertEqual(["POST", "PUT"], [m for m, _ in self.world.octavia_writes()])

    def test_no_request_comes_beside_one_that_is_unfinished_although_it_says_active(self):
        self.serve()
        for second in range(12):
            self.world.set_endpoints("web", [f"10.0.1.{second}"])
            self.world.run(1)
        self.world.add_service("brief", addresses=["10.96.0.6"])
        self.world.run(2)
        for name in ("web", "brief"):
            self.world.delete_service(name)
        self.world.run(LONG)
        self.assertEqual(([], []), (self.octavia.overlaps, self.octavia.balancers))

    def test_endless_churn_starves_neither_another_port_nor_a_new_one(self):
        self.serve(ports=PORTS[:2])
        self.world.change_service(ports=service("", ports=PORTS)["spec"]["ports"])
        for second in range(40):
            self.world.set_endpoints("web", [f"10.0.1.{100 + second}"], ports=TARGETS)
            self.world.run(1)
        for protocol, number in PORTS:
            (member,) = self.world.members(protocol=protocol, number=number)
            self.assertGreater(member, "10.0.1.120")

    def test_a_change_that_is_refused_does_not_freeze_the_members(self):
        self.world = ServiceWorld(provider="amphora")
        self.octavia = self.world.octavia
        self.serve()

        def refuse(method, path):
            if method == "PUT" and path.startswith("listeners"):
                raise CloudError(400, "", "Invalid input.", "Octavia")

        self.octavia.before_request = refuse
        self.world.change_service(annotations={"loadbalancer.openstack.org/connection-limit": "5"})
        self.world.set_endpoints("web", ["10.0.0.8"])
        self.world.run(LONG)
        self.assertEqual(
            ({"10.0.0.8"}, "Invalid input."),
            (self.world.members(), self.world.told("OctaviaRefused")),
        )

    def test_creates_that_are_refused_slow_down_and_leave_no_port(self):
        def refuse():
            raise CloudError(403, "", "Quota has been met for resources: Pool", "Octavia")

        self.octavia.after_vip_port = refuse
        self.world.add_service(addresses=["fd96::5"])
        for _ in range(8):
            self.world.run(60)
            self.world.resync()
        self.assertIn("quota set", self.world.told("LoadBalancerQuotaExceeded"))
        self.assertLess(len(self.world.octavia_writes()), 15)
        self.world.delete_service()
        for _ in range(2):
            self.world.resync()
            self.world.run(120)
        self.assertEqual([], self.world.vip_ports())

    def test_parts_that_stay_pending_get_time_by_their_number_and_are_then_rebuilt(self):
        balancer = self.serve(endpoints=[f"10.0.1.{n}" for n in range(100)])
        self.octavia.parts("pools", balancer)[0]["provisioning_status"] = "PENDING_CREATE"
        self.octavia.touch(balancer)
        self.world.resync()
        self.world.run(150)
        self.assertEqual([balancer], self.octavia.balancers)
        self.world.run(LONG)
        self.assertNotEqual(balancer["id"], self.octavia.named("default/web")["id"])

    def test_a_sweep_reads_only_the_list_unless_one_has_changed_or_has_its_turn(self):
        self.enterContext(mock.patch("k8s_neutron.cloud.octavia.syncers._READ_IN_A_RESYNC", 0))
        balancer = self.serve()
        self.world.wait(minutes=2)  # The first sweep sends its new members again.
        self.octavia.requests.clear()
        self.world.resync()
        self.assertEqual([("GET", "loadbalancers")], self.octavia.requests)
        self.octavia.parts("pools", balancer)[0]["members"] = []
        self.octavia.touch(balancer)
        self.world.resync()
        self.world.run(LONG)
        self.assertEqual({"10.0.0.7"}, self.world.members())

    def test_one_that_keeps_failing_is_rebuilt_ever_less_often(self):
        self.serve()
        for _ in range(10):
            self.world.resync()
            for _ in range(60):
                for each in self.octavia.balancers:
                    if each["provisioning_status"] != "PENDING_DELETE":
                        self.octavia.touch(each, "ERROR")
                self.world.run(1)
        self.assertIn("is in ERROR", self.world.told("LoadBalancerFailed"))
        self.assertIn(self.world.octavia_writes().count(("POST", "loadbalancers")), range(5, 10))

    def test_a_member_in_error_is_replaced_and_the_load_balancer_stays(self):
        balancer = self.serve(endpoints=["10.0.0.7", "10.0.0.8"])
        (pool,) = self.octavia.parts("pools", balancer)
        pool["members"][0]["provisioning_status"] = "ERROR"
        self.octavia.touch(balancer)
        self.world.resync()
        self.world.run(LONG)
        self.assertEqual(["ACTIVE"] * 2, [each["provisioning_status"] for each in pool["members"]])
        self.assertEqual([balancer], self.octavia.balancers)

    def test_a_stuck_one_is_reported_and_holds_up_no_other(self):
        self.octavia.frozen.add("default/web")
        stuck = self.serve()
        self.serve(name="other", addresses=["10.96.0.6"])
        self.assertEqual({"10.0.0.7"}, self.world.members("10.96.0.6"))
        self.world.run(LONG)
        self.assertRegex(self.world.told("LoadBalancerStuck"), f"{stuck['id']}.*PENDING_CREATE")

        self.world.delete_service()
        self.world.add_service("heir")
        self.world.run(3 * LONG)
        self.assertIn(stuck["id"], self.world.told("ClusterIPTaken", "heir"))
        self.octavia.touch(stuck, "ERROR")
        self.octavia.frozen.clear()
        self.world.run(2 * LONG)
        self.assertEqual("10.96.0.5", self.octavia.named("default/heir")["vip_address"])

    def test_a_refusal_that_lasts_is_reported(self):
        self.serve()

        def refuse(method, path):
            if method == "PUT":
                raise CloudError(404, "", "Subnet not found.", "Octavia")

        self.octavia.before_request = refuse
        self.world.set_endpoints("web", ["10.0.0.8"])
        self.world.run(LONG)
        self.assertEqual("Subnet not found.", self.world.told("OctaviaRefused"))

    def test_a_port_that_a_delete_leaves_goes_at_once_and_an_heir_waits_without_a_word(self):
        self.octavia.leaks_ports = True
        self.serve()
        self.world.delete_service()
        self.world.add_service("heir")
        self.world.restart()
        self.world.run(LONG)
        self.assertEqual(({"10.0.0.7"}, []), (self.world.members(), self.world.reasons()))
        self.world.delete_service("heir")
        self.world.run(LONG)
        self.assertEqual([], self.world.vip_ports())

    def test_of_what_looks_like_ours_only_ours_is_deleted(self):
        mine, cloud = self.serve(), self.world.cloud
        others = [
            {**mine, "id": str(uuid.uuid4()), **change}
            for change in ({"project_id": "theirs"}, {"description": ""})
        ]
        self.octavia.store["loadbalancers"].update({each["id"]: each for each in others})

        def port(number, balancer=None, subnet=self.world.subnets[0], **more):
            fixed = [{"subnet_id": subnet["id"], "ip_address": f"10.96.1.{number}"}]
            name = f"ovn-lb-vip-{balancer or uuid.uuid4()}"
            fields = {"name": name, "network_id": subnet["network_id"], "fixed_ips": fixed}
            return cloud.add("port", **fields | more)

        kept = [
            port(1, others[1]["id"]),
            port(2, project_id="theirs"),
            port(3, device_owner="compute:nova"),
            port(5, subnet=cloud.subnet),
        ]
        leaked = port(6)
        self.world.delete_service()
        self.world.resync()
        self.assertIn(leaked, self.world.vip_ports())  # Its load balancer may be in the making.
        self.world.run(120)
        self.world.resync()
        self.assertEqual((others, kept), (self.octavia.balancers, self.world.vip_ports()))

        self.world.add_service(addresses=["10.96.1.2"])
        self.world.run(LONG)
        self.assertIn(kept[1]["id"], self.world.told("ClusterIPTaken"))

    def test_a_service_that_the_cache_has_yet_to_see_keeps_its_load_balancer(self):
        self.serve()
        path = "/api/v1/namespaces/default/services/web"
        hidden = self.world.kube.objects.pop(path)
        self.world.restart()
        self.world.kube.objects[path] = hidden
        self.world.run(LONG)
        self.assertEqual({"10.0.0.7"}, self.world.members())

    def test_another_proxys_service_gets_none(self):
        self.serve()
        labels = {"labels": {"service.kubernetes.io/service-proxy-name": ""}}
        self.world.kube.patch("/api/v1/namespaces/default/services/web", {"metadata": labels})
        self.world.run(LONG)
        self.assertEqual([], self.octavia.balancers)

    def test_past_the_limits_the_first_ports_and_endpoints_are_served(self):
        endpoints = [f"10.0.{n // 250}.{n % 250}" for n in range(1001)]
        self.serve(ports=range(1, 300), endpoints=endpoints)
        self.assertEqual((256, 1000), (len(self.octavia.traffic()), len(self.world.members())))
        self.assertRegex(self.world.told("FieldNotHonoured"), "ports: .* 256 .*endpoints: .* 1000")


class SubnetConflictTest(unittest.TestCase):
    def test_a_gateway_and_a_pool_in_the_service_range_are_named(self):
        world = ServiceWorld()
        pool = {"start": "10.96.0.2", "end": "10.96.255.254"}
        world.subnets[0].update(gateway_ip="10.96.0.1", allocation_pools=[pool])
        world.add_service("kubernetes", addresses=["10.96.0.1"])
        world.add_service()
        world.add_service("astray", addresses=["10.200.0.1"])
        with self.assertLogs("k8s_neutron", "WARNING") as logged:
            world.restart()
        self.assertRegex(
            logged.output[0], "10.96.0.1, the gateway of .* Service range 10.96.0.0/16"
        )
        self.assertRegex(logged.output[1], "allocation pool .* overlaps")
        world.run(LONG)
        for name, words in (
            ("kubernetes", "10.96.0.1 is the gateway"),
            ("web", "10.96.0.5 is in the allocation pool"),
            ("astray", "none of its subnets has 10.200.0.1"),
        ):
            self.assertIn(words, world.told("ServiceSubnetConflict", name))
        self.assertEqual([("10.96.0.5", "TCP", 80)], list(world.octavia.traffic()))
