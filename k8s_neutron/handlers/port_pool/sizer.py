"""Surveys the cluster and the cloud's limits, and has the pools sized by that."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.cloud.neutron.warm_ports import node_of, pool_key
from k8s_neutron.config.port_pool import PortPoolSettings
from k8s_neutron.controller.pod_networks import PodNetworks
from k8s_neutron.handlers.port_pool.allocator import PortPoolAllocator
from k8s_neutron.handlers.port_pool.pools import CLUSTER, PortPool, Survey
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.namespace import WARM_ANNOTATION, Namespace
from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.runtime.reasons import Reason

_QUOTA_SECONDS = 10
_SHARE_OF_QUOTA_LEFT_FREE = 0.1
_LONGEST_NUMBER = 9

# By host and network, the groups of each pod's port there, with the pod's namespace.
_Users = Mapping[tuple[str, str], set[tuple[frozenset[str], str]]]


@dataclass
class PortPoolSizer:
    allocator: PortPoolAllocator
    namespaces: Informer[Namespace]
    pod_networks: PodNetworks
    neutron: Neutron
    events: EventRecorder
    settings: PortPoolSettings
    clock: Callable[[], float]

    def __post_init__(self) -> None:
        self._quota_limit: dict[str, int] = {}
        self._quota_read_at = float("-inf")

    def plan(self) -> set[str]:
        """Returns the UIDs of the Nodes whose pools are to change."""
        pools, free = self.allocator.pools, self.allocator.free_ports()
        held, samples = Counter(each.owner for each in free), {each.owner: each for each in free}
        plain = self._plain_placements()
        usable = {each.network_id for each in plain.values()}
        pools.recognise(lambda key: _placement_of(samples.get(key), plain.values()))
        pools.keep_only(lambda key, pool: self._has_use(key, pool, usable))
        users, occupancy = self._census() if pools.network_ids() else ({}, Counter())
        used_by = {key: _namespaces_on_its_like(port, users) for key, port in samples.items()}
        asks = self._asks(plain, used_by)
        asked: Counter[str] = sum(map(Counter, asks.values()), Counter())
        in_use = {key for key, namespaces in used_by.items() if namespaces}
        pools.plan(Survey(held, asked, in_use, self._limits(occupancy)))
        sizes = Counter({key: target.size for key, target in pools.targets.items()})
        for uid, ask in asks.items():
            if any(sizes[key] < size for key, size in ask.items()):
                causes = "[vif_pool] ports_total_max, the port quota, the subnet or a node"
                self._warn(uid, f"asks for more than {causes} leaves room for. Lower it.")
        return {node_of(key) for key in (*held, *sizes) if held[key] != sizes[key]}

    def _plain_placements(self) -> dict[str, Placement]:
        """By namespace, for pods that no policy selects."""
        found = {}
        for uid, namespace in self.namespaces.snapshot().items():
            with contextlib.suppress(Problem):  # Its own handler tells of that.
                if not namespace.terminating and (
                    placement := self.pod_networks.default_placement(namespace)
                ):
                    found[uid] = placement
        return found

    def _has_use(self, key: str, pool: PortPool, network_ids: set[str]) -> bool:
        group_ids = pool.placement.group_ids if pool.placement else ()
        is_current = all(map(self.allocator.is_group_current, group_ids))
        has_node = self.allocator.nodes.get(node_of(key)) is not None
        return is_current and has_node and pool.network_id in network_ids

    def _census(self) -> tuple[_Users, Counter[str]]:
        """With the number of pods on each network."""
        users: _Users = defaultdict(set)
        occupancy: Counter[str] = Counter()
        for identity, pod in self.allocator.pods.snapshot().items():
            for port in self.allocator.pod_ports.cached(identity):
                users[port.binding.host, port.network_id].add((port.group_ids, pod.namespace))
                occupancy[port.network_id] += 1
        return users, occupancy

    def _asks(
        self, plain: Mapping[str, Placement], used_by: Mapping[str, set[str]]
    ) -> dict[str, dict[str, int]]:
        """By namespace and pool: its plain one on each node, and those that its pods come from."""
        asks = {}
        for uid, namespace in self.namespaces.snapshot().items():
            if (size := self._size_asked(namespace)) and uid in plain:
                keys = [pool_key(each, plain[uid]) for each in self.allocator.nodes.snapshot()]
                for key in keys:
                    self.allocator.pools.note(key, plain[uid])
                keys += [key for key, names in used_by.items() if namespace.name in names]
                asks[uid] = dict.fromkeys(keys, size)
        return asks

    def _size_asked(self, namespace: Namespace) -> int:
        text, most = namespace.warm_ports or "0", self.settings.max_size
        if not (text.isascii() and text.isdecimal()):
            self._warn(namespace.uid, f'is {text[:40]!r}. Write a whole number, as in: "10"')
            return 0
        if len(text) > _LONGEST_NUMBER or int(text) > most:
            fix = "Lower it, or have the operator raise [vif_pool] ports_pool_max."
            self._warn(namespace.uid, f"counts as {most}, the most that a pool may have. {fix}")
            return most
        return int(text)

    def _limits(self, occupancy: Counter[str]) -> dict[str, int]:
        """Others need addresses and quota too, and cannot ask for them back."""
        networks = list(
            filter(None, map(self.pod_networks.network, self.allocator.pools.network_ids()))
        )
        if networks and self.settings.total:
            self._read_quota()
        halves = {each.id: (each.size - occupancy[each.id]) // 2 for each in networks}
        return halves | self._quota_limit

    def _read_quota(self) -> None:
        if self.clock() - self._quota_read_at >= _QUOTA_SECONDS:
            self._quota_read_at = self.clock()
            with contextlib.suppress(Outage):
                quota, self._quota_limit = self.neutron.quota("port"), {}
                if quota:
                    allowed = int(quota.limit * (1 - _SHARE_OF_QUOTA_LEFT_FREE))
                    self._quota_limit = {
                        CLUSTER: allowed - quota.used + len(self.allocator.free_ports())
                    }

    def _warn(self, uid: str, flaw: str) -> None:
        if namespace := self.namespaces.get(uid):
            self.events.warn(
                namespace.subject, Reason.FIELD_NOT_HONOURED, f"{WARM_ANNOTATION} {flaw}"
            )


def _placement_of(warm: Port | None, plain: Iterable[Placement]) -> Placement | None:
    """A pool's key is a digest, so each placement that the port may have come from is tried."""
    if warm is None:
        return None
    for each in (one for one in plain if one.network_id == warm.network_id):
        guarded = replace(each, group_ids=tuple(sorted(warm.group_ids)))
        for placement in (each, guarded, replace(guarded, is_isolated=True)):
            if pool_key(node_of(warm.owner), placement) == warm.owner:
                return placement
    return None


def _namespaces_on_its_like(warm: Port, users: _Users) -> set[str]:
    """Services add groups to the ports of running pods."""
    beside = users.get((warm.binding.host, warm.network_id), ())
    return {namespace for group_ids, namespace in beside if warm.group_ids <= group_ids}
