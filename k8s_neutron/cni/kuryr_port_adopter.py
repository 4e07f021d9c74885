"""Takes over the OVS rows of pods that Kuryr has started, once their ports are ours.

The runtime's DEL for such a pod names a sandbox that we never knew. Its device goes with its
namespace, and the mark then lets a sweep remove the row.
"""

import contextlib
from collections.abc import Iterator

from k8s_neutron.cni.attachments import Attachments
from k8s_neutron.cni.executable import attachment_id
from k8s_neutron.cni.pod_watch import NodePods
from k8s_neutron.cni.records import AttachmentRecord, Records
from k8s_neutron.runtime.periodic_task import PeriodicTask
from k8s_neutron.vif import annotation
from k8s_neutron.vif.drivers.ovs_bridge import Bridge
from k8s_neutron.vif.signing import Untrusted

_COALESCING_SECONDS = 1
_IFNAME = "eth0"


class KuryrPortAdopter(PeriodicTask):
    def __init__(
        self, pods: NodePods, records: Records, attachments: Attachments, bridge: Bridge
    ) -> None:
        super().__init__("kuryr-ports", "Kuryr's pods are not all taken over", _COALESCING_SECONDS)
        self._pods = pods
        self._records = records
        self._attachments = attachments
        self._bridge = bridge

    def _reconcile(self) -> None:
        """The mark comes first, and the record at a later look, once OVS shows the mark."""
        kuryrs = self._bridge.kuryrs_ports({pod.uid for pod in self._pods.pods.snapshot().values()})
        recorded = {record.port for record in self._records.all()}
        marked = {
            plug.port: plug.attachment for plug in self._bridge.plugs() if plug.port not in recorded
        }
        heirs = {port for port, its in marked.items() if its == _attachment(port)}
        for record in self._records_for(kuryrs | heirs):
            with self._attachments.holding(record.port):
                plug = self._bridge.plug_of(record.interface)
                if plug is None:
                    self._bridge.take_from_kuryr(record.interface, record.attachment)
                elif plug.attachment == record.attachment:
                    self._records.put(record)

    def _records_for(self, ports: set[str]) -> Iterator[AttachmentRecord]:
        for pod in self._pods.pods.snapshot().values() if ports else ():
            if pod.vif_annotation and any(port in pod.vif_annotation for port in ports):
                with contextlib.suppress(Untrusted):
                    keys = self._pods.public_keys()
                    first = annotation.verify(
                        pod.vif_annotation, keys, pod.uid, self._pods.node
                    ).primary
                    if first.port in ports:
                        sandbox = kuryrs_container(first.port), _IFNAME
                        yield AttachmentRecord(*sandbox, "", pod.full_name, first, ready=True)


def kuryrs_container(port: str) -> str:
    """Return what stands for the container id of a pod that Kuryr has started."""
    return f"kuryr-{port}"


def _attachment(port: str) -> str:
    return attachment_id(kuryrs_container(port), _IFNAME)
