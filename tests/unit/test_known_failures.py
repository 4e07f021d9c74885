"""Situations in which other network plugins have failed their users."""

import json
import os
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.cni import executable
from k8s_neutron.cni.executable import CniError
from k8s_neutron.cni.server import CniServer
from k8s_neutron.runtime.outcome import Outage
from tests.unit import samples
from tests.unit.cni.node import Node, variables
from tests.unit.harness import Harness
from tests.unit.harness.events import event_reasons
from tests.unit.harness.namespaces import choose_subnet, networks_of
from tests.unit.harness.pods import add_labelled_pod, interface_of, start_labelled_pods
from tests.unit.harness.policies import admitting, delete_policy, put_policy, to
from tests.unit.harness.requests import neutron_outage, octavia_writes
from tests.unit.harness.security_groups import EGRESS, INGRESS, passes
from tests.unit.harness.services import LONG, add_service, delete_service, members_of, vip_ports

CONFIG = json.dumps({"cniVersion": "1.1.0", "name": "net"}).encode()
VIP = "10.96.0.5"


class DaemonTest(unittest.TestCase):
    def test_a_del_for_an_unknown_pod_neither_asks_kubernetes_nor_waits_for_news(self):
        node, asked = Node(samples.folder(self)), []
        node.call("ADD")
        node.harness.kube.before_request = lambda *request: asked.append(request)
        with mock.patch.object(node.changes, "wait") as wait:
            for _ in range(2):
                self.assertIsNone(node.call("DEL", "old", pod="gone", uid="its-uid"))
        self.assertEqual(([], [], {"c1"}), (asked, wait.mock_calls, node.holders()))

    def test_an_add_that_waits_for_a_port_ends_when_its_pod_is_deleted(self):
        self.enterContext(mock.patch("k8s_neutron.cni.pod_watch._SECONDS_BETWEEN_GETS", 0))
        node, questions = Node(samples.folder(self), timeout=30), []
        kube = node.harness.kube
        uid = kube.add_pod("brief")
        node.pods.load()

        def delete_at_the_second_question(method, path, query):
            questions.append(path)
            if len(questions) == 2:
                kube.delete_pod("brief")
            node.changes.notify()

        kube.before_request = delete_at_the_second_question
        self.assertRaisesRegex(CniError, "deleted", node.call, "ADD", pod="brief", uid=uid)
        left = node.drivers.devices, node.drivers.rows, list(node.records.all())
        self.assertEqual((2, ({}, {}, [])), (len(questions), left))

    def test_calls_are_served_without_a_child_process(self):
        path = samples.folder(self) / "s"
        server = self.enterContext(CniServer(path, lambda *_: os.getpid(), threading.Event()))
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(
                executable.call,
                variables("DEL"),
                CONFIG,
                partial(executable.forward, path=str(path)),
            )
            server.handle_request()
            self.assertEqual((0, os.getpid()), answer.result())

    def test_a_daemon_that_is_stopping_waits_for_the_call_under_way(self):
        path, stopping, waiting = samples.folder(self) / "s", threading.Event(), threading.Event()
        order = []

        def run(*_):
            stopping.set()
            waiting.wait(30)
            order.append("call ended")
            return "done"

        def wait(*args):
            waiting.set()
            return usual_wait(*args)

        server = CniServer(path, run, stopping)
        usual_wait, server._idle.wait = server._idle.wait, wait
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(
                executable.call,
                variables("DEL"),
                CONFIG,
                partial(executable.forward, path=str(path)),
            )
            server.serve()
            order.append("server ended")
            waiting.set()
        self.assertEqual(((0, "done"), ["call ended", "server ended"]), (answer.result(), order))


class ControllerTest(unittest.TestCase):
    def test_the_wait_for_a_port_to_be_active_outlasts_an_outage(self):
        harness = Harness()
        harness.cloud.details = {"bound_drivers": {"0": "openvswitch"}}
        harness.kube.add_pod("a")
        harness.run()
        (port,) = harness.cloud.ports
        harness.cloud.before_request, port["status"] = neutron_outage, "ACTIVE"
        with self.assertLogs(level="WARNING"):
            harness.run(LONG)
        self.assertFalse(interface_of(harness, "a")["active"])
        harness.cloud.before_request = lambda *_: None
        harness.run(LONG)
        self.assertEqual(
            ([port], True), (harness.cloud.ports, interface_of(harness, "a")["active"])
        )

    def test_a_namespace_has_one_network_and_subnet_per_family_whichever_reply_is_lost(self):
        for lost in ("networks", "subnets", "/tags"):
            with self.subTest(lost):
                harness, failures = Harness(routed=True), [Outage("Away", "away")]
                harness.run(10)

                def lose_once(method, path, lost=lost, failures=failures):
                    if method != "GET" and path.endswith(lost) and failures:
                        raise failures.pop()

                harness.cloud.after_request = lose_once
                uid = harness.kube.add("namespaces", "a")
                harness.run(10)
                (network,) = networks_of(harness, uid)
                subnets = harness.cloud.all("subnet", network_id=network["id"])
                self.assertEqual(
                    ([], [4, 6]), (failures, sorted(subnet["ip_version"] for subnet in subnets))
                )

    def test_the_longest_names_fit_and_those_that_are_cut_alike_stay_apart(self):
        harness, namespace = Harness(services=True, policies=True), "n" * 63
        names = ["p" * 252 + last for last in "ab"]
        harness.kube.add("namespaces", namespace)
        for name in names:
            add_labelled_pod(harness, name, {"app": name[-1]}, namespace)
            put_policy(harness, name, namespace, **admitting(name[-1], "a"))
        harness.run(10)
        a, b = (
            harness.cloud.store["port"][interface_of(harness, name, namespace)["port"]]
            for name in names
        )
        self.assertNotEqual(a["id"], b["id"])
        self.assertNotEqual(set(a["security_groups"]), set(b["security_groups"]))
        everything = (
            resource for kind in harness.cloud.store.values() for resource in kind.values()
        )
        texts = (
            text
            for resource in everything
            for text in (resource["name"], resource["description"], *resource["tags"])
        )
        self.assertEqual(255, max(map(len, texts)))

    def test_a_pod_recreated_after_its_namespace_has_moved_gets_a_port_on_the_new_subnet(self):
        harness = Harness(routed=True)
        harness.kube.add_pod("db-0")
        harness.run(5)
        (old,) = harness.cloud.all("port", name="default/db-0")
        choose_subnet(harness, "default", "pods")
        harness.kube.delete_pod("db-0")
        harness.kube.add_pod("db-0")
        harness.run(5)
        (new,) = harness.cloud.all("port", name="default/db-0")
        self.assertNotEqual(old["network_id"], new["network_id"])
        self.assertEqual(harness.cloud.subnet["id"], new["fixed_ips"][0]["subnet_id"])
        self.assertEqual(new["id"], interface_of(harness, "db-0")["port"])


class LoadBalancerTest(unittest.TestCase):
    def serve(self, provider="ovn", **more):
        self.harness = Harness(services={"provider": provider})
        self.octavia = self.harness.octavia
        add_service(self.harness, **more)
        self.harness.run(LONG)
        self.assertTrue(members_of(self.harness))
        return self.octavia.named("default/web")

    def repair(self):
        self.harness.resync()
        self.harness.run(LONG)

    def test_the_members_go_with_their_endpoint_slice(self):
        self.serve()
        self.harness.kube.delete("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/web")
        self.harness.run(LONG)
        self.assertEqual(set(), members_of(self.harness))

    def test_one_that_someone_deletes_is_back_at_its_address_after_one_resync(self):
        load_balancer = self.serve()
        self.octavia.remove(load_balancer)
        self.repair()
        self.assertEqual({"10.0.0.7"}, members_of(self.harness, VIP))

    def test_a_listener_or_pool_in_error_is_replaced(self):
        for kind in ("listeners", "pools"):
            with self.subTest(kind):
                load_balancer = self.serve()
                (broken,) = self.octavia.parts(kind, load_balancer)
                broken["provisioning_status"] = "ERROR"
                self.octavia.touch(load_balancer)
                self.repair()
                (part,) = self.octavia.store[kind].values()
                self.assertNotEqual(broken["id"], part["id"])
                self.assertEqual({"10.0.0.7"}, members_of(self.harness))

    def test_one_in_error_goes_with_its_service_after_a_conflict_or_if_it_is_gone_already(self):
        for status in (409, 404):
            with self.subTest(status):
                load_balancer, refusals = self.serve(), [CloudError(status, "", "No.", "Octavia")]

                def refuse_once(method, path, load_balancer=load_balancer, refusals=refusals):
                    if method == "DELETE" and refusals:
                        if refusals[0].status == 404:
                            self.octavia.remove(load_balancer)
                        raise refusals.pop()

                self.octavia.before_request = refuse_once
                self.octavia.touch(load_balancer, "ERROR")
                delete_service(self.harness)
                self.harness.run(LONG)
                left = refusals, self.octavia.load_balancers, vip_ports(self.harness)
                self.assertEqual((([], [], []), []), (left, event_reasons(self.harness)))

    def test_the_timeouts_that_octavia_fills_in_cause_no_write(self):
        load_balancer = self.serve("amphora")
        (listener,) = self.octavia.parts("listeners", load_balancer)
        defaults = {
            "timeout_client_data": 50000,
            "timeout_member_data": 50000,
            "timeout_member_connect": 5000,
            "timeout_tcp_inspect": 0,
            "connection_limit": -1,
        }
        listener.update(
            {key: value for key, value in defaults.items() if listener.get(key) is None}
        )
        self.octavia.requests.clear()
        self.harness.restart()
        self.repair()
        self.assertEqual([], octavia_writes(self.harness))

    def test_of_two_for_one_service_the_second_is_deleted(self):
        first = self.serve()
        twin = {**first, "id": "twin", "vip_port_id": None, "created_at": "999999999"}
        self.octavia.store["loadbalancers"]["twin"] = twin
        self.repair()
        self.assertEqual(
            ([first], {"10.0.0.7"}), (self.octavia.load_balancers, members_of(self.harness))
        )

    def test_a_create_whose_reply_is_lost_is_not_repeated(self):
        harness = Harness(services=True)
        harness.octavia.after_request = lambda method, path: method == "POST" and neutron_outage()
        add_service(harness)
        harness.run(LONG)
        self.assertEqual([("POST", "loadbalancers")], octavia_writes(harness))
        self.assertEqual({"10.0.0.7"}, members_of(harness))

    def test_a_backend_on_the_hosts_network_is_a_member_on_a_subnet_that_exists(self):
        for provider in ("ovn", "amphora"):
            load_balancer = self.serve(provider, endpoints=["192.168.7.1"])
            ((member,),) = (pool["members"] for pool in self.octavia.parts("pools", load_balancer))
            self.assertEqual(
                ("192.168.7.1", self.harness.service_subnets[0]["id"]),
                (member["address"], member["subnet_id"]),
            )


class PolicyTest(unittest.TestCase):
    def test_an_amphora_reaches_its_backend_again_once_the_policy_is_deleted(self):
        def is_served():
            (listener,) = harness.octavia.store["listeners"].values()
            is_up = listener.get("admin_state_up", True) and members_of(harness) == {address}
            return is_up and passes(harness, "web", INGRESS, "10.97.0.7", 8080)

        harness = Harness(services={"provider": "amphora"}, policies=True)
        (address,) = start_labelled_pods(harness, "web")
        add_service(harness, endpoints=[address])
        put_policy(harness, "closed", **to(app="web"))
        harness.run(LONG)
        self.assertFalse(is_served())
        delete_policy(harness, "closed")
        harness.run(10)
        self.assertTrue(is_served())

    def test_a_headless_service_and_an_unscheduled_pod_do_not_disturb_a_policy(self):
        harness = Harness(services=True, policies=True)
        _, db, other = start_labelled_pods(harness, "web", "db", "other")
        with self.assertNoLogs(level="WARNING"):
            add_service(harness, "db", [db], addresses=["None"])
            for app in ("web", "db"):
                add_labelled_pod(harness, f"pending-{app}", {"app": app}, node=None)
            put_policy(harness, "p", **to(app="web"), egress=[{"to": [to(app="db")]}])
            harness.run(10)
        self.assertEqual(
            [True, False], [passes(harness, "web", EGRESS, remote) for remote in (db, other)]
        )
        self.assertEqual(([], []), (harness.octavia.load_balancers, event_reasons(harness)))
