"""Hands warm ports to pods, without a request to Neutron. No port goes to two."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.pod_ports import PodPorts
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.cloud.neutron.warm_ports import WarmPorts, node_of, pool_key
from k8s_neutron.controller.hosts import Hosts
from k8s_neutron.controller.signing_key import SigningKey
from k8s_neutron.handlers.port_pool.entries import PortPoolEntries
from k8s_neutron.handlers.port_pool.pools import CLUSTER, PortPools
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.outcome import Problem

LOG = logging.getLogger(__name__)

SECONDS_OF_SHORTAGE = 120

STRAY_PREFIX = "stray-"  # In place of a pod's identity.


def is_stray(owner: str) -> bool:
    return owner.startswith(STRAY_PREFIX)


@dataclass
class PortPoolAllocator:
    pods: Informer[Pod]
    nodes: Informer[Node]
    key: SigningKey
    warm: WarmPorts
    pod_ports: PodPorts
    entries: PortPoolEntries
    pools: PortPools
    hosts: Hosts
    is_group_current: Callable[[str], bool]  # Whether new pods may still get it.
    request_resize: Callable[[bool], object]  # It is told whether a pod waits for that.
    enqueue_pod: Callable[[str], object]

    def __post_init__(self) -> None:
        # Ports that are known to be new, and have no entry yet. Only these may get one.
        self.unoffered: set[str] = set()

    def free_ports(self, scope: str = CLUSTER) -> list[Port]:
        """In the cluster, on a network, on a node or in a pool. The oldest come first."""
        return [
            port
            for port in self.warm.all()
            if (scope in (CLUSTER, port.network_id) or port.owner.startswith(scope))
            and not self.pod_ports.is_promised(port.id)
        ]

    def take(self, pod: Pod, placement: Placement) -> Port | None:
        """A static pod gets none: after a crash, its annotation may have gone with its mirror."""
        node = next((e for e in self.nodes.snapshot().values() if e.name == pod.node), None)
        if node is None or pod.static_uid:
            return None
        pool = pool_key(node.uid, placement)
        self.pools.note(pool, placement, pod.identity)
        self.request_resize(False)
        if self.entries.has_failed_lately(node):
            return None  # A webhook for ConfigMaps may be down, and waiting for this very pod.
        with self.entries.lock(node.uid):
            fit = {
                each.id: each for each in self.free_ports(pool) if self.fits(each, node, placement)
            }
            try:
                port_id = self.entries.take_one(node, list(fit))
            except Problem as problem:
                LOG.warning("Pods on %s get no warm ports for now: %s", node.name, problem)
                return None
            if port_id is None:
                return None
            self.unoffered.discard(port_id)  # The reply to its offer may have been lost.
            return self.pod_ports.promise(pod.identity, pod.full_name, fit[port_id])

    def fits(self, port: Port, node: Node, placement: Placement | None) -> bool:
        """Someone may have changed it since it was made."""
        binding = port.binding
        if binding.host != self.hosts.host_of(node.name) or not binding.is_pluggable:
            return False
        if not port.is_enabled or port.has_address_pairs or self.entries.misdescribes(node, port):
            return False
        if placement and not (port.has_security or placement.lacks_security):
            return False
        if placement and (placement.group_ids or placement.is_isolated):
            return port.group_ids == set(placement.group_ids)
        return all(map(self.is_group_current, port.group_ids))

    def shrink_by_half(self, scope: str = CLUSTER) -> bool:
        """Half, since a pod has found no room. Tells whether there is any to give."""
        if held := len(self.free_ports(scope)):
            self.pools.hold_down(scope, held // 2, SECONDS_OF_SHORTAGE)
            self.request_resize(True)
        return bool(held)

    def evict(self, port_id: str) -> bool:
        """For a port whose address a pod needs back. Tells whether it is on its way out."""
        for port in self.warm.cached(port_id):
            if node := self.nodes.get(node_of(port.owner)):
                with self.entries.lock(node.uid):
                    if self.entries.take_one(node, [port_id]):
                        self.write_off(port, None)
                        self.request_resize(False)
            is_written_off = self.pod_ports.promised(STRAY_PREFIX + port_id) is not None
            return is_written_off or not self.pod_ports.is_promised(port_id)
        return False

    def holders(self, ports: Sequence[Port]) -> dict[str, Pod]:
        """By port, the pod that a signed annotation gives it to, or that runs on it without."""
        ids = {port.id for port in ports}
        places = {(e.binding.host, address): e.id for e in ports for _, address in e.addresses}
        found: dict[str, Pod] = {}
        for pod in self.pods.snapshot().values() if ids else ():
            host = self.hosts.host_of(str(pod.node))
            used = [each for each in pod.addresses if pod.needs_port and (host, each) in places]
            is_named = any(each in (pod.vif_annotation or "") for each in ids)
            if (used or is_named) and (vif := self.key.vif_of(pod)):
                found |= dict.fromkeys({vif.primary.port} & ids, pod)
                used = [each for each in used if each not in vif.primary.bare_addresses]
            found |= {places[host, each]: pod for each in used}
        return found

    def write_off(self, port: Port, holder: Pod | None) -> None:
        """It may have served a pod. If none has it, it ends like the port of one that has gone."""
        if holder:
            owner, name = holder.identity, holder.full_name
        else:
            owner, name = STRAY_PREFIX + port.id, port.name
            LOG.info("The warm port %s is no longer on offer, and will be deleted", port.id)
        self.unoffered.discard(port.id)
        self.pod_ports.promise(owner, name, port)
        self.enqueue_pod(owner)
