"""What an isolated pod admits from the Services' subnet, and what one policy may take."""

from tests.e2e import lab, policy, traffic
from tests.e2e.case import LabTest, thorough
from tests.e2e.pod import LABEL
from tests.e2e.policy import block, on, pods, rule, spec
from tests.e2e.service import port
from tools.labctl import guest, vm
from tools.labctl.rest import neutron

SERVICE_SUBNETS = "10.96.0.0/15", "fd00:96::/111"
SERVER = pods(role="server")


class PolicyLimitsTest(LabTest):
    def server(self):
        pod = self.pod("server", labels={LABEL: "", "role": "server"}).ready()
        self.addCleanup(traffic.Responder(pod.netns, "server", [7000]).close)
        return pod

    def rules_of(self, name):
        groups = neutron.find("security_group", name=f"k8s-neutron-policy-{lab.NAMESPACE}/{name}")
        return [group["security_group_rules"] for group in groups]

    @thorough
    def test_an_isolated_pod_calls_itself_through_a_service_and_refuses_the_subnets_pool(self):
        """A VM stands for an amphora. The Service ranges are the subnets, as if none were known."""
        self.configure("controller", f"[kubernetes]\nservice_cidrs = {','.join(SERVICE_SUBNETS)}\n")
        (subnet,) = neutron.find("subnet", cidr=SERVICE_SUBNETS[0], project_id=self.project)
        amphora = self.unique("amphora")
        self.addCleanup(vm.delete, amphora)
        vm.ensure(amphora, subnet["network_id"], "n2")
        pod = self.server()
        families = {"ipFamilyPolicy": "RequireDualStack"}
        service = self.service("own", [port(80)], selector={"role": "server"}, **families)

        def pings():
            commands = (["ping", "-c", "1", "-W", "2", address] for address in pod.ips)
            return [guest.execute(amphora, command)[0] == 0 for command in commands]

        def calls_itself():
            """It sees the cluster IP as its client."""
            answers = (traffic.ask(pod.netns, address, 80) for address in service.ips)
            return [answer and answer.client for answer in answers] == service.ips

        lab.eventually("the VM's pings", lambda: pings() == [True, True])
        lab.eventually("the pod to reach itself", calls_itself)
        policy.put(lab.NAMESPACE, "closed", spec(SERVER, ingress=[]))
        lab.eventually("the pod to refuse the VM", lambda: pings() == [False, False])
        lab.eventually("the isolated pod to reach itself", calls_itself)
        self.assertEqual([False, False], pings())
        admitting = spec(SERVER, ingress=[rule(*map(block, SERVICE_SUBNETS))])
        policy.put(lab.NAMESPACE, "closed", admitting)
        lab.eventually("an ipBlock to admit the VM", lambda: pings() == [True, True])

    @thorough
    def test_a_policy_has_rules_only_while_it_selects_a_pod_and_fits_its_share_of_the_quota(self):
        self.change("quota", self.project, security_group_rule=100, security_group=20)
        self.restart("controller")
        client = self.pod("client", "n2").ready()
        policy.put(lab.NAMESPACE, "p", spec(SERVER, ingress=[rule(pods(), on(7000))]))
        lab.eventually("an empty group", lambda: self.rules_of("p") == [[]])
        server = self.server()

        def is_answered():
            return traffic.ask(client.netns, server.ips[0], 7000)

        lab.eventually("the client to get in", is_answered)
        ports = map(on, range(7000, 7026))
        uid = policy.put(lab.NAMESPACE, "p", spec(SERVER, ingress=[rule(pods(), *ports)]))
        self.assertIn("over 50 security group rules", lab.warning(uid, "PolicyTooLarge"))
        lab.eventually("the group to go", lambda: not self.rules_of("p"))
        lab.eventually("the client to be refused", lambda: not is_answered())
