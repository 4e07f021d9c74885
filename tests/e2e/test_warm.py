"""Ports and networks that are made before anyone needs them."""

import contextlib
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.e2e import lab
from tests.e2e.case import LabTest, thorough
from tests.e2e.cni import Sandbox
from tools.labctl import hosts, kube_api, seed
from tools.labctl.product import WARM_ANNOTATION
from tools.labctl.rest import neutron


def await_ready_ports(network_id, node, count):
    def look():
        found, parked = lab.warm_ports(network_id=network_id), lab.parked(node)
        found = [port for port in found if port["binding:host_id"] == node]
        are_ready = all(port["status"] == "ACTIVE" and port["id"][:11] in parked for port in found)
        return found if are_ready and len(found) >= count else None

    lab.await_rest()
    return lab.eventually(f"{count} warm ports on {node}", look, pause=0.5)


class WarmTest(LabTest):
    has_small_pools = False

    def pool(self):
        """A pod that has made n1 a pool, and the pool's ports."""
        pod = self.pod("earlier").ready()
        return pod, await_ready_ports(pod.port()["network_id"], "n1", 3)

    def test_pods_start_with_neutron_down_while_ports_last_and_the_controller_dies(self):
        peer, (_, warm) = self.pod("peer", "n2").ready(), self.pool()
        taps = [lab.row_of(port) for port in warm]
        numbers = ("ovs-vsctl", "--bare", "--columns=_uuid,ofport", "list", "Interface", *taps)
        before = hosts.on("n1", *numbers)
        self.stop("neutron", "kill")
        pod = self.pod("pod").ready()
        for source, target in ((pod, peer), (peer, pod)):
            for sender, address in zip(source.ips, target.ips, strict=True):
                self.assert_tcp(source.netns, target.netns, address, sender)
        self.assertEqual(before, hosts.on("n1", *numbers), "nothing has been plugged anew")

        held = [self.held_pod(f"held-{number}") for number in range(len(warm) - 1)]
        port_ids = [started.interface()["port"] for started in (pod, *held)]
        self.assertCountEqual([port["id"] for port in warm], port_ids)
        late = self.held_pod("late")
        self.assertIn("does not answer", late.warning("NeutronUnavailable"))

        # No port has been renamed, so only Kubernetes knows who has which.
        self.stop("controller", "kill")
        lab.start("neutron")
        lab.start("controller")
        self.assertNotIn(late.interface()["port"], port_ids)
        self.assertEqual(port_ids, [started.port()["id"] for started in (pod, *held)])
        self.assertEqual(f"pod:{pod.uid}", pod.port()["device_id"])
        self.assert_reaches(peer, pod.ip)

    def test_a_parked_port_answers_nothing_and_gives_the_node_nothing(self):
        pod, warm = self.pool()
        far_end = f"k8sw{warm[0]['id'][:11]}"
        for is_switched_on in (False, True):  # As a network manager might.
            hosts.on("n1", "ip", "link", "set", far_end, "up" if is_switched_on else "down")
            (seen,) = json.loads(hosts.on("n1", "ip", "-json", "address", "show", far_end))
            self.assertEqual([], seen["addr_info"])
            with ThreadPoolExecutor(3, initializer=partial(lab.enter, pod.netns)) as inside:
                answers = inside.map(_is_answered, [*lab.addresses(warm[0]), pod.ip])
                self.assertEqual([False, False, True], list(answers))
        hosts.on("n1", "ip", "link", "set", far_end, "down")

    def test_a_parked_port_that_is_damaged_is_parked_anew_or_plugged_for_its_pod(self):
        peer, warm = self.pool()
        self.stop("daemon-n1", "kill")
        first = warm[0]["id"][:11]
        hosts.on("n1", "ip", "link", "del", f"k8sw{first}")
        hosts.on("n1", "ovs-vsctl", "del-port", lab.row_of(warm[1]))
        lab.start("daemon-n1")
        lab.eventually("the veth", lambda: first in lab.parked("n1"))
        lab.eventually("the row", lambda: lab.row_of(warm[1]) in lab.rows("n1"))

        pod = self.held_pod("pod")
        hosts.on("n1", "ip", "link", "set", f"k8sw{pod.interface()['port'][:11]}", "mtu", "1300")
        sandbox = Sandbox(self, pod)
        sandbox.add()
        self.assertEqual(lab.MTU, sandbox.ip("link", "show", "eth0")[0]["mtu"])
        self.assertTrue(sandbox.reaches(peer.ip))

    @thorough
    def test_a_namespace_gets_the_spare_network_and_the_ports_that_it_asks_for(self):
        self.namespace("before").network()  # The next spare network then has no ports for a while.
        lab.await_rest()
        (spare,) = neutron.find("network", name="k8s-neutron-spare")
        namespace = self.namespace("eager")
        self.assertEqual(spare["id"], namespace.network()["id"])

        def ask(text):
            change = {"metadata": {"annotations": {WARM_ANNOTATION: text}}}
            kube_api.call("PATCH", f"namespaces/{namespace.name}", change)

        ask("many")
        self.assertIn("whole number", namespace.warning("FieldNotHonoured"))
        ask("4")
        warm = {node: await_ready_ports(spare["id"], node, 4) for node in ("n1", "n2")}
        self.assertEqual(8, len(lab.warm_ports(network_id=spare["id"])))
        pods = {node: self.pod(node, node, namespace=namespace.name) for node in warm}
        for node, pod in pods.items():
            self.assertIn(pod.interface()["port"], [port["id"] for port in warm[node]])
        self.assert_reaches(pods["n1"].ready(), pods["n2"].ready().ip)
        (successor,) = neutron.find("network", name="k8s-neutron-spare")
        self.assertNotEqual(spare["id"], successor["id"])

    @thorough
    def test_a_new_namespace_starts_a_burst_without_any_new_port(self):
        lab.await_rest()
        (spare,) = neutron.find("network", name="k8s-neutron-spare")
        lab.eventually(
            "32 ports", lambda: len(lab.warm_ports(network_id=spare["id"])) == 32, 300, 2
        )
        warm = {port["id"] for n in ("n1", "n2") for port in await_ready_ports(spare["id"], n, 16)}
        namespace = self.namespace("burst").name
        pods = [self.pod(f"p{n}", f"n{n % 2 + 1}", namespace=namespace) for n in range(10)]
        self.assertLess({pod.interface()["port"] for pod in pods}, warm)
        self.assert_reaches(pods[0].ready(), pods[1].ready().ip)

    @thorough
    def test_warm_ports_give_their_quota_to_a_pod_that_has_none(self):
        self.pool()
        project = seed.project_id(seed.PROJECT)
        self.change("quota", project, port=len(neutron.find("port", project_id=project)))
        elsewhere = self.namespace("elsewhere", subnet="pod-subnet")
        self.assertEqual(1, len(self.pod("pod", namespace=elsewhere.name).ready().ips))


def _is_answered(address):
    """A refusal is an answer too."""
    with contextlib.suppress(OSError):
        try:
            socket.create_connection((address, 9), 1).close()
        except ConnectionRefusedError:
            return True
    return False
