"""The resyncs of a project with over 1,000 ports."""

from k8s_neutron.cloud.neutron import revision_tags
from tests.e2e import lab, policy, traffic
from tests.e2e.backends import BOTH, A, B, ServiceTest
from tests.e2e.case import thorough
from tests.e2e.pod import LABEL
from tests.e2e.policy import pods, rule, spec
from tools.labctl import database_rows, openstack
from tools.labctl.chaos import damage
from tools.labctl.rest import neutron

_WHOLE_LIST = f"/v2.0/ports?project_id={{}}&fields=id&fields={revision_tags.REVISION}&limit="
_BEHIND_IN_OVN = """
    select count(*) from neutron.ovn_revision_numbers as ovn join neutron.standardattributes as own
    on own.id = ovn.standard_attr_id where own.revision_number != ovn.revision_number
    and own.resource_type = 'ports'
"""


class LargeProjectTest(ServiceTest):
    def setUp(self):
        super().setUp()
        self.configure("controller", "[controller]\nsweep_interval = 10\n")
        self.change("quota", self.project, port=2000)
        network = self.create("network", name=self.unique("many"))["id"]
        fields = {"network_id": network, "cidr": database_rows.SUBNET, "enable_dhcp": False}
        subnet = self.create("subnet", ip_version=4, **fields)["id"]
        self.addCleanup(database_rows.delete_all)
        database_rows.insert_ports(1000, self.project, network, subnet)

    def await_tags(self, *port_ids):
        def are_tagged():
            ports = (neutron.call("GET", f"ports/{port_id}")["port"] for port_id in port_ids)
            return all(map(revision_tags.is_tagged, ports))

        lab.eventually("the revision tags", are_tagged, 240, 2)

    @thorough
    def test_revision_tags_drop_no_packet_and_hide_no_drift(self):
        policy.put(
            lab.NAMESPACE, "guard", spec(pods(name="own"), ingress=[rule(pods(app="client"))])
        )
        pod = self.pod("pod", labels={LABEL: "", "name": "own"}).ready()
        self.addCleanup(traffic.Responder(pod.netns, "own", [7000]).close)
        service = self.service("web", selector=BOTH)
        self.assert_served_by([A, B], service.ip, source=self.vm)
        port, load_balancer = pod.port(), service.load_balancer()
        (interface,) = neutron.find(
            "port", network_id=port["network_id"], name="k8s-neutron-router"
        )

        with traffic.Stream(self.vm, self.b) as through_router:
            self.await_tags(port["id"], interface["id"], load_balancer["vip_port_id"])
            self.restart("neutron")  # At its start, it sends OVN each port with a new revision.
            lab.eventually(
                "OVN to have them", lambda: openstack.sql(_BEHIND_IN_OVN).split()[-1] == "0"
            )
        self.assertEqual([], through_router.lost)
        self.assert_served_by([A, B], service.ip, source=self.vm)

        def whole_lists():
            return self.log("neutron").count(_WHOLE_LIST.format(self.project))

        before, isolated = whole_lists(), pod.port()["security_groups"]
        opened = {"security_groups": self.b.port()["security_groups"]}
        neutron.call("PUT", f"ports/{port['id']}", {"port": opened})
        lab.eventually("its groups", lambda: {*pod.port()["security_groups"]} == {*isolated}, 30)
        lab.eventually("the isolation", lambda: traffic.ask(self.b.netns, pod.ip, 7000) is None)
        self.assertEqual(before, whole_lists())

        damage.delete_vip_port(load_balancer)
        lab.eventually(
            "a new load balancer",
            lambda: {found["id"] for found in service.load_balancers()} - {load_balancer["id"]},
        )
        self.assertGreater(whole_lists(), before)
        self.assert_served_by([A, B], service.ip, source=self.vm)
