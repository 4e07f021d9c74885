import contextlib
import itertools
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from k8s_neutron.cni import executable
from k8s_neutron.cni.executable import CniError
from tests.fakes.vif_drivers import Crash
from tests.unit import samples
from tests.unit.cni.node import Node, variables
from tests.unit.harness.pods import interface_of

ACTIONS = "add add add del del gc resync restart ovs".split()
STEPS = st.tuples(st.sampled_from(ACTIONS), st.sampled_from(["a1", "a2", "a3", "b1", "b2"]))
MIRROR_HASH = "0123456789abcdef0123456789abcdef"


def until(condition):
    for _ in range(30_000):
        if condition():
            return
        time.sleep(0.001)
    raise AssertionError("It never came true.")


class CommandsTest(unittest.TestCase):
    def node(self, timeout=0):
        return Node(samples.folder(self), timeout)

    def assert_clean(self, node):
        left = (node.drivers.devices, node.drivers.rows, list(node.folder.rglob("*.json")))
        self.assertEqual(({}, {}, []), left)

    @settings(max_examples=60)
    @given(st.lists(STEPS, min_size=8, max_size=30))
    def test_each_port_is_with_the_last_sandbox_added_until_that_one_is_deleted(self, steps):
        with tempfile.TemporaryDirectory() as folder:
            node, holder = Node(Path(folder)), {}
            for action, container in steps:
                pod = container[0]
                if action == "add" and node.drivers.ovs_is_up and holder.get(pod) != container:
                    node.call("ADD", container, pod)
                    holder[pod] = container
                elif action == "add":
                    self.assertRaises(CniError, node.call, "ADD", container, pod)
                elif action == "del":
                    node.call("DEL", container, pod)
                    holder = {key: owner for key, owner in holder.items() if owner != container}
                elif action == "gc":
                    valid = [{"containerID": container, "ifname": "eth0"}]
                    node.call("GC", **{"cni.dev/valid-attachments": valid})
                    holder = {key: owner for key, owner in holder.items() if owner == container}
                elif action == "ovs":
                    node.drivers.ovs_is_up ^= True
                else:
                    node.restart() if action == "restart" else node.commands.resync()
                self.assertEqual(set(holder.values()), node.holders())
            node.drivers.ovs_is_up = True
            node.commands.resync()
            self.assertEqual(node.drivers.devices.keys(), node.drivers.rows.keys())

    def test_a_crash_at_any_step_of_add_is_cleaned_up_or_redone(self):
        for steps in itertools.count():
            for is_retried in (False, True):
                node = self.node()
                node.drivers.steps_left = steps
                with contextlib.suppress(Crash):
                    node.call("ADD")
                has_crashed, node.drivers.steps_left = node.drivers.steps_left < 0, None
                node.restart()
                if is_retried:
                    node.call("ADD", again=True)
                    node.commands.resync()
                    self.assertEqual({"c1"}, node.holders())
                elif has_crashed:
                    node.commands.resync()
                    self.assert_clean(node)
            if not has_crashed:
                return self.assertGreater(steps, 2)

    def test_a_reboot_leaves_no_row_or_record(self):
        node = self.node()
        node.call("ADD")
        node.drivers.devices.clear()
        node.restart()
        node.commands.resync()
        self.assert_clean(node)

    def test_a_del_that_found_no_daemon_cannot_hit_a_later_add(self):
        node = self.node()
        node.call("ADD")
        config = b'{"cniVersion": "1.0.0", "name": "net"}'
        to_nobody = partial(executable.forward, path=str(node.folder / "no.sock"))
        answer = executable.call(variables("DEL"), config, to_nobody)
        self.assertEqual((0, None), answer)
        node.call("ADD")
        node.commands.resync()
        self.assertEqual({"c1"}, node.holders())

    def test_an_add_that_gives_up_says_why_and_leaves_nothing(self):
        node = self.node()
        node.drivers.installs = False
        self.assertRaisesRegex(CniError, "ovn-controller", node.call, "ADD")
        self.assert_clean(node)

    def test_a_newer_sandbox_ends_an_add_that_waits_and_a_resync_does_not(self):
        node = self.node(timeout=60)
        node.drivers.installs = False
        with ThreadPoolExecutor(2) as pool:
            older = pool.submit(node.call, "ADD", "older")
            until(lambda: node.drivers.rows)
            node.commands.resync()
            self.assertEqual({"older"}, node.holders())
            newer = pool.submit(node.call, "ADD", "newer")
            self.assertRaises(CniError, older.result)
            node.drivers.installs = True
            newer.result()
        self.assertEqual({"newer"}, node.holders())

    def test_an_add_that_waits_follows_the_pod_to_a_new_port(self):
        node = self.node(timeout=60)
        node.drivers.installs = False
        with ThreadPoolExecutor(1) as pool:
            adding = pool.submit(node.call, "ADD")
            until(lambda: node.drivers.rows)
            del node.harness.cloud.store["port"][interface_of(node.harness, "a")["port"]]
            node.harness.resync()
            node.pods.pods.catch_up()
            until(lambda: interface_of(node.harness, "a")["port"] in node.drivers.rows)
            node.drivers.installs = True
            result = adding.result()
        self.assertEqual(
            interface_of(node.harness, "a")["addresses"][0], result["ips"][0]["address"]
        )
        self.assertEqual(1, len(node.drivers.rows))

    def test_a_stale_cache_cannot_give_a_pod_its_predecessors_port(self):
        node = self.node()
        node.harness.kube.delete_pod("a")
        successor = node.harness.kube.add_pod("a")
        for uid in (successor, ""):
            self.assertRaises(CniError, node.call, "ADD", uid=uid)
        self.assert_clean(node)

    def test_pods_that_can_never_get_a_port_here_fail_without_waiting(self):
        node = self.node(timeout=600)
        node.harness.kube.add_pod("elsewhere", "n2")
        node.harness.kube.add_pod("host", hostNetwork=True)
        for pod, words in (("gone", "deleted"), ("elsewhere", "node_name"), ("host", "host's")):
            self.assertRaisesRegex(CniError, words, node.call, "ADD", pod=pod, uid="")

    def test_a_static_pod_is_known_by_its_own_uid(self):
        node = self.node()
        node.harness.kube.add_pod("s", annotations={"kubernetes.io/config.mirror": MIRROR_HASH})
        node.harness.run()
        node.restart()
        node.call("ADD", pod="s", uid=MIRROR_HASH)
        self.assertEqual([interface_of(node.harness, "s")["port"]], list(node.drivers.devices))

    def test_gc_needs_a_list_and_keeps_to_its_network(self):
        node = self.node()
        node.call("ADD")
        node.call("GC")
        node.call("GC", name="another", **{"cni.dev/valid-attachments": []})
        for nonsense in ("all", [{}], [{"containerID": "c1"}]):
            self.assertRaises(CniError, node.call, "GC", **{"cni.dev/valid-attachments": nonsense})
        self.assertEqual({"c1"}, node.holders())
        node.call("GC", **{"cni.dev/attachments": None})
        self.assert_clean(node)

    def test_gc_goes_on_past_a_failure_and_reports_it(self):
        node = self.node()
        node.call("ADD", "stuck", "a")
        node.call("ADD", "other", "b")
        node.drivers.stuck_ports.add(interface_of(node.harness, "a")["port"])
        self.assertRaises(CniError, node.call, "GC", **{"cni.dev/valid-attachments": []})
        self.assertEqual(({"stuck"}, 1), (node.holders(), len(node.drivers.rows)))

    def test_earlier_plugins_keep_their_place_in_the_result(self):
        earlier = {
            "interfaces": [{"name": "lo"}],
            "ips": [{"address": "127.0.0.1/8", "interface": 0}],
            "routes": [{"dst": "127.0.0.0/8"}],
            "dns": {"nameservers": ["10.0.0.2"]},
        }
        result = self.node().call("ADD", prevResult=earlier)
        names = [result["interfaces"][ip["interface"]]["name"] for ip in result["ips"]]
        self.assertEqual(["lo", "eth0"], names)
        self.assertEqual(
            (1442, "10.0.0.1"), (result["interfaces"][2]["mtu"], result["ips"][1]["gateway"])
        )
        self.assertEqual(
            [*earlier["routes"], {"dst": "0.0.0.0/0", "gw": "10.0.0.1"}], result["routes"]
        )
        self.assertEqual(earlier["dns"], result["dns"])
