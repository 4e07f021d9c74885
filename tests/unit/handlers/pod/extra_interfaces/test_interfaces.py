import json
import unittest
from dataclasses import replace
from ipaddress import ip_network

from k8s_neutron.config.address_offers import AddressOffers
from k8s_neutron.config.pod_annotations import PodAnnotationSettings
from k8s_neutron.kube.network_attachment_definition import KURYR_ANNOTATION, definition_path
from tests.unit.harness import Harness
from tests.unit.harness.events import event_message, event_reasons
from tests.unit.harness.pods import offer_storage, report_address, vif_of
from tests.unit.harness.requests import neutron_writes
from tests.unit.samples import ON_BRIDGE, ON_STORAGE, asking


class ExtraInterfacesTest(unittest.TestCase):
    def setUp(self):
        self.harness = harness = Harness(routed=True)
        self.kube, self.cloud = harness.kube, harness.cloud
        ranges = [("default", ip_network("10.30.0.0/28")), ("other", ip_network("10.30.0.16/28"))]
        offers = AddressOffers(ranges, [("default", "02:00:00:00"), ("other", "*")])
        self.subnet = offer_storage(harness, shared=["infra/open", "common"])
        annotations = PodAnnotationSettings(address_offers=offers)
        harness.pod_settings = replace(harness.pod_settings, annotations=annotations)
        self.kube.define("storage", ON_STORAGE)
        self.kube.define("bridge", ON_BRIDGE)
        harness.restart()
        harness.run(5)

    def start(self, selections, name="a"):
        self.kube.add_pod(name, annotations=asking(selections))
        self.harness.run(5)
        return vif_of(self.harness, name)

    def refusal(self, selections, name="a"):
        return self.start(selections, name)["extras"][-1].get("refusal")

    def ports(self):
        return {
            port["name"]: port
            for port in self.cloud.ports
            if "purpose=extra" in port["description"]
        }

    def test_each_interface_on_neutron_has_a_port_that_goes_with_its_pod(self):
        vif = self.start("storage, bridge, default/storage@again")
        self.assertEqual(["net1", "net2", "again"], [extra["interface"] for extra in vif["extras"]])
        named = {
            f"default/a/{interface['name']}": interface["port"]
            for interface in vif["interfaces"][1:]
        }
        self.assertEqual({name: port["id"] for name, port in self.ports().items()}, named)
        self.assertEqual(["default/a/net1", "default/a/again"], list(named))
        self.kube.delete_pod("a")
        self.harness.run(5)
        self.assertEqual({}, self.ports())

    def test_a_definition_for_kuryr_works_unchanged(self):
        config = json.dumps({"subnetId": self.subnet["id"]})
        self.kube.define("old", "", annotations={KURYR_ANNOTATION: config})
        self.assertRegex(self.start("old")["interfaces"][1]["addresses"][0], r"^10\.30\.0\.")

    def test_a_taken_address_is_named_and_given_once_it_is_free(self):
        selection = [{"name": "storage", "ips": ["10.30.0.9/24"], "mac": "02-00-00-00-00-0A"}]
        extra = self.start(selection)["interfaces"][1]
        self.assertEqual(
            (["10.30.0.9/24"], "02:00:00:00:00:0a"), (extra["addresses"], extra["mac"])
        )
        self.assertIsNone(self.start(selection, "b"))
        self.assertIn("10.30.0.9", event_message(self.harness, "Pod", "b", "AddressUnavailable"))
        self.kube.delete_pod("a")
        self.harness.wait(1)
        self.assertEqual(["default/b/net1"], list(self.ports()))

    def test_only_shared_definitions_of_other_namespaces_may_be_used(self):
        places = {"infra/open": True, "common/any": True, "infra/shut": False, "x/open": False}
        for number, (place, is_shared) in enumerate(places.items()):
            namespace, name = place.split("/")
            self.kube.define(name, ON_STORAGE, namespace)
            message = self.refusal(place, f"p{number}")
            self.assertEqual(is_shared, message is None, message)
            self.assertEqual(is_shared, f"default/p{number}/net1" in self.ports())

    def test_each_refusal_names_its_cause_and_makes_no_port(self):
        for number, (config, selection, words) in enumerate(
            (
                ("{", {}, "has no JSON in spec.config"),
                ("", {}, "has no plugin"),
                ({"type": "macvlan"}, {}, "'macvlan', which needs Multus"),
                ({"plugins": [ON_BRIDGE, {"type": "tuning"}]}, {}, "'tuning', which needs Multus"),
                (ON_STORAGE | {"subnet": "pods"}, {}, "Choose from: storage"),
                (ON_STORAGE | {"network": "storage-net"}, {}, "either"),
                (ON_STORAGE | {"ipam": {"type": "dhcp"}}, {}, "Neutron gives the addresses"),
                (ON_STORAGE, {"ips": ["10.30.0.1"]}, "Ask for one in 10.30.0.2-10.30.0.254"),
                (ON_STORAGE, {"ips": ["10.30.0.9/16"]}, "has 10.30.0.0/24"),
                (ON_STORAGE, {"ips": ["10.30.0.17"]}, "[pod_annotations] addresses"),
                (ON_STORAGE, {"mac": "fa:16:3e:00:00:77"}, "[pod_annotations] mac_addresses"),
                (ON_STORAGE, {"interface": "eth0"}, "is taken"),
                (ON_BRIDGE, {"bandwidth": {"ingressRate": 1}}, 'honour the "bandwidth"'),
            )
        ):
            self.kube.define(f"d{number}", config)
            self.assertIn(words, self.refusal([{"name": f"d{number}", **selection}], f"p{number}"))
        self.assertIn("may have 16", self.refusal("storage," * 17))
        self.assertEqual({}, self.ports())

    def test_the_older_key_for_an_interfaces_name_is_honoured(self):
        both = {"name": "storage", "interface": "new", "interfaceRequest": "old"}
        vif = self.start([{"name": "storage", "interfaceRequest": "data"}, both])
        self.assertEqual(
            ["eth0", "data", "new"], [interface["name"] for interface in vif["interfaces"]]
        )
        self.assertEqual([], event_reasons(self.harness))

    def test_an_unknown_key_is_reported_and_the_pod_gets_its_interface(self):
        self.assertIsNone(self.refusal([{"name": "storage", "macRequest": "x", "Ips": [], "z": 1}]))
        message = event_message(self.harness, "Pod", "a", "FieldNotHonoured")
        for words in ("'macRequest' (did you mean mac?)", "'Ips' (did you mean ips?)", "'z'"):
            self.assertIn(words, message)

    def test_a_malformed_annotation_is_void_and_reported(self):
        self.assertNotIn("extras", self.start("[{"))
        self.assertIn("is not JSON", event_message(self.harness, "Pod", "a", "NetworksInvalid"))

    def test_a_pod_waits_for_its_definition_and_then_outlives_it(self):
        self.assertTrue(self.start("late")["extras"][0]["is_awaited"])
        self.assertIn("does not exist", event_message(self.harness, "Pod", "a", "NetworkRefused"))
        self.kube.define("late", ON_STORAGE)
        self.harness.run(5)
        report_address(self.harness, "a")
        before = vif_of(self.harness, "a"), self.ports().keys()
        self.kube.delete(definition_path("default", "late"))
        self.kube.change_pod("a", {"metadata": {"annotations": asking("bridge")}})
        self.harness.restart()
        self.harness.wait(2)
        self.assertEqual(before, (vif_of(self.harness, "a"), {"default/a/net1"}))
        self.assertEqual(before[1], self.ports().keys())

    def test_a_running_pods_deleted_port_comes_back_as_it_was(self):
        before = self.start("storage")["interfaces"][1]
        report_address(self.harness, "a")
        self.harness.run()
        del self.cloud.store["port"][before["port"]]
        self.harness.resync()
        now = vif_of(self.harness, "a")["interfaces"][1]
        self.assertEqual(before | {"port": self.ports()["default/a/net1"]["id"]}, now)

    def test_nothing_is_written_for_a_deleted_port_whose_address_is_taken(self):
        lost = self.cloud.store["port"].pop(self.start("storage")["interfaces"][1]["port"])
        self.cloud.add("port", network_id=lost["network_id"], fixed_ips=lost["fixed_ips"])
        report_address(self.harness, "a")
        self.harness.wait(1)
        self.cloud.requests.clear()
        self.harness.wait(1)
        self.assertIn("another port has", event_message(self.harness, "Pod", "a", "PortLost"))
        self.assertEqual([], neutron_writes(self.harness))

    def test_a_pod_whose_default_route_moves_keeps_routes_to_the_cluster(self):
        first = self.start([{"name": "storage", "default-route": []}])["interfaces"][0]
        destinations = {route["destination"] for route in first["routes"]}
        self.assertLessEqual({"10.96.0.0/16", "10.1.0.0/24", "10.2.0.0/24"}, destinations)

    def test_the_routes_of_a_subnet_do_not_take_the_clusters_traffic_off_eth0(self):
        goals = "10.96.0.0/16", "10.1.0.8/29", "10.0.0.0/8"
        self.subnet["host_routes"] = [
            {"destination": goal, "nexthop": "10.30.0.7"} for goal in goals
        ]
        self.harness.resync()
        first, extra = (
            json.dumps(interface["routes"]) for interface in self.start("storage")["interfaces"]
        )
        self.assertEqual([False, False, True], [goal in extra for goal in goals])
        self.assertIn("10.96.0.0/16", first)
