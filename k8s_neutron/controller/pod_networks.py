"""The networks that pods can be on, as the last resync has found them."""

from collections.abc import Sequence
from dataclasses import replace

from k8s_neutron.cloud.neutron import networks, routers
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.namespace_network_model import is_spare
from k8s_neutron.cloud.neutron.namespace_networks import NamespaceNetworks
from k8s_neutron.cloud.neutron.networks import Network, Placement, Selection
from k8s_neutron.cloud.neutron.ports import Port, PortSecurity
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.controller.interface_spec import build_interface
from k8s_neutron.controller.namespace_projects import NamespaceProjects
from k8s_neutron.controller.offers import Offers
from k8s_neutron.controller.subnet_choice import choose_subnets
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.vif.model import Interface


class PodNetworks:
    """Looks networks up among the topology's shared ones and those made for namespaces."""

    def __init__(
        self,
        neutron: Neutron,
        topology: CurrentTopology,
        offers: Offers,
        namespace_networks: NamespaceNetworks,
        projects: NamespaceProjects,
        settings: PodSettings,
    ) -> None:
        self._projects = projects
        self._neutron = neutron
        self._topology = topology
        self._offers = offers
        self._namespace_networks = namespace_networks
        self._settings = settings

    def has_own_network(self, namespace: Namespace) -> bool:
        """Return True if the namespace has, or is to get, a network of its own."""
        return self._chosen_subnets(namespace) is None

    def default_placement(self, namespace: Namespace) -> Placement | None:
        """Return where a pod goes that no policy selects, or None until its network is ready."""
        if self._projects.is_closed(namespace):
            return None
        if existing := self._chosen_subnets(namespace):
            return self._placement_on(existing, namespace)
        return self._placement_on_own_network(namespace.uid)

    def spare_placements(self) -> list[Placement]:
        """Return the default placements that the spare networks will give their namespaces."""
        owners = filter(is_spare, self._namespace_networks.owners())
        return list(filter(None, map(self._placement_on_own_network, owners)))

    def _chosen_subnets(self, namespace: Namespace) -> Selection | None:
        offered = self._offers.of(namespace).subnets if namespace.subnet else ()
        return choose_subnets(namespace.subnet, self._topology.latest, offered)

    def _placement_on(self, selection: Selection, namespace: Namespace) -> Placement:
        project = self._projects.of(namespace.uid)
        return replace(selection.placement(self._group_ids(project)), project=project)

    def _group_ids(self, project: str) -> tuple[str, ...]:
        """A tenant project's ports cannot have the operator's groups, and get copies later."""
        return () if project else self._topology.latest.group_ids

    def _placement_on_own_network(self, owner: str) -> Placement | None:
        topology = self._topology.latest
        for network in self._namespace_networks.cached(owner)[:1]:
            families = {subnet.version for subnet in network.routed(topology.router_id)}
            if families >= {pool.version for pool in topology.pools}:
                # Neutron chooses among the subnets, so the controller counts no addresses.
                return Placement(
                    network.id, (), self._group_ids(network.project), project=network.project
                )
        return None

    def placement_with_addresses(
        self, namespace: Namespace, addresses: Sequence[str]
    ) -> Placement | None:
        """Return a placement on the network that has a running pod's addresses.

        The namespace may have moved to another network since the pod started.
        """
        topology = self._topology.latest
        own_networks = self._namespace_networks.cached(namespace.uid)
        own = [Selection(network.for_pods, True) for network in own_networks]
        offered = *topology.offers, *self._offers.of(namespace).subnets
        usable = networks.merged(filter(None, (*own, topology.shared, *offered)))
        matches = [
            selection
            for selection in usable
            if all(selection.network.has_address(address) for address in addresses)
        ]
        if len(matches) > 1:  # Offered networks may overlap.
            default = self.default_placement(namespace)
            default_id = default.network_id if default else None
            matches = [selection for selection in matches if selection.network.id == default_id]
        return self._placement_on(matches[0], namespace) if matches else None

    def network(self, network_id: str) -> Network | None:
        """Return the network with the subnets that pods may use, without a request."""
        topology = self._topology.latest
        configured = filter(None, (topology.shared, *topology.offers, *topology.attachable))
        matches = [selection for selection in configured if selection.network.id == network_id]
        if matches:
            return networks.merged(matches)[0].network
        if own := self._namespace_networks.with_id(network_id):
            return own.for_pods
        matches = [each for each in self._offers.further_subnets() if each.network.id == network_id]
        return networks.merged(matches)[0].network if matches else None

    def network_of(self, port: Port) -> Network:
        """Return the port's network. Neutron is asked only if a subnet of the port is unknown."""
        known = self.network(port.network_id)
        if known and dict(port.addresses).keys() <= {subnet.id for subnet in known.subnets}:
            return known
        return networks.read_network(self._neutron, port.network_id)

    def owner_of(self, network: Network) -> str | None:
        """Return the UID of the namespace that the controller has made the network for."""
        if own := self._namespace_networks.with_id(network.id):
            return own.owner
        for subnet in network.subnets:
            if owner := self._namespace_networks.reader.owner_of(subnet):
                return owner
        return None

    def unrouted_subnet_ids(self, port: Port, network: Network) -> set[str]:
        """Return the port's subnets that are not on the router, if the network is a namespace's."""
        namespace_uid, router_id = self.owner_of(network), self._topology.latest.router_id
        if namespace_uid is None or router_id is None:
            return set()
        router_ports = [
            router_port
            for own_network in self._namespace_networks.cached(namespace_uid)
            for router_port in own_network.router_ports
        ]
        routed_ids = routers.addresses_of(router_ports, router_id).keys()
        return {subnet_id for subnet_id, _ in port.addresses} - routed_ids

    def describe(self, port: Port, network: Network | None = None) -> Interface:
        """Return the interface that a VIF annotation is to have for the port."""
        network = network or self.network_of(port)
        interface = build_interface(port, network, self._topology.latest, self._settings)
        router_addresses = self._topology.latest.router_addresses
        on_subnets = {router_addresses.get(subnet_id) for subnet_id, _ in port.addresses}
        uses_cluster_router = set(interface.gateways.values()) <= on_subnets
        # Only its gateway's answer shows a VM that a new subport carries packets.
        is_awaited = self.owner_of(network) or (interface.vlan and uses_cluster_router)
        return replace(interface, await_gateway=bool(is_awaited))


def with_security(placement: Placement, security: PortSecurity | None) -> Placement:
    """Return the placement with the policies' groups in place of the operator's, if any."""
    if security is None or (placement.lacks_security and not security.needs_security):
        return placement
    group_ids = tuple(sorted(security.group_ids))
    return replace(placement, group_ids=group_ids, is_isolated=security.needs_security)
