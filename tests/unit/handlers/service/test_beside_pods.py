import unittest
from dataclasses import replace

from k8s_neutron.cloud.session import CloudError
from tests.unit.handlers.service.world import LONG, ServiceWorld, down


def forbid(*_):
    raise CloudError(403, "", "Policy does not allow this.", "Octavia")


class PodsBesideServicesTest(unittest.TestCase):
    def setUp(self):
        self.world = ServiceWorld()
        self.address = self.world.start_pod("pod")
        self.world.add_service(endpoints=[self.address])
        self.world.run(LONG)

    def has_port(self, name="pod"):
        return bool(self.world.cloud.all("port", name=f"default/{name}"))

    def test_a_port_stays_until_its_address_has_left_the_pool_even_across_a_restart(self):
        world = self.world
        world.octavia.before_request = down
        world.kube.delete_pod("pod")
        world.set_endpoints("web", [])
        world.run(LONG)
        world.restart()
        world.start_pod("new")
        world.run(LONG)
        self.assertEqual((True, "It is down."), (self.has_port(), world.told("OctaviaUnavailable")))
        world.octavia.before_request = lambda *_: self.assertTrue(
            self.has_port() or not world.members()
        )
        world.run(LONG)
        self.assertFalse(self.has_port())

    def test_a_stuck_load_balancer_holds_no_port_but_its_members(self):
        self.world.start_pod("other")
        self.world.octavia.frozen.add("default/web")
        self.world.set_endpoints("web", [])
        self.world.run(1)
        self.world.restart()
        for name in ("pod", "other"):
            self.world.kube.delete_pod(name)
        self.world.run(LONG)
        self.assertEqual((True, False), (self.has_port(), self.has_port("other")))

    def test_a_slice_cannot_hold_a_port_for_ever(self):
        self.world.kube.delete_pod("pod")
        self.world.run(5)
        self.assertTrue(self.has_port())
        self.world.run(LONG)
        self.assertFalse(self.has_port())

    def test_a_slice_that_names_the_pod_is_late_and_holds_its_port_much_longer(self):
        kube = self.world.kube
        (path,) = (each for each in kube.objects if "/endpointslices/" in each)
        named = [each | {"targetRef": {"kind": "Pod"}} for each in kube.objects[path]["endpoints"]]
        kube.patch(path, {"endpoints": named})
        kube.delete_pod("pod")
        self.world.wait(9)
        self.assertTrue(self.has_port())
        self.world.wait(2)
        self.assertFalse(self.has_port())

    def test_a_refusal_at_the_start_gives_no_members_address_to_a_stranger(self):
        world = self.world
        world.octavia.before_request = forbid
        world.restart()
        world.kube.delete_pod("pod")
        world.set_endpoints("web", [])
        world.run(LONG)
        self.assertNotIn(world.start_pod("stranger"), world.members())
        self.assertTrue(self.has_port())
        self.assertIn("load-balancer_member", world.told("LoadBalancerForbidden"))
        world.octavia.before_request = lambda *_: None
        world.wait(1)
        self.assertEqual((set(), False), (world.members(), self.has_port()))

    def test_without_any_load_balancer_ports_come_and_go_whatever_octavia_answers(self):
        world = self.world
        world.delete_service()
        world.run(LONG)
        for refuse in (forbid, down):
            world.octavia.before_request = refuse
            world.restart()
            world.start_pod("brief")
            world.kube.delete_pod("brief")
            world.run(LONG)
            self.assertFalse(self.has_port("brief"))

    def test_a_wrong_setting_for_services_stops_no_pod_and_deletes_nothing(self):
        world, usual = self.world, self.world.for_services
        for number, (wrong, option) in enumerate(
            (
                ({"subnets": ["gone"]}, "service_subnet"),
                ({"provider": "f5"}, "endpoints_driver_octavia_provider"),
                ({"algorithm": "ROUND_ROBIN"}, "lb_algorithm"),
            )
        ):
            world.for_services = replace(usual, **wrong)
            with self.assertLogs("k8s_neutron", "WARNING") as logged:
                world.restart()
            self.assertIn(option, logged.output[0])
            self.assertTrue(world.start_pod(f"new{number}"))
            self.assertIn(option, world.told("BadSetting"))
            self.assertEqual({self.address}, world.members())
            world.kube.delete_pod(f"new{number}")
            world.run(LONG)
            self.assertFalse(self.has_port(f"new{number}"))

    def test_a_provider_that_the_cloud_lacks_replaces_nothing(self):
        world = self.world
        world.octavia.providers, world.for_services = (
            ["ovn"],
            replace(world.for_services, provider=None),
        )
        world.restart()
        world.kube.delete_pod("pod")
        world.set_endpoints("web", [])
        other = world.start_pod("other")
        world.kube.delete_pod("other")
        world.run(LONG)
        self.assertIn("no amphora, only: ovn", world.told("BadSetting"))
        self.assertEqual(({self.address}, True), (world.members(), self.has_port()))
        self.assertFalse(self.has_port("other"), other)
