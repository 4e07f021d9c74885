"""Two tenant projects, each with a member, that the operator offers to every namespace."""

import uuid

from k8s_neutron.cloud import login
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.session import Session
from k8s_neutron.config.cloud import CloudSettings
from tests.e2e import lab, traffic
from tests.e2e.case import LabTest
from tools.labctl import layout, openstack, seed, tenants
from tools.labctl.kubernetes import kubectl
from tools.labctl.rest import keystone, neutron, octavia

PORT = 7000
RECORDS = "namespaces/k8s-neutron/configmaps/k8s-neutron-projects"

_KINDS = ("network", "subnet", "port", "security_group", "address_group", "floatingip")


class Tenant:
    """A project. neutron and octavia are the clients of one of its ordinary members."""

    def __init__(self, name):
        self.name = f"{name}-{uuid.uuid4().hex[:6]}"
        self.id = tenants.create(self.name)
        seed.add_user(self.id, self.name, *tenants.MEMBER_ROLES)
        auth = {"auth_url": layout.KEYSTONE, "project_id": self.id}
        auth |= {"username": self.name, "password": layout.PASSWORD}
        session = Session(login.prepare(CloudSettings(auth=auth, ca_file=layout.CLOUD_CA or None)))
        self.neutron, self.octavia = Neutron(session, self.id, name), Octavia(session, name)

    def marked(self):
        """The kind and name of each resource in the project that has a mark."""
        found = [(kind, neutron.find(kind, project_id=self.id)) for kind in _KINDS]
        if layout.PROFILE.has_octavia:
            found.append(("loadbalancer", octavia.find("loadbalancer", project_id=self.id)))
        return {
            (kind, raw.get("name", ""))
            for kind, raws in found
            for raw in raws
            if raw["description"].startswith("k8s-neutron/") or "-lb-" in raw.get("name", "")
        }

    def set_enabled(self, is_enabled):
        keystone.call("PATCH", f"projects/{self.id}", {"project": {"enabled": is_enabled}})

    def delete(self):
        (user,) = keystone.find("user", name=self.name)
        keystone.call("DELETE", f"users/{user['id']}")
        tenants.delete(self.id)


def _start(undo):
    undo.enter_context(openstack.with_projects_policy())
    made = Tenant("red"), Tenant("blue")
    for tenant in made:
        undo.callback(tenant.delete)
    offers = ", ".join(f"*:{tenant.name}" for tenant in made)
    undo.callback(lab.configure, "controller", None, "1-projects.conf")
    options = f"[namespaces]\nprojects = {offers}\n[controller]\nsweep_interval = 10\n"
    lab.configure("controller", options, "1-projects.conf")
    return made


class TenantTest(LabTest):
    """Each test must leave nothing in either project, once its namespaces are deleted."""

    fixture = staticmethod(_start)

    def setUp(self):
        super().setUp()
        self.red, self.blue = self.shared
        self.at_the_end(self.await_empty_projects)

    def await_empty_projects(self):
        def leftovers():
            recorded = (lab.get(RECORDS) or {}).get("data") or ()
            return {*self.red.marked(), *self.blue.marked(), *recorded}

        try:
            lab.eventually("empty projects", lambda: not leftovers(), 180, 2)
        finally:
            self.assertEqual(set(), leftovers())

    def await_tags(self, tenant):
        """They are the last that the controller writes."""

        def has_tags():
            raws = (raw for kind in _KINDS[:3] for raw in tenant.neutron.search(kind))
            ours = (raw for raw in raws if raw["description"].startswith("k8s-neutron/"))
            return all(raw["tags"] for raw in ours if raw["project_id"] == tenant.id)

        lab.eventually(f"the tags in {tenant.name}", has_tags)

    def namespace_in(self, tenant, name="shop", subnet=None):
        return self.namespace(name, subnet, {tenants.PROJECT_ANNOTATION: tenant.name})

    def name_project(self, namespace, text, key=tenants.PROJECT_ANNOTATION):
        change = f"{key}={text}" if text else f"{key}-"
        kubectl("annotate", "--overwrite", "namespace", namespace.name, change)

    def serving(self, pod):
        """Waits for the pod, and has it answer on PORT."""
        self.addCleanup(traffic.Responder(pod.ready().netns, pod.name, [PORT]).close)
        return pod

    def await_answer(self, source, address, name, port=PORT):
        """Returns the client's address, as the server has seen it."""
        answer = lab.eventually(f"{name}'s answer", lambda: traffic.ask(source, address, port))
        self.assertEqual(name, answer.name)
        return answer.client

    def await_silence(self, source, address, port=PORT):
        def is_silent():
            return not any(traffic.ask(source, address, port) for _ in range(3))

        lab.eventually(f"silence from {address}", is_silent)
