"""Turns a bound port into the interface that a node is to build. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from ipaddress import ip_address, ip_network

from k8s_neutron.cloud.neutron.networks import Network, Subnet
from k8s_neutron.cloud.neutron.port_binder import Binding
from k8s_neutron.cloud.neutron.ports import ROLE_FIX, Port
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.vif import model
from k8s_neutron.vif.model import NODE_DEVICE, Interface, NodeVif, Route


def build_interface(
    port: Port, network: Network, topology: Topology, settings: PodSettings
) -> Interface:
    """Return a pod's first interface, or raise a Problem if no node can plug the port."""
    _require_pluggable(port)
    subnets = {subnet.id: subnet for subnet in network.subnets}
    if not port.addresses or any(subnet not in subnets for subnet, _ in port.addresses):
        fix = "Check that the network has a subnet for this node, then delete the pod."
        raise Problem(Reason.PORT_HAS_NO_ADDRESS, f"Port {port.id} has no usable address. {fix}")
    # Runtimes take the first address as the pod's main address, and Neutron's order is arbitrary.
    addresses = sorted(
        ((ip_address(address), subnets[subnet]) for subnet, address in port.addresses),
        key=lambda pair: (pair[0].version, pair[0]),
    )
    binding = port.binding
    return Interface(
        name="eth0",
        kind=_kind(binding),
        port=port.id,
        mac=port.mac,
        mtu=min(network.mtu, settings.largest_mtu or network.mtu),
        addresses=tuple(f"{ip}/{ip_network(subnet.cidr).prefixlen}" for ip, subnet in addresses),
        routes=build_routes(
            [subnet for _, subnet in addresses],
            [str(ip) for ip, _ in addresses],
            [route for _, subnet in addresses for route in _routes_past_gateway(subnet, topology)],
        ),
        bridge="" if binding.vlan else binding.bridge or settings.bridge,
        datapath=binding.datapath,
        liveness=model.OVN_INSTALLED if binding.by_ovn else model.REPORTED_ACTIVE,
        active=port.active and not binding.by_ovn,
        vlan=binding.vlan,
        parent_mac=binding.parent_mac,
    )


def _kind(binding: Binding) -> str:
    if binding.vlan:
        return model.VLAN
    return model.HYBRID if binding.hybrid else model.OVS


def with_routes_to_cluster(interface: Interface, topology: Topology) -> Interface:
    """Add routes for Services and DNS, for a pod whose other interfaces have routes too."""
    known = {route.destination for route in interface.routes}
    known |= {str(ip_network(address, strict=False)) for address in interface.addresses}
    routes = list(interface.routes)
    for cidr in topology.ranges:
        gateway = interface.gateways.get(ip_network(cidr).version)
        if gateway and cidr not in known:
            routes.append(Route(cidr, gateway))
    return replace(interface, routes=tuple(routes))


def without_routes_to_cluster(extra: Interface, topology: Topology) -> Interface:
    """Remove an extra interface's routes into the cluster.

    Such routes would take the cluster's traffic off eth0, and so past the pod's policies.
    """

    def leads_inside(route: Route) -> bool:
        destination = ip_network(route.destination)
        first, last = destination[0], destination[-1]
        return any(first in cidr and last in cidr for cidr in map(ip_network, topology.ranges))

    return replace(extra, routes=tuple(route for route in extra.routes if not leads_inside(route)))


def build_node_vif(name: str, port: Port, topology: Topology, settings: PodSettings) -> NodeVif:
    """Return the VIF of a node's Neutron port, which gets no default route.

    Of the port's two addresses on each subnet, the lower is the node's own.
    """
    assert topology.nodes
    network = topology.nodes.network
    interface = build_interface(port, network, topology, settings)
    routes = tuple(
        route
        for subnet in network.subnets
        for route in _routes_to_cluster(subnet, topology.router_addresses.get(subnet.id), topology)
    )
    own, forwarding = interface.addresses[::2], interface.addresses[1::2]
    interface = replace(interface, name=NODE_DEVICE, addresses=own, routes=routes, active=False)
    return NodeVif(name, interface, forwarding)


def build_routes(
    subnets: Sequence[Subnet], own_addresses: Sequence[str] = (), preferred: Sequence[Route] = ()
) -> tuple[Route, ...]:
    """Return one route for each destination. A subnet's own default route beats its gateway."""
    connected = {str(ip_network(subnet.cidr)) for subnet in subnets}
    routes: dict[str, Route] = {}
    for route in (*preferred, *_routes_of_subnets(subnets)):
        # Neutron may hand out a next hop's address, and Linux refuses a route through itself.
        if route.destination not in connected and route.gateway not in own_addresses:
            routes.setdefault(route.destination, route)
    return tuple(routes.values())


def _routes_past_gateway(subnet: Subnet, topology: Topology) -> list[Route]:
    """Return routes to the cluster, if the gateway is another router that does not know the way."""
    router_address = topology.router_addresses.get(subnet.id)
    if router_address in (None, subnet.gateway):
        return []
    return _routes_to_cluster(subnet, router_address, topology)


def _routes_to_cluster(subnet: Subnet, hop: str | None, topology: Topology) -> list[Route]:
    gateway = ip_address(str(hop or subnet.gateway))
    ranges = (cidr for cidr in topology.ranges if ip_network(cidr).version == gateway.version)
    return [Route(cidr, str(gateway)) for cidr in ranges if cidr != subnet.cidr]


def _routes_of_subnets(subnets: Sequence[Subnet]) -> Iterator[Route]:
    for subnet in subnets:
        for destination, hop in subnet.host_routes:
            gateway = None if ip_address(hop).is_unspecified else str(ip_address(hop))
            yield Route(str(ip_network(destination, strict=False)), gateway)
    for subnet in subnets:
        if subnet.gateway and not (gateway_ip := ip_address(subnet.gateway)).is_unspecified:
            yield Route("0.0.0.0/0" if gateway_ip.version == 4 else "::/0", str(gateway_ip))


def _require_pluggable(port: Port) -> None:
    binding = port.binding
    if binding.is_pluggable:
        return
    if binding.vif_type is None:
        raise Problem(
            Reason.PORT_FORBIDDEN, f"Neutron hides the binding of port {port.id}. {ROLE_FIX}"
        )
    if binding.is_missing:
        raise Problem(
            Reason.PORT_BINDING_FAILED,
            f"Neutron cannot bind port {port.id} to the host {binding.host}. Look for it in: "
            "openstack network agent list. If Neutron calls the node something else, "
            "set [neutron_defaults] host_map.",
        )
    raise Problem(
        Reason.UNSUPPORTED_BINDING,
        f"Neutron binds ports on {binding.host} as {binding.vif_type}, and pods need ovs. "
        "Keep pods off this node.",
    )
