"""The cluster's OpenStack project, with the tenant projects of its namespaces."""

from collections.abc import Callable

from k8s_neutron.cloud.barbican import Barbican
from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import ports, routers
from k8s_neutron.cloud.neutron.egress_routers import EgressRouters
from k8s_neutron.cloud.neutron.kept_ports import KeptPorts
from k8s_neutron.cloud.neutron.namespace_networks import NamespaceNetworks
from k8s_neutron.cloud.neutron.open_port_groups import OpenPortGroups
from k8s_neutron.cloud.neutron.peer_groups import PeerGroups
from k8s_neutron.cloud.neutron.pod_ports import PodPorts
from k8s_neutron.cloud.neutron.port_binder import PortBinder
from k8s_neutron.cloud.neutron.router_repair import RouterRepair
from k8s_neutron.cloud.neutron.trunks import Trunks
from k8s_neutron.cloud.neutron.warm_ports import WarmPorts
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.session import Json


class Project:
    """The clients for the project's APIs, and the caches that several handlers share.

    Handlers reach OpenStack only through this class.
    """

    def __init__(
        self,
        owned: OwnedResources,
        octavia: Octavia,
        barbican: Barbican | None,
        clock: Callable[[], float],
    ) -> None:
        self.owned = owned
        self.neutron = owned.neutron
        self.octavia = octavia
        self.barbican = barbican
        self.trunks = Trunks(self.neutron, clock)
        binder = PortBinder(self.neutron, self.trunks)
        self.warm_ports = WarmPorts(owned, binder)
        self.pod_ports = PodPorts(owned, binder, self.warm_ports)
        self.kept_ports = KeptPorts(owned, binder, self.pod_ports)
        self.extra_ports = ports.OwnedPorts(owned, binder, ports.EXTRA, several_per_owner=True)
        self.node_ports = ports.OwnedPorts(owned, binder, ports.NODE)
        self.open_port_groups = OpenPortGroups(owned)
        self.peer_groups = PeerGroups(owned)
        router_interfaces = routers.KnownInterfaces()
        self.networks = NamespaceNetworks(owned, router_interfaces)
        self.egress_routers = EgressRouters(owned)
        self.router_repair = RouterRepair(owned, router_interfaces)
        # The subnets on any router of the cluster's project, as of the last resync.
        self.routed_subnet_ids: frozenset[str] = frozenset()

    def resync(self, refresh_trunks: Callable[[list[Json]], object]) -> list[Json]:
        """List all projects' ports once for all caches. Return those of the cluster's project.

        A subport is parsed with its trunk, so refresh_trunks gets the ports before the caches do.
        """
        of_pods = self.pod_ports, self.extra_ports, self.kept_ports
        caches = *of_pods, self.warm_ports, self.node_ports, self.networks
        listing = ports.list_ports(self.neutron)
        refresh_trunks(listing.raws)
        interfaces = (raw for raw in listing.raws if raw["device_owner"] in routers.INTERFACES)
        self.routed_subnet_ids = frozenset(
            fixed["subnet_id"] for raw in interfaces for fixed in raw["fixed_ips"]
        )
        raws, unlisted = list(listing.raws), set()
        for tenant in self.owned.tenants:
            unlisted.add(tenant.id)
            with tenant.listing("ports", is_required=not self.pod_ports.is_listed):
                raws += ports.list_ports(tenant.neutron).raws
                unlisted.remove(tenant.id)
        everywhere = ports.PortListing(raws, listing.began_at, frozenset(unlisted))
        for cache in caches:
            cache.resync(everywhere)
        return listing.raws
