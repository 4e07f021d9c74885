"""The pools that there is a use for, and the size that each is to have. No I/O."""

import threading
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.warm_ports import node_of
from k8s_neutron.config.port_pool import MOST_ON_A_NODE, PortPoolSettings
from k8s_neutron.handlers.port_pool.spec import PoolDemand, PoolSizeRequest, share_out

CLUSTER = "cluster"  # A scope, as are a network's id, a Node's UID and a pool's key.


@dataclass
class PortPool:
    network_id: str
    placement: Placement | None  # After a start, until it has been recognised.
    found: int | None = None  # Its size at the start, which it keeps to until someone asks for it.
    demand: PoolDemand = field(default_factory=PoolDemand)


class PoolTarget(NamedTuple):
    size: int
    placement: Placement | None


@dataclass
class Survey:
    """The cluster as it is, by pool."""

    held: Mapping[str, int]
    asked: Mapping[str, int]
    in_use: Container[str]  # A pod runs on a port like its own.
    limits: Mapping[str, int]  # By scope.


class PortPools:
    def __init__(self, settings: PortPoolSettings, clock: Callable[[], float]) -> None:
        self._settings = settings
        self._clock = clock
        self._lock = threading.Lock()
        self._pools: dict[str, PortPool] = {}
        self._ceilings: dict[str, tuple[int, float]] = {}  # By scope, with the time of its end.
        self.targets: Mapping[str, PoolTarget] = {}

    def note_found(self, key: str, network_id: str, held: int) -> None:
        """At the start. Its size stands for the bursts that are forgotten."""
        with self._lock:
            self._pools[key] = PortPool(network_id, None, found=held)
            self._pools[key].demand.note_burst(held, self._clock())
            self.targets = {**self.targets, key: PoolTarget(held, None)}

    def note(self, key: str, placement: Placement, pod: str | None = None) -> None:
        with self._lock:
            pool = self._pools.setdefault(key, PortPool(placement.network_id, None))
            pool.placement, pool.found = placement, None
            if pod:
                pool.demand.observe_pod(pod, self._clock())

    def recognise(self, placement_of: Callable[[str], Placement | None]) -> None:
        """So that a pool from before the start can replace a port that it loses."""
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

    def hold_down(self, scope: str, size: int, seconds: float) -> None:
        with self._lock:
            self._ceilings[scope] = size, self._clock() + seconds

    def network_ids(self) -> set[str]:
        with self._lock:
            return {each.network_id for each in self._pools.values()}

    def plan(self, survey: Survey) -> None:
        with self._lock:
            wishes = [self._wish(key, pool, survey) for key, pool in self._pools.items()]
            self._pools = {each.pool: self._pools[each.pool] for each in wishes if each.size}
            shares = share_out(wishes, self._limits(survey))
            self.targets = {
                k: PoolTarget(shares[k], each.placement) for k, each in self._pools.items()
            }

    def _wish(self, key: str, pool: PortPool, survey: Survey) -> PoolSizeRequest:
        settings, held = self._settings, survey.held.get(key, 0)
        burst = pool.demand.largest_burst(since=self._clock() - settings.idle_seconds)
        needed = max(burst, survey.asked.get(key, 0))
        size = max(needed, settings.min_size) if needed or key in survey.in_use else 0
        size = min(size, settings.max_size)
        if pool.found is not None:
            size = min(size, pool.found if pool.placement else held)
        scopes = CLUSTER, pool.network_id, node_of(key), key
        return PoolSizeRequest(key, size, scopes, burst, held, pool.demand.last, is_idle=not needed)

    def _limits(self, survey: Survey) -> dict[str, int]:
        now = self._clock()
        self._ceilings = {scope: each for scope, each in self._ceilings.items() if each[1] > now}
        limits = dict.fromkeys(map(node_of, self._pools), MOST_ON_A_NODE)
        limits[CLUSTER] = self._settings.total
        ceilings = ((scope, size) for scope, (size, _) in self._ceilings.items())
        for scope, size in (*survey.limits.items(), *ceilings):
            limits[scope] = min(size, limits.get(scope, size))
        return limits
