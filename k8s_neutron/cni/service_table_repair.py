"""Gives the whole Service table to each running pod that may lack it.

That is every pod after the daemon's start, and later a pod that has changed its own nftables.
"""

import logging
from collections.abc import Iterator

from k8s_neutron.cni.records import AttachmentRecord, Records
from k8s_neutron.cni.service_proxy import ServiceProxy, needs_table
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.runtime.periodic_task import PeriodicTask
from k8s_neutron.vif.model import device_name
from k8s_neutron.vif.netns import NodesOwnNamespace, NotANamespace
from k8s_neutron.vif.pod_tables import PodTables

LOG = logging.getLogger(__name__)

_COALESCING_SECONDS = 1  # So a pod that keeps deleting its table costs little.


class ServiceTableRepair(PeriodicTask):
    """Loads missing tables. A pod that cannot take its table holds up no other."""

    def __init__(self, proxy: ServiceProxy, records: Records, pod_tables: PodTables) -> None:
        super().__init__("service-table-repair", "The running pods", _COALESCING_SECONDS)
        self._proxy = proxy
        self._records = records
        self._pod_tables = pod_tables
        self._failing: set[str] = set()  # The attachments whose failure is logged.
        proxy.add_refusal_handler(self.enqueue)

    def _reconcile(self) -> None:
        if self._proxy.version is None:  # An empty table must not replace an old one.
            raise Outage("ServicesNotListed", "The Service table is not computed yet.")
        running = [record for record in self._records.all() if record.ready and needs_table(record)]
        is_intact = self._pod_tables.check()
        for attachment in is_intact:
            if self._records.get(attachment) is None:
                self._pod_tables.unload(attachment)
        lacking = [record for record in running if not is_intact.get(record.attachment)]
        with_table, failing = len(running) - len(lacking), set()
        for record, netns in with_sandboxes(lacking, self._pod_tables):
            if self._is_stopping():
                return
            try:
                self._pod_tables.load(record.attachment, netns, record.interface)
                with_table += 1
            except (NotANamespace, NodesOwnNamespace):
                continue  # The pod has just gone.
            except Problem as problem:
                metrics.SERVICE_TABLE_FAILURES.inc()
                failing.add(record.attachment)
                if record.attachment not in self._failing:
                    LOG.warning("The pod %s does not follow the Services: %s", record.pod, problem)
        self._failing = failing
        metrics.SERVICE_TABLE_PODS.set(with_table)


def with_sandboxes(
    records: list[AttachmentRecord], pod_tables: PodTables
) -> Iterator[tuple[AttachmentRecord, str]]:
    """Yield each record whose namespace still exists, with a path to that namespace."""
    devices = {
        device_name("tap", port): record
        for record in records
        if not record.netns
        for port in record.ports
    }
    yield from ((record, record.netns) for record in records if record.netns)
    if devices:
        for device, netns in pod_tables.find_sandboxes(list(devices)).items():
            yield devices[device], netns
