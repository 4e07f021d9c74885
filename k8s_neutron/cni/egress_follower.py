"""Keeps each pod's routes in step with the outgoing address in its VIF annotation."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from k8s_neutron.cni.liveness import require_gateways
from k8s_neutron.cni.pod_watch import NodePods
from k8s_neutron.cni.records import AttachmentRecord, Records
from k8s_neutron.cni.service_table_repair import with_sandboxes
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.periodic_task import PeriodicTask
from k8s_neutron.vif.drivers.table import VifDrivers
from k8s_neutron.vif.model import Egress, Route, Vif
from k8s_neutron.vif.netns import NodesOwnNamespace, NotANamespace
from k8s_neutron.vif.pod_tables import PodTables
from k8s_neutron.vif.sandbox import Sandbox
from k8s_neutron.vif.signing import Untrusted

LOG = logging.getLogger(__name__)

_COALESCING_SECONDS = 0.2


class _Followed(NamedTuple):
    """A pod's way out, with an annotation that is no newer than that."""

    annotation: str | None
    egress: Egress | None


class EgressFollower(PeriodicTask):
    """Routes a new pod, and changes the routes of a running one.

    Nothing is stored, so after its start the daemon routes every running pod once. A pod whose
    annotation cannot be trusted stays as it is.
    """

    def __init__(
        self, pods: NodePods, records: Records, drivers: VifDrivers, pod_tables: PodTables
    ) -> None:
        super().__init__("egress", "A pod lacks its outgoing address", _COALESCING_SECONDS)
        self._pods = pods
        self._records = records
        self._drivers = drivers
        self._pod_tables = pod_tables
        self._followed: dict[str, _Followed] = {}  # By attachment.

    def attach(
        self, record: AttachmentRecord, sandbox: Sandbox, read_vif: Callable[[], Vif]
    ) -> None:
        """Route a pod that is yet to start. Raise an Outage until its router answers."""
        annotation = self._annotation_of(record)  # read_vif may know a newer one.
        egress = _egress_for(record, read_vif())
        if egress and egress.gateway:
            to_router = replace(record.interface, routes=(Route("0.0.0.0/0", egress.gateway),))
            require_gateways(self._drivers, to_router, sandbox)
        if egress:
            self._drivers.route_egress(record.interface, egress, sandbox)
        self._followed[record.attachment] = _Followed(annotation, egress)

    def _reconcile(self) -> None:
        for attachment in self._followed.copy():
            if self._records.get(attachment) is None:
                self._followed.pop(attachment, None)
        wanted = dict(self._changes())
        try_all(
            partial(self._route, record, Sandbox(netns, record.ifname), wanted[record])
            for record, netns in with_sandboxes(list(wanted), self._pod_tables)
            if not self._is_stopping()
        )

    def _changes(self) -> Iterator[tuple[AttachmentRecord, _Followed]]:
        for record in self._records.all():
            pod, before = self._pods.pods.get(record.pod), self._followed.get(record.attachment)
            if not (pod and record.ready) or (before and before.annotation == pod.vif_annotation):
                continue
            try:
                vif = self._pods.verified_vif(pod)
            except Untrusted:
                continue
            now = _Followed(pod.vif_annotation, _egress_for(record, vif))
            if _has_default_route(record, vif) and not (before and before.egress == now.egress):
                yield record, now
            else:
                self._followed[record.attachment] = now

    def _route(self, record: AttachmentRecord, sandbox: Sandbox, wanted: _Followed) -> None:
        with contextlib.suppress(NotANamespace, NodesOwnNamespace):  # The pod has just gone.
            self._drivers.route_egress(record.interface, wanted.egress, sandbox)
            if record.attachment in self._followed:
                LOG.info("%s follows its namespace's outgoing address", record.pod)
            self._followed[record.attachment] = wanted

    def _annotation_of(self, record: AttachmentRecord) -> str | None:
        pod = self._pods.pods.get(record.pod)
        return pod.vif_annotation if pod else None


def _has_default_route(record: AttachmentRecord, vif: Vif) -> bool:
    """Return False for an extra interface, a namesake's, and one without an IPv4 gateway."""
    return vif.primary.is_same_in_pod(record.interface) and 4 in record.interface.gateways


def _egress_for(record: AttachmentRecord, vif: Vif) -> Egress | None:
    return vif.egress if _has_default_route(record, vif) else None
