"""Tells the pod handler through which gateway a namespace's pods are to reach the outside.

The answers come from the Namespace and from the cache of networks alone. So a running pod stops
using the shared address as soon as its namespace asks for another, even while Neutron is down.
"""

import threading
from collections.abc import Callable, Collection, Mapping
from ipaddress import IPv4Network, collapse_addresses
from typing import NamedTuple

from k8s_neutron.cloud.neutron import router_reach
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.controller.project import Project
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif.model import Egress


class _Gateways(NamedTuple):
    """What the pods of a namespace that asks for an outgoing address depend on."""

    by_subnet: Mapping[str, str]
    is_complete: bool  # Each IPv4 subnet of the namespace has a gateway.


class EgressGateways:
    """Follows the namespaces and their networks, and queues the pods whose way out has changed."""

    def __init__(
        self,
        project: Project,
        topology: CurrentTopology,
        namespaces: Informer[Namespace],
        pods: Informer[Pod],
        enqueue_pod: Callable[[str], object],
    ) -> None:
        self._neutron = project.neutron
        self._networks = project.networks
        self._topology = topology
        self._namespaces = namespaces
        self._pods = pods
        self._enqueue_pod = enqueue_pod
        self._lock = threading.Lock()
        self._names: dict[str, str] = {}  # By UID.
        self._uids: dict[str, str] = {}  # By name.
        self._gateways: dict[str, _Gateways] = {}  # By UID, for the namespaces that ask.
        self._obstacles: dict[str, Problem] = {}  # By UID.
        self._inside: tuple[str, ...] | None = None  # It is read only while a namespace asks.
        namespaces.add_handler(self._refresh)
        project.networks.subscribe(self._refresh)

    def egress_of(self, pod: Pod, port: Port, before: Egress | None) -> Egress | None:
        """Return what the pod's VIF annotation is to say. `before` is what it says now."""
        with self._lock:
            uid = self._uids.get(pod.namespace)
            gateways = self._gateways.get(uid or "")
        if uid is None:
            return before  # A pod that outlives its namespace must not change its address.
        subnet_ids = [subnet_id for subnet_id, address in port.addresses if family_of(address) == 4]
        if gateways is None or not subnet_ids:
            return None
        # A gateway that has gone leads nowhere, and one that a listing has missed still works.
        gateway = gateways.by_subnet.get(subnet_ids[0]) or (before.gateway if before else None)
        return Egress(gateway, self._inside or _ipv4_ranges(self._topology.latest.ranges))

    def is_ready_for_new_pods(self, live: Namespace) -> bool:
        """Return True if a pod would start with the way out that the Namespace asks for now."""
        with self._lock:
            gateways = self._gateways.get(self._uids.get(live.name, ""))
            is_known = live.uid in self._gateways
        if not live.egress_ip:
            return gateways is None
        return is_known and gateways is not None and gateways.is_complete

    def obstacle(self, uid: str) -> Problem | None:
        """Return why the namespace lacks the address that it asks for, for its pods' Events."""
        return self._obstacles.get(uid)

    def set_obstacle(self, uid: str, problem: Problem | None) -> None:
        before = self._obstacles.pop(uid, None)
        if problem:
            self._obstacles[uid] = problem
            if str(problem) != str(before):
                self._enqueue_pods({uid}, only_waiting=True)

    def ensure_inside(self) -> None:
        """Read the ranges behind the cluster's router, unless each resync does that already."""
        if self._inside is None:
            self.resync()

    def resync(self) -> None:
        """Read the ranges that pods must go on reaching through the cluster's router."""
        topology = self._topology.latest
        if not (self._gateways and topology.router_id):
            self._inside = None
            return
        reach = topology.member_reach
        if reach == router_reach.RouterReach():
            reach = router_reach.behind(self._neutron, topology.router_id, topology.ranges)
        before, self._inside = self._inside, _ipv4_ranges((*topology.ranges, *reach.ranges))
        if self._inside != before:
            self._enqueue_pods(self._gateways.copy())

    def _refresh(self, uid: str) -> None:
        with self._lock:
            namespace, before = self._namespaces.get(uid), self._gateways.pop(uid, None)
            if namespace is None:
                name = self._names.pop(uid, "")
                if self._uids.get(name) == uid:
                    del self._uids[name]
                return
            self._names[uid], self._uids[namespace.name] = namespace.name, uid
            if namespace.egress_ip:
                self._gateways[uid] = self._read_gateways(uid)
            has_changed = self._gateways.get(uid) != before
        if has_changed:
            self._enqueue_pods({uid})

    def _read_gateways(self, uid: str) -> _Gateways:
        networks = self._networks.cached(uid)
        ports = (port for network in networks for port in network.egress_ports)
        by_subnet = dict(pair for port in ports if port.is_attached for pair in port.addresses)
        needed = {subnet.id for network in networks[:1] for subnet in network.ipv4_subnets}
        return _Gateways(by_subnet, bool(needed) and needed <= by_subnet.keys())

    def _enqueue_pods(self, uids: Collection[str], only_waiting: bool = False) -> None:
        names = {self._names.get(uid) for uid in uids}
        for identity, pod in self._pods.snapshot().items():
            if pod.namespace in names and not (only_waiting and pod.addresses):
                self._enqueue_pod(identity)


def _ipv4_ranges(cidrs: Collection[str]) -> tuple[str, ...]:
    """Return the fewest ranges that cover these. A router's default route leads outside."""
    ranges = (IPv4Network(cidr) for cidr in cidrs if family_of(cidr) == 4)
    return tuple(map(str, collapse_addresses(cidr for cidr in ranges if cidr.prefixlen)))
