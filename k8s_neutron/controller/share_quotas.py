"""Reads the quotas of which a percentage is a namespace's share, and how much of them is used."""

import contextlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

from k8s_neutron.cloud.neutron.client import Quota
from k8s_neutron.cloud.octavia import quotas as octavia_quotas
from k8s_neutron.config.shares import FLOATING_IPS, LOAD_BALANCERS, PORTS
from k8s_neutron.controller.namespace_projects import NamespaceProjects
from k8s_neutron.controller.project import Project
from k8s_neutron.controller.share_ledger import Account, ShareLedger
from k8s_neutron.runtime.outcome import Problem

_NEUTRON, _OCTAVIA = "neutron", "octavia"
_API_OF = {PORTS: _NEUTRON, FLOATING_IPS: _NEUTRON, LOAD_BALANCERS: _OCTAVIA}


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
    """A quota, with what each namespace had at the time."""

    quota: Quota
    existing: Mapping[Account, int]


class ShareQuotas:
    """Keeps the last reading of each quota that has a limit. A failed read changes nothing."""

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
        self._readings: dict[tuple[str, str], _QuotaReading] = {}  # By resource and project.
        self._read_at: dict[QuotaSource, float] = {}

    def source_of(self, account: Account) -> QuotaSource:
        resource, namespace = account
        return QuotaSource(_API_OF[resource], self._namespace_projects.named(namespace))

    def neutron_sources(self) -> list[QuotaSource]:
        tenants = (tenant.id for tenant in self._project.owned.tenants)
        return [QuotaSource(_NEUTRON, project) for project in ("", *tenants)]

    def room_of(self, account: Account) -> QuotaRoom | None:
        """Return None if the quota has no limit, or is not known. This sends no request."""
        reading = self._readings.get((account[0], self.source_of(account).project))
        if reading is None:
            return None
        others = max(reading.quota.used - reading.existing.get(account, 0), 0)
        return QuotaRoom(reading.quota, reading.quota.limit - others)

    def age_of(self, source: QuotaSource) -> float:
        """Return the seconds since the source was last read."""
        return self._clock() - self._read_at.get(source, float("-inf"))

    def read(self, source: QuotaSource) -> None:
        with self._ledger.lock:
            existing = dict(self._ledger.existing)
        read_quotas = self._of_neutron if source.api == _NEUTRON else self._of_octavia
        with contextlib.suppress(Problem):  # The handlers that need the API report that.
            for resource, quota in read_quotas(source.project).items():
                if quota:
                    self._readings[resource, source.project] = _QuotaReading(quota, existing)
                else:
                    self._readings.pop((resource, source.project), None)
        self._read_at[source] = self._clock()

    def _of_neutron(self, project: str) -> dict[str, Quota | None]:
        quotas = self._project.owned.neutron_in(project).quotas()
        if ports := quotas.get("port"):
            # Free warm ports give way to pods, so they leave their room to every namespace.
            promised = set(self._project.pod_ports.promised_ids())
            warm = self._project.warm_ports.all()
            free = sum(port.project == project and port.id not in promised for port in warm)
            ports = Quota(ports.used - free, ports.limit)
        return {PORTS: ports, FLOATING_IPS: quotas.get("floatingip")}

    def _of_octavia(self, project: str) -> dict[str, Quota | None]:
        owned = self._project.owned
        octavia = owned.tenants.octavia_in(project, self._project.octavia)
        project_id = owned.neutron_in(project).project_id
        quotas = octavia_quotas.read(octavia, project_id, ["load_balancer"])
        return {LOAD_BALANCERS: quotas.get("loadbalancer")}
