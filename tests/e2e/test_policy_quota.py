"""Policies at the project's quotas, and with groups that were made stateless."""

import re

from tests.e2e import lab, policy
from tests.e2e.case import LabTest, thorough
from tests.e2e.pod import LABEL, PROBED, SERVE
from tests.e2e.policy import block, on, pods, rule, spec
from tools.labctl.rest import neutron

FLAGS = {"secgroups": "security_group", "secgroup-rules": "security_group_rule"}


class PolicyQuotaTest(LabTest):
    def probed(self, name, node):
        return self.pod(name, node, script=SERVE, container=PROBED, labels={LABEL: "", "app": "a"})

    def fetches(self, node, pod):
        fetch = f"import socket; socket.create_connection(({pod.ip!r}, 8080), 2)"
        return lab.attempt(node, "python3", "-c", fetch).returncode == 0

    def check_a_first_pod_on_another_node(self, policies, reason):
        first = self.probed("first", "n1").ready()
        for name, written in policies.items():
            policy.put(lab.NAMESPACE, name, written)
        first.warning(reason)

        # Its startup probe passes only once the group of n2 has taken a tenant's room.
        late = self.probed("late", "n2").ready()
        reached = [self.fetches(node, pod) for pod in (first, late) for node in ("n1", "n2")]
        self.assertEqual([True, False, False, True], reached)
        self.assertNotIn("probes", late.warning(reason))

        def causes():
            code, status = lab.ask("status")
            return code == 3 and [
                entry["why"] for entry in status["waiting"] if reason in entry["why"]
            ]

        def raise_the_quota_as_told():
            found = re.findall(r"--(secgroup\S+) (\d+)", " ".join(causes() or ()))
            for flag, number in sorted(found, key=lambda pair: int(pair[1])):
                neutron.call("PUT", f"quotas/{self.project}", {"quota": {FLAGS[flag]: int(number)}})
            return found

        lab.eventually("status to give the quota", raise_the_quota_as_told, pause=1)
        lab.await_calm()

    @thorough
    def test_probes_get_in_when_tenants_have_taken_every_group(self):
        self.change("quota", self.project, security_group=10, security_group_rule=100)
        policies = {f"p{n}": spec(pods(app="a"), [rule(pods(app="b"), on(n))]) for n in range(1, 9)}
        self.check_a_first_pod_on_another_node(policies, "SecurityGroupQuotaExceeded")

    @thorough
    def test_probes_get_in_when_a_tenant_has_taken_every_rule(self):
        used = len(neutron.find("security_group_rule", project_id=self.project, fields="id"))
        self.change("quota", self.project, security_group=10, security_group_rule=used + 20)
        ports = (on(2 * n + 1) for n in range(30))
        large = spec(pods(app="a"), [rule(block("192.0.2.0/24"), *ports)])
        self.check_a_first_pod_on_another_node({"large": large}, "SecurityGroupRuleQuotaExceeded")

    @thorough
    def test_stateless_groups_are_replaced(self):
        self.change("quota", self.project, security_group=100)
        policy.put(lab.NAMESPACE, "closed", spec(pods(app="a"), ingress=[], egress=[]))
        pod = self.probed("closed", "n1").ready()
        port = pod.port()
        path, old = f"ports/{port['id']}", port["security_groups"]
        self.stop("controller")
        holders = [port for port in neutron.find("port") if port["security_groups"] == old]
        for holder in holders:
            neutron.call("PUT", f"ports/{holder['id']}", {"port": {"security_groups": []}})
        for group_id in old:
            neutron.call(
                "PUT", f"security-groups/{group_id}", {"security_group": {"stateful": False}}
            )
        for holder in holders:
            neutron.call("PUT", f"ports/{holder['id']}", {"port": {"security_groups": old}})
        lab.eventually("the replies to be dropped", lambda: not self.fetches("n1", pod))

        lab.start("controller")
        lab.eventually("the replies to pass", lambda: self.fetches("n1", pod))
        lab.eventually(
            "the old groups to go", lambda: not neutron.find("security_group", id=old[0])
        )
        (new,) = neutron.call("GET", path)["port"]["security_groups"]
        self.assertTrue(neutron.find("security_group", id=new)[0]["stateful"])
        self.assertFalse(self.fetches("n2", pod))
