"""Tenant projects: the logins to them, and what Neutron's default policy lets each login do."""

from collections import defaultdict

from k8s_neutron.cloud.session import CloudError, ProjectUnavailable

PROJECT = "our-project"
_SEEN_BY_ROLE_SERVICE = ("port", "network", "subnet")


class FakeProjects:
    """The part of the fake Neutron that tells projects apart. A request's login is a project."""

    def __init__(self):
        self.tenants = {}  # The names by id.
        self.tenant_quotas = defaultdict(dict)
        self.disabled = set()

    def quotas_of(self, project):
        return self.tenant_quotas[project] if project in self.tenants else self.quotas

    def used(self, kind, project):
        if not self.tenants:
            return len(self.store[kind])
        tenant = project if project in self.tenants else None
        owners = (resource["project_id"] for resource in self.store[kind].values())
        return sum((owner if owner in self.tenants else None) == tenant for owner in owners)

    def is_visible(self, kind, resource, login, query):
        if not self.tenants:
            return True
        project = resource["project_id"]
        asked = query.get("project_id", [project])
        is_asked = project in (asked if isinstance(asked, list) else [asked])
        is_hidden = project != login and {project, login} & self.tenants.keys()
        return is_asked and (kind in _SEEN_BY_ROLE_SERVICE or not is_hidden)

    def hide_tags(self, answer, login):
        """The role service shows another project's resources without their tags."""
        for kind in _SEEN_BY_ROLE_SERVICE if self.tenants else ():
            for resource in (*answer.get(f"{kind}s", ()), answer.get(kind, {})):
                project = resource.get("project_id")
                if project in self.tenants and project != login:
                    resource.pop("tags", None)

    def require_rights(self, method, kind, rest, resource, login):
        project = resource["project_id"]
        if project == login or not {project, login} & self.tenants.keys():
            return
        is_read = method == "GET" and kind in _SEEN_BY_ROLE_SERVICE
        if not is_read and (kind != "port" or len(rest) != 1):
            raise CloudError(403, "PolicyNotAuthorized", f"{method} {kind} of {project}")

    def require_own_groups(self, project, fields):
        for group_id in fields.get("security_groups", ()):
            owner = self._require("security_group", group_id)["project_id"]
            if owner != project and {owner, project} & self.tenants.keys():
                raise CloudError(404, "SecurityGroupNotFound", f"no security_group {group_id}")

    def require_pool_addresses(self, port):
        """A router takes no port with another project's gateway address."""
        for fixed in port["fixed_ips"]:
            subnet = self.store["subnet"][fixed["subnet_id"]]
            if subnet["project_id"] in self.tenants and subnet["gateway_ip"] == fixed["ip_address"]:
                raise CloudError(400, "BadRequest", "out of the allocation pool")


class FakeLogins:
    """In place of Keystone. The sessions send their requests through these transports."""

    def __init__(self, cloud, neutron, octavia, barbican=None):
        self.cloud, self.neutron, self.octavia, self.barbican = cloud, neutron, octavia, barbican
        self.roles = {"member", "service"}

    def projects(self):
        return [{"id": key, "name": name} for key, name in self.cloud.tenants.items()]

    def open(self, project_id, name):
        return _FakeSession(self, project_id)


class _FakeSession:
    def __init__(self, logins, project):
        self._logins, self._project = logins, project

    def roles(self):
        self._log_in()
        return self._logins.roles

    def neutron(self, method, path, body=None, **query):
        return self._logins.neutron.neutron(method, path, body, login=self._log_in(), **query)

    def octavia(self, method, path, body=None, **query):
        return self._logins.octavia.octavia(method, path, body, login=self._log_in(), **query)

    def has_barbican(self):
        return bool(self._logins.barbican and self._logins.barbican.has_barbican())

    def barbican(self, method, path, body=None, **query):
        return self._logins.barbican.barbican(method, path, body, login=self._log_in(), **query)

    def _log_in(self):
        cloud = self._logins.cloud
        if self._project in cloud.disabled or self._project not in cloud.tenants:
            raise ProjectUnavailable(f"Keystone refuses the login to {self._project}.")
        return self._project
