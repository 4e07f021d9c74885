"""The networks that pods can be on, as the last sweep has found them."""

from collections.abc import Sequence
from dataclasses import replace

from k8s_neutron.cloud.neutron import networks
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.namespace_networks import NamespaceNetworks
from k8s_neutron.cloud.neutron.networks import Network, Placement, Selection
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.controller.interface_spec import build_interface
from k8s_neutron.controller.subnet_choice import choose_subnets
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.vif.model import Interface


class PodNetworks:
    def __init__(
        self,
        neutron: Neutron,
        topology: CurrentTopology,
        own: NamespaceNetworks,
        settings: PodSettings,
    ) -> None:
        self._neutron = neutron
        self._topology = topology
        self._own = own
        self._settings = settings

    def has_own_network(self, namespace: Namespace) -> bool:
        """Or is to have."""
        return choose_subnets(namespace.subnet, self._topology.latest) is None

    def default_placement(self, namespace: Namespace) -> Placement | None:
        """For a pod that no policy selects. None until the namespace's own network is ready."""
        topology = self._topology.latest
        if existing := choose_subnets(namespace.subnet, topology):
            return existing.placement(topology.group_ids)
        for network in self._own.cached(namespace.uid)[:1]:
            families = {each.version for each in network.routed(topology.router_id)}
            if families >= {pool.version for pool in topology.pools}:
                # Neutron chooses among the subnets, so none of us need count addresses.
                return Placement(network.id, (), topology.group_ids)
        return None

    def placement_with_addresses(
        self, namespace: Namespace, addresses: Sequence[str]
    ) -> Placement | None:
        """As plain, on the network of a pod with these addresses. Its namespace may have moved."""
        topology = self._topology.latest
        own = (Selection(each.for_pods, True) for each in self._own.cached(namespace.uid))
        usable = networks.merged(filter(None, (*own, topology.shared, *topology.offers)))
        found = [each for each in usable if all(map(each.network.has_address, addresses))]
        if len(found) > 1:  # Networks on offer may overlap.
            chosen = self.default_placement(namespace)
            found = [each for each in found if chosen and each.network.id == chosen.network_id]
        return found[0].placement(topology.group_ids) if found else None

    def network(self, network_id: str) -> Network | None:
        topology = self._topology.latest
        named = (each for each in (topology.shared, *topology.offers, *topology.attachable) if each)
        for selection in networks.merged(each for each in named if each.network.id == network_id):
            return selection.network
        own = self._own.with_id(network_id)
        return own.for_pods if own else None

    def network_of(self, port: Port) -> Network:
        """Asks Neutron only for a subnet that is news."""
        known = self.network(port.network_id)
        if known and dict(port.addresses).keys() <= {each.id for each in known.subnets}:
            return known
        return networks.read_network(self._neutron, port.network_id)

    def owner_of(self, network: Network) -> str | None:
        """The namespace for which we have made it."""
        if own := self._own.with_id(network.id):
            return own.owner
        return next(filter(None, map(self._own.owner_of, network.subnets)), None)

    def describe(self, port: Port, network: Network | None = None) -> Interface:
        network = network or self.network_of(port)
        interface = build_interface(port, network, self._topology.latest, self._settings)
        # Only its gateway's answer shows a VM that a new subport carries packets.
        gateways, ours = set(interface.gateways.values()), self._topology.latest.router_addresses
        is_ours = gateways <= {ours.get(subnet) for subnet, _ in port.addresses}
        is_awaited = self.owner_of(network) or (interface.vlan and is_ours)
        return replace(interface, await_gateway=bool(is_awaited))
