"""What someone deletes or edits in the cloud, and what one resync makes of that."""

import unittest
from dataclasses import replace

from k8s_neutron.cloud.mark import Mark, OwnedResources
from k8s_neutron.cloud.neutron import routers
from k8s_neutron.cloud.neutron.networks import Subnet
from k8s_neutron.handlers.app import ControllerApp
from k8s_neutron.runtime.outcome import BadSetting, Outage
from tests.fakes.kube import CLUSTER
from tests.unit.harness import Harness
from tests.unit.harness.events import event_message, event_reasons, service_event
from tests.unit.harness.namespaces import choose_subnet, routed_addresses
from tests.unit.harness.pods import (
    add_labelled_pod,
    interface_of,
    pod_addresses,
    port_of,
    report_address,
    run_pods,
    start_labelled_pods,
)
from tests.unit.harness.policies import admitting, put_policy
from tests.unit.harness.port_pools import (
    ask_for_warm_ports,
    offered_ports,
    stay_idle,
    warm_harness,
    warm_ports,
)
from tests.unit.harness.security_groups import INGRESS, group_names, passes
from tests.unit.harness.services import (
    LONG,
    add_service,
    delete_service,
    members_of,
    status_ingress,
    vip_ports,
)


def plug_pods(harness, *names):
    start_labelled_pods(harness, *names)
    for name in names:
        harness.kube.change_pod(
            name,
            {"status": {"podIPs": [{"ip": address} for address in pod_addresses(harness, name)]}},
        )
        port_of(harness, name)["status"] = "ACTIVE"
    harness.run(5)
    harness.resync()


def repair(harness):
    harness.resync()
    harness.run(LONG)
    for api in (harness.cloud, harness.octavia):
        api.requests.clear()
    harness.resync()
    methods = {method for api in (harness.cloud, harness.octavia) for method, _ in api.requests}
    assert methods == {"GET"}, "it does not come to rest"


class PodPortTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True, policies=True)
        plug_pods(self.harness, "web", "db")
        self.port = port_of(self.harness, "web")

    def test_a_deleted_one_comes_back_with_its_addresses_groups_and_place_in_address_groups(self):
        harness, (address, _) = self.harness, pod_addresses(self.harness, "web")
        put_policy(harness, "db", **admitting("db", "web"))
        put_policy(harness, "web", **to_egress("web"))
        add_service(harness, endpoints=[address], type="LoadBalancer")
        harness.run(LONG)
        groups, signed = group_names(harness, "web"), interface_of(harness, "web")
        harness.cloud.delete("port", self.port)
        repair(harness)
        self.assertEqual(
            signed | {"port": port_of(harness, "web")["id"]}, interface_of(harness, "web")
        )
        self.assertEqual(groups, group_names(harness, "web"))
        self.assertIn("service-default/web", groups)
        self.assertTrue(passes(harness, "db", INGRESS, address))
        self.assertEqual(["PortRestored"], event_reasons(harness))

    def test_it_comes_back_although_the_watch_has_yet_to_show_its_annotation(self):
        harness = self.harness
        add_labelled_pod(harness, "new")
        harness.run(1)
        signed = interface_of(harness, "new")
        harness.cloud.delete("port", port_of(harness, "new"))
        harness.app.resync()
        harness.work()
        repair(harness)
        self.assertEqual(
            signed | {"port": port_of(harness, "new")["id"]}, interface_of(harness, "new")
        )

    def test_it_comes_back_on_its_own_network_although_its_namespace_has_moved(self):
        choose_subnet(self.harness, "default", "pods")
        self.harness.cloud.delete("port", self.port)
        repair(self.harness)
        self.assertEqual(self.port["fixed_ips"], port_of(self.harness, "web")["fixed_ips"])

    def test_a_pod_whose_address_is_taken_is_told_and_gets_it_once_it_is_free(self):
        harness = self.harness
        harness.cloud.delete("port", self.port)
        place = {key: self.port[key] for key in ("network_id", "fixed_ips")}
        thief = harness.cloud.add("port", **place)
        repair(harness)
        self.assertRegex(
            event_message(harness, "Pod", "web", "PortLost"), f"{thief['id']}.* Delete the pod"
        )
        harness.cloud.delete("port", thief)
        repair(harness)
        self.assertEqual(self.port["fixed_ips"], port_of(harness, "web")["fixed_ips"])

    def test_a_warm_port_gives_the_address_back(self):
        harness = warm_harness()
        ask_for_warm_ports(harness, "3")
        run_pods(harness, "web")
        report_address(harness, "web")
        stay_idle(harness, 1)
        lost = harness.cloud.store["port"][interface_of(harness, "web")["port"]]
        harness.cloud.delete("port", lost)
        ask_for_warm_ports(harness, "4")
        self.assertIn(
            lost["fixed_ips"], [port["fixed_ips"] for port in warm_ports(harness).values()]
        )
        repair(harness)
        found = harness.cloud.store["port"][interface_of(harness, "web")["port"]]
        self.assertEqual((lost["fixed_ips"], 8), (found["fixed_ips"], len(offered_ports(harness))))

    def test_one_that_has_not_started_gets_just_one_other_port_however_long_that_takes(self):
        def refuse(method, path, query):
            if method == "PATCH" and "/pods/" in path:
                raise Outage("KubernetesUnavailable", "It is down.")

        harness = self.harness
        start_labelled_pods(harness, "new")
        harness.cloud.delete("port", lost := port_of(harness, "new"))
        harness.cloud.add("port", **{key: lost[key] for key in ("network_id", "fixed_ips")})
        harness.kube.before_request = refuse
        harness.wait(2)
        self.assertEqual(1, len(harness.cloud.all("port", name="default/new")))

    def test_one_of_two_addresses_that_is_taken_is_reported_and_comes_back_once_it_is_free(self):
        harness, usual = self.harness, list(self.port["fixed_ips"])
        self.port["fixed_ips"] = usual[1:]
        thief = harness.cloud.add("port", network_id=self.port["network_id"], fixed_ips=usual[:1])
        harness.wait(2)
        self.assertIn("cannot be put back", event_message(harness, "Pod", "web", "PortLost"))
        harness.cloud.delete("port", thief)
        repair(harness)
        self.assertEqual(usual, self.port["fixed_ips"])

    def test_none_comes_back_for_a_pod_that_is_ending_or_that_the_watch_has_yet_to_show_gone(self):
        harness = self.harness
        harness.kube.change_pod("db", {"metadata": {"deletionTimestamp": "now"}})
        harness.run()
        harness.kube.delete_pod("web")
        for name in ("web", "db"):
            harness.cloud.delete("port", port_of(harness, name))
        harness.app.resync()
        harness.clock.now += 1
        harness.work()
        self.assertEqual((None, None), (port_of(harness, "web"), port_of(harness, "db")))

    def test_its_address_and_host_are_put_back_and_one_that_is_disabled_is_reported(self):
        usual = list(self.port["fixed_ips"])
        self.port.update({"fixed_ips": usual[1:], "binding:host_id": "n2", "status": "DOWN"})
        self.port["admin_state_up"] = False
        repair(self.harness)
        found = [self.port[field] for field in ("fixed_ips", "binding:host_id", "admin_state_up")]
        self.assertEqual([usual, "n1", False], found)
        self.assertIn(self.port["id"], event_message(self.harness, "Pod", "web", "PortDisabled"))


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
            harness = warm_harness(min_size=1)
            ask_for_warm_ports(harness, "1")
            port, other = warm_ports(harness).values()
            port.update(change)
            repair(harness)
            self.assertEqual(2, len(offered_ports(harness)))
            self.assertEqual(
                {other["id"]}, {port["id"], other["id"]} & offered_ports(harness), change
            )

    def test_a_warm_one_is_replaced_although_no_pod_has_come_since_the_start(self):
        harness = Harness(services=True, policies=True, port_pools=True)
        choose_subnet(harness, "default", "pods")
        put_policy(harness, "db", **admitting("db", "web"))
        for name in ("web", "db"):
            add_labelled_pod(harness, name)
        harness.wait(1)

        def pools():
            ports = (port for port in harness.cloud.ports if "purpose=warm" in port["description"])
            return sorted(ports, key=lambda port: port["description"])

        before = pools()
        harness.restart()
        harness.run()
        for port in (before[0], before[-1]):
            harness.cloud.delete("port", port)
        repair(harness)
        self.assertEqual(2, len({port["description"] for port in before}))
        self.assertEqual(*([port["description"] for port in ports] for ports in (before, pools())))

    def test_a_nodes_is_enabled_again(self):
        harness = Harness(services=True)
        (port,) = harness.cloud.all("port", name="k8s-neutron-node-n1")
        port["admin_state_up"] = False
        repair(harness)
        self.assertTrue(port["admin_state_up"])


class RouterTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(services=True)
        self.cloud = self.harness.cloud

    def interfaces(self):
        ports = self.cloud.all("port", name="k8s-neutron-router", device_id=self.harness.router)
        return [
            {key: port[key] for key in ("fixed_ips", "mac_address", "admin_state_up")}
            for port in ports
        ]

    def connect_as_bootstrap_does(self, network_id, beside=()):
        for port in self.cloud.all("port", network_id=network_id, device_id=self.harness.router):
            self.cloud.remove_router_interface(self.harness.router, port["id"])
        subnets = list(map(Subnet.parse, self.cloud.all("subnet", network_id=network_id)))
        owned = OwnedResources(self.cloud.client, CLUSTER)
        routers.connect(owned, self.harness.router, network_id, subnets, beside)
        self.harness.resync()

    def own_the_nodes_subnets(self):
        (nodes,) = self.cloud.all("network", name="nodes")
        for subnet in self.cloud.all("subnet", network_id=nodes["id"]):
            subnet["description"] = str(Mark(CLUSTER, "nodes"))
        self.connect_as_bootstrap_does(nodes["id"])

    def remove_all(self):
        for port in self.cloud.all("port", name="k8s-neutron-router"):
            self.cloud.remove_router_interface(self.harness.router, port["id"])

    def test_each_interface_that_the_controller_has_made_comes_back_with_its_address_and_mac(self):
        self.connect_as_bootstrap_does(self.harness.service_network)
        self.connect_as_bootstrap_does(self.cloud.network["id"], beside=[self.cloud.subnet["id"]])
        before = self.interfaces()
        self.remove_all()
        repair(self.harness)
        self.assertCountEqual(before, self.interfaces())

    def test_one_on_a_subnet_of_ours_comes_back_at_a_start_and_the_operators_own_does_not(self):
        self.own_the_nodes_subnets()
        self.remove_all()
        apis = self.harness.kube, self.cloud.client, self.harness.octavia.client
        ControllerApp(*apis, self.harness.settings, is_observer=True)  # As a standby starts.
        self.assertEqual([], self.interfaces())
        (theirs,) = self.cloud.all("port", network_id=self.cloud.network["id"])
        self.cloud.remove_router_interface(self.harness.router, theirs["id"])
        self.harness.restart()
        self.assertEqual({"10.2.0.1"}, {"10.2.0.1", "10.0.0.1"} & routed_addresses(self.harness))

    def test_an_option_that_names_another_router_moves_no_interface(self):
        self.own_the_nodes_subnets()
        before = self.interfaces()
        self.cloud.add("router", name="wrong")
        self.harness.topology_settings = replace(self.harness.topology_settings, router="wrong")
        self.assertRaises(BadSetting, self.harness.restart)
        self.assertEqual(before, self.interfaces())

    def test_one_that_is_disabled_or_moved_is_put_right_in_place(self):
        before = self.interfaces()
        port = self.cloud.all("port", name="k8s-neutron-router")[0]
        first, *rest = port["fixed_ips"]
        moved = first | {"ip_address": first["ip_address"] + "00"}
        port.update(admin_state_up=False, fixed_ips=[moved, *rest])
        repair(self.harness)
        self.assertEqual(before, self.interfaces())
        self.assertIn(port["id"], self.cloud.attached)


class LoadBalancerTest(unittest.TestCase):
    def setUp(self, provider="ovn"):
        self.harness = Harness(services={"provider": provider})
        add_service(self.harness, type="LoadBalancer")
        self.harness.run(LONG)
        self.octavia, self.load_balancer = (
            self.harness.octavia,
            self.harness.octavia.named("default/web"),
        )

    def test_one_of_ovn_that_is_disabled_is_rebuilt(self):
        self.load_balancer["admin_state_up"] = False
        self.octavia.touch(self.load_balancer)
        repair(self.harness)
        self.assertIsNot(self.load_balancer, self.octavia.named("default/web"))

    def test_each_part_that_is_disabled_or_edited_is_put_right_in_place(self):
        self.setUp(provider="amphora")
        (listener,), (pool,) = (
            self.octavia.parts(kind, self.load_balancer) for kind in ("listeners", "pools")
        )
        (member,) = pool["members"]
        for part in (self.load_balancer, listener, pool, member):
            part["admin_state_up"] = False
        member.update(weight=0, backup=True)
        self.load_balancer["name"] = "renamed"
        self.octavia.touch(self.load_balancer)
        repair(self.harness)
        self.assertIs(self.load_balancer, self.octavia.named("default/web"))
        self.assertEqual(
            [True] * 4,
            [part["admin_state_up"] for part in (self.load_balancer, listener, pool, member)],
        )
        self.assertEqual((1, False), (member["weight"], member["backup"]))

    def test_one_whose_vip_port_is_deleted_is_rebuilt_under_its_floating_ip(self):
        ingress = status_ingress(self.harness)
        self.harness.cloud.delete("port", vip_ports(self.harness)[0])
        repair(self.harness)
        (floating,), (port,) = self.harness.cloud.all("floatingip"), vip_ports(self.harness)
        self.assertEqual((ingress, port["id"]), (status_ingress(self.harness), floating["port_id"]))
        self.assertIn("lost its port", service_event(self.harness, "LoadBalancerFailed"))

    def test_changes_that_no_list_shows_are_found_five_load_balancers_a_resync(self):
        harness, addresses = self.harness, [f"10.96.1.{number}" for number in range(12)]
        for number, address in enumerate(addresses):
            add_service(harness, f"s{number}", addresses=[address])
        harness.run(LONG)
        repair(harness)
        for pool in self.octavia.store["pools"].values():
            pool["members"] = []
        counts = []
        for _ in range(3):
            harness.resync()
            harness.run(LONG)
            counts.append(
                sum(bool(members_of(harness, address)) for address in ("10.96.0.5", *addresses))
            )
        self.assertEqual([5, 10, 13], counts)

    def test_one_that_is_stuck_is_reported_after_its_service_has_gone(self):
        self.octavia.touch(self.load_balancer, "PENDING_UPDATE")
        delete_service(self.harness)
        self.harness.run(80)
        self.assertIn(self.load_balancer["id"], service_event(self.harness, "LoadBalancerStuck"))
