"""From a bound port to the interface that a node is to build. No I/O."""

from collections.abc import Iterator, Sequence
from ipaddress import ip_address, ip_network

from k8s_neutron.cloud.networks import Network, Subnet
from k8s_neutron.cloud.ports import ROLE_FIX, Port
from k8s_neutron.config.settings import PodSettings
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif import model
from k8s_neutron.vif.model import Interface, Route


def plan_interface(port: Port, network: Network, settings: PodSettings) -> Interface:
    _require_pluggable(port)
    subnets = {subnet.id: subnet for subnet in network.subnets}
    if not port.addresses or any(subnet not in subnets for subnet, _ in port.addresses):
        fix = "Check that the network has a subnet for this node, then delete the pod."
        raise Problem("PortHasNoAddress", f"Port {port.id} has no usable address. {fix}")
    # Runtimes take the first as the pod's main address, and Neutron's order is arbitrary.
    placed = sorted(
        ((ip_address(address), subnets[subnet]) for subnet, address in port.addresses),
        key=lambda pair: (pair[0].version, pair[0]),
    )
    binding = port.binding
    return Interface(
        name="eth0",
        kind=model.HYBRID if binding.hybrid else model.OVS,
        port=port.id,
        mac=port.mac,
        mtu=min(network.mtu, settings.largest_mtu or network.mtu),
        addresses=tuple(f"{ip}/{ip_network(subnet.cidr).prefixlen}" for ip, subnet in placed),
        routes=plan_routes([subnet for _, subnet in placed], [str(ip) for ip, _ in placed]),
        bridge=binding.bridge or settings.bridge,
        datapath=binding.datapath,
        liveness=model.OVN_INSTALLED if binding.by_ovn else model.REPORTED_ACTIVE,
        active=port.active and not binding.by_ovn,
    )


def plan_routes(subnets: Sequence[Subnet], own_addresses: Sequence[str] = ()) -> tuple[Route, ...]:
    """One route for each destination. A subnet's own default route beats its gateway."""
    connected = {str(ip_network(subnet.cidr)) for subnet in subnets}
    routes: dict[str, Route] = {}
    for route in _offered_routes(subnets):
        # Neutron may hand out a next hop's address, and Linux refuses a route through itself.
        if route.destination not in connected and route.gateway not in own_addresses:
            routes.setdefault(route.destination, route)
    return tuple(routes.values())


def _offered_routes(subnets: Sequence[Subnet]) -> Iterator[Route]:
    for subnet in subnets:
        for destination, hop in subnet.host_routes:
            gateway = None if ip_address(hop).is_unspecified else str(ip_address(hop))
            yield Route(str(ip_network(destination, strict=False)), gateway)
    for subnet in subnets:
        if subnet.gateway and not (gateway_ip := ip_address(subnet.gateway)).is_unspecified:
            yield Route("0.0.0.0/0" if gateway_ip.version == 4 else "::/0", str(gateway_ip))


def _require_pluggable(port: Port) -> None:
    binding = port.binding
    if binding.vif_type is None:
        raise Problem("PortForbidden", f"Neutron hides the binding of port {port.id}. {ROLE_FIX}")
    if binding.is_missing:
        raise Problem(
            "PortBindingFailed",
            f"Neutron cannot bind port {port.id} to the host {binding.host}. Look for it in: "
            "openstack network agent list. If Neutron calls the node something else, "
            "set [neutron_defaults] host_map.",
        )
    if binding.vif_type != "ovs":
        raise Problem(
            "UnsupportedBinding",
            f"Neutron binds ports on {binding.host} as {binding.vif_type}, and pods need ovs. "
            "Keep pods off this node.",
        )
