import itertools
import random
import unittest
import uuid
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.kube.client import KubeError
from k8s_neutron.runtime.outcome import Outage
from tests.unit.handlers.services.world import LONG, ServiceWorld, service

PORTS = [("TCP", 80), ("UDP", 80), ("UDP", 53)]
TARGETS = [(f"{protocol}{number}", protocol, number + 1) for protocol, number in PORTS]
ADDRESSES = {"a": ["10.96.0.5", "fd96::5"], "b": ["10.96.0.6", "fd96::6"]}
WISHES = st.fixed_dictionaries(
    {
        "ports": st.lists(st.sampled_from(PORTS), min_size=1, unique=True),
        "families": st.sampled_from([(0,), (0, 1), (1, 0), (1,), ()]),
        "type": st.sampled_from(["ClusterIP", "LoadBalancer"]),
        "sessionAffinity": st.sampled_from(["None", "ClientIP"]),
        "endpoints": st.sets(st.sampled_from(["10.0.0.7", "10.0.0.8", "10.0.0.9"])),
    }
)
STEPS = st.one_of(
    st.tuples(st.sampled_from(["set", "set", "recreate"]), st.sampled_from("ab"), WISHES),
    st.tuples(st.just("delete"), st.sampled_from("ab")),
    st.tuples(st.sampled_from(["run", "run", "run", "restart", "sweep", "break", "vanish"])),
)


def down(*_):
    raise Outage("OctaviaUnavailable", "It is down.")


class HistoryTest(unittest.TestCase):
    @settings(max_examples=25)
    @given(
        st.lists(STEPS, min_size=8, max_size=25), st.integers(), st.sampled_from(["ovn", "amphora"])
    )
    def test_any_history_of_changes_and_faults_ends_as_the_services_say(
        self, steps, seed, provider
    ):
        world, wanted, dice = ServiceWorld(provider=provider), {}, random.Random(seed)

        def flaky(*_):
            if dice.random() < 0.05:
                down()

        for api in (world.octavia, world.cloud):
            api.before_request = api.after_request = flaky
        world.octavia.after_vip_port = lambda: [flaky() for _ in range(4)]
        world.octavia.leaks_ports = dice.random() < 0.5
        for verb, *args in steps:
            try:
                self.take(world, wanted, verb, *args)
            except Outage:
                world.run(1)
        for api in (world.octavia, world.cloud):
            api.before_request = api.after_request = lambda *_: None
        world.octavia.after_vip_port = lambda: None
        for _ in range(3):
            world.sweep()
            world.run(65)

        traffic = {
            key: found for key, found in world.octavia.traffic().items() if "10.97." not in key[0]
        }
        self.assertEqual(expected_traffic(wanted), traffic)
        balancers = {each["id"]: each for each in world.octavia.balancers}
        self.assertEqual(sum(bool(wish["families"]) for wish in wanted.values()), len(balancers))
        self.assertEqual(set(balancers), {port["name"][-36:] for port in world.vip_ports()})
        outward = [
            n for n, wish in wanted.items() if wish["type"] == "LoadBalancer" and wish["families"]
        ]
        exposed = [name for name in outward if 0 in wanted[name]["families"]]
        self.assertLessEqual(len(world.cloud.all("floatingip")), len(outward))
        self.assertEqual(len(exposed) * (provider == "ovn"), len(world.service_groups()))
        self.assertCountEqual(
            [
                (world.ingress(n)[0]["ip"], world.octavia.named(f"default/{n}")["vip_port_id"])
                for n in exposed
            ],
            [
                (each["floating_ip_address"], each["port_id"])
                for each in world.cloud.all("floatingip")
                if each["port_id"]
            ],
        )
        writes = world.octavia_writes(), world.cloud_writes()
        world.restart()
        world.run(5)
        world.sweep()
        self.assertEqual(writes, (world.octavia_writes(), world.cloud_writes()))

    def take(self, world, wanted, verb, name=None, wish=None):
        if verb in ("delete", "recreate") and wanted.pop(name, None):
            world.delete_service(name)
        if wish:
            fields = {key: wish[key] for key in ("ports", "type", "sessionAffinity")}
            fields["addresses"] = [ADDRESSES[name][each] for each in wish["families"]] or ["None"]
            if name in wanted:
                world.change_service(name, **service(name, **fields)["spec"])
            else:
                world.add_service(name, **fields)
            world.set_endpoints(name, sorted(wish["endpoints"]), ports=TARGETS)
            wanted[name] = wish
        elif verb in ("restart", "sweep"):
            getattr(world, verb)()
        elif verb == "break" and world.octavia.balancers:
            world.octavia.touch(world.octavia.balancers[0], "ERROR")
        elif verb == "vanish" and world.octavia.balancers:
            world.octavia.remove(world.octavia.balancers[0])
        world.run(1)


def expected_traffic(wanted):
    return {
        (ADDRESSES[name][family], protocol, number): {
            (address, number + 1) for address in wish["endpoints"] if family == 0
        }
        for name, wish in wanted.items()
        for family, (protocol, number) in itertools.product(wish["families"], wish["ports"])
    }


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
            self.world.sweep()
        self.assertIn("quota set", self.world.told("LoadBalancerQuotaExceeded"))
        self.assertLess(len(self.world.octavia_writes()), 15)
        self.world.delete_service()
        for _ in range(2):
            self.world.sweep()
            self.world.run(120)
        self.assertEqual([], self.world.vip_ports())

    def test_parts_that_stay_pending_get_time_by_their_number_and_are_then_rebuilt(self):
        balancer = self.serve(endpoints=[f"10.0.1.{n}" for n in range(100)])
        self.octavia.parts("pools", balancer)[0]["provisioning_status"] = "PENDING_CREATE"
        self.octavia.touch(balancer)
        self.world.sweep()
        self.world.run(150)
        self.assertEqual([balancer], self.octavia.balancers)
        self.world.run(LONG)
        self.assertNotEqual(balancer["id"], self.octavia.named("default/web")["id"])

    def test_a_sweep_reads_only_the_list_unless_a_load_balancer_has_changed(self):
        balancer = self.serve()
        self.octavia.requests.clear()
        self.world.sweep()
        self.assertEqual([("GET", "loadbalancers")], self.octavia.requests)
        self.octavia.parts("pools", balancer)[0]["members"] = []
        self.octavia.touch(balancer)
        self.world.sweep()
        self.world.run(LONG)
        self.assertEqual({"10.0.0.7"}, self.world.members())

    def test_one_that_keeps_failing_is_rebuilt_ever_less_often(self):
        self.serve()
        for _ in range(10):
            self.world.sweep()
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
        self.world.sweep()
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
        self.world.sweep()
        self.assertIn(leaked, self.world.vip_ports())  # Its load balancer may be in the making.
        self.world.run(120)
        self.world.sweep()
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


class PodsBesideServicesTest(unittest.TestCase):
    def setUp(self):
        self.world = ServiceWorld()
        self.address = self.world.start_pod("pod")
        self.world.add_service(endpoints=[self.address])
        self.world.run(LONG)

    def has_port(self, name="pod"):
        return bool(self.world.cloud.all("port", name=f"default/{name}"))

    def test_a_port_stays_until_its_address_has_left_the_pool_even_across_a_restart(self):
        world = self.world
        world.octavia.before_request = down
        world.kube.delete_pod("pod")
        world.set_endpoints("web", [])
        world.run(LONG)
        world.restart()
        world.start_pod("new")
        world.run(LONG)
        self.assertEqual((True, "It is down."), (self.has_port(), world.told("OctaviaUnavailable")))
        world.octavia.before_request = lambda *_: self.assertTrue(
            self.has_port() or not world.members()
        )
        world.run(LONG)
        self.assertFalse(self.has_port())

    def test_a_stuck_load_balancer_holds_no_port_but_its_members(self):
        self.world.start_pod("other")
        self.world.octavia.frozen.add("default/web")
        self.world.set_endpoints("web", [])
        self.world.run(1)
        self.world.restart()
        for name in ("pod", "other"):
            self.world.kube.delete_pod(name)
        self.world.run(LONG)
        self.assertEqual((True, False), (self.has_port(), self.has_port("other")))

    def test_a_slice_cannot_hold_a_port_for_ever(self):
        self.world.kube.delete_pod("pod")
        self.world.run(5)
        self.assertTrue(self.has_port())
        self.world.run(LONG)
        self.assertFalse(self.has_port())

    def test_without_the_role_for_octavia_ports_come_and_go(self):
        def forbid(*_):
            raise CloudError(403, "", "Policy does not allow this.", "Octavia")

        self.world.octavia.before_request = forbid
        self.world.restart()
        self.world.kube.delete_pod("pod")
        self.world.run(LONG)
        self.assertFalse(self.has_port())
        self.assertIn("load-balancer_member", self.world.told("LoadBalancerForbidden"))

    def test_under_an_earlier_rbac_pods_start_and_load_balancers_are_left_alone(self):
        def forbid(method, path, query):
            if path.endswith(("/services", "/endpointslices", "/status")):
                raise KubeError(403, "Forbidden.")

        self.world.kube.before_request = forbid
        with self.assertLogs("k8s_neutron", "WARNING") as logged:
            self.world.restart()
        self.assertIn("Services get no load balancers", logged.output[0])
        self.assertTrue(self.world.start_pod("new"))
        self.world.sweep()
        self.assertEqual({self.address}, self.world.members())

    def test_a_wrong_setting_for_services_stops_no_pod_and_deletes_nothing(self):
        world, usual = self.world, self.world.for_services
        for number, (wrong, option) in enumerate(
            (
                ({"subnets": ["gone"]}, "service_subnet"),
                ({"provider": "f5"}, "endpoints_driver_octavia_provider"),
                ({"algorithm": "ROUND_ROBIN"}, "lb_algorithm"),
            )
        ):
            world.for_services = replace(usual, **wrong)
            with self.assertLogs("k8s_neutron", "WARNING") as logged:
                world.restart()
            self.assertIn(option, logged.output[0])
            self.assertTrue(world.start_pod(f"new{number}"))
            self.assertIn(option, world.told("BadSetting"))
            self.assertEqual({self.address}, world.members())
            world.kube.delete_pod(f"new{number}")
            world.run(LONG)
            self.assertFalse(self.has_port(f"new{number}"))

    def test_a_provider_that_the_cloud_lacks_replaces_nothing(self):
        world = self.world
        world.octavia.providers, world.for_services = (
            ["ovn"],
            replace(world.for_services, provider=None),
        )
        world.restart()
        world.kube.delete_pod("pod")
        world.set_endpoints("web", [])
        other = world.start_pod("other")
        world.kube.delete_pod("other")
        world.run(LONG)
        self.assertIn("no amphora, only: ovn", world.told("BadSetting"))
        self.assertEqual(({self.address}, True), (world.members(), self.has_port()))
        self.assertFalse(self.has_port("other"), other)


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
