"""Keeps routed networks ready, so that a new namespace waits for no router interface."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from k8s_neutron.cloud.neutron.namespace_networks import (
    SPARE_PREFIX,
    NamespaceNetwork,
    NamespaceNetworks,
    is_spare,
)
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.handlers.namespace.network_builder import NetworkBuilder
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem, Requeue
from k8s_neutron.runtime.starting_pods import StartingPods

LOG = logging.getLogger(__name__)

_SECONDS_AFTER_REFUSAL = 600
_SECONDS_RESERVED = 60
_CONFLICT = 409  # It passes, unlike a quota.


@dataclass
class SpareNetworks(Reconciler):
    count: int
    topology: CurrentTopology
    networks: NamespaceNetworks
    builder: NetworkBuilder
    starting_pods: StartingPods
    enqueue: Callable[[str], object]
    clock: Callable[[], float]

    def __post_init__(self) -> None:
        self._locks = KeyedLocks()
        self._paused_until: dict[str, float] = {}
        # A hand-over that has failed may yet arrive, so that network is for no other namespace.
        self._reserved: dict[str, tuple[str, float]] = {}  # By id: for which, and since when.

    def owners(self) -> list[str]:
        """Of those that are wanted."""
        now = self.clock()
        return [each for each in self._configured() if self._paused_until.get(each, now) <= now]

    def resync_keys(self) -> set[str]:
        return {*self.owners(), *filter(is_spare, self.networks.owners())}

    def _configured(self) -> list[str]:
        count = self.count if self.topology.latest.per_namespace else 0
        return [f"{SPARE_PREFIX}{number}" for number in range(count)]

    def hand_one_to(self, namespace: Namespace) -> bool:
        for owner in filter(is_spare, self.networks.owners()):
            with self._locks.attempt(owner) as is_at_rest:
                if is_at_rest and (spare := self._spare_for(namespace, owner)):
                    self.starting_pods.note(namespace.name)  # Its first pods are likely to follow.
                    self.enqueue(owner)
                    self._reserved[spare.id] = namespace.uid, self.clock()
                    is_given = self.networks.assign_spare(spare, namespace.uid, namespace.name)
                    del self._reserved[spare.id]
                    if is_given:
                        return True
        return False

    def _spare_for(self, namespace: Namespace, owner: str) -> NamespaceNetwork | None:
        for spare in self.networks.cached(owner):
            if spare.id in self._reserved:
                return spare if self._reserved[spare.id][0] == namespace.uid else None
        return self.builder.ready(owner) if self._is_current(owner) else None

    def give_way(self) -> None:
        """A namespace lacks quota or addresses that a spare may hold."""
        for owner in self._configured():
            self._pause(owner)

    def _pause(self, owner: str) -> None:
        self._paused_until[owner] = self.clock() + _SECONDS_AFTER_REFUSAL
        self.enqueue(owner)

    def reconcile(self, owner: str) -> Outcome:
        with self._locks.of(owner):
            if owner not in self.owners() or not self._is_current(owner):
                return self._retire(owner)
            if self.builder.ready(owner):
                return self.builder.label(owner)
            return self.starting_pods.defer() or self._build(owner)

    def _build(self, owner: str) -> Outcome:
        try:
            found = self.networks.fetch(owner)
            self.builder.complete(found[0] if found else self.networks.create(owner, None))
            self.builder.retire(found[1:])  # From a lost reply.
        except Outage:
            raise
        except Problem as problem:
            if isinstance(problem, CloudError) and problem.status == _CONFLICT:
                raise
            LOG.warning("A spare network is missing for now: %s", problem)
            self._pause(owner)
            return None
        return Requeue("it is to get its tags", 0, polls=False)

    def _retire(self, owner: str) -> Outcome:
        found = self.networks.fetch(owner) if self.networks.may_exist(owner) else ()
        if not self.builder.retire(found):
            return Requeue("ports are still on the network")
        return Requeue("another is to take its place", 0, False) if owner in self.owners() else None

    def _is_current(self, owner: str) -> bool:
        """A new namespace must not get a subnet from a pool that is no longer configured."""
        found = self.networks.cached(owner)
        pool_ids = {one.pool_id for each in found for one in each.subnets}
        is_of_our_pools = pool_ids <= {each.id for each in self.topology.latest.pools}
        reserved = (self._reserved[each.id][1] for each in found if each.id in self._reserved)
        return is_of_our_pools and all(self.clock() - each < _SECONDS_RESERVED for each in reserved)
