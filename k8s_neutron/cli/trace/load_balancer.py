"""Where a load balancer sends a connection, beside where its Service wants it."""

from ipaddress import ip_address, ip_network

from k8s_neutron.cli.report import some
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace.model import BLOCKED, PASSES, UNKNOWN, End, Hop, Traffic
from k8s_neutron.cloud.octavia.model import ALLOWED, ERROR, Children, Listener, Member
from k8s_neutron.kube.endpoint_choice import choose_members
from k8s_neutron.kube.service import MOST_PORTS, Service
from k8s_neutron.runtime.addresses import family_of

_STEP = "balance"
_OWN_TRANSPORT = ("UDP", "SCTP")  # All other listeners are on TCP.


def at_front(
    snapshot: Snapshot, front: End, client: str, traffic: Traffic
) -> tuple[Hop, list[Member]]:
    verdict, why, members = _as_it_is(snapshot, front, client, traffic)
    where = f"{front.title} ({front.address})"
    difference = "" if members is None else _difference(snapshot, front, traffic, set(members))
    return Hop(_STEP, where, verdict, why, difference), members or []


def _as_it_is(
    snapshot: Snapshot, front: End, client: str, traffic: Traffic
) -> tuple[str, str, list[Member] | None]:
    """The members are None where they have no say."""
    if not snapshot.settings.services.subnets and front.load_balancer is None:
        return UNKNOWN, "service_subnet is not set, so Services are not ours", None
    if (load_balancer := front.load_balancer) is None:
        return BLOCKED, "It has no load balancer", []
    named = f"Load balancer {load_balancer.id}"
    if load_balancer.status == "DISABLED":
        return BLOCKED, f"{named} is disabled", []
    parts = snapshot.children_of(load_balancer)
    listener = next((each for each in parts.listeners if _hears(each, traffic)), None)
    if listener is None or not listener.is_enabled:
        return BLOCKED, f"{named} has no working listener for {traffic}", []
    allowed = listener.options.get(ALLOWED)
    if allowed and not any(ip_address(client) in ip_network(each) for each in allowed):
        return BLOCKED, f"Listener {listener.id} admits only {some(allowed)}", None
    members = _members(parts, listener, family_of(front.address))
    if not members:
        return BLOCKED, f"{named} has no member for {traffic}", []
    if load_balancer.status == ERROR:
        return UNKNOWN, f"{named} is in ERROR", members
    whom = f"one of {len(members)} members" if members[1:] else "its only member"
    return PASSES, f"{named} sends it to {whom}", members


def _hears(listener: Listener, traffic: Traffic) -> bool:
    transport = listener.protocol if listener.protocol in _OWN_TRANSPORT else "TCP"
    return Traffic(transport.lower(), listener.number) == traffic


def _members(parts: Children, listener: Listener, family: int) -> list[Member]:
    """With L7 policies, the request's host and path choose among all pools."""
    pools = (
        e for e in parts.pools if e.is_enabled and (parts.policies or e.id == listener.pool_id)
    )
    states = (pair for pool in pools for pair in pool.members.items())
    usable = (member for member, state in states if state.status != ERROR)
    return sorted({each for each in usable if family_of(each.address) == family})


def _difference(snapshot: Snapshot, front: End, traffic: Traffic, present: set[Member]) -> str:
    if not isinstance(service := front.front_of, Service):
        return ""
    slices, families = snapshot.cluster.slices_of(service), [family_of(front.address)]
    ports = service.ports[:MOST_PORTS]
    wanted = {
        Member(*member)
        for port, members in zip(ports, choose_members(ports, slices, families).pools, strict=True)
        if Traffic(port.protocol.lower(), port.number) == traffic
        for member in members
    }
    said = [
        f"{words} {some([f'{address} {number}' for address, number in sorted(members)])}"
        for words, members in (("nothing to", wanted - present), ("also to", present - wanted))
        if members
    ]
    fix = "If that lasts, see: k8s-neutron status"
    told = f"Against the endpoints of {front.title}, the cloud sends {', and '.join(said)}. {fix}"
    return told if said else ""
