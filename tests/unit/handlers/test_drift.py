"""What someone deletes or edits in the cloud, and what one sweep makes of that."""

import unittest
from dataclasses import replace

from k8s_neutron.cloud.mark import Mark, OwnedResources
from k8s_neutron.cloud.neutron import routers
from k8s_neutron.cloud.neutron.networks import Subnet
from k8s_neutron.handlers.app import ControllerApp
from k8s_neutron.runtime.outcome import BadSetting, Outage
from tests.fakes.kube import CLUSTER
from tests.unit.handlers.network_policy.world import INGRESS, PolicyWorld, admitting
from tests.unit.handlers.port_pool.test_policies import WarmPolicyWorld
from tests.unit.handlers.port_pool.world import WarmWorld
from tests.unit.handlers.service.world import LONG, ServiceWorld


def run_pods(world, *names):
    world.start(*names)
    for name in names:
        world.kube.change_pod(
            name, {"status": {"podIPs": [{"ip": e} for e in world.addresses(name)]}}
        )
        world.port(name)["status"] = "ACTIVE"
    world.run(5)
    world.resync()


def mend(world):
    world.resync()
    world.run(LONG)
    for api in (world.cloud, world.octavia):
        api.requests.clear()
    world.resync()
    methods = {method for api in (world.cloud, world.octavia) for method, _ in api.requests}
    assert methods == {"GET"}, "it does not come to rest"


class PodPortTest(unittest.TestCase):
    def setUp(self):
        self.world = PolicyWorld()
        run_pods(self.world, "web", "db")
        self.port = self.world.port("web")

    def test_a_deleted_one_comes_back_with_its_addresses_groups_and_place_in_sets(self):
        world, (address, _) = self.world, self.world.addresses("web")
        world.put_policy("db", **admitting("db", "web"))
        world.put_policy("web", **to_egress("web"))
        world.add_service(endpoints=[address], type="LoadBalancer")
        world.run(LONG)
        groups, signed = world.group_names("web"), world.interface("web")
        world.cloud.delete("port", self.port)
        mend(world)
        self.assertEqual(signed | {"port": world.port("web")["id"]}, world.interface("web"))
        self.assertEqual(groups, world.group_names("web"))
        self.assertIn("service-default/web", groups)
        self.assertTrue(world.passes("db", INGRESS, address))
        self.assertEqual(["PortRestored"], world.reasons())

    def test_it_comes_back_although_the_watch_has_yet_to_show_its_annotation(self):
        world = self.world
        world.add_pod("new")
        world.run(1)
        signed = world.interface("new")
        world.cloud.delete("port", world.port("new"))
        world.controller.resync()
        world.work()
        mend(world)
        self.assertEqual(signed | {"port": world.port("new")["id"]}, world.interface("new"))

    def test_it_comes_back_on_its_own_network_although_its_namespace_has_moved(self):
        self.world.annotate("default", "pods")
        self.world.cloud.delete("port", self.port)
        mend(self.world)
        self.assertEqual(self.port["fixed_ips"], self.world.port("web")["fixed_ips"])

    def test_a_pod_whose_address_is_taken_is_told_and_gets_it_once_it_is_free(self):
        world = self.world
        world.cloud.delete("port", self.port)
        place = {key: self.port[key] for key in ("network_id", "fixed_ips")}
        thief = world.cloud.add("port", **place)
        mend(world)
        self.assertRegex(world.said("Pod", "web", "PortLost"), f"{thief['id']}.* Delete the pod")
        world.cloud.delete("port", thief)
        mend(world)
        self.assertEqual(self.port["fixed_ips"], world.port("web")["fixed_ips"])

    def test_a_warm_port_gives_the_address_back(self):
        world = WarmWorld()
        world.ask("3")
        world.start("web")
        world.report_address("web")
        world.idle(1)
        lost = world.cloud.store["port"][world.interface("web")["port"]]
        world.cloud.delete("port", lost)
        world.ask("4")
        self.assertIn(lost["fixed_ips"], [each["fixed_ips"] for each in world.warm().values()])
        mend(world)
        found = world.cloud.store["port"][world.interface("web")["port"]]
        self.assertEqual((lost["fixed_ips"], 8), (found["fixed_ips"], len(world.offered())))

    def test_one_that_has_not_started_gets_just_one_other_port_however_long_that_takes(self):
        def refuse(method, path, query):
            if method == "PATCH" and "/pods/" in path:
                raise Outage("KubernetesUnavailable", "It is down.")

        world = self.world
        world.start("new")
        world.cloud.delete("port", lost := world.port("new"))
        world.cloud.add("port", **{key: lost[key] for key in ("network_id", "fixed_ips")})
        world.kube.before_request = refuse
        world.wait(2)
        self.assertEqual(1, len(world.cloud.all("port", name="default/new")))

    def test_one_of_two_addresses_that_is_taken_is_told_of_and_comes_back_once_it_is_free(self):
        world, usual = self.world, list(self.port["fixed_ips"])
        self.port["fixed_ips"] = usual[1:]
        thief = world.cloud.add("port", network_id=self.port["network_id"], fixed_ips=usual[:1])
        world.wait(2)
        self.assertIn("cannot be put back", world.said("Pod", "web", "PortLost"))
        world.cloud.delete("port", thief)
        mend(world)
        self.assertEqual(usual, self.port["fixed_ips"])

    def test_none_comes_back_for_a_pod_that_is_ending_or_that_the_watch_has_yet_to_show_gone(self):
        world = self.world
        world.kube.change_pod("db", {"metadata": {"deletionTimestamp": "now"}})
        world.run()
        world.kube.delete_pod("web")
        for name in ("web", "db"):
            world.cloud.delete("port", world.port(name))
        world.controller.resync()
        world.clock.now += 1
        world.work()
        self.assertEqual((None, None), (world.port("web"), world.port("db")))

    def test_its_address_and_host_are_put_back_and_one_that_is_disabled_is_told_of(self):
        usual = list(self.port["fixed_ips"])
        self.port.update({"fixed_ips": usual[1:], "binding:host_id": "n2", "status": "DOWN"})
        self.port["admin_state_up"] = False
        mend(self.world)
        found = [self.port[e] for e in ("fixed_ips", "binding:host_id", "admin_state_up")]
        self.assertEqual([usual, "n1", False], found)
        self.assertIn(self.port["id"], self.world.said("Pod", "web", "PortDisabled"))


def to_egress(selected):
    return {"podSelector": {"matchLabels": {"app": selected}}, "policyTypes": ["Egress"]}


class OtherPortsTest(unittest.TestCase):
    def test_a_warm_one_that_is_changed_in_any_way_that_matters_is_replaced(self):
        for change in (
            {"admin_state_up": False},
            {"mac_address": "fa:16:3e:ff:ff:ff"},
            {"fixed_ips": []},
            {"allowed_address_pairs": [{"ip_address": "0.0.0.0/0"}]},
        ):
            world = WarmWorld(min_size=1)
            world.ask("1")
            port, other = world.warm().values()
            port.update(change)
            mend(world)
            self.assertEqual(2, len(world.offered()))
            self.assertEqual({other["id"]}, {port["id"], other["id"]} & world.offered(), change)

    def test_a_warm_one_is_replaced_although_no_pod_has_come_since_the_start(self):
        world = WarmPolicyWorld()
        world.annotate("default", "pods")
        world.put_policy("db", **admitting("db", "web"))
        for name in ("web", "db"):
            world.add_pod(name)
        world.wait(1)

        def pools():
            ports = (each for each in world.cloud.ports if "purpose=warm" in each["description"])
            return sorted(ports, key=lambda each: each["description"])

        before = pools()
        world.restart()
        world.run()
        for port in (before[0], before[-1]):
            world.cloud.delete("port", port)
        mend(world)
        self.assertEqual(2, len({each["description"] for each in before}))
        self.assertEqual(*([e["description"] for e in each] for each in (before, pools())))

    def test_a_nodes_is_enabled_again(self):
        world = ServiceWorld()
        (port,) = world.cloud.all("port", name="k8s-neutron-node-n1")
        port["admin_state_up"] = False
        mend(world)
        self.assertTrue(port["admin_state_up"])


class RouterTest(unittest.TestCase):
    def setUp(self):
        self.world = ServiceWorld()
        self.cloud = self.world.cloud

    def interfaces(self):
        ports = self.cloud.all("port", name="k8s-neutron-router", device_id=self.world.router)
        return [
            {key: e[key] for key in ("fixed_ips", "mac_address", "admin_state_up")} for e in ports
        ]

    def connect_as_bootstrap_does(self, network_id, beside=()):
        for port in self.cloud.all("port", network_id=network_id, device_id=self.world.router):
            self.cloud.remove_router_interface(self.world.router, port["id"])
        subnets = list(map(Subnet.parse, self.cloud.all("subnet", network_id=network_id)))
        owned = OwnedResources(self.cloud.client, CLUSTER)
        routers.connect(owned, self.world.router, network_id, subnets, beside)
        self.world.resync()

    def own_the_nodes_subnets(self):
        (nodes,) = self.cloud.all("network", name="nodes")
        for subnet in self.cloud.all("subnet", network_id=nodes["id"]):
            subnet["description"] = str(Mark(CLUSTER, "nodes"))
        self.connect_as_bootstrap_does(nodes["id"])

    def remove_all(self):
        for port in self.cloud.all("port", name="k8s-neutron-router"):
            self.cloud.remove_router_interface(self.world.router, port["id"])

    def test_each_interface_that_we_have_made_comes_back_with_its_address_and_mac(self):
        self.connect_as_bootstrap_does(self.world.network)
        self.connect_as_bootstrap_does(self.cloud.network["id"], beside=[self.cloud.subnet["id"]])
        before = self.interfaces()
        self.remove_all()
        mend(self.world)
        self.assertCountEqual(before, self.interfaces())

    def test_one_on_a_subnet_of_ours_comes_back_at_a_start_and_the_operators_own_does_not(self):
        self.own_the_nodes_subnets()
        self.remove_all()
        apis = self.world.kube, self.cloud.client, self.world.octavia.client
        ControllerApp(*apis, self.world.configuration, is_observer=True)  # As a standby starts.
        self.assertEqual([], self.interfaces())
        (theirs,) = self.cloud.all("port", network_id=self.cloud.network["id"])
        self.cloud.remove_router_interface(self.world.router, theirs["id"])
        self.world.restart()
        self.assertEqual({"10.2.0.1"}, {"10.2.0.1", "10.0.0.1"} & self.world.routed_addresses())

    def test_an_option_that_names_another_router_moves_no_interface(self):
        self.own_the_nodes_subnets()
        before = self.interfaces()
        self.cloud.add("router", name="wrong")
        self.world.layout = replace(self.world.layout, router="wrong")
        self.assertRaises(BadSetting, self.world.restart)
        self.assertEqual(before, self.interfaces())

    def test_one_that_is_disabled_or_moved_is_put_right_in_place(self):
        before = self.interfaces()
        port = self.cloud.all("port", name="k8s-neutron-router")[0]
        first, *rest = port["fixed_ips"]
        moved = first | {"ip_address": first["ip_address"] + "00"}
        port.update(admin_state_up=False, fixed_ips=[moved, *rest])
        mend(self.world)
        self.assertEqual(before, self.interfaces())
        self.assertIn(port["id"], self.cloud.attached)


class BalancerTest(unittest.TestCase):
    def setUp(self, provider="ovn"):
        self.world = ServiceWorld(provider=provider)
        self.world.add_service(type="LoadBalancer")
        self.world.run(LONG)
        self.octavia, self.balancer = self.world.octavia, self.world.octavia.named("default/web")

    def test_one_of_ovn_that_is_disabled_is_rebuilt(self):
        self.balancer["admin_state_up"] = False
        self.octavia.touch(self.balancer)
        mend(self.world)
        self.assertIsNot(self.balancer, self.octavia.named("default/web"))

    def test_each_part_that_is_disabled_or_edited_is_put_right_in_place(self):
        self.setUp(provider="amphora")
        (listener,), (pool,) = (
            self.octavia.parts(e, self.balancer) for e in ("listeners", "pools")
        )
        (member,) = pool["members"]
        for part in (self.balancer, listener, pool, member):
            part["admin_state_up"] = False
        member.update(weight=0, backup=True)
        self.balancer["name"] = "renamed"
        self.octavia.touch(self.balancer)
        mend(self.world)
        self.assertIs(self.balancer, self.octavia.named("default/web"))
        self.assertEqual(
            [True] * 4, [e["admin_state_up"] for e in (self.balancer, listener, pool, member)]
        )
        self.assertEqual((1, False), (member["weight"], member["backup"]))

    def test_one_whose_vip_port_is_deleted_is_rebuilt_under_its_floating_ip(self):
        ingress = self.world.ingress()
        self.world.cloud.delete("port", self.world.vip_ports()[0])
        mend(self.world)
        (floating,), (port,) = self.world.cloud.all("floatingip"), self.world.vip_ports()
        self.assertEqual((ingress, port["id"]), (self.world.ingress(), floating["port_id"]))
        self.assertIn("lost its port", self.world.told("LoadBalancerFailed"))

    def test_changes_that_no_list_shows_are_found_five_load_balancers_a_sweep(self):
        world, addresses = self.world, [f"10.96.1.{number}" for number in range(12)]
        for number, address in enumerate(addresses):
            world.add_service(f"s{number}", addresses=[address])
        world.run(LONG)
        mend(world)
        for pool in self.octavia.store["pools"].values():
            pool["members"] = []
        counts = []
        for _ in range(3):
            world.resync()
            world.run(LONG)
            counts.append(sum(bool(world.members(each)) for each in ("10.96.0.5", *addresses)))
        self.assertEqual([5, 10, 13], counts)

    def test_one_that_is_stuck_is_reported_after_its_service_has_gone(self):
        self.octavia.touch(self.balancer, "PENDING_UPDATE")
        self.world.delete_service()
        self.world.run(80)
        self.assertIn(self.balancer["id"], self.world.told("LoadBalancerStuck"))
