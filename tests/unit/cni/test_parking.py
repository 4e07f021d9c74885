import contextlib
import itertools
import unittest

from k8s_neutron.cni.executable import CniError
from k8s_neutron.cni.parking import Parking
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.node import own_node_map
from k8s_neutron.vif.drivers.protocol import PARKED
from tests.fakes.vif_drivers import Crash
from tests.unit import samples
from tests.unit.cni.node import Node
from tests.unit.harness.pods import interface_of
from tests.unit.harness.port_pools import NODE_MAP, offered_ports, warm_harness, warm_ports


class ParkingNode(Node):
    def restart(self):
        super().restart()
        self.maps = Informer(self.harness.kube, own_node_map("n1"))
        self.parking = Parking(self.maps, self.pods, self.commands.attachments, self.harness.clock)

    def look(self, seconds=1):
        for _ in range(seconds):
            self.harness.clock.now += 1
            self.maps.load()
            self.pods.load()
            self.parking.run_once()

    def schedule(self, name):
        """Returns its port."""
        self.uids[name] = self.harness.kube.add_pod(name)
        self.harness.run(1)
        return interface_of(self.harness, name)["port"]


class ParkingTest(unittest.TestCase):
    def setUp(self):
        self.node = ParkingNode(samples.folder(self), harness=warm_harness())
        self.harness, self.drivers = self.node.harness, self.node.drivers
        self.harness.run(10)
        self.warm = set(warm_ports(self.harness))

    def assert_parked(self, ports):
        self.assertEqual({port[:11] for port in ports}, self.drivers.parked())
        self.assertEqual(
            ports, {k for k, row in self.drivers.rows.items() if row.attachment == PARKED}
        )

    def test_a_pod_on_a_parked_port_starts_only_with_its_service_table(self):
        self.node.look()
        tables = self.node.pod_tables
        for name in "cd":
            self.node.schedule(name)
        self.node.look()
        self.node.call("ADD", pod="c")
        tables.refusing.add("/run/netns/c2")
        with self.assertRaisesRegex(CniError, "Service table"):
            self.node.call("ADD", "c2", "d")
        self.assertEqual(["/run/netns/c1"], list(tables.loaded.values()))
        self.assertNotIn("/run/netns/c2", [at.netns for at in self.drivers.devices.values() if at])

    def test_add_plugs_nothing_however_late_it_comes_and_a_resync_marks_the_row(self):
        self.node.look()
        port = self.node.schedule("c")
        self.node.look(60)
        self.assert_parked(self.warm)
        self.node.call("ADD", pod="c")
        self.assertEqual(
            (3, "/run/netns/c1"), (self.drivers.plugged, self.drivers.devices[port].netns)
        )
        self.node.commands.resync()
        self.assert_parked(self.warm - {port})
        self.node.call("DEL", pod="c")
        self.assertNotIn(port, {*self.drivers.devices, *self.drivers.rows})

    def test_old_news_of_an_offer_leave_a_pods_port_alone_even_without_its_record(self):
        self.node.maps.load()
        port = self.node.schedule("c")
        self.node.pods.load()
        self.node.call("ADD", pod="c")
        self.node.parking.run_once()
        self.node.records.remove(self.node.records.all()[0].attachment)
        self.node.parking.run_once()
        self.assert_parked(self.warm - {port})
        self.assertEqual("/run/netns/c1", self.drivers.devices[port].netns)

    def test_one_that_no_pod_will_take_goes_after_a_grace(self):
        self.node.look()
        port = self.node.schedule("c")
        self.harness.kube.delete_pod("c")
        self.node.look(2)
        self.assert_parked(self.warm)
        self.node.restart()
        self.node.look(4)
        self.assert_parked(self.warm - {port})

    def test_a_forged_or_moved_entry_parks_nothing_and_stalls_no_other(self):
        data = self.harness.kube.objects[NODE_MAP + "n1"]["data"]
        first, second, third = sorted(self.warm)
        moved = {f"warm.v1.{first}": data[f"warm.v1.{third}"], f"warm.v1.{second}": "{"}
        self.harness.kube.patch(NODE_MAP + "n1", {"data": moved})
        with self.assertLogs(level="WARNING") as logs:
            self.node.look(3)
        self.assertEqual(1, len(logs.output))
        self.assert_parked({third})

    def test_a_crash_at_any_step_is_repaired(self):
        for steps in itertools.count():
            self.setUp()
            self.drivers.steps_left = steps
            with contextlib.suppress(Crash):
                self.node.look()
                self.node.schedule("c")
                self.node.look()
                self.node.call("ADD", pod="c")
                break
            self.drivers.steps_left = None
            self.node.restart()
            self.node.commands.resync()
            self.node.look()
            self.assertLessEqual(offered_ports(self.harness), set(self.drivers.rows))
            if "c" in self.node.uids:
                self.node.call("ADD", pod="c", again=True)
                self.node.call("DEL", pod="c")
            self.assert_parked(offered_ports(self.harness))
        self.assertGreater(steps, 10)
