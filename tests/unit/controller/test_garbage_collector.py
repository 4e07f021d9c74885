"""What becomes of the resources of objects that nobody has seen deleted."""

import unittest
import uuid

from k8s_neutron.controller import garbage_collector
from k8s_neutron.controller.cloud_resource import still_there
from k8s_neutron.handlers.app import ControllerApp
from k8s_neutron.kube import gc_map
from k8s_neutron.kube.client import KubeError
from k8s_neutron.runtime.outcome import Fatal
from tests.fakes.kube import FakeKube
from tests.unit.harness import Harness
from tests.unit.harness.events import event_message
from tests.unit.harness.features import POOL_SETTINGS
from tests.unit.harness.namespaces import choose_subnet, delete_namespace
from tests.unit.harness.pods import add_labelled_pod, port_of, start_labelled_pods
from tests.unit.harness.policies import admitting, delete_policy, put_policy
from tests.unit.harness.requests import neutron_writes, octavia_outage, octavia_writes
from tests.unit.harness.services import LONG, add_service, delete_service

NAMES = [f"p{number}" for number in range(12)]


def crowd():
    """Return a harness with 12 pods that run, and an exposed Service of the first."""
    harness = Harness(services=True, policies=True)
    choose_subnet(harness, "default", "pods")
    first, *_ = start_labelled_pods(harness, *NAMES)
    add_service(harness, endpoints=[first], type="LoadBalancer")
    harness.run(LONG)
    for name in NAMES:
        port_of(harness, name)["status"] = "ACTIVE"
    harness.resync()
    return harness


def lose(harness, names=NAMES):
    """As a restored etcd does."""
    for name in names:
        harness.kube.delete_pod(name)
    delete_service(harness)
    harness.kube.forget_history()


def left(harness):
    pods = sum(bool(port_of(harness, name)) for name in NAMES)
    # A lost Service's floating IP is detached, and then kept for a day.
    attached = sum(bool(floating["port_id"]) for floating in harness.cloud.all("floatingip"))
    return pods, len(harness.octavia.load_balancers), attached


def unneeded_resources(harness):
    apis = harness.kube, harness.cloud.client, harness.octavia.client
    return ControllerApp(
        *apis, harness.settings, harness.clock, is_observer=True
    ).unneeded_resources()[0]


def halt(harness):
    return event_message(harness, "Namespace", "k8s-neutron", "CollectionHalted")


class GarbageCollectorTest(unittest.TestCase):
    def test_what_the_watch_shows_deleted_goes_at_once_however_much_it_is(self):
        harness = crowd()
        for name in NAMES:
            harness.kube.delete_pod(name)
        delete_service(harness)
        harness.run(8)
        self.assertEqual(((0, 0, 0), None), (left(harness), halt(harness)))
        self.assertEqual([], harness.cloud.all("floatingip"))

    def test_a_few_orphans_go_after_their_grace(self):
        harness = crowd()
        lose(harness, NAMES[:9])
        harness.restart()
        harness.run(garbage_collector.SECONDS_OF_GRACE - 1)
        self.assertEqual((12, 1, 1), left(harness))
        harness.run(10)
        self.assertEqual(((3, 0, 0), None), (left(harness), halt(harness)))

    def test_pods_that_their_nodes_have_unplugged_halt_nothing_however_many_they_are(self):
        harness = crowd()
        lose(harness)
        for name in NAMES:
            port_of(harness, name)["status"] = "DOWN"
        harness.restart()
        harness.wait(1)
        self.assertEqual(((0, 0, 0), None), (left(harness), halt(harness)))

    def test_too_many_halt_every_kind_with_or_without_a_restart_and_new_pods_come_and_go(self):
        for restarts in (False, True):
            harness = crowd()
            lose(harness)
            if restarts:
                harness.restart()
            harness.wait(1)
            start_labelled_pods(harness, *(f"new{number}" for number in range(20)))
            harness.kube.delete_pod("new0")
            harness.wait(11)
            self.assertEqual((12, 1, 1), left(harness))
            self.assertRegex(halt(harness), "12 of 12 Pods .* k8s-neutron gc")
            self.assertEqual(
                (None, True), (port_of(harness, "new0"), bool(port_of(harness, "new1")))
            )

    def test_a_halt_outlasts_its_controller_although_new_pods_have_made_the_share_small(self):
        harness = crowd()
        lose(harness)
        harness.wait(1)
        start_labelled_pods(harness, *(f"new{number}" for number in range(20)))
        harness.restart()
        harness.wait(2)
        self.assertEqual((12, 1, 1), left(harness))
        self.assertIn("An earlier controller", halt(harness))

    def test_nothing_goes_while_a_list_that_would_halt_it_is_yet_to_come(self):
        harness = crowd()
        lose(harness)
        pods = harness.context.pods
        harness.context.informers.remove(pods)
        pods.last_error = "It does not answer."
        harness.wait(1)
        harness.context.informers.append(pods)
        harness.wait(1)
        self.assertEqual((12, 1, 1), left(harness))

    def test_nothing_is_collected_while_an_earlier_leaders_halt_cannot_be_read(self):
        def refuse(method, path, query):
            if path.endswith("k8s-neutron-gc"):
                raise KubeError(403, "forbidden")

        harness = crowd()
        harness.kube.before_request = refuse
        lose(harness, NAMES[:2])
        harness.run(60)
        self.assertEqual(12, left(harness)[0])
        harness.kube.before_request = lambda *_: None
        harness.wait(1)
        self.assertEqual(10, left(harness)[0])

    def test_gc_shows_the_ports_while_octavia_is_down(self):
        harness = crowd()
        lose(harness)
        harness.octavia.before_request = octavia_outage
        self.assertEqual(
            12, sum(resource.kind == "port" for resource in unneeded_resources(harness))
        )

    def test_a_held_port_that_its_node_has_unplugged_goes_ten_minutes_later(self):
        harness = crowd()
        lose(harness)
        harness.wait(11)
        port_of(harness, "p5")["status"] = "DOWN"
        harness.wait(9)
        self.assertEqual((12, 1, 1), left(harness))
        harness.wait(2)
        self.assertEqual((11, 1, 1), left(harness))

    def test_objects_that_come_back_have_all_that_they_had(self):
        harness = crowd()
        objects, writes = dict(harness.kube.objects), octavia_writes(harness)
        ports = [port_of(harness, name)["id"] for name in NAMES]
        lose(harness)
        harness.wait(1)
        for path in objects.keys() - harness.kube.objects.keys():
            harness.kube.put(path, objects[path])
        harness.wait(2)
        self.assertEqual(ports, [port_of(harness, name)["id"] for name in NAMES])
        self.assertEqual(writes, octavia_writes(harness))
        self.assertEqual(0, harness.context.gc.held_count)
        self.assertEqual(set(), gc_map.read(harness.kube).held)

    def test_the_option_turns_the_halt_off(self):
        harness = crowd()
        lose(harness)
        harness.gc_max_percent = 100
        harness.restart()
        harness.wait(1)
        self.assertEqual((0, 0, 0), left(harness))

    def test_nothing_goes_once_the_api_server_is_another_clusters(self):
        harness = crowd()
        lose(harness, NAMES[:2])
        harness.kube.add("namespaces", "kube-system")
        harness.run(60)
        self.assertEqual((12, 1, 1), left(harness))
        self.assertRaisesRegex(Fatal, "now that of the cluster", harness.app.resync)

    def test_gc_shows_every_kind_writes_nothing_and_its_consent_lifts_the_halt_for_just_those(self):
        harness = crowd()
        harness.pool_settings = POOL_SETTINGS
        harness.restart()
        for kind, name in (("namespaces", "own"), ("nodes", "n3")):
            harness.kube.add(kind, name)
        add_labelled_pod(harness, "roamer", node="n3")
        put_policy(harness, "guard", **admitting("p1", "p2"))
        harness.run(LONG)
        vip = {"network_id": harness.service_network, "name": f"ovn-lb-vip-{uuid.uuid4()}"}
        harness.cloud.add("port", **vip)
        self.assertEqual(
            ["its load balancer is gone"],
            [resource.cause for resource in unneeded_resources(harness)],
        )

        delete_policy(harness, "guard")
        delete_namespace(harness, "own")
        harness.kube.delete("/api/v1/nodes/n3")
        lose(harness, [*NAMES, "roamer"])
        writes = harness.kube.writes, neutron_writes(harness), octavia_writes(harness)
        shown = unneeded_resources(harness)
        self.assertEqual(
            writes, (harness.kube.writes, neutron_writes(harness), octavia_writes(harness))
        )
        kinds = "port network loadbalancer floatingip security_group address_group".split()
        self.assertEqual(set(kinds), {resource.kind for resource in shown})

        harness.restart()
        spared = port_of(harness, "p3")
        owners = {resource.owner for resource in shown if resource.id != spared["id"]}
        gc_map.write(harness.kube, gc_map.CONSENTED, owners)
        harness.wait(4)
        left = still_there(shown, harness.context.project)
        self.assertEqual(
            [spared["id"]], [resource.id for resource in left if resource.kind == "port"]
        )
        gc_map.write(harness.kube, gc_map.CONSENTED, {resource.owner for resource in shown})
        harness.wait(1)
        self.assertEqual([], still_there(shown, harness.context.project))

    def test_two_clusters_with_equal_names_in_one_project_leave_each_other_alone(self):
        def everything():
            kinds = "port network subnet floatingip security_group address_group".split()
            found = (
                *(resource for kind in kinds for resource in first.cloud.all(kind)),
                *first.octavia.load_balancers,
            )
            return {resource["id"]: str(resource) for resource in found}

        first, second = crowd(), Harness(services=True, policies=True)
        put_policy(first, "guard", **admitting("p1", "p2"))
        first.wait(1)
        before = everything()
        second.kube = FakeKube()
        second.kube.add("namespaces", "kube-system")
        second.cloud, second.octavia, second.clock = first.cloud, first.octavia, first.clock
        second.restart()
        second.kube.add("namespaces", "own")
        start_labelled_pods(second, "p1", "p2")
        put_policy(second, "guard", **admitting("p1", "p2"))
        add_service(second, addresses=["10.96.0.6"], type="LoadBalancer")
        for harness in (second, first, second):
            harness.wait(1)
            self.assertEqual([], unneeded_resources(harness))
        self.assertEqual(2, len(first.octavia.load_balancers))
        for path in [known for known in second.kube.objects if not known.endswith("/kube-system")]:
            second.kube.delete(path)
        second.restart()
        for harness in (second, first):
            harness.wait(2)
        now = everything()
        self.assertEqual(before, {key: now.get(key) for key in before})
        self.assertEqual(1, len(first.octavia.load_balancers))
