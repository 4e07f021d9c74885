import unittest
import uuid
from unittest import mock

from k8s_neutron.cloud.session import CloudError
from tests.unit.harness import Harness
from tests.unit.harness.events import event_reasons, service_event
from tests.unit.harness.requests import octavia_writes
from tests.unit.harness.services import (
    LONG,
    PORTS,
    TARGETS,
    add_service,
    change_service,
    delete_service,
    members_of,
    service_manifest,
    set_endpoints,
    vip_ports,
)


class LoadBalancerTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True)
        self.octavia = self.harness.octavia

    def serve(self, **more):
        add_service(self.harness, **more)
        self.harness.run(LONG)
        return self.octavia.named(f"default/{more.get('name', 'web')}")

    def test_one_call_creates_it_and_a_burst_of_changes_is_one_batch(self):
        add_service(self.harness, ports=[80, 81])
        self.harness.run(1)
        for count in range(1, 31):
            set_endpoints(self.harness, "web", [f"10.0.1.{n}" for n in range(count)])
            if count % 10 == 0:
                self.harness.run(1)
        self.harness.run(LONG)
        self.assertEqual(30, len(members_of(self.harness)))
        self.assertEqual(["POST", "PUT"], [m for m, _ in octavia_writes(self.harness)])

    def test_no_request_comes_beside_one_that_is_unfinished_although_it_says_active(self):
        self.serve()
        for second in range(12):
            set_endpoints(self.harness, "web", [f"10.0.1.{second}"])
            self.harness.run(1)
        add_service(self.harness, "brief", addresses=["10.96.0.6"])
        self.harness.run(2)
        for name in ("web", "brief"):
            delete_service(self.harness, name)
        self.harness.run(LONG)
        self.assertEqual(([], []), (self.octavia.overlaps, self.octavia.load_balancers))

    def test_new_backends_of_many_ports_cost_one_list_of_members_each_despite_resyncs(self):
        numbers = range(80, 96)
        ports = [(f"TCP{number}", "TCP", 8080) for number in numbers]
        add_service(self.harness, ports=numbers)
        set_endpoints(self.harness, "web", ["10.0.0.7"], ports=ports)
        self.harness.run(LONG)
        self.octavia.requests.clear()
        set_endpoints(self.harness, "web", ["10.0.0.8"], ports=ports)
        for second in range(300):
            if all(members_of(self.harness, number=n) == {"10.0.0.8"} for n in numbers[:-1]):
                break
            self.harness.resync() if second % 10 == 5 else self.harness.run(1)
        on_members = [method for method, path in self.octavia.requests if path.endswith("/members")]
        self.assertGreaterEqual(on_members.count("PUT"), 15)
        self.assertLessEqual(on_members.count("GET"), on_members.count("PUT"))
        self.assertEqual([], self.octavia.overlaps)

    def test_endless_churn_does_not_put_off_the_repair_of_drift_for_ever(self):
        load_balancer = self.serve()
        (listener,) = self.octavia.parts("listeners", load_balancer)
        listener["admin_state_up"] = False
        for second in range(120):
            set_endpoints(self.harness, "web", [f"10.0.1.{second}"])
            self.harness.resync() if second % 20 == 5 else self.harness.run(1)
        self.assertTrue(listener["admin_state_up"])

    def test_endless_churn_starves_neither_another_port_nor_a_new_one(self):
        self.serve(ports=PORTS[:2])
        change_service(self.harness, ports=service_manifest("", ports=PORTS)["spec"]["ports"])
        for second in range(40):
            set_endpoints(self.harness, "web", [f"10.0.1.{100 + second}"], ports=TARGETS)
            self.harness.run(1)
        for protocol, number in PORTS:
            (member,) = members_of(self.harness, protocol=protocol, number=number)
            self.assertGreater(member, "10.0.1.120")

    def test_a_change_that_is_refused_does_not_freeze_the_members(self):
        self.harness = Harness(services={"provider": "amphora"})
        self.octavia = self.harness.octavia
        self.serve()

        def refuse(method, path):
            if method == "PUT" and path.startswith("listeners"):
                raise CloudError(400, "", "Invalid input.", "Octavia")

        self.octavia.before_request = refuse
        change_service(
            self.harness, annotations={"loadbalancer.openstack.org/connection-limit": "5"}
        )
        set_endpoints(self.harness, "web", ["10.0.0.8"])
        self.harness.run(LONG)
        self.assertEqual(
            ({"10.0.0.8"}, "Invalid input."),
            (members_of(self.harness), service_event(self.harness, "OctaviaRefused")),
        )

    def test_creates_that_are_refused_slow_down_and_leave_no_port(self):
        def refuse():
            raise CloudError(403, "", "Quota has been met for resources: Pool", "Octavia")

        self.octavia.after_vip_port = refuse
        add_service(self.harness, addresses=["fd96::5"])
        for _ in range(8):
            self.harness.run(60)
            self.harness.resync()
        self.assertIn("quota set", service_event(self.harness, "LoadBalancerQuotaExceeded"))
        self.assertLess(len(octavia_writes(self.harness)), 15)
        delete_service(self.harness)
        for _ in range(2):
            self.harness.resync()
            self.harness.run(120)
        self.assertEqual([], vip_ports(self.harness))

    def test_parts_that_stay_pending_get_time_by_their_number_and_are_then_rebuilt(self):
        load_balancer = self.serve(endpoints=[f"10.0.1.{n}" for n in range(100)])
        self.octavia.parts("pools", load_balancer)[0]["provisioning_status"] = "PENDING_CREATE"
        self.octavia.touch(load_balancer)
        self.harness.resync()
        self.harness.run(150)
        self.assertEqual([load_balancer], self.octavia.load_balancers)
        self.harness.run(LONG)
        self.assertNotEqual(load_balancer["id"], self.octavia.named("default/web")["id"])

    def test_a_resync_reads_only_the_list_unless_one_has_changed_or_has_its_turn(self):
        self.enterContext(mock.patch("k8s_neutron.cloud.octavia.syncers._READ_IN_A_RESYNC", 0))
        load_balancer = self.serve()
        self.harness.wait(minutes=2)  # The first resync sends its new members again.
        self.octavia.requests.clear()
        self.harness.resync()
        self.assertEqual([("GET", "loadbalancers")], self.octavia.requests)
        self.octavia.parts("pools", load_balancer)[0]["members"] = []
        self.octavia.touch(load_balancer)
        self.harness.resync()
        self.harness.run(LONG)
        self.assertEqual({"10.0.0.7"}, members_of(self.harness))

    def test_one_that_keeps_failing_is_rebuilt_ever_less_often(self):
        self.serve()
        for _ in range(10):
            self.harness.resync()
            for _ in range(60):
                for present in self.octavia.load_balancers:
                    if present["provisioning_status"] != "PENDING_DELETE":
                        self.octavia.touch(present, "ERROR")
                self.harness.run(1)
        self.assertIn("is in ERROR", service_event(self.harness, "LoadBalancerFailed"))
        self.assertIn(octavia_writes(self.harness).count(("POST", "loadbalancers")), range(5, 10))

    def test_a_member_in_error_is_replaced_and_the_load_balancer_stays(self):
        load_balancer = self.serve(endpoints=["10.0.0.7", "10.0.0.8"])
        (pool,) = self.octavia.parts("pools", load_balancer)
        pool["members"][0]["provisioning_status"] = "ERROR"
        self.octavia.touch(load_balancer)
        self.harness.resync()
        self.harness.run(LONG)
        self.assertEqual(
            ["ACTIVE"] * 2, [member["provisioning_status"] for member in pool["members"]]
        )
        self.assertEqual([load_balancer], self.octavia.load_balancers)

    def test_a_stuck_one_is_reported_and_holds_up_no_other(self):
        self.octavia.frozen.add("default/web")
        stuck = self.serve()
        self.serve(name="other", addresses=["10.96.0.6"])
        self.assertEqual({"10.0.0.7"}, members_of(self.harness, "10.96.0.6"))
        self.harness.run(LONG)
        self.assertRegex(
            service_event(self.harness, "LoadBalancerStuck"), f"{stuck['id']}.*PENDING_CREATE"
        )

        delete_service(self.harness)
        add_service(self.harness, "heir")
        self.harness.run(3 * LONG)
        self.assertIn(stuck["id"], service_event(self.harness, "ClusterIPTaken", "heir"))
        self.octavia.touch(stuck, "ERROR")
        self.octavia.frozen.clear()
        self.harness.run(2 * LONG)
        self.assertEqual("10.96.0.5", self.octavia.named("default/heir")["vip_address"])

    def test_a_refusal_that_lasts_is_reported(self):
        self.serve()

        def refuse(method, path):
            if method == "PUT":
                raise CloudError(404, "", "Subnet not found.", "Octavia")

        self.octavia.before_request = refuse
        set_endpoints(self.harness, "web", ["10.0.0.8"])
        self.harness.run(LONG)
        self.assertEqual("Subnet not found.", service_event(self.harness, "OctaviaRefused"))

    def test_a_port_that_a_delete_leaves_goes_at_once_and_an_heir_waits_without_a_word(self):
        self.octavia.leaks_ports = True
        self.serve()
        delete_service(self.harness)
        add_service(self.harness, "heir")
        self.harness.restart()
        self.harness.run(LONG)
        self.assertEqual(
            ({"10.0.0.7"}, []), (members_of(self.harness), event_reasons(self.harness))
        )
        delete_service(self.harness, "heir")
        self.harness.run(LONG)
        self.assertEqual([], vip_ports(self.harness))

    def test_a_port_that_a_delete_leaves_goes_at_once_though_a_resync_sees_the_end_first(self):
        self.octavia.leaks_ports = True
        load_balancer = self.serve()
        self.octavia.frozen.add(load_balancer["name"])
        delete_service(self.harness)
        self.harness.run(LONG)
        self.assertEqual("PENDING_DELETE", load_balancer["provisioning_status"])
        self.octavia.remove(load_balancer)
        self.harness.resync()
        self.harness.run(LONG)
        self.assertEqual([], vip_ports(self.harness))

    def test_of_what_looks_like_ours_only_ours_is_deleted(self):
        mine, cloud = self.serve(), self.harness.cloud
        others = [
            {**mine, "id": str(uuid.uuid4()), **change}
            for change in ({"project_id": "theirs"}, {"description": ""})
        ]
        self.octavia.store["loadbalancers"].update({port["id"]: port for port in others})

        def port(number, load_balancer=None, subnet=self.harness.service_subnets[0], **more):
            fixed = [{"subnet_id": subnet["id"], "ip_address": f"10.96.1.{number}"}]
            name = f"ovn-lb-vip-{load_balancer or uuid.uuid4()}"
            fields = {"name": name, "network_id": subnet["network_id"], "fixed_ips": fixed}
            return cloud.add("port", **fields | more)

        kept = [
            port(1, others[1]["id"]),
            port(2, project_id="theirs"),
            port(3, device_owner="compute:nova"),
            port(5, subnet=cloud.subnet),
        ]
        leaked = port(6)
        delete_service(self.harness)
        self.harness.resync()
        self.assertIn(leaked, vip_ports(self.harness))  # Its load balancer may be in the making.
        self.harness.run(120)
        self.harness.resync()
        self.assertEqual((others, kept), (self.octavia.load_balancers, vip_ports(self.harness)))

        add_service(self.harness, addresses=["10.96.1.2"])
        self.harness.run(LONG)
        self.assertIn(kept[1]["id"], service_event(self.harness, "ClusterIPTaken"))

    def test_a_service_that_the_informer_has_yet_to_see_keeps_its_load_balancer(self):
        self.serve()
        path = "/api/v1/namespaces/default/services/web"
        hidden = self.harness.kube.objects.pop(path)
        self.harness.restart()
        self.harness.kube.objects[path] = hidden
        self.harness.run(LONG)
        self.assertEqual({"10.0.0.7"}, members_of(self.harness))

    def test_another_proxys_service_gets_none(self):
        self.serve()
        labels = {"labels": {"service.kubernetes.io/service-proxy-name": ""}}
        self.harness.kube.patch("/api/v1/namespaces/default/services/web", {"metadata": labels})
        self.harness.run(LONG)
        self.assertEqual([], self.octavia.load_balancers)

    def test_past_the_limits_the_first_ports_and_endpoints_are_served(self):
        endpoints = [f"10.0.{n // 250}.{n % 250}" for n in range(1001)]
        self.serve(ports=range(1, 300), endpoints=endpoints)
        self.assertEqual((256, 1000), (len(self.octavia.traffic()), len(members_of(self.harness))))
        self.assertRegex(
            service_event(self.harness, "FieldNotHonoured"), "ports: .* 256 .*endpoints: .* 1000"
        )


class SubnetConflictTest(unittest.TestCase):
    def test_a_gateway_and_a_pool_in_the_service_range_are_named(self):
        harness = Harness(services=True)
        pool = {"start": "10.96.0.2", "end": "10.96.255.254"}
        harness.service_subnets[0].update(gateway_ip="10.96.0.1", allocation_pools=[pool])
        add_service(harness, "kubernetes", addresses=["10.96.0.1"])
        add_service(harness)
        add_service(harness, "astray", addresses=["10.200.0.1"])
        with self.assertLogs("k8s_neutron", "WARNING") as logged:
            harness.restart()
        self.assertRegex(
            logged.output[0], "10.96.0.1, the gateway of .* Service range 10.96.0.0/16"
        )
        self.assertRegex(logged.output[1], "allocation pool .* overlaps")
        harness.run(LONG)
        for name, words in (
            ("kubernetes", "10.96.0.1 is the gateway"),
            ("web", "10.96.0.5 is in the allocation pool"),
            ("astray", "none of its subnets has 10.200.0.1"),
        ):
            self.assertIn(words, service_event(harness, "ServiceSubnetConflict", name))
        self.assertEqual([("10.96.0.5", "TCP", 80)], list(harness.octavia.traffic()))
