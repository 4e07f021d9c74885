"""A cluster without service_subnet, such as one on a cloud that has no Octavia."""

import unittest

from tests.unit.handlers.service.test_other_controllers import FINALIZER, mark
from tests.unit.harness import Harness
from tests.unit.harness.events import event_reasons, ingress_event, service_event
from tests.unit.harness.ingresses import INGRESS_CONTROLLER, put_ingress, put_ingress_class
from tests.unit.harness.services import add_service


class WithoutLoadBalancersTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness(routed=True)
        self.harness.run()

    def test_a_load_balancer_service_is_told_why_it_gets_no_address(self):
        add_service(self.harness, type="LoadBalancer")
        self.harness.run(5)
        self.assertIn("service_subnet is not set", service_event(self.harness, "NotExposed"))

    def test_an_ingress_is_told_so_once_its_class_is_ours(self):
        put_ingress_class(self.harness, "web", "example.org/other")
        put_ingress(self.harness, {"ingressClassName": "web"})
        self.harness.run(5)
        self.assertEqual([], event_reasons(self.harness))
        put_ingress_class(self.harness, "web", INGRESS_CONTROLLER)
        self.harness.run(5)
        self.assertIn("service_subnet is not set", ingress_event(self.harness, "NotExposed"))

    def test_a_node_port_without_a_load_balancer_is_told_that_it_hides_the_client(self):
        asked = {"type": "NodePort", "externalTrafficPolicy": "Local"}
        for harness in (self.harness, Harness(services=True)):
            add_service(harness, annotations={"k8s-neutron.io/load-balancer": "false"}, **asked)
            harness.run(5)
            self.assertIn("address of the node", service_event(harness, "FieldNotHonoured"))

    def test_other_services_and_those_of_other_controllers_get_no_event(self):
        add_service(self.harness, "plain")
        add_service(self.harness, "classy", type="LoadBalancer", loadBalancerClass="other")
        add_service(self.harness, type="LoadBalancer")
        self.harness.work()
        mark(self.harness, FINALIZER)
        self.harness.wait(2)
        self.assertEqual([], event_reasons(self.harness))
