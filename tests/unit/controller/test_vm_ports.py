import unittest

from k8s_neutron.cloud.neutron.vm_ports import PortQuery
from k8s_neutron.runtime.outcome import Outage
from tests.unit.harness import Harness
from tests.unit.harness.pods import port_of
from tests.unit.harness.vms import add_vm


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

    def test_a_held_query_follows_the_members_of_a_group(self):
        self.view.hold("a", [self.members])
        self.assertIsNone(self.view.addresses(self.members))
        self.harness.run()
        self.assertEqual(frozenset(), self.view.addresses(self.members))

        member, _ = add_vm(self.harness, self.group, project_id="other"), add_vm(self.harness)
        self.harness.run(10)
        self.assertEqual({member}, self.view.addresses(self.members))
        self.assertEqual([self.members] * 2, self.heard)

    def test_a_subnets_ports_do_not_include_pods_even_before_they_have_tags(self):
        self.harness.kube.add_pod("a")
        self.harness.run()
        port_of(self.harness, "a")["tags"] = []
        on_subnet = PortQuery(subnet_ids=frozenset({self.cloud.subnet["id"]}))
        elsewhere = PortQuery(subnet_ids=frozenset({"another"}))
        address = add_vm(self.harness)
        self.view.hold("a", [on_subnet, elsewhere, PortQuery()])
        self.view.read_unanswered()
        self.assertEqual({address}, self.view.addresses(on_subnet))
        self.assertEqual((), self.view.ports(elsewhere))
        self.assertEqual((), self.view.ports(PortQuery()))

    def test_a_failed_read_keeps_the_last_answer(self):
        address = add_vm(self.harness, tags=["db"])
        self.view.hold("a", [query := PortQuery(tag="db")])
        self.harness.run()

        def fail(method, path):
            raise Outage("NeutronUnavailable", "It is down.")

        self.cloud.before_request = fail
        self.harness.run(10)
        self.assertEqual({address}, self.view.addresses(query))

    def test_a_filter_that_neutron_ignores_adds_no_port(self):
        member, _ = add_vm(self.harness, self.group), add_vm(self.harness)
        page = self.cloud._page
        self.cloud._page = lambda kind, query, login: page(kind, {}, login)
        self.view.hold("a", [self.members, tagged := PortQuery(tag="db")])
        self.view.read_unanswered()
        self.assertEqual(
            ({member}, ()), (self.view.addresses(self.members), self.view.ports(tagged))
        )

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

    def test_a_namespaces_many_queries_neither_flood_neutron_nor_delay_others(self):
        self.view.hold("a", [self.members], "shop")
        self.view.hold("b", (PortQuery(tag=str(tag)) for tag in range(200)), "greedy")
        self.harness.run()
        self.cloud.requests.clear()
        address = add_vm(self.harness, self.group)
        self.harness.run(4)
        self.assertEqual({address}, self.view.addresses(self.members))
        self.assertLessEqual(len(self.cloud.requests), 2)
