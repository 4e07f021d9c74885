"""Decides how many ports a pool asks for, and how many it gets. No I/O.

A scope is a part of the cluster whose warm ports can have a limit: CLUSTER, a project, a
network's id, a Node's UID or a pool's key.
"""

from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from k8s_neutron.cloud.neutron.client import Quota
from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.cloud.neutron.warm_ports import node_of, pool_key
from k8s_neutron.config.port_pool import (
    QUIET_SHARE_OF_QUOTA,
    WARM_PORTS_OF_A_SMALL_CLUSTER,
    PortPoolSettings,
)
from k8s_neutron.kube.namespace import WARM_ANNOTATION

CLUSTER, PROJECT_SCOPE = "cluster", "project/"
BURST_SECONDS = 30  # Pods within this time count as one burst: no refill is sure to come sooner.

# Ports that a namespace leaves unused cost Neutron more than its network, so guesses are rare.
_SECONDS_BETWEEN_GUESSES = 120
_MOST_DIGITS = 9
_SHARE_OF_QUOTA = 0.9


def project_scope(project: str) -> str:
    return PROJECT_SCOPE + project


class _Burst(NamedTuple):
    """The number of pods that came within BURST_SECONDS before a time."""

    time: float
    size: int


class PoolDemand:
    """Counts the bursts of pods that have asked for a port of one pool."""

    def __init__(self) -> None:
        self.last_used = float("-inf")
        self._arrivals: OrderedDict[str, float] = OrderedDict()  # By pod, oldest first.
        self._bursts: deque[_Burst] = deque()  # Each is later and smaller than the one before.

    def note_pod(self, identity: str, now: float) -> None:
        while self._arrivals and next(iter(self._arrivals.values())) <= now - BURST_SECONDS:
            self._arrivals.popitem(last=False)
        if identity not in self._arrivals:
            self._arrivals[identity] = now
            self.note_burst(len(self._arrivals), now)

    def note_burst(self, size: int, now: float) -> None:
        while self._bursts and self._bursts[-1].size <= size:
            self._bursts.pop()
        self._bursts.append(_Burst(now, size))
        self.last_used = now

    def largest_burst(self, since: float) -> int:
        """Return the size of the largest burst after this time, and forget the earlier bursts."""
        while self._bursts and self._bursts[0].time <= since:
            self._bursts.popleft()
        return self._bursts[0].size if self._bursts else 0


class FirstBursts:
    """Counts the pods with which new namespaces begin, so that a spare network can expect them."""

    def __init__(self, now: float) -> None:
        self._started_at = now
        self._last_namespace_at = float("-inf")
        self._new: dict[str, tuple[float, set[str]]] = {}  # By name: since when, and its pods.
        self._bursts = PoolDemand()

    def note_namespace(self, name: str, now: float) -> None:
        recent = now - BURST_SECONDS
        self._new = {other: seen for other, seen in self._new.items() if seen[0] > recent}
        self._new[name] = now, set()
        self._last_namespace_at = now

    def guess(self, ports: int, nodes: int, now: float) -> int:
        """Return each node's share of the ports for a burst, or 0 if a namespace has come lately.

        With more nodes than ports, each node gets one, since the burst may go to any of them. Such
        guesses are rarer in proportion, so the unused ports cost Neutron no more in a day.
        """
        if not ports or now - self._started_at < _SECONDS_BETWEEN_GUESSES:
            return 0  # A namespace may have come just before the start.
        pause = _SECONDS_BETWEEN_GUESSES * max(nodes / ports, 1)
        return max(ports // nodes, 1) if now - self._last_namespace_at >= pause else 0

    def note_pod(self, namespace: str, identity: str, now: float) -> None:
        since, pods = self._new.get(namespace, (float("-inf"), set()))
        if now - since < BURST_SECONDS:
            pods.add(identity)
            self._bursts.note_burst(len(pods), now)

    def largest(self, since: float) -> int:
        return self._bursts.largest_burst(since)


@dataclass(frozen=True)
class PoolSizeRequest:
    """The size that a pool asks for, with the facts that rank it among other pools."""

    pool: str
    size: int
    scopes: tuple[str, ...]  # The pool's ports count against the limit of each.
    burst: int = 0
    held: int = 0  # The free ports that the pool has.
    last_used: float = 0
    is_idle: bool = False


def share_out(requests: Iterable[PoolSizeRequest], limits: Mapping[str, int]) -> dict[str, int]:
    """Return each pool's size within the limits, granting one port to each pool in turn.

    Idle pools get what the others leave. Where a round cannot be finished, the pools with the
    largest bursts come first. Among equals, ports stay where they are, since moving one costs
    requests.
    """
    ordered = sorted(requests, key=_rank)
    remaining = dict(limits)
    shares = {request.pool: 0 for request in ordered}

    def grant_port(request: PoolSizeRequest) -> bool:
        limited = [scope for scope in request.scopes if scope in remaining]
        if shares[request.pool] >= request.size or any(remaining[scope] <= 0 for scope in limited):
            return False
        shares[request.pool] += 1
        for scope in limited:
            remaining[scope] -= 1
        return True

    for is_idle in (False, True):
        growing = [request for request in ordered if request.is_idle == is_idle]
        while growing:
            growing = [request for request in growing if grant_port(request)]
    return shares


def project_limit(settings: PortPoolSettings, nodes: int, quota: Quota | None) -> int:
    """Return the most warm ports in a project. The quota's use must not count them."""
    total = settings.total_for(nodes)
    if quota is None:
        return total
    if settings.total is None:
        unasked = int(quota.limit * QUIET_SHARE_OF_QUOTA) - quota.used
        total = min(total, max(unasked, WARM_PORTS_OF_A_SMALL_CLUSTER))
    return min(total, int(quota.limit * _SHARE_OF_QUOTA) - quota.used)


def annotated_size(text: str | None, max_size: int) -> tuple[int, str | None]:
    """Return the pool size that a namespace's annotation asks for, and a warning if one is due."""
    if not text:
        return 0, None
    if not (text.isascii() and text.isdecimal()):
        return 0, (
            f'The annotation {WARM_ANNOTATION} is {text[:40]!r}. Write a whole number, as in: "10"'
        )
    if len(text) > _MOST_DIGITS or int(text) > max_size:
        return max_size, (
            f"The annotation {WARM_ANNOTATION} counts as {max_size}, the most that a port pool may "
            "have. Lower the number, or have the operator raise [vif_pool] ports_pool_max."
        )
    return int(text), None


def placement_of(
    warm_port: Port | None, defaults: Mapping[str, Iterable[Placement]]
) -> Placement | None:
    """Return the placement that a warm port was created with, given each network's defaults.

    A pool's key is a digest, so each placement that the port may have come from is tried.
    """
    if warm_port is None:
        return None
    for default in defaults.get(warm_port.network_id, ()):
        with_groups = replace(default, group_ids=tuple(sorted(warm_port.group_ids)))
        for placement in (default, with_groups, replace(with_groups, is_isolated=True)):
            if pool_key(node_of(warm_port.owner), placement) == warm_port.owner:
                return placement
    return None


def _rank(request: PoolSizeRequest) -> tuple[int, int, float, str]:
    return -request.burst, -request.held, -request.last_used, request.pool
