"""Keeps routed networks ready, so that a new namespace waits for no router interface."""

import logging
from collections.abc import Callable
from typing import NamedTuple, Protocol

from k8s_neutron.cloud.neutron.namespace_network_model import (
    SPARE_PREFIX,
    NamespaceNetwork,
    is_spare,
)
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.namespace.network_builder import NetworkBuilder
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem, Requeue

LOG = logging.getLogger(__name__)

_SECONDS_AFTER_REFUSAL = 600
_SECONDS_RESERVED = 60
_CONFLICT = 409


class WarmPortPools(Protocol):
    """What the handler of port pools needs to hear of networks."""

    def request_resize(self) -> None: ...

    def note_new_namespace(self, name: str) -> None: ...

    def drain_spare_network(self, network_id: str) -> None: ...


class _Reservation(NamedTuple):
    """A request that gives a spare network to a namespace, and has not been seen to succeed."""

    namespace_uid: str
    since: float


class SpareNetworks(Reconciler):
    """Builds the configured number of spare networks, and gives them to new namespaces.

    Each spare network has a key such as spare-0, which is also the owner in its mark.
    """

    def __init__(
        self,
        context: Context,
        builder: NetworkBuilder,
        port_pools: WarmPortPools,
        enqueue: Callable[[str], object],
    ) -> None:
        self._count = context.settings.port_pool.spare_networks
        self._topology = context.topology
        self._networks = context.project.networks
        self._starting_pods = context.starting_pods
        self._clock = context.clock
        self._builder = builder
        self._port_pools = port_pools
        self._enqueue = enqueue
        self._locks = KeyedLocks()
        self._paused_until: dict[str, float] = {}
        # A request that has failed may yet arrive, so its network is for no other namespace.
        self._reservations: dict[str, _Reservation] = {}  # By the network's id.

    def reconcile(self, owner: str) -> Outcome:
        with self._locks.of(owner):
            if owner not in self._wanted_owners() or self._is_outdated(owner):
                return self._delete(owner)
            if self._builder.ready_network(owner):
                return self._builder.ensure_marks_and_tags(owner)
            return self._starting_pods.defer() or self._build(owner)

    def resync_keys(self) -> set[str]:
        return {*self._wanted_owners(), *self._existing_owners()}

    def assign_to(self, namespace: Namespace) -> bool:
        """Make a spare network the namespace's own. Return False if none is ready."""
        for owner in self._existing_owners():
            with self._locks.attempt(owner) as is_acquired:
                if not is_acquired:
                    continue  # A worker is changing this one.
                spare = self._spare_for(namespace, owner)
                if spare and self._assign(spare, namespace):
                    return True
        return False

    def pause_all(self) -> None:
        """Do without spare networks for a while, to free quota and addresses for a namespace."""
        for owner in self._configured_owners():
            self._pause(owner)

    def _configured_owners(self) -> list[str]:
        count = self._count if self._topology.latest.per_namespace else 0
        return [f"{SPARE_PREFIX}{number}" for number in range(count)]

    def _wanted_owners(self) -> list[str]:
        now = self._clock()
        configured = self._configured_owners()
        return [owner for owner in configured if self._paused_until.get(owner, now) <= now]

    def _existing_owners(self) -> list[str]:
        return [owner for owner in self._networks.owners() if is_spare(owner)]

    def _spare_for(self, namespace: Namespace, owner: str) -> NamespaceNetwork | None:
        for spare in self._networks.cached(owner):
            if reservation := self._reservations.get(spare.id):
                return spare if reservation.namespace_uid == namespace.uid else None
        return None if self._is_outdated(owner) else self._builder.ready_network(owner)

    def _assign(self, spare: NamespaceNetwork, namespace: Namespace) -> bool:
        self._starting_pods.note(namespace.name)  # Its first pods are likely to follow.
        self._enqueue(spare.owner)
        self._reservations[spare.id] = _Reservation(namespace.uid, self._clock())
        is_assigned = self._networks.assign_spare(spare, namespace.uid, namespace.name)
        del self._reservations[spare.id]  # After an exception, the reservation stays.
        return is_assigned

    def _pause(self, owner: str) -> None:
        self._paused_until[owner] = self._clock() + _SECONDS_AFTER_REFUSAL
        self._enqueue(owner)

    def _build(self, owner: str) -> Outcome:
        try:
            networks = self._networks.fetch(owner)
            self._builder.complete(networks[0] if networks else self._networks.create(owner, None))
            from_lost_replies = networks[1:]
            self._builder.delete_if_empty(from_lost_replies)
        except Outage:
            raise
        except Problem as problem:
            if isinstance(problem, CloudError) and problem.status == _CONFLICT:
                raise  # A conflict soon ends, unlike a lack of quota.
            LOG.warning("A spare network is missing for now: %s", problem)
            self._pause(owner)
            return None
        self._port_pools.request_resize()
        return Requeue("the network has yet to get its tags", 0, polls=False)

    def _delete(self, owner: str) -> Outcome:
        networks = self._networks.fetch(owner) if self._networks.may_exist(owner) else ()
        if not self._builder.delete_if_empty(networks):
            for network in networks:
                self._port_pools.drain_spare_network(network.id)
            return Requeue("ports are still on the network")
        if owner in self._wanted_owners():
            return Requeue("another network is to take its place", 0, polls=False)
        return None

    def _is_outdated(self, owner: str) -> bool:
        """Return True if the network's subnet pool is not configured, or its reservation is old."""
        pool_ids = {pool.id for pool in self._topology.latest.pools}
        for network in self._networks.cached(owner):
            if any(subnet.pool_id not in pool_ids for subnet in network.subnets):
                return True
            reservation = self._reservations.get(network.id)
            if reservation and self._clock() - reservation.since >= _SECONDS_RESERVED:
                return True
        return False
