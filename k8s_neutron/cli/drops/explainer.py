"""Names the ends of a dropped packet, and the policies that decide, from Kubernetes alone."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from k8s_neutron.cli.cluster_view import ClusterView
from k8s_neutron.cli.drops.packets import DroppedPacket
from k8s_neutron.cli.kinds import title_of
from k8s_neutron.cli.snapshot import Snapshot, SnapshotWithoutCloud
from k8s_neutron.cli.trace import intent
from k8s_neutron.cli.trace.model import End
from k8s_neutron.cli.trace.packet import Packet
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.drops_map import LoggedPort
from k8s_neutron.kube.network_policy import EGRESS
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.outcome import Outage

_SECONDS_BETWEEN_LISTS = 2
_PAUSE_PER_SECOND_OF_LISTING = 10  # A large cluster is listed less often.


class DropRow(NamedTuple):
    """One line of the output. The field names are keys of its JSON."""

    source: str  # An object's title, or else the address.
    source_address: str
    destination: str
    destination_address: str
    protocol: str
    port: int | None
    direction: str
    why: str

    def __str__(self) -> str:
        ends = (self.source, self.source_address), (self.destination, self.destination_address)
        way = " -> ".join(End(*end).where for end in ends)
        traffic = f"{self.protocol} {self.port}" if self.port else self.protocol
        return f"{way}  {traffic}  {self.direction}: {self.why}"


class DropExplainer:
    """Lists the cluster when a packet needs it, and uses that list for a short while."""

    def __init__(self, kube: Kube, clock: Callable[[], float]) -> None:
        self._kube = kube
        self._clock = clock
        self._snapshot = self._new_snapshot()
        self._fresh_until = float("-inf")

    def explain(self, packet: DroppedPacket, port: LoggedPort, vms: Mapping[str, str]) -> DropRow:
        began = self._clock()
        if is_old := began >= self._fresh_until:
            self._snapshot = self._new_snapshot()
        try:
            source, destination, why = self._look_up(packet, port, vms)
        except Outage as outage:
            source, destination, why = packet.source, packet.destination, f"unknown. {outage}"
        if is_old:
            pause = (self._clock() - began) * _PAUSE_PER_SECOND_OF_LISTING
            self._fresh_until = self._clock() + max(pause, _SECONDS_BETWEEN_LISTS)
        ends = source, packet.source, destination, packet.destination
        return DropRow(*ends, *packet.traffic, packet.direction, why)

    def _look_up(
        self, packet: DroppedPacket, port: LoggedPort, vms: Mapping[str, str]
    ) -> tuple[str, str, str]:
        """Return the titles of the source and the destination, and why the packet is dropped."""
        is_egress = packet.direction == EGRESS
        peer = self._end_at(packet.destination if is_egress else packet.source, vms)
        if pod := self._snapshot.cluster.pods.get(port.pod):
            own, why = title_of(pod), self._why(pod, peer, packet)
        else:
            own = packet.source if is_egress else packet.destination
            why = "unknown, since the pod is very new or has gone"
        return (own, peer.title, why) if is_egress else (peer.title, own, why)

    def _why(self, pod: Pod, peer: End, packet: DroppedPacket) -> str:
        at_pod = Packet(self._snapshot, pod, packet.direction, peer, packet.traffic)
        intended = intent.of_policies(at_pod)
        if intended.allows is None:
            return f"{intended.why}, and none of its security groups allows it"
        if intended.allows:
            return f"{intended.why}, yet it was dropped. See why with: k8s-neutron trace"
        return intended.why

    def _end_at(self, address: str, vms: Mapping[str, str]) -> End:
        cluster = self._snapshot.cluster
        if pod := cluster.pod_at.get(address):
            return End(title_of(pod), address, pod=pod)
        for node in cluster.nodes.values():
            access = cluster.node_access.get(node.name)
            if address in (*node.addresses, *(access.port_addresses if access else ())):
                return End(title_of(node), address, node=node)
            if (
                access and address in access.forwarding_addresses
            ):  # No policy takes it for the node.
                return End(title_of(node), address)
        if address in vms:
            return End(f"vm/{vms[address]}", address)
        for service in cluster.services.values():
            if address in service.addresses:
                return End(title_of(service), address, front_of=service)
        return End(address, address)

    def _new_snapshot(self) -> Snapshot:
        return SnapshotWithoutCloud(ClusterView(self._kube))
