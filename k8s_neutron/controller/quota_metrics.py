"""Reports the project's quotas as metrics. A timer of its own calls it, and no pod waits for it."""

from collections.abc import Mapping

from k8s_neutron.cloud.neutron.client import USED_QUOTAS, Neutron, Quota
from k8s_neutron.cloud.octavia import quotas as octavia_quotas
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Outage, Problem

_SECONDS_BEFORE_FIRST_READ = 10  # A new leader has more urgent work.
_SECONDS_BETWEEN_READS = 300


class QuotaMetrics:
    """Keeps a series for each quota that has a limit. During an outage, the last values stay."""

    def __init__(self, neutron: Neutron, octavia: Octavia | None) -> None:
        """Take None for Octavia if the cluster has no load balancers."""
        self._neutron = neutron
        self._octavia = octavia
        self._reported: dict[str, set[str]] = {}  # The resources, by API.

    def seconds_to_next_read(self) -> float:
        return _SECONDS_BETWEEN_READS if self._reported else _SECONDS_BEFORE_FIRST_READ

    def read(self) -> None:
        try_all([self._read_neutron, self._read_octavia])

    def _read_neutron(self) -> None:
        quotas = self._neutron.quotas()
        self._report("neutron", {name: quotas[name] for name in USED_QUOTAS if name in quotas})

    def _read_octavia(self) -> None:
        if self._octavia is None:
            return
        try:
            quotas = octavia_quotas.read(self._octavia, self._neutron.project_id)
        except Outage:
            raise
        except Problem:  # The cloud may hide its quotas, and a retry would not change that.
            quotas = {}
        self._report("octavia", quotas)

    def _report(self, api: str, quotas: Mapping[str, Quota]) -> None:
        for resource, quota in quotas.items():
            metrics.QUOTA_USED.labels(api, resource).set(quota.used)
            metrics.QUOTA_LIMIT.labels(api, resource).set(quota.limit)
        for resource in self._reported.get(api, set()) - quotas.keys():
            metrics.QUOTA_USED.remove(api, resource)
            metrics.QUOTA_LIMIT.remove(api, resource)
        self._reported[api] = set(quotas)
