import unittest

from k8s_neutron.cloud.neutron.vm_ports import PortQuery
from k8s_neutron.runtime.outcome import Outage
from tests.unit.harness import Harness
from tests.unit.harness.pods import port_of


class VmPortsTest(unittest.TestCase):
    def setUp(self):
        self.harness = Harness()
        self.cloud, self.view = self.harness.cloud, self.harness.context.vm_ports
        self.cloud.page = 500
        self.group = self.cloud.add("security_group", name="db")["id"]
        self.members = PortQuery(group_ids=frozenset({self.group}))
        self.heard = []
        self.view.subscribe(self.heard.append)
        self.harness.run()

    def add_vm(self, **fields):
        port = self.cloud.add("port", device_owner="compute:nova", **fields)
        return port["fixed_ips"][0]["ip_address"]

    def test_a_held_query_follows_the_members_of_a_group(self):
        self.view.hold("a", [self.members])
        self.assertIsNone(self.view.addresses(self.members))
        self.harness.run()
        self.assertEqual(frozenset(), self.view.addresses(self.members))

        member, _ = self.add_vm(security_groups=[self.group], project_id="other"), self.add_vm()
        self.harness.run(10)
        self.assertEqual({member}, self.view.addresses(self.members))
        self.assertEqual([self.members] * 2, self.heard)

    def test_a_subnets_ports_do_not_include_pods_even_before_they_have_tags(self):
        self.harness.kube.add_pod("a")
        self.harness.run()
        port_of(self.harness, "a")["tags"] = []
        on_subnet = PortQuery(subnet_ids=frozenset({self.cloud.subnet["id"]}))
        elsewhere = PortQuery(subnet_ids=frozenset({"another"}))
        address = self.add_vm()
        self.view.hold("a", [on_subnet, elsewhere, PortQuery()])
        self.view.read_unanswered()
        self.assertEqual({address}, self.view.addresses(on_subnet))
        self.assertEqual((), self.view.ports(elsewhere))
        self.assertEqual((), self.view.ports(PortQuery()))

    def test_a_failed_read_keeps_the_last_answer(self):
        address = self.add_vm(tags=["db"])
        self.view.hold("a", [query := PortQuery(tag="db")])
        self.harness.run()

        def fail(method, path):
            raise Outage("NeutronUnavailable", "It is down.")

        self.cloud.before_request = fail
        self.harness.run(10)
        self.assertEqual({address}, self.view.addresses(query))

    def test_polling_ends_with_the_last_holder(self):
        for holder in "ab":
            self.view.hold(holder, [self.members])
        self.view.hold("a", [])
        self.harness.run()
        self.assertEqual((), self.view.ports(self.members))
        self.view.hold("b", [])
        self.cloud.requests.clear()
        self.harness.run(10)
        self.assertEqual([], self.cloud.requests)
        self.assertIsNone(self.view.ports(self.members))

    def test_many_tags_neither_flood_neutron_nor_delay_groups(self):
        self.view.hold("a", [self.members, *(PortQuery(tag=str(tag)) for tag in range(200))])
        self.harness.run()
        self.cloud.requests.clear()
        address = self.add_vm(security_groups=[self.group])
        self.harness.run(4)
        self.assertEqual({address}, self.view.addresses(self.members))
        self.assertLessEqual(len(self.cloud.requests), 2)
