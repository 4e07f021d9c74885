"""Reads the quotas of which a percentage is a namespace's share, and how much of them is used."""

import contextlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

from k8s_neutron.cloud.neutron.client import Neutron, Quota
from k8s_neutron.cloud.octavia import quotas as octavia_quotas
from k8s_neutron.config.shares import FLOATING_IPS, LOAD_BALANCERS, PORTS
from k8s_neutron.controller.project import Project
from k8s_neutron.controller.share_ledger import Account, ShareLedger
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.runtime.outcome import Problem

NEUTRON, OCTAVIA = "neutron", "octavia"
API_OF = {PORTS: NEUTRON, FLOATING_IPS: NEUTRON, LOAD_BALANCERS: OCTAVIA}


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
        namespaces: Informer[Namespace],
        ledger: ShareLedger,
        clock: Callable[[], float],
    ) -> None:
        self._project = project
        self._namespaces = namespaces
        self._ledger = ledger
        self._clock = clock
        self._readings: dict[tuple[str, str], _QuotaReading] = {}  # By resource and project.
        self._read_at: dict[str, float] = {}  # By API.

    def project_of(self, namespace: str) -> Neutron:
        """Return the client of the project whose quotas the namespace's resources count against."""
        return self._project.neutron

    def projects(self) -> list[Neutron]:
        clients = (self.project_of(each.name) for each in self._namespaces.snapshot().values())
        return list({each.project_id: each for each in (self._project.neutron, *clients)}.values())

    def room_of(self, account: Account) -> QuotaRoom | None:
        """Return None if the quota has no limit, or is not known. This sends no request."""
        resource, namespace = account
        reading = self._readings.get((resource, self.project_of(namespace).project_id))
        if reading is None:
            return None
        others = max(reading.quota.used - reading.existing.get(account, 0), 0)
        return QuotaRoom(reading.quota, reading.quota.limit - others)

    def age_of(self, api: str) -> float:
        """Return the seconds since the API was last read."""
        return self._clock() - self._read_at.get(api, float("-inf"))

    def read(self, api: str) -> None:
        with self._ledger.lock:
            existing = dict(self._ledger.existing)
        for client in self.projects():
            with contextlib.suppress(Problem):  # The handlers that need the API report that.
                found = self._of_neutron(client) if api == NEUTRON else self._of_octavia(client)
                for resource, quota in found.items():
                    if quota:
                        self._readings[resource, client.project_id] = _QuotaReading(quota, existing)
                    else:
                        self._readings.pop((resource, client.project_id), None)
        self._read_at[api] = self._clock()

    def _of_neutron(self, client: Neutron) -> dict[str, Quota | None]:
        quotas = client.quotas()
        if (ports := quotas.get("port")) and client.project_id == self._project.neutron.project_id:
            # Free warm ports give way to pods, so they leave their room to every namespace.
            free = self._project.warm_ports.size - len(self._project.pod_ports.promised_ids())
            ports = Quota(ports.used - max(free, 0), ports.limit)
        return {PORTS: ports, FLOATING_IPS: quotas.get("floatingip")}

    def _of_octavia(self, client: Neutron) -> dict[str, Quota | None]:
        quotas = octavia_quotas.read(self._project.octavia, client.project_id, ["load_balancer"])
        return {LOAD_BALANCERS: quotas.get("loadbalancer")}
