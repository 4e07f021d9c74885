"""The networks and routers between two addresses."""

from ipaddress import ip_address, ip_network

from k8s_neutron.cli.cloud_view import NETWORK, ROUTER, SUBNET, Resource
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace.model import BLOCKED, PASSES, UNKNOWN, End, Hop
from k8s_neutron.runtime.addresses import family_of

_STEP = "route"


def between(snapshot: Snapshot, sender: End, receiver: End) -> Hop:
    here, there = subnet_of(snapshot, sender), subnet_of(snapshot, receiver)
    if here and there:
        if here.id == there.id:
            network = snapshot.cloud.get(NETWORK, here.raw["network_id"])
            where = f"network {network.title if network else here.title}"
            return Hop(_STEP, where, PASSES, f"Both are on {here.ranges[0]}")
        return _through_router(snapshot, here, there)
    if here:
        return _outwards(snapshot, here, receiver)
    if there and receiver.floating_ip:
        return _at_gateway(snapshot, there, "It comes in at the floating IP")
    if there:
        hop = _at_gateway(
            snapshot, there, "It comes in only if your network routes it to the router"
        )
        return hop._replace(verdict=UNKNOWN) if hop.verdict == PASSES else hop
    return Hop(_STEP, "outside", UNKNOWN, "Neither address is on a network of the cluster")


def address_outside(snapshot: Snapshot, sender: End) -> str:
    """As which it comes back in, at a floating IP."""
    for floating in snapshot.floating_ips_on(sender.port.id if sender.port else None):
        return floating.addresses[0]
    subnet = subnet_of(snapshot, sender)
    for router in _routers_of(snapshot, subnet) if subnet else ():
        for each in (router.raw.get("external_gateway_info") or {}).get("external_fixed_ips", ()):
            if family_of(each["ip_address"]) == family_of(sender.address):
                return str(each["ip_address"])
    return sender.address


def subnet_of(snapshot: Snapshot, end: End) -> Resource | None:
    if end.load_balancer and end.floating_ip:
        return snapshot.cloud.get(SUBNET, end.load_balancer.raw["vip_subnet_id"])
    fixed = end.port.raw["fixed_ips"] if end.port else ()
    for each in (e for e in fixed if ip_address(e["ip_address"]) == ip_address(end.address)):
        return snapshot.cloud.get(SUBNET, each["subnet_id"])
    ids = {each.id for one in snapshot.topology.configured for each in one.subnets}
    ids |= {e.id for e in snapshot.cloud.all(SUBNET) if e.raw["network_id"] in snapshot.network_ids}
    subnets = filter(None, (snapshot.cloud.get(SUBNET, each) for each in sorted(ids)))
    return next((e for e in subnets if ip_address(end.address) in ip_network(e.ranges[0])), None)


def _routers_of(snapshot: Snapshot, subnet: Resource) -> list[Resource]:
    """The gateway first."""
    found = sorted(
        (address != subnet.raw["gateway_ip"], port.router_id)
        for port in snapshot.router_ports
        for subnet_id, address in port.addresses
        if subnet_id == subnet.id and port.router_id and port.is_enabled
    )
    return [
        snapshot.cloud.get(ROUTER, each) or Resource(ROUTER, each, None, {}) for _, each in found
    ]


def _through_router(snapshot: Snapshot, here: Resource, there: Resource) -> Hop:
    near, far = _routers_of(snapshot, here), _routers_of(snapshot, there)
    joining = f"{here.ranges[0]} and {there.ranges[0]}"
    for router in (each for each in near if each in far):
        if router.status == "DISABLED":
            return Hop(_STEP, f"router {router.title}", BLOCKED, "It is disabled")
        return Hop(_STEP, f"router {router.title}", PASSES, f"It joins {joining}")
    for subnet in (here, there):
        if cut_off := _cut_off(snapshot, subnet):
            return cut_off
    return Hop(_STEP, "no router", UNKNOWN, f"No one Neutron router joins {joining}")


def _cut_off(snapshot: Snapshot, subnet: Resource) -> Hop | None:
    """The gateway of a subnet that is not ours may be a physical router."""
    if subnet.mark is None or snapshot.topology.router_id is None or _routers_of(snapshot, subnet):
        return None
    flaw = f"{subnet.ranges[0]} has no working router interface"
    fix = "The controller mends that at its next sweep."
    return Hop(_STEP, "no router", BLOCKED, flaw, f"{flaw}. {fix}")


def _outwards(snapshot: Snapshot, subnet: Resource, receiver: End) -> Hop:
    how = "It leaves through SNAT" if family_of(receiver.address) == 4 else "It leaves without NAT"
    return _at_gateway(snapshot, subnet, f"{how}. What lies beyond is not seen")


def _at_gateway(snapshot: Snapshot, subnet: Resource, why: str) -> Hop:
    for router in _routers_of(snapshot, subnet)[:1]:
        where = f"router {router.title}"
        if not router.raw:
            return Hop(_STEP, where, UNKNOWN, "This user may not read it")
        if router.status == "DISABLED":
            return Hop(_STEP, where, BLOCKED, "It is disabled")
        if router.raw.get("external_gateway_info"):
            return Hop(_STEP, where, PASSES, why)
        verdict = UNKNOWN if router.raw.get("routes") else BLOCKED
        return Hop(_STEP, where, verdict, "It has no external gateway")
    unseen = Hop(_STEP, "no router", UNKNOWN, f"No Neutron router serves {subnet.ranges[0]}")
    return _cut_off(snapshot, subnet) or unseen
