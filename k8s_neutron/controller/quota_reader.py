"""Reads and keeps the projects' quotas, by which shares and warm ports are bounded."""

import contextlib
import logging
from collections.abc import Callable, Mapping
from typing import NamedTuple

from k8s_neutron.cloud.neutron.client import Quota
from k8s_neutron.cloud.octavia import quotas as octavia_quotas
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.config.shares import FLOATING_IPS, GROUPS, LOAD_BALANCERS, PORTS, RULES
from k8s_neutron.controller.namespace_projects import NamespaceProjects
from k8s_neutron.controller.project import Project
from k8s_neutron.controller.share_ledger import Account, ShareLedger
from k8s_neutron.runtime.outcome import Problem

LOG = logging.getLogger(__name__)

NEUTRON, _OCTAVIA = "neutron", "octavia"
_API_OF = {PORTS: NEUTRON, FLOATING_IPS: NEUTRON, LOAD_BALANCERS: _OCTAVIA}


class QuotaSource(NamedTuple):
    """An API, and the tenant project whose quotas it is asked for. The cluster's own is ""."""

    api: str
    project: str

    @property
    def key(self) -> str:
        return f"{self.api}/{self.project}"

    @classmethod
    def of_key(cls, key: str) -> "QuotaSource":
        return cls(*key.split("/"))


class QuotaRoom(NamedTuple):
    """What the rest of a project has left of a quota to one namespace, at the last read."""

    quota: Quota
    amount: int


class _QuotaReading(NamedTuple):
    """A source's quotas, with what each namespace had at the time."""

    quotas: Mapping[str, Quota | None]  # By resource. One without a limit is None.
    existing: Mapping[Account, int]


_UNREAD = _QuotaReading({}, {})


class QuotaReader:
    """Keeps the last reading of each source for all who need it. A failed read changes nothing."""

    def __init__(
        self,
        project: Project,
        namespace_projects: NamespaceProjects,
        ledger: ShareLedger,
        clock: Callable[[], float],
    ) -> None:
        self._project = project
        self._namespace_projects = namespace_projects
        self._ledger = ledger
        self._clock = clock
        self._readings: dict[QuotaSource, _QuotaReading] = {}
        self._refused: set[QuotaSource] = set()
        self._read_at: dict[QuotaSource, float] = {}

    def source_of(self, account: Account) -> QuotaSource:
        resource, namespace = account
        return QuotaSource(_API_OF[resource], self._namespace_projects.named(namespace))

    def neutron_sources(self) -> list[QuotaSource]:
        tenants = (tenant.id for tenant in self._project.owned.tenants)
        return [QuotaSource(NEUTRON, project) for project in ("", *tenants)]

    def of_neutron(self, resource: str, project: str, max_age: float) -> Quota | None:
        """Return a quota that has a limit, after a read if the last one is that old."""
        source = QuotaSource(NEUTRON, project)
        self.read_if_old(source, max_age)
        return self._readings.get(source, _UNREAD).quotas.get(resource)

    def room_of(self, account: Account) -> QuotaRoom | None:
        """Return None if the quota has no limit, or is not known. This sends no request."""
        reading = self._readings.get(self.source_of(account), _UNREAD)
        if (quota := reading.quotas.get(account[0])) is None:
            return None
        others = max(quota.used - reading.existing.get(account, 0), 0)
        return QuotaRoom(quota, quota.limit - others)

    def age_of(self, source: QuotaSource) -> float:
        """Return the seconds since the last attempt to read the source."""
        return self._clock() - self._read_at.get(source, float("-inf"))

    def read_if_old(self, source: QuotaSource, max_age: float) -> None:
        if self.age_of(source) >= max_age:
            with contextlib.suppress(Problem):  # The handlers that need the API report that.
                self.read(source)

    def read(self, source: QuotaSource) -> None:
        """Raise any failure but a refusal, since a cloud may hide its quotas."""
        with self._ledger.lock:
            existing = dict(self._ledger.existing)
        fetch = self._fetch_neutrons if source.api == NEUTRON else self._fetch_octavias
        try:
            self._readings[source] = _QuotaReading(fetch(source.project), existing)
        except CloudError as refusal:
            if source not in self._refused:
                LOG.warning("Cannot read the quotas that limit each namespace: %s", refusal)
            self._refused.add(source)
        else:
            self._refused.discard(source)
        finally:
            self._read_at[source] = self._clock()

    def _fetch_neutrons(self, project: str) -> dict[str, Quota | None]:
        quotas = self._project.owned.neutron_in(project).require_quotas()
        if ports := quotas.get("port"):
            # Free warm ports give way to pods, so they do not count as used.
            promised = set(self._project.pod_ports.promised_ids())
            warm = self._project.warm_ports.all()
            free = sum(port.project == project and port.id not in promised for port in warm)
            ports = Quota(ports.used - free, ports.limit)
        return {
            PORTS: ports,
            FLOATING_IPS: quotas.get("floatingip"),
            GROUPS: quotas.get("security_group"),
            RULES: quotas.get("security_group_rule"),
        }

    def _fetch_octavias(self, project: str) -> dict[str, Quota | None]:
        owned = self._project.owned
        octavia = owned.tenants.octavia_in(project, self._project.octavia)
        project_id = owned.neutron_in(project).project_id
        quotas = octavia_quotas.read(octavia, project_id, ["load_balancer"])
        return {LOAD_BALANCERS: quotas.get("loadbalancer")}
