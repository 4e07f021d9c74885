"""Builds and removes routed networks: those of namespaces, and the spare ones."""

from collections.abc import Sequence
from dataclasses import replace
from ipaddress import ip_network

from k8s_neutron.cloud.neutron.namespace_network_model import NamespaceNetwork
from k8s_neutron.cloud.neutron.networks import Subnet
from k8s_neutron.cloud.neutron.topology import SubnetPool
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.namespace import spec
from k8s_neutron.runtime.outcome import Outcome, Problem
from k8s_neutron.runtime.reasons import Reason

_MOST_NAMED_IN_EVENT = 5


class NetworkBuilder:
    """Gives a network its subnets and router interfaces, and deletes networks that are empty.

    An owner is a namespace's UID, or the key of a spare network.
    """

    def __init__(self, context: Context) -> None:
        self._topology = context.topology
        self._networks = context.project.networks
        self._network_waiters = context.network_waiters
        self._starting_pods = context.starting_pods

    def ready_network(self, owner: str) -> NamespaceNetwork | None:
        """Return the owner's network if the cache shows just one, and that one lacks nothing."""
        cached = self._networks.cached(owner)
        if len(cached) != 1 or self._networks.may_be_stale(owner):
            return None
        return cached[0] if spec.is_complete(cached[0], self._topology.latest) else None

    def complete(self, network: NamespaceNetwork, may_be_full: bool = False) -> None:
        """Add the subnets and router interfaces that a network lacks, and queue its waiting pods.

        The network must have just been read or created. With may_be_full, the addresses are
        counted, and each family that has none left gets another subnet.
        """
        topology = self._topology.latest
        if topology.trunk_mtu and network.mtu > topology.trunk_mtu:
            self._networks.lower_mtu(network, topology.trunk_mtu)
        full_families = self._networks.reader.full_families(network) if may_be_full else set()
        pools = spec.pools_for_new_subnets(network, topology, full_families)
        was_ready = spec.is_routed(network, topology) and not pools
        try:
            for pool in pools:
                subnet = self._add_subnet(network, pool)
                network = replace(network, subnets=(*network.subnets, subnet))
        except Problem:
            if network.router_ports:  # Pods may already have addresses on an unrouted subnet.
                self._ensure_routed(network)
            raise
        if not self._ensure_routed(network):
            self._networks.fetch(network.owner)
        if full_families - {pool.version for pool in topology.pools}:
            raise Problem(
                Reason.SUBNET_FULL,
                f"The IPv{min(full_families)} subnets have no free address. "
                "Delete pods, or name a pool of that family in pod_subnet_pool.",
            )
        if may_be_full:
            self._network_waiters.clear_full(network.owner)
        # The pause keeps a count that disagrees with Neutron from spinning.
        delay = 1 if was_ready and may_be_full else 0
        self._network_waiters.enqueue_pods(network.owner, delay=delay)

    def ensure_marks_and_tags(self, owner: str) -> Outcome:
        """Update the names, marks and tags of the owner's network, once no pod is starting."""
        cached = self._networks.cached(owner)
        if not cached or self._networks.has_marks_and_tags(cached[0]):
            return None
        if requeue := self._starting_pods.defer():
            return requeue
        if networks := self._networks.fetch(owner):
            self._networks.ensure_marks_and_tags(networks[0])
        self._networks.fetch(owner)
        return None

    def delete_if_empty(self, networks: Sequence[NamespaceNetwork]) -> bool:
        """Delete the networks that hold no port, and return True if all are gone.

        A network with pods stays on the router. One with foreign resources raises a Problem.
        """
        router_id = self._topology.latest.router_id
        are_gone = True
        for network in networks:
            occupants = self._networks.reader.occupants(network, router_id)
            if not occupants.pods and not occupants.foreign:
                self._networks.delete(network, router_id)
                continue
            are_gone = False
            if occupants.pods:
                # A pod may have come just after an earlier reconcile removed the router interface.
                self._ensure_routed(network)
            if occupants.foreign:
                raise _network_in_use(network, occupants.foreign)
        return are_gone

    def _add_subnet(self, network: NamespaceNetwork, pool: SubnetPool) -> Subnet:
        subnet = self._networks.add_subnet(network, pool)
        cidr = ip_network(subnet.cidr)
        if not any(cidr.overlaps(ip_network(prefix)) for prefix in pool.prefixes):
            self._topology.refresh()  # The pool has grown, and nodes need a route to the new range.
        return subnet

    def _ensure_routed(self, network: NamespaceNetwork) -> bool:
        """Connect all subnets to the router. Return True if any had to be connected."""
        topology = self._topology.latest
        if not topology.router_id or spec.is_routed(network, topology):
            return False
        self._networks.connect(network, topology.router_id)
        self._networks.fetch(network.owner)
        self._network_waiters.enqueue_pods(network.owner)
        return True


def _network_in_use(network: NamespaceNetwork, foreign: Sequence[str]) -> Problem:
    named = ", ".join(foreign[:_MOST_NAMED_IN_EVENT])
    if len(foreign) > _MOST_NAMED_IN_EVENT:
        named += f" and {len(foreign) - _MOST_NAMED_IN_EVENT} more"
    return Problem(
        Reason.NETWORK_IN_USE,
        f"The network {network.id} is no longer needed, but holds resources that someone else has "
        f"created: {named}. Delete those, and the controller then deletes the network.",
    )
