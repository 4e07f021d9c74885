import json
import unittest
from dataclasses import replace

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from k8s_neutron.kube.cluster import CONFIG_MAPS, PUBLIC_KEYS, SECRETS, SIGNING_KEY
from k8s_neutron.kube.pod import VIF_ANNOTATION
from k8s_neutron.runtime.outcome import Outage
from k8s_neutron.vif import signing
from tests.unit import samples
from tests.unit.harness import Harness
from tests.unit.harness.events import pod_event
from tests.unit.harness.namespaces import choose_subnet, delete_namespace, networks_of
from tests.unit.harness.offline import OfflineController
from tests.unit.harness.pods import (
    add_labelled_pod,
    annotated_port,
    interface_of,
    port_of,
    report_address,
    run_pods,
    start_labelled_pods,
)
from tests.unit.harness.policies import admitting, delete_policy, put_policy
from tests.unit.harness.port_pools import (
    NODE_MAP,
    offered_ports,
    ports_given_twice,
    warm_harness,
    warm_ports,
)
from tests.unit.harness.requests import neutron_outage, octavia_outage
from tests.unit.harness.security_groups import admits
from tests.unit.policy.random_cluster import OPERATORS


def entries_on_n1(harness):
    data = harness.kube.objects[f"{NODE_MAP}n1"]["data"]
    return {key: text for key, text in data.items() if key.startswith("warm.")}


def put_entries(harness, entries):
    harness.kube.patch(f"{NODE_MAP}n1", {"data": entries})


def signed_anew(harness, key, **changes):
    """Return the entries on n1 with other fields. None removes a field."""
    changes |= dict.fromkeys(("key", "signature"))
    entries = {}
    for name, text in entries_on_n1(harness).items():
        fields = {k: v for k, v in (json.loads(text) | changes).items() if v is not None}
        entries[name] = signing.seal("k8s-neutron.io/warm", fields, key)
    return entries


def start_offline(harness, name="new", **more):
    """Restart the controller in an outage, add a pod, and return its interface or None."""
    offline = OfflineController(harness)
    harness.kube.add_pod(name, **more)
    offline.run()
    return interface_of(harness, name, more.get("namespace", "default"))


class OfflineStartTest(unittest.TestCase):
    def setUp(self):
        self.harness = warm_harness()
        run_pods(self.harness, "first")
        self.warm = set(warm_ports(self.harness))
        self.assertEqual(3, len(self.warm))

    def test_pods_start_while_ports_last_and_all_converges_when_the_cloud_is_back(self):
        harness, names = self.harness, ("a", "b", "c")
        offline = OfflineController(harness)
        for name in (*names, "late"):
            harness.kube.add_pod(name)
            offline.run()
        harness.kube.delete_pod("first")
        offline.run(60)
        given = [interface_of(harness, name) for name in names]
        self.assertEqual(self.warm, {interface["port"] for interface in given})
        self.assertEqual(
            "The pod waits for the cloud, because its node has no warm port for it. It is down.",
            pod_event(harness, "late", "NeutronUnavailable"),
        )
        offline.come_online()
        harness.run(60)
        self.assertEqual(given, [interface_of(harness, name) for name in names])
        for name in (*names, "late"):
            self.assertEqual(interface_of(harness, name)["port"], port_of(harness, name)["id"])
        self.assertIsNone(port_of(harness, "first"))
        self.assertEqual(set(warm_ports(harness)), offered_ports(harness))

    def test_a_pod_that_starts_during_the_first_lists_keeps_its_port(self):
        harness = self.harness
        offline = OfflineController(harness)
        harness.kube.add_pod("new")
        offline.come_online(meanwhile=offline.run)
        given = interface_of(harness, "new")["port"]
        harness.work()  # No watch has shown anything yet.
        self.assertEqual(given, interface_of(harness, "new")["port"])
        harness.kube.add_pod("later")
        offline.run()
        self.assertIsNone(interface_of(harness, "later"), "a stopped app hands out nothing")

    def test_an_annotation_that_has_to_be_sent_again_costs_one_port(self):
        failures = [Outage("Lost", "It is lost.")] * 2

        def lose(method, path, query):
            if method == "PATCH" and "/pods/" in path and failures:
                raise failures.pop()

        offline = OfflineController(self.harness)
        self.harness.kube.before_request = lose
        self.harness.kube.add_pod("new")
        offline.run(10)
        given = interface_of(self.harness, "new")["port"]
        self.assertEqual(self.warm - {given}, offered_ports(self.harness))

    def test_a_pod_that_needs_another_kind_of_port_waits(self):
        self.harness.kube.add("namespaces", "own")
        for name, more in {
            "node": {"node": "n2"},
            "network": {"namespace": "own"},
            "static": {"annotations": {"kubernetes.io/config.mirror": "1"}},
            "address": {"annotations": {"k8s-neutron.io/ip": "10.0.0.9"}},
            "bandwidth": {"annotations": {"kubernetes.io/egress-bandwidth": "1M"}},
            "extra": {"annotations": samples.asking("storage")},
            "host": {"hostNetwork": True},
        }.items():
            with self.subTest(name):
                self.assertIsNone(start_offline(self.harness, name, **more))
                self.assertEqual(self.warm, offered_ports(self.harness))

    def test_a_namespaces_network_serves_no_namesake_and_no_namespace_that_has_left_it(self):
        harness = self.harness
        uid = harness.kube.add("namespaces", "own")
        run_pods(harness, "first", namespace="own", seconds=20)
        port = harness.cloud.store["port"][start_offline(harness, "a", namespace="own")["port"]]
        self.assertEqual(networks_of(harness, uid)[0]["id"], port["network_id"])
        choose_subnet(harness, "own", "pods")
        self.assertIn(start_offline(harness, "b", namespace="own")["port"], self.warm)
        delete_namespace(harness, "own")
        harness.kube.add("namespaces", "own")
        self.assertIsNone(start_offline(harness, "c", namespace="own"))

    def test_a_port_on_a_subnet_that_is_not_on_the_router_does_not_serve(self):
        harness = self.harness
        uid = harness.kube.add("namespaces", "own")
        run_pods(harness, "first", namespace="own", seconds=20)
        (network,) = networks_of(harness, uid)
        network_id, mark = network["id"], network["description"]
        added = harness.cloud.add(
            "subnet", network_id=network_id, cidr="10.77.0.0/24", description=mark
        )
        harness.cloud.before_request = lambda method, path: (
            path.startswith("routers/") and method == "PUT" and neutron_outage()
        )
        for port in warm_ports(harness).values():
            if port["network_id"] == network_id:
                harness.cloud.delete("port", port)
        subnets = harness.cloud.store["subnet"]  # The fake takes addresses from the first.
        harness.cloud.store["subnet"] = {added["id"]: added, **subnets}
        harness.resync()
        harness.run(20)
        on_added = [port for port in warm_ports(harness).values() if added["id"] in str(port)]
        self.assertLess({port["id"] for port in on_added}, offered_ports(harness))
        self.assertTrue(on_added)
        self.assertIsNone(start_offline(harness, namespace="own"))

    def test_ports_from_other_settings_do_not_serve(self):
        harness = self.harness
        pods, topology = harness.pod_settings, harness.topology_settings
        for settings in (
            (replace(pods, security_groups=["strict"]), topology),
            (replace(pods, largest_mtu=1300), topology),
            (pods, replace(topology, offered=[])),
        ):
            harness.pod_settings, harness.topology_settings = settings
            self.assertIsNone(start_offline(harness))
        harness.pod_settings, harness.topology_settings = pods, topology
        self.assertIsNotNone(start_offline(harness))

    def test_entries_that_are_edited_or_signed_by_another_published_key_do_not_serve(self):
        harness, key = self.harness, Ed25519PrivateKey.generate()
        published = signing.encode_keys({signing.key_id(key.public_key()): key.public_key()})
        harness.kube.patch(f"{CONFIG_MAPS}/{PUBLIC_KEYS}", {"data": published})
        edited = {k: text.replace("1442", "1400") for k, text in entries_on_n1(harness).items()}
        for entries in (signed_anew(harness, key), edited):
            put_entries(harness, entries)
            self.assertIsNone(start_offline(harness))

    def test_a_restored_entry_does_not_give_a_port_in_use_to_a_second_pod(self):
        harness, backup = self.harness, entries_on_n1(self.harness)
        for name in ("annotated", "running"):
            start_offline(harness, name)
        report_address(harness, "running")
        harness.kube.change_pod("running", {"metadata": {"annotations": {VIF_ANNOTATION: None}}})
        put_entries(harness, backup)
        self.assertIsNotNone(start_offline(harness, "third"))
        self.assertIsNone(start_offline(harness, "fourth"))
        self.assertEqual([], ports_given_twice(harness))

    def test_entries_of_the_last_release_serve_once_a_controller_has_seen_the_cloud(self):
        harness = self.harness
        put_entries(harness, signed_anew(harness, harness.context.key._key, audiences=None))
        self.assertIsNone(start_offline(harness))
        harness.kube.delete_pod("new")
        harness.restart()
        harness.run(20)
        self.assertIn(start_offline(harness)["port"], self.warm)

    def test_a_restart_rewrites_no_entry(self):
        before = self.harness.kube.objects[f"{NODE_MAP}n1"]
        self.harness.restart()
        self.harness.wait(minutes=1)
        self.assertEqual(before, self.harness.kube.objects[f"{NODE_MAP}n1"])

    def test_a_revision_does_not_bring_back_an_entry_that_a_late_write_has_removed(self):
        harness, (gone, *_) = self.harness, entries_on_n1(self.harness)
        put_entries(harness, signed_anew(harness, harness.context.key._key, audiences=None))

        def remove_first(method, path, query):
            if method == "PATCH" and path == f"{NODE_MAP}n1":
                harness.kube.before_request = lambda *_: None
                put_entries(harness, {gone: None})

        harness.restart()
        harness.kube.before_request = remove_first
        harness.run(20)
        self.assertNotIn(gone, entries_on_n1(harness))
        self.assertTrue(all("audiences" in text for text in entries_on_n1(harness).values()))

    def test_a_revision_does_not_renew_the_signature_of_a_former_key(self):
        harness = self.harness
        put_entries(harness, signed_anew(harness, harness.context.key._key, audiences=None))
        before = entries_on_n1(harness)
        harness.kube.delete(f"{SECRETS}/{SIGNING_KEY}")
        harness.restart()
        harness.run(20)
        self.assertEqual(before, entries_on_n1(harness))

    def test_many_spellings_of_a_subnet_keep_an_entry_small_and_the_commonest_served(self):
        harness = self.harness
        for number, text in enumerate(["pods"] + ["," * n + "pods" for n in range(1, 30)]):
            harness.kube.add("namespaces", f"ns{number}")
            choose_subnet(harness, f"ns{number}", text)
        harness.run(20)
        counts = {len(json.loads(text)["audiences"]) for text in entries_on_n1(harness).values()}
        self.assertEqual({8}, counts)
        self.assertIsNotNone(start_offline(harness))


class OtherCloudsTest(unittest.TestCase):
    def test_a_flat_clusters_ports_serve_a_namespace_that_is_created_in_the_outage(self):
        harness = Harness(port_pools=True)
        run_pods(harness, "first")
        harness.kube.add("namespaces", "young")
        self.assertIn(start_offline(harness, namespace="young")["port"], warm_ports(harness))

    def test_without_ovn_a_port_serves_only_once_neutron_has_reported_it_active(self):
        harness = warm_harness()
        harness.cloud.details = {"bound_drivers": {"0": "openvswitch"}}
        run_pods(harness, "first")
        self.assertIsNone(start_offline(harness))
        harness.kube.delete_pod("new")
        for port in harness.cloud.ports:
            port["status"] = "ACTIVE"
        harness.restart()
        harness.run(20)
        self.assertTrue(start_offline(harness)["active"])

    def test_the_whole_controller_starts_without_a_request_to_octavia(self):
        harness = Harness(services=True, port_pools=True)
        harness.octavia.before_request = octavia_outage
        harness.restart()
        run_pods(harness, "pod", seconds=20)
        self.assertIsNotNone(interface_of(harness, "pod"))


class OfflinePoliciesTest(unittest.TestCase):
    def setUp(self):
        policies = {"operator": OPERATORS[3]}  # Any policy then adds groups to all other pods.
        self.harness = harness = Harness(services=True, policies=policies, port_pools=True)
        choose_subnet(harness, "default", "pods")
        self.friend, self.stranger = start_labelled_pods(harness, "friend", "stranger")
        harness.run(10)

    def guard(self):
        put_policy(self.harness, "p", **admitting("db", "friend"))
        add_labelled_pod(self.harness, "first", {"app": "db"})
        self.harness.run(20)

    def test_a_selected_pod_waits_for_the_cloud_even_if_its_policy_is_new(self):
        harness = self.harness
        offline, warm = OfflineController(harness), offered_ports(harness)
        put_policy(harness, "p", **admitting("db", "friend"))
        add_labelled_pod(harness, "db")
        offline.run(40)
        self.assertEqual((None, warm), (interface_of(harness, "db"), offered_ports(harness)))
        self.assertIn("a policy selects it", pod_event(harness, "db", "NeutronUnavailable"))
        offline.come_online()
        harness.run(20)
        verdicts = [admits(harness, "db", sender) for sender in (self.friend, self.stranger)]
        self.assertEqual([True, False], verdicts)

    def test_a_policy_that_comes_while_the_entry_is_removed_holds_the_pod(self):
        harness, before = self.harness, offered_ports(self.harness)
        harness.kube.after_write = lambda *_: put_policy(harness, "p", podSelector={})
        self.assertIsNone(start_offline(harness))
        self.assertEqual(1, len(before ^ offered_ports(harness)))

    def test_a_list_of_policies_that_fails_holds_the_pod(self):
        def refuse(method, path, query):
            if path.endswith("/networkpolicies"):
                neutron_outage()

        self.harness.kube.before_request = refuse
        self.assertIsNone(start_offline(self.harness))

    def test_other_pods_get_just_the_groups_that_the_whole_controller_gives(self):
        harness = self.harness
        self.guard()
        run_pods(harness, "online", seconds=20)
        usual = set(annotated_port(harness, "online")["security_groups"])
        self.assertGreater(
            len({str(p["security_groups"]) for p in warm_ports(harness).values()}), 2
        )
        served = [name for name in "abcdefghijkl" if start_offline(harness, name)]
        self.assertEqual(3, len(served))
        for name in served:
            self.assertEqual(usual, set(annotated_port(harness, name)["security_groups"]))

    def test_the_ports_of_a_deleted_policy_serve_nobody(self):
        harness = self.harness
        self.guard()
        groups = annotated_port(harness, "first")["security_groups"]
        isolated = {
            k for k, port in warm_ports(harness).items() if port["security_groups"] == groups
        }
        delete_policy(harness, "p")
        for name in "abcdefgh":
            start_offline(harness, name)
        self.assertEqual(3, len(isolated & offered_ports(harness)))
