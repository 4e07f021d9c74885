"""Builds and removes routed networks: those of namespaces, and the spare ones."""

from dataclasses import replace
from ipaddress import ip_network

from k8s_neutron.cloud.neutron.namespace_networks import NamespaceNetwork, NamespaceNetworks
from k8s_neutron.cloud.neutron.networks import Subnet
from k8s_neutron.cloud.neutron.topology import SubnetPool
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.controller.network_waiters import NetworkWaiters
from k8s_neutron.runtime.outcome import Outcome, Problem
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.runtime.starting_pods import StartingPods


class NetworkBuilder:
    def __init__(
        self,
        topology: CurrentTopology,
        networks: NamespaceNetworks,
        network_waiters: NetworkWaiters,
        starting_pods: StartingPods,
    ) -> None:
        self._topology = topology
        self._networks = networks
        self._network_waiters = network_waiters
        self._starting_pods = starting_pods

    def ready(self, owner: str) -> NamespaceNetwork | None:
        """As far as is remembered."""
        known = self._networks.cached(owner)
        if len(known) != 1 or self._networks.may_be_stale(owner) or not self._is_routed(known[0]):
            return None
        families = {pool.version for pool in self._topology.latest.pools}
        return known[0] if families <= {each.version for each in known[0].subnets} else None

    def complete(self, network: NamespaceNetwork, wants_room: bool = False) -> None:
        """With the network as it has just been read or made."""
        owner, topology = network.owner, self._topology.latest
        full = self._networks.full_families(network) if wants_room else set()
        served = {each.version for each in network.subnets} - full
        was_ready = self._is_routed(network)
        try:
            for pool in topology.pools:
                if pool.version not in served:
                    subnets = (*network.subnets, self._add_subnet(network, pool))
                    network, was_ready = replace(network, subnets=subnets), False
        except Problem:
            if network.router_ports:  # Pods may already have addresses on an unrouted subnet.
                self._route(network)
            raise
        if not self._route(network):
            self._networks.fetch(owner)
        if full - {pool.version for pool in topology.pools}:
            fix = "Delete pods, or name a pool of that family in pod_subnet_pool."
            raise Problem(
                Reason.SUBNET_FULL, f"The IPv{min(full)} subnets have no free address. {fix}"
            )
        if wants_room:
            self._network_waiters.clear_full(owner)
        # The pause keeps a count that disagrees with Neutron from spinning.
        self._network_waiters.enqueue_pods(owner, delay=1 if was_ready and wants_room else 0)

    def label(self, owner: str) -> Outcome:
        """Names and tags are for people, so pods come first."""
        if all(map(self._networks.has_marks_and_tags, self._networks.cached(owner)[:1])):
            return None
        if wait := self._starting_pods.defer():
            return wait
        for network in self._networks.fetch(owner)[:1]:
            self._networks.ensure_marks_and_tags(network)
        self._networks.fetch(owner)
        return None

    def retire(self, networks: tuple[NamespaceNetwork, ...]) -> bool:
        """Tells whether all have gone. One that is in use keeps its router."""
        router_id, are_gone = self._topology.latest.router_id, True
        for network in networks:
            occupants = self._networks.occupants(network, router_id)
            if not occupants.pods and not occupants.foreign:
                self._networks.delete(network, router_id)
                continue
            are_gone = False
            if occupants.pods:  # One may have come just after an earlier pass took the router.
                self._route(network)
            if strangers := occupants.foreign:
                held = f"The network {network.id} is no longer needed, but holds what is not ours: "
                more = f" and {len(strangers) - 5} more" if strangers[5:] else ""
                fix = "It goes by itself once that has been deleted."
                raise Problem(
                    Reason.NETWORK_IN_USE, f"{held}{', '.join(strangers[:5])}{more}. {fix}"
                )
        return are_gone

    def _is_routed(self, network: NamespaceNetwork) -> bool:
        return len(network.routed(self._topology.latest.router_id)) == len(network.subnets)

    def _add_subnet(self, network: NamespaceNetwork, pool: SubnetPool) -> Subnet:
        subnet = self._networks.add_subnet(network, pool)
        if not any(ip_network(subnet.cidr).overlaps(ip_network(each)) for each in pool.prefixes):
            self._topology.refresh()  # The pool has grown, and nodes need a route to the new range.
        return subnet

    def _route(self, network: NamespaceNetwork) -> bool:
        """Tells whether there was anything to do."""
        router_id = self._topology.latest.router_id
        if not router_id or self._is_routed(network):
            return False
        self._networks.connect(network, router_id)
        self._networks.fetch(network.owner)
        self._network_waiters.enqueue_pods(network.owner)
        return True
