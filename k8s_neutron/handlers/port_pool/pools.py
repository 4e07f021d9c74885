"""Remembers the pools that have a use, and the size that each is to have. No I/O."""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.warm_ports import node_of, pool_key
from k8s_neutron.cloud.owner_keys import project_in
from k8s_neutron.config.port_pool import MOST_ON_A_NODE, PortPoolSettings
from k8s_neutron.handlers.port_pool.audience import ChoicesByPlacement
from k8s_neutron.handlers.port_pool.spec import (
    CLUSTER,
    FirstBursts,
    PoolDemand,
    PoolSizeRequest,
    project_scope,
    share_out,
)
from k8s_neutron.kube.pod import Pod

SECONDS_OF_SHORTAGE = 120  # How long a scope stays capped after a lack of quota or addresses.


@dataclass
class PortPool:
    """What is known of the warm ports with one node, network and list of security groups."""

    network_id: str
    placement: Placement | None  # None for a pool from before the start, until it is recognised.
    size_at_start: int | None = None  # The pool does not outgrow this until someone asks for it.
    demand: PoolDemand = field(default_factory=PoolDemand)
    # The bursts that a spare network's pool is ready for, although no pod has shown a need.
    guesses: PoolDemand = field(default_factory=PoolDemand)


class PoolTarget(NamedTuple):
    """The number of ports that a pool is to have, and how to create more."""

    size: int
    placement: Placement | None


class _Cap(NamedTuple):
    """A temporary limit on the warm ports in a scope."""

    size: int
    until: float


@dataclass(frozen=True)
class PoolUsage:
    """The facts from the cluster and the cloud that a resize rests on."""

    sizes: Mapping[str, int]  # The free ports of each pool.
    annotated_sizes: Mapping[str, int]  # What namespaces ask of each pool, in sum.
    running: Mapping[str, int]  # By pool, the running pods whose ports are like its ports.
    limits: Mapping[str, int]  # By scope.


class PortPools:
    """All pools by their key. Any thread may read targets and choices, which are only replaced."""

    def __init__(self, settings: PortPoolSettings, clock: Callable[[], float]) -> None:
        self._settings = settings
        self._clock = clock
        self._lock = threading.Lock()
        self._pools: dict[str, PortPool] = {}
        self._first_bursts = FirstBursts(clock())
        self._caps: dict[str, _Cap] = {}  # By scope.
        self.targets: Mapping[str, Mapping[str, PoolTarget]] = {}  # By Node's UID and pool.
        self.choices: ChoicesByPlacement | None = None  # They are unknown until the first resize.

    def recover(self, key: str, network_id: str, size: int) -> None:
        """Add a pool that was found at the start. Its size stands for the forgotten bursts."""
        with self._lock:
            self._pools[key] = PortPool(network_id, None, size_at_start=size)
            self._pools[key].demand.note_burst(size, self._clock())
            of_node = {**self.targets.get(node_of(key), {}), key: PoolTarget(size, None)}
            self.targets = {**self.targets, node_of(key): of_node}

    def note_use(self, key: str, placement: Placement, pod: Pod | None = None) -> None:
        """Record that a pod or a namespace's annotation asks for this pool, which may be new."""
        with self._lock:
            pool = self._pools.setdefault(key, PortPool(placement.network_id, None))
            pool.placement = placement
            pool.size_at_start = None
            if pod:
                pool.demand.note_pod(pod.identity, self._clock())
            if pod and not (placement.is_isolated or placement.project):
                self._first_bursts.note_pod(pod.namespace, pod.identity, self._clock())

    def note_new_namespace(self, name: str) -> None:
        with self._lock:
            self._first_bursts.note_namespace(name, self._clock())

    def expect_first_bursts(self, spares: Iterable[Placement], node_uids: Collection[str]) -> None:
        """Give the spare networks pools for the first pods of their namespaces.

        A pool's key does not name a namespace, so the ports go with the network to its namespace.
        A node's share of a seen burst is rounded down, so single pods bring no port to every node.
        """
        with self._lock:
            now, nodes = self._clock(), max(len(node_uids), 1)
            since = now - self._settings.idle_seconds
            seen = self._first_bursts.largest(since) // nodes
            guessed = self._first_bursts.guess(self._settings.spare_network_ports, nodes, now)
            for placement in spares if seen or guessed else ():
                for node_uid in node_uids:
                    key = pool_key(node_uid, placement)
                    pool = self._pools.setdefault(key, PortPool(placement.network_id, placement))
                    pool.placement, pool.size_at_start = placement, None
                    if pool.demand.largest_burst(since) < seen:
                        pool.demand.note_burst(seen, now)
                    if guessed:
                        pool.guesses.note_burst(guessed, now)

    def recognise(self, placement_of: Callable[[str], Placement | None]) -> None:
        """Fill in the placements of pools from before the start, so they can replace lost ports."""
        with self._lock:
            for key, pool in self._pools.items():
                pool.placement = pool.placement or placement_of(key)

    def keep_only(self, has_use: Callable[[str, PortPool], bool]) -> None:
        with self._lock:
            pools = self._pools.copy()
        useless = [key for key, pool in pools.items() if not has_use(key, pool)]
        with self._lock:
            for key in useless:
                del self._pools[key]

    def cap(self, scope: str, size: int, seconds: float) -> None:
        """Limit the warm ports in a scope for a time, from the next resize on."""
        with self._lock:
            self._caps[scope] = _Cap(size, self._clock() + seconds)

    def network_ids(self) -> set[str]:
        with self._lock:
            return {pool.network_id for pool in self._pools.values()}

    def projects(self) -> set[str]:
        with self._lock:
            return set(map(project_in, self._pools))

    def resize(self, usage: PoolUsage) -> None:
        """Compute new targets, and forget the pools that want no port."""
        with self._lock:
            requests = [self._size_request(key, pool, usage) for key, pool in self._pools.items()]
            wanted = [request.pool for request in requests if request.size]
            self._pools = {key: self._pools[key] for key in wanted}
            shares = share_out(requests, self._limits(usage))
            targets: dict[str, dict[str, PoolTarget]] = {}
            for key, pool in self._pools.items():
                targets.setdefault(node_of(key), {})[key] = PoolTarget(shares[key], pool.placement)
            self.targets = targets

    def _size_request(self, key: str, pool: PortPool, usage: PoolUsage) -> PoolSizeRequest:
        settings = self._settings
        held = usage.sizes.get(key, 0)
        since = self._clock() - settings.idle_seconds
        burst = pool.demand.largest_burst(since)
        needed = max(burst, usage.annotated_sizes.get(key, 0))
        size = 0
        # A rolling restart replaces every running pod, faster than Neutron creates ports.
        if wanted := max(needed, usage.running.get(key, 0)):
            size = max(wanted, settings.min_size)
        size = min(max(size, pool.guesses.largest_burst(since)), settings.max_size)
        if pool.size_at_start is not None:
            # A pool without a placement cannot create ports.
            size = min(size, pool.size_at_start if pool.placement else held)
        return PoolSizeRequest(
            pool=key,
            size=size,
            scopes=(CLUSTER, project_scope(project_in(key)), pool.network_id, node_of(key), key),
            burst=burst,
            held=held,
            last_used=pool.demand.last_used,
            is_idle=not needed,
        )

    def _limits(self, usage: PoolUsage) -> dict[str, int]:
        """Return the lowest limit that applies to each scope."""
        now = self._clock()
        self._caps = {scope: cap for scope, cap in self._caps.items() if cap.until > now}
        limits = {node_of(key): MOST_ON_A_NODE for key in self._pools}
        caps = [(scope, cap.size) for scope, cap in self._caps.items()]
        for scope, size in (*usage.limits.items(), *caps):
            limits[scope] = min(size, limits.get(scope, size))
        return limits
