"""Takes over the OVS rows of pods that Kuryr has started, once the controller has their ports.

The runtime's DEL for such a pod names a sandbox that the daemon never knew. The pod's device goes
with its namespace, and the mark then lets a resync remove the row.
"""

from collections.abc import Iterator

from k8s_neutron.cni.attachments import Attachments
from k8s_neutron.cni.executable import attachment_id
from k8s_neutron.cni.pod_watch import NodePods
from k8s_neutron.cni.records import AttachmentRecord, Records
from k8s_neutron.runtime.periodic_task import PeriodicTask
from k8s_neutron.vif.drivers.ovs_bridge import Bridge
from k8s_neutron.vif.signing import Untrusted

_COALESCING_SECONDS = 1
_IFNAME = "eth0"


class KuryrPortAdopter(PeriodicTask):
    """Gives each such row k8s-neutron's mark, and each such pod a record."""

    def __init__(
        self, pods: NodePods, records: Records, attachments: Attachments, bridge: Bridge
    ) -> None:
        super().__init__("kuryr-ports", "Kuryr's pods are not all taken over", _COALESCING_SECONDS)
        self._pods = pods
        self._records = records
        self._attachments = attachments
        self._bridge = bridge

    def _reconcile(self) -> None:
        """Mark each row first. Its record follows in a later run, once OVS shows the mark."""
        pod_uids = {pod.uid for pod in self._pods.pods.snapshot().values()}
        unmarked = self._bridge.kuryr_ports(pod_uids)
        recorded = {record.port for record in self._records.all()}
        marked = {
            plug.port
            for plug in self._bridge.plugs()
            if plug.port not in recorded and plug.attachment == _attachment(plug.port)
        }
        for record in self._records_for(unmarked | marked):
            with self._attachments.lock_port(record.port):
                plug = self._bridge.plug_of(record.interface)
                if plug is None:
                    self._bridge.take_from_kuryr(record.interface, record.attachment)
                elif plug.attachment == record.attachment:
                    self._records.put(record)

    def _records_for(self, ports: set[str]) -> Iterator[AttachmentRecord]:
        """Yield a record for each of these ports that the controller has signed for a pod."""
        if not ports:
            return
        for pod in self._pods.pods.snapshot().values():
            if not (pod.vif_annotation and any(port in pod.vif_annotation for port in ports)):
                continue
            try:
                interface = self._pods.verified_vif(pod).primary
            except Untrusted:
                continue
            if interface.port in ports:
                container = kuryr_container(interface.port)
                yield AttachmentRecord(container, _IFNAME, "", pod.full_name, interface, ready=True)


def kuryr_container(port: str) -> str:
    """Return what stands for the container id of a pod that Kuryr has started."""
    return f"kuryr-{port}"


def _attachment(port: str) -> str:
    return attachment_id(kuryr_container(port), _IFNAME)
