"""The Keystone projects, other than the cluster's own, in which namespaces have their resources."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from k8s_neutron.cloud.neutron.client import Neutron, NeutronTransport
from k8s_neutron.cloud.octavia.client import Octavia, OctaviaTransport
from k8s_neutron.cloud.session import Json, ProjectUnavailable
from k8s_neutron.runtime.outcome import Problem

LOG = logging.getLogger(__name__)

_SEEN_BY_ROLE_SERVICE = ("ports", "networks", "subnets")


class ProjectApis(NeutronTransport, OctaviaTransport, Protocol):
    """The part of a Session that a tenant project needs."""

    def roles(self) -> set[str] | None: ...

    def has_barbican(self) -> bool: ...

    def barbican(self, method: str, path: str, body: Json | None = None, **query: Any) -> Json: ...


class ProjectLogins(Protocol):
    """Finds the projects in which the controller's user has a role, and logs in to them."""

    def projects(self) -> list[Json]: ...

    def open(self, project_id: str, name: str) -> ProjectApis:
        """Return a session, which logs in at its first request."""


class _TenantTransport:
    """Sends requests with the project's login. While that fails, the cluster's reads what it can.

    The addresses of a disabled project's pods stay known that way, which other namespaces need.
    """

    def __init__(self, cluster: NeutronTransport, project: NeutronTransport) -> None:
        self._cluster = cluster
        self._project = project

    def neutron(self, method: str, path: str, body: Json | None = None, **query: Any) -> Json:
        try:
            return self._project.neutron(method, path, body, **query)
        except ProjectUnavailable:
            if method != "GET" or not path.startswith(_SEEN_BY_ROLE_SERVICE):
                raise
            return self._cluster.neutron(method, path, body, **query)


class TenantProject:
    """The clients of one tenant project."""

    def __init__(self, project_id: str, name: str, cluster: Neutron, apis: ProjectApis) -> None:
        self.id = project_id
        self.name = name
        self.apis = apis
        transport = _TenantTransport(cluster.transport, apis)
        self.neutron = cluster.for_project(transport, project_id, name)
        self.octavia = Octavia(apis, name)
        self._failures: dict[str, str] = {}  # By the kind of resource.

    @property
    def failure(self) -> str | None:
        """Why some of the project's resources are missing from the last listings, if they are."""
        return next(iter(self._failures.copy().values()), None)

    @contextmanager
    def listing(self, kind: str, is_required: bool = False) -> Iterator[None]:
        """Swallow the failure of a listing, so that this project holds up no other.

        A listing is required if nothing could stand in for it, as at the controller's start.
        """
        try:
            yield
        except Problem as problem:
            if is_required:
                raise
            if str(problem) not in self._failures.values():
                LOG.warning("Cannot list the %s of the project %s: %s", kind, self.name, problem)
            self._failures[kind] = str(problem)
        else:
            self._failures.pop(kind, None)


class TenantProjects:
    """The tenant projects that are in use, by their ids."""

    def __init__(self, cluster: Neutron, logins: ProjectLogins | None = None) -> None:
        self._cluster = cluster
        self._logins = logins
        self._by_id: dict[str, TenantProject] = {}  # It is replaced, not edited.
        # Returns the project of the namespace of the Kubernetes object with this key.
        self.locate: Callable[[str], str] = lambda owner: ""

    def __contains__(self, project_id: object) -> bool:
        return project_id in self._by_id

    def __iter__(self) -> Iterator[TenantProject]:
        return iter(self._by_id.values())

    def __len__(self) -> int:
        return len(self._by_id)

    def __getitem__(self, project_id: str) -> TenantProject:
        if project := self._by_id.get(project_id):
            return project
        raise ProjectUnavailable(f"No namespace is in the project {project_id} any more.")

    def octavia_in(self, project_id: str, of_cluster: Octavia) -> Octavia:
        """Return a project's client. The cluster's own project has the id "" here."""
        return self[project_id].octavia if project_id else of_cluster

    def with_a_role(self) -> list[Json]:
        """Ask Keystone for the projects in which the controller's user has a role."""
        return self._logins.projects() if self._logins else []

    def open(self, project_id: str, name: str) -> TenantProject:
        """Return the clients for a project, which need not be in use. This sends no request."""
        if self._logins is None:
            raise ProjectUnavailable(f"There is no login for the project {name}.")
        if known := self._by_id.get(project_id):
            return known
        return TenantProject(project_id, name, self._cluster, self._logins.open(project_id, name))

    def add(self, project: TenantProject) -> None:
        self._by_id = {project.id: project, **self._by_id}

    def remove(self, project_id: str) -> None:
        self._by_id = {key: project for key, project in self._by_id.items() if key != project_id}
