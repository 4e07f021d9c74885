"""ClusterNetworkPolicies in the running controller: statuses, restarts, and a late definition."""

import unittest
from unittest import mock

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.kube.client import KubeError
from tests.unit.harness import Harness
from tests.unit.harness.events import event_message
from tests.unit.harness.namespaces import choose_subnet
from tests.unit.harness.nodes import node_addresses
from tests.unit.harness.pod_annotations import run_annotated_pod
from tests.unit.harness.pods import (
    add_labelled_pod,
    interface_of,
    pod_addresses,
    port_of,
    start_labelled_pods,
)
from tests.unit.harness.policies import cluster_policy_path, put_cluster_policy, put_policy, to
from tests.unit.harness.projects import RED, add_namespace, marked_in
from tests.unit.harness.requests import neutron_writes
from tests.unit.harness.security_groups import EGRESS, INGRESS, passes, passing_packets
from tests.unit.harness.services import add_service, change_service, delete_service
from tests.unit.policy.random_cluster import OPERATORS

OUTSIDE = "203.0.113.9"
DISCOVERY = "/apis/policy.networking.k8s.io/v1alpha2"


def pods(**labels):
    return {"pods": {"podSelector": {"matchLabels": labels}}}


def deny_from(app, **more):
    return [{"action": "Deny", "from": [pods(app=app)], **more}]


class ClusterPolicyTest(unittest.TestCase):
    def setUp(self):
        policies = {"operator": OPERATORS[1], "address_groups": False}
        self.harness = Harness(services=True, policies=policies, annotations=True)
        self.a, self.b, self.c = start_labelled_pods(self.harness, "a", "b", "c")

    def put(self, name="p", seconds=8, **spec):
        put_cluster_policy(self.harness, name, **spec)
        self.harness.run(seconds)

    def condition(self, name="p"):
        status = self.harness.kube.objects[cluster_policy_path(name)].get("status", {})
        return next(each for each in status["conditions"] if each["type"] == "Ready")

    def admitted(self, *senders, pod="a", port=80):
        return [passes(self.harness, pod, INGRESS, sender, port) for sender in senders]

    def add_vm(self, **fields):
        port = self.harness.cloud.add("port", device_owner="compute:nova", **fields)
        return port["fixed_ips"][0]["ip_address"]

    def assert_restart_writes_nothing(self):
        harness = self.harness
        harness.cloud.requests.clear()
        before = harness.kube.objects[cluster_policy_path("p")]
        harness.restart()
        harness.run(10)
        harness.resync()
        self.assertEqual([], neutron_writes(harness))
        self.assertEqual(before, harness.kube.objects[cluster_policy_path("p")])

    def test_a_vm_beside_the_pods_stays_admitted_as_it_comes_and_across_a_restart(self):
        self.put(ingress=deny_from("b"))
        vm = self.add_vm()
        self.harness.run(10)
        self.assertEqual([True, False, True], self.admitted(vm, self.b, self.c))
        self.assert_restart_writes_nothing()

    def test_a_denial_holds_even_if_neutron_refuses_to_list_vms(self):
        refusal = CloudError(400, "HTTPBadRequest", "Unknown filter.")
        self.enterContext(
            mock.patch("k8s_neutron.cloud.neutron.vm_ports.find", side_effect=refusal)
        )
        self.put(ingress=deny_from("b"))
        self.assertEqual([False, True], self.admitted(self.b, self.c))

    def test_a_pod_waits_while_others_admit_its_address_as_that_of_a_vm(self):
        harness, vm = self.harness, self.add_vm()
        self.put(subject=pods(app="a"), ingress=deny_from("b"))

        def refuse(method, path):
            if method == "DELETE" and "rules" in path:
                raise CloudError(409, "Conflict", "Busy.")

        harness.cloud.before_request = refuse
        (port,) = harness.cloud.all("port", device_owner="compute:nova")
        harness.cloud.delete("port", port)
        add_labelled_pod(harness, "b2", {"app": "b"}, annotations={"k8s-neutron.io/ip": vm})
        harness.run(5)
        self.assertEqual(([True], None), (self.admitted(vm), interface_of(harness, "b2")))
        harness.cloud.before_request = lambda *_: None
        harness.run(30)
        self.assertEqual(([False], [vm]), (self.admitted(vm), pod_addresses(harness, "b2")))

    def test_a_namespace_that_no_denial_concerns_is_admitted_as_a_subnet(self):
        harness = self.harness
        harness.kube.add("namespaces", "free")
        harness.kube.add("namespaces", "tenant", labels={"tenant": "x"})
        tenants = {"namespaces": {"matchLabels": {"tenant": "x"}}}
        self.put(ingress=[{"action": "Deny", "from": [tenants]}], subject=pods(app="a"))
        for name in ("free", "tenant"):
            add_labelled_pod(harness, name, namespace=name)
        harness.run(10)
        senders = [pod_addresses(harness, name, name)[0] for name in ("free", "tenant")]
        self.assertEqual([True, False], self.admitted(*senders))
        harness.cloud.requests.clear()
        add_labelled_pod(harness, "more", namespace="free")
        harness.run(5)
        self.assertEqual([], [each for each in neutron_writes(harness) if "rules" in each[1]])

    def test_a_service_stays_open_to_the_outside_but_not_to_the_denied(self):
        harness = self.harness
        add_service(harness, endpoints=[self.a], type="LoadBalancer")
        harness.run(15)
        self.put(ingress=deny_from("b"))
        self.assertEqual([True, False], self.admitted(OUTSIDE, self.b, port=8080))
        self.assertEqual([False], self.admitted(OUTSIDE))
        self.assert_restart_writes_nothing()
        change_service(harness, loadBalancerSourceRanges=["198.51.100.0/24"])
        harness.run(15)
        self.assertEqual([False], self.admitted(OUTSIDE, port=8080))
        delete_service(harness)
        harness.run(30)
        self.assertEqual([False], self.admitted("198.51.100.1", port=8080))

    def test_an_offered_group_cannot_undo_a_denial(self):
        harness = self.harness
        run_annotated_pod(harness, "open", {"k8s-neutron.io/security-groups": "open"})
        self.assertEqual([True, True], self.admitted(OUTSIDE, self.b, pod="open"))
        self.put(ingress=deny_from("b"))
        self.assertEqual([True, False], self.admitted(OUTSIDE, self.b, pod="open"))

    def test_vms_named_by_group_are_followed_by_address_where_a_denial_concerns_them(self):
        harness, group = self.harness, self.harness.offered_groups["label"]
        kept, denied = (self.add_vm(security_groups=[group]) for _ in range(2))
        put_policy(harness, "vms", **to(app="a"), policyTypes=["Egress"])
        path = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies/vms"
        harness.kube.patch(
            path, {"metadata": {"annotations": {"k8s-neutron.io/egress-to-groups": "label"}}}
        )
        self.put(egress=[{"action": "Deny", "to": [{"networks": [f"{denied}/32"]}]}])
        reached = [passes(harness, "a", EGRESS, each) for each in (kept, denied, self.add_vm())]
        self.assertEqual([True, False, False], reached)

    def test_ready_waits_for_neutron_names_the_cause_and_keeps_other_conditions(self):
        harness, other = self.harness, {"type": "Audited", "status": "True"}
        self.put(ingress=deny_from("b"))
        self.assertEqual(
            ("True", 1), tuple(map(self.condition().get, ("status", "observedGeneration")))
        )
        conditions = [other, self.condition()]
        harness.kube.patch(cluster_policy_path("p"), {"status": {"conditions": conditions}})

        def refuse(method, path):
            if method != "GET":
                raise CloudError(409, "Conflict", "Busy.")

        harness.cloud.before_request = refuse
        self.put(ingress=deny_from("c"), seconds=1)
        self.assertEqual(
            ("False", 2), tuple(map(self.condition().get, ("status", "observedGeneration")))
        )
        harness.run(20)
        self.assertEqual("NeutronRefused", self.condition()["reason"])
        harness.cloud.before_request = lambda *_: None
        harness.run(40)
        self.assertEqual("InForce", self.condition()["reason"])
        self.assertEqual([True, False], self.admitted(self.b, self.c))
        self.assertIn(other, harness.kube.objects[cluster_policy_path("p")]["status"]["conditions"])

    def test_domain_names_match_nothing_and_the_rest_of_the_rule_holds(self):
        peers = [{"domainNames": ["example.org"]}, {"networks": ["198.51.100.0/24"]}]
        everywhere = {"action": "Deny", "to": [{"networks": ["0.0.0.0/0"]}]}
        self.put(egress=[{"action": "Accept", "name": "web", "to": peers}, everywhere])
        reached = [passes(self.harness, "a", EGRESS, each) for each in ("198.51.100.1", OUTSIDE)]
        self.assertEqual([True, False], reached)
        self.assertEqual("FieldNotHonoured", self.condition()["reason"])
        self.assertIn("domainNames of egress rule 1 (web)", self.condition()["message"])
        self.assertTrue(
            event_message(self.harness, "ClusterNetworkPolicy", "p", "FieldNotHonoured")
        )

    def test_what_is_unknown_or_too_large_denies_everything_but_the_node(self):
        (node, _), _ = node_addresses(self.harness, "n1")
        many = [pods(app=f"x{number}") for number in range(101)]
        for rule in (
            {"action": "Pass", "from": [{}]},
            {"action": "Deny", "from": [pods(app="b")], "ports": []},
            {"action": "Deny", "from": [pods(app="b")], "protocols": [{"icmp": {}}]},
            {"action": "Deny", "from": many},
        ):
            with self.subTest(str(rule)[:70]):
                self.put(subject=pods(app="a"), ingress=[rule], seconds=15)
                self.assertEqual([False, False, True], self.admitted(self.b, self.c, node))
                self.assertEqual("FieldNotHonoured", self.condition()["reason"])

    def test_a_namespace_that_numbers_a_port_in_too_many_ways_fails_closed_by_itself(self):
        harness = self.harness
        self.enterContext(
            mock.patch("k8s_neutron.policy.cluster.subjects.MOST_NUMBERINGS_IN_A_NAMESPACE", 1)
        )
        harness.kube.add("namespaces", "other")
        choose_subnet(harness, "other", "pods")
        for name, namespace, number in (
            ("d", "default", 81),
            ("e", "default", 82),
            ("f", "other", 83),
        ):
            ports = [{"name": "admin", "containerPort": number}]
            add_labelled_pod(harness, name, namespace=namespace, ports=ports)
        self.put(ingress=deny_from("b", protocols=[{"destinationNamedPort": "admin"}]), seconds=15)
        self.assertEqual([False, True], self.admitted(self.b, self.c, pod="d"))
        self.assertIn("namespace default number", self.condition()["message"])
        groups = port_of(harness, "f", "other")["security_groups"]
        self.assertFalse(set(groups) <= set(port_of(harness, "d")["security_groups"]))

    def test_a_new_pod_waits_for_a_policy_that_the_watch_has_yet_to_show(self):
        harness = self.harness
        put_cluster_policy(harness, "p", ingress=deny_from("b"))
        add_labelled_pod(harness, "new")
        for _ in range(3):
            harness.clock.now += 1
            harness.context.pods.catch_up()
            harness.work()
        self.assertIsNone(interface_of(harness, "new"))
        harness.run(8)
        self.assertEqual([False, True], self.admitted(self.b, self.c, pod="new"))

    def refuse_the_kind(self, status):
        def refuse(method, path, query):
            if path.endswith("clusternetworkpolicies"):
                raise KubeError(status, "refused")

        self.harness.kube.before_request = refuse

    def test_the_definition_may_come_later_with_or_without_the_right(self):
        for status in (404, 403):
            self.refuse_the_kind(status)
            self.harness.restart()
            start_labelled_pods(self.harness, f"before{status}")
        self.harness.kube.before_request = lambda *_: None
        self.put(ingress=deny_from("b"))
        self.assertEqual([False], self.admitted(self.b))

    def test_a_refused_list_of_a_defined_kind_stops_the_start(self):
        self.harness.kube.put(DISCOVERY, {"metadata": {}})
        self.refuse_the_kind(403)
        with self.assertRaises(KubeError):
            self.harness.restart()


class TenantProjectTest(unittest.TestCase):
    def test_each_project_has_its_own_groups_and_loses_them_with_the_policy(self):
        for has_address_groups in (False, True):
            policies = {"operator": OPERATORS[1], "address_groups": has_address_groups}
            harness = Harness(routed=True, policies=policies, tenants=True)
            for name in ("red", "blue"):
                add_namespace(harness, name, name)
                add_labelled_pod(harness, name, namespace=name)
            add_labelled_pod(harness, "free")
            harness.run(15)
            before = marked_in(harness, RED)
            put_cluster_policy(harness, "p", ingress=deny_from("blue"))
            harness.run(15)
            senders = pod_addresses(harness, "blue", "blue")[0], pod_addresses(harness, "free")[0]
            packets = tuple((sender, "TCP", 80) for sender in senders)
            port = port_of(harness, "red", "red")
            self.assertEqual({packets[1]}, passing_packets(harness, port, INGRESS, packets))
            groups = harness.cloud.store["security_group"]
            self.assertEqual(
                {RED}, {groups[each]["project_id"] for each in port["security_groups"]}
            )
            harness.kube.delete(cluster_policy_path("p"))
            harness.run(15)
            self.assertEqual(before, marked_in(harness, RED))
