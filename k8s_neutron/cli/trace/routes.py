"""Finds the network or the router between two addresses, and what NAT does on the way out."""

from ipaddress import ip_address, ip_network

from k8s_neutron.cli import egress_ips
from k8s_neutron.cli.cloud_view import DISABLED, NETWORK, ROUTER, SUBNET, Resource
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace.model import BLOCKED, PASSES, UNKNOWN, End, Hop
from k8s_neutron.runtime.addresses import family_of

_STEP = "route"


def between(snapshot: Snapshot, sender: End, receiver: End) -> Hop:
    source, destination = subnet_of(snapshot, sender), subnet_of(snapshot, receiver)
    if source and destination and source.id == destination.id:
        network = snapshot.cloud.get(NETWORK, source.network_id)
        where = f"network {network.title if network else source.title}"
        return Hop(_STEP, where, PASSES, f"Both are on {source.ranges[0]}")
    if source and destination:
        return _through_router(snapshot, source, destination)
    if source:
        return _outwards(snapshot, source, sender)
    if destination:
        return _inwards(snapshot, destination, receiver)
    return Hop(_STEP, "outside", UNKNOWN, "Neither address is on a network of the cluster")


def is_outside(snapshot: Snapshot, end: End) -> bool:
    """Return True if the end is no pod, node or port, and is on no network of the cluster."""
    return not (end.port or end.pod or end.node or subnet_of(snapshot, end))


def address_outside(snapshot: Snapshot, sender: End) -> str:
    """Return the source address that the sender's connections have beyond the router."""
    if _has_own_way_out(snapshot, sender) and (subnet := subnet_of(snapshot, sender)):
        router = egress_ips.router_on(snapshot, subnet.id)
        return (egress_ips.parsed(snapshot, router).address if router else None) or sender.address
    return _floating_address(snapshot, sender) or _snat_address(snapshot, sender) or sender.address


def subnet_of(snapshot: Snapshot, end: End) -> Resource | None:
    """Return the subnet that the end is on, or None if it is on no network of the cluster."""
    cloud, address = snapshot.cloud, ip_address(end.address)
    if end.load_balancer and end.floating_ip:
        return cloud.get(SUBNET, end.load_balancer.raw["vip_subnet_id"])
    if end.port:
        for fixed_ip in end.port.raw["fixed_ips"]:
            if ip_address(fixed_ip["ip_address"]) == address:
                return cloud.get(SUBNET, fixed_ip["subnet_id"])
    ids = {subnet.id for selection in snapshot.topology.configured for subnet in selection.subnets}
    ids |= {subnet.id for subnet in snapshot.project_subnets()}
    for subnet_id in sorted(ids):
        subnet = cloud.get(SUBNET, subnet_id)
        if subnet and address in ip_network(subnet.ranges[0]):
            return subnet
    return None


def _floating_address(snapshot: Snapshot, sender: End) -> str | None:
    """Return the floating IP of the sender's address, which takes the place of SNAT."""
    if sender.port is None or family_of(sender.address) != 4:
        return None
    for floating_ip in snapshot.floating_ips_on(sender.port.id):
        if floating_ip.raw.get("fixed_ip_address") in (None, sender.address):
            return floating_ip.addresses[0]
    return None


def _snat_address(snapshot: Snapshot, sender: End) -> str | None:
    """Return the router's external address, if the router translates the sender's to that."""
    subnet = subnet_of(snapshot, sender)
    if subnet is None or family_of(sender.address) != 4:
        return None
    for router in _routers_of(snapshot, subnet):
        gateway = router.external_gateway
        for fixed_ip in gateway.get("external_fixed_ips", ()):
            if family_of(fixed_ip["ip_address"]) == 4:
                return str(fixed_ip["ip_address"]) if gateway.get("enable_snat", True) else None
    return None


def _routers_of(snapshot: Snapshot, subnet: Resource) -> list[Resource]:
    """Return the routers on a subnet, with its gateway first. An unreadable router has no body."""
    ranked = sorted(
        (address != subnet.raw["gateway_ip"], port.router_id)
        for port in snapshot.router_ports
        for subnet_id, address in port.addresses
        if subnet_id == subnet.id and port.router_id and port.is_enabled and not port.is_egress
    )
    return [
        snapshot.cloud.get(ROUTER, router_id) or Resource(ROUTER, router_id, None, {})
        for _, router_id in ranked
    ]


def _through_router(snapshot: Snapshot, source: Resource, destination: Resource) -> Hop:
    source_routers = _routers_of(snapshot, source)
    destination_routers = _routers_of(snapshot, destination)
    both = f"{_describe(snapshot, source)} and {_describe(snapshot, destination)}"
    for router in source_routers:
        if router in destination_routers:
            where = f"router {router.title}"
            if router.status == DISABLED:
                return Hop(_STEP, where, BLOCKED, f"The {where} is disabled")
            return Hop(_STEP, where, PASSES, f"The router joins {both}")
    for subnet in (source, destination):
        if hop := _missing_interface(snapshot, subnet):
            return hop
    return Hop(_STEP, "no router", UNKNOWN, f"No single Neutron router joins {both}")


def _describe(snapshot: Snapshot, subnet: Resource) -> str:
    project = snapshot.cloud.tenant_name_of(subnet)
    return f"{subnet.ranges[0]} of the project {project}" if project else subnet.ranges[0]


def _missing_interface(snapshot: Snapshot, subnet: Resource) -> Hop | None:
    """Return a blocking hop if one of the cluster's own subnets has lost its router.

    The gateway of any other subnet may be a physical router.
    """
    if subnet.mark is None or snapshot.topology.router_id is None or _routers_of(snapshot, subnet):
        return None
    why = f"The subnet {subnet.ranges[0]} has no working router interface"
    difference = f"{why}. The controller repairs that at its next resync."
    return Hop(_STEP, "no router", BLOCKED, why, difference)


def _has_own_way_out(snapshot: Snapshot, sender: End) -> bool:
    is_ipv4 = family_of(sender.address) == 4
    return bool(sender.pod and is_ipv4 and egress_ips.is_asked_for(snapshot, sender.pod))


def _from_egress_ip(snapshot: Snapshot, subnet: Resource) -> Hop:
    router = egress_ips.router_on(snapshot, subnet.id)
    where = f"router {router.title}" if router else "no router"
    if router is None or not (parsed := egress_ips.parsed(snapshot, router)).works:
        why = "The namespace asks for an outgoing address, which does not work. See its Events"
        return Hop(_STEP, where, BLOCKED, why)
    why = f"The connection leaves from the namespace's address {parsed.address}"
    return Hop(_STEP, where, PASSES, f"{why}. trace cannot see beyond the router")


def _outwards(snapshot: Snapshot, subnet: Resource, sender: End) -> Hop:
    if _has_own_way_out(snapshot, sender):
        return _from_egress_ip(snapshot, subnet)
    if address := _floating_address(snapshot, sender):
        source = f"the floating IP {address}"
    elif address := _snat_address(snapshot, sender):
        source = f"the router's address {address}, through SNAT"
    else:
        source = f"{sender.address}, without NAT"
    why = f"The connection leaves from {source}. trace cannot see beyond the router"
    return _at_gateway(snapshot, subnet, PASSES, why)


def _inwards(snapshot: Snapshot, subnet: Resource, receiver: End) -> Hop:
    if receiver.floating_ip:
        why = f"The connection comes in at the floating IP {receiver.floating_ip.addresses[0]}"
        return _at_gateway(snapshot, subnet, PASSES, why)
    why = f"The connection comes in only if your network routes {receiver.address} to the router"
    return _at_gateway(snapshot, subnet, UNKNOWN, why)


def _at_gateway(snapshot: Snapshot, subnet: Resource, verdict: str, why: str) -> Hop:
    """Return the hop at the subnet's router. It has the given verdict if its gateway works."""
    routers = _routers_of(snapshot, subnet)
    if not routers:
        unknown = Hop(_STEP, "no router", UNKNOWN, f"No Neutron router serves {subnet.ranges[0]}")
        return _missing_interface(snapshot, subnet) or unknown
    router = routers[0]
    where = f"router {router.title}"
    if not router.raw:
        return Hop(_STEP, where, UNKNOWN, f"This user may not read the {where}")
    if router.status == DISABLED:
        return Hop(_STEP, where, BLOCKED, f"The {where} is disabled")
    if router.external_gateway:
        return Hop(_STEP, where, verdict, why)
    without_gateway = UNKNOWN if router.raw.get("routes") else BLOCKED
    return Hop(_STEP, where, without_gateway, f"The {where} has no external gateway")
