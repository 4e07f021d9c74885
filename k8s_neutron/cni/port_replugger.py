"""Keeps running pods plugged: after OVS has lost their rows, or Neutron their ports."""

import contextlib
from dataclasses import replace
from functools import partial

from k8s_neutron.cni.attachments import Attachments
from k8s_neutron.cni.pod_watch import NodePods
from k8s_neutron.cni.records import AttachmentRecord, Records
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.periodic_task import PeriodicTask
from k8s_neutron.vif.model import Interface
from k8s_neutron.vif.signing import Untrusted

_COALESCING_SECONDS = 1  # Each pod's start enqueues the task several times.


class PortReplugger(PeriodicTask):
    """Plugs a running pod again, on its own port or on the one that has replaced it."""

    def __init__(self, pods: NodePods, records: Records, attachments: Attachments) -> None:
        super().__init__("replugger", "Running pods are not all plugged", _COALESCING_SECONDS)
        self._pods = pods
        self._records = records
        self._attachments = attachments

    def _reconcile(self) -> None:
        plugged = self._attachments.plugged()
        running = (
            record for record in self._records.all() if record.ready and not self._is_stopping()
        )
        try_all(
            partial(self._replug_if_needed, record, record.port in plugged) for record in running
        )

    def _replug_if_needed(self, record: AttachmentRecord, is_plugged: bool) -> None:
        if not record.former_port and (successor := self._successor(record)):
            self._attachments.move(record, successor)
        elif record.former_port or not is_plugged:
            self._attachments.replug(record)

    def _successor(self, record: AttachmentRecord) -> Interface | None:
        """Return the interface on the port that has replaced the record's, if there is one.

        The MAC tells the pod from a namesake, and a port made anew from another port.
        """
        pod, present = self._pods.pods.get(record.pod), record.interface
        if pod is None or pod.vif_annotation is None or record.port in pod.vif_annotation:
            return None
        with contextlib.suppress(Untrusted):
            for interface in self._pods.verified_vif(pod).interfaces:
                if interface.is_same_in_pod(present):
                    return replace(interface, mtu=present.mtu, routes=present.routes)
        return None
