"""People whose namespaces are in tenant projects, and members who forge marks there."""

import contextlib

from k8s_neutron.cloud.session import CloudError
from tests.unit.harness.projects import TENANTS, add_namespace, mark, name_project
from tests.unit.simulation.egress_ips import EgressUsers
from tests.unit.simulation.users import Users, changeable

_KINDS = ("pods", "networkpolicies")
_ANNOTATIONS = ("red", "red", "blue-id", None)


class TenantUsers(Users):
    def change(self):
        own = [self._namespace, self._annotate, self._forge, self._switch_project]
        self._chance.choice(own + [super().change] * 8)()

    def _a_namespace(self):
        found = changeable(self._simulation, "namespaces")
        return self._chance.choice(["default", *[each["metadata"]["name"] for each in found] * 3])

    def _namespace(self):
        if self._is_free("namespaces", name := f"ns{self._chance.randrange(3)}"):
            add_namespace(self._simulation.harness, name, self._chance.choice(("red", "blue", "")))

    def _annotate(self):
        for namespace in self._some(changeable(self._simulation, "namespaces")):
            text = self._chance.choice(_ANNOTATIONS)
            name_project(self._simulation.harness, namespace["metadata"]["name"], text)

    def _switch_project(self):
        """Only blue is ever disabled, so that red shows what holds without that."""
        cloud = self._simulation.cloud
        cloud.disabled ^= {"blue-id"}
        self._simulation.referee.once_disabled.add("blue-id")

    def _forge(self):
        """With the marks of what the lasting pods have. A member has to have a network first."""
        simulation, cloud = self._simulation, self._simulation.cloud
        project = self._chance.choice(sorted(TENANTS))
        forged = {"project_id": project, "name": "forged"}
        owners = {kind: simulation.find(kind, "server")["metadata"]["uid"] for kind in _KINDS}
        for network in cloud.all("network", project_id=project)[:1]:
            with contextlib.suppress(CloudError):
                description = mark("pod", owners["pods"])
                cloud.add("port", network_id=network["id"], description=description, **forged)
            description = mark("policy", f"group/policy-{owners['networkpolicies']}")
            group = cloud.add("security_group", description=description, **forged)
            rule = {"direction": "ingress", "ethertype": "IPv4", "project_id": project}
            cloud.add("security_group_rule", security_group_id=group["id"], **rule)


class TenantEgressUsers(EgressUsers, TenantUsers):
    """People whose namespaces ask for both a project and an outgoing address."""
