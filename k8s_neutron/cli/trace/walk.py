"""Follows a connection from hop to hop. A hop that blocks does not end the walk."""

from dataclasses import replace
from ipaddress import ip_address

from k8s_neutron.cli import service_faults
from k8s_neutron.cli.kinds import LoadBalanced
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace import ends, groups, load_balancer, routes, service_table, without_cloud
from k8s_neutron.cli.trace.model import (
    AMPHORA,
    BLOCKED,
    PASSES,
    UNKNOWN,
    End,
    Hop,
    TracePath,
    Traffic,
)
from k8s_neutron.cloud.neutron.networks import Subnet
from k8s_neutron.cloud.octavia import providers
from k8s_neutron.kube.network_policy import EGRESS, INGRESS
from k8s_neutron.kube.service import Service


def follow(snapshot: Snapshot, sender: End, receiver: End, traffic: Traffic) -> TracePath:
    translated = service_table.at_sender(snapshot, sender, receiver, traffic)
    if translated is None:
        path = _as_addressed(snapshot, sender, receiver, traffic)
        hops = [*service_table.past_table(snapshot, sender, receiver), *path.hops]
        notes = [*path.notes, *service_table.unoffered(snapshot, sender, receiver.address)]
        return replace(path, hops=hops, notes=notes)
    branches = []
    for address, number in translated.backends:
        backend, sent = ends.at_address(snapshot, address), traffic._replace(number=number)
        if sender.node and backend.node:  # Between nodes, a connection does not enter Neutron.
            path = TracePath([_at_node(backend)])
        else:
            path = _as_addressed(snapshot, sender, backend, sent)
        branches.append(_branch(path, translated.service, backend, sent))
    return TracePath([translated.hop], branches)


def _branch(path: TracePath, owner: LoadBalanced | None, end: End, traffic: Traffic) -> TracePath:
    """Return the path as the branch that leads to one backend."""
    notes = list(path.notes)
    if isinstance(owner, Service) and end.pod and traffic.number:
        doubt = service_faults.undeclared_target(owner, end.pod, traffic.protocol, traffic.number)
        notes += [f"{doubt}."] if doubt else []
    return replace(path, backend=(end, traffic), notes=notes)


def _as_addressed(snapshot: Snapshot, sender: End, receiver: End, traffic: Traffic) -> TracePath:
    """Follow a connection whose sender translates its destination no further."""
    if sender.address and sender.address == receiver.address and not receiver.floating_ip:
        why = "The connection never leaves the sender"
        return TracePath([Hop("local", sender.title, PASSES, why)])
    if not snapshot.has_cloud:
        return without_cloud.between(snapshot, sender, receiver, traffic)
    if receiver.is_front:
        return _to_front(snapshot, sender, ends.with_load_balancer(snapshot, receiver), traffic)
    if receiver.floating_ip:
        return _to_floating_ip(snapshot, sender, receiver, traffic)
    hops = _leave(snapshot, sender, receiver, traffic)
    hops.append(routes.between(snapshot, sender, receiver))
    path = TracePath([*hops, *_arrive(snapshot, receiver, sender, traffic)])
    if path.verdict == PASSES:
        return path
    return replace(path, notes=[service_table.shut_port(snapshot, sender, receiver, traffic)])


def _leave(snapshot: Snapshot, sender: End, receiver: End, traffic: Traffic) -> list[Hop]:
    if sender.port or sender.pod:
        return [groups.at_port(snapshot, sender, EGRESS, receiver, traffic)]
    return _without_port(snapshot, sender, EGRESS)


def _arrive(snapshot: Snapshot, receiver: End, sender: End, traffic: Traffic) -> list[Hop]:
    if receiver.port or receiver.pod:
        return [groups.at_port(snapshot, receiver, INGRESS, sender, traffic)]
    return [_at_node(receiver)] if receiver.node else _without_port(snapshot, receiver, INGRESS)


def _at_node(end: End) -> Hop:
    return Hop(INGRESS, end.title, UNKNOWN, "The node's own firewall and kube-proxy decide")


def _without_port(snapshot: Snapshot, end: End, step: str) -> list[Hop]:
    """Return the hop at an address that no port has. An address outside the cloud has no hop."""
    subnet = routes.subnet_of(snapshot, end)
    if subnet is None:
        return []
    # Someone else's network may have machines without a port, or ports that are hidden.
    verdict = BLOCKED if subnet.mark else UNKNOWN
    return [Hop(step, end.address, verdict, f"No port has the address {end.address}")]


def _to_floating_ip(snapshot: Snapshot, sender: End, receiver: End, traffic: Traffic) -> TracePath:
    assert receiver.floating_ip
    hops = _leave(snapshot, sender, receiver, traffic)
    where = f"floating IP {receiver.address}"
    inside = ends.behind(snapshot, receiver.floating_ip)
    if inside is None:
        return TracePath([*hops, Hop("translate", where, BLOCKED, f"The {where} is on no port")])
    if routes.subnet_of(snapshot, sender):  # The connection leaves the cloud, and comes back in.
        hops.append(routes.between(snapshot, sender, End(receiver.address, receiver.address)))
        sender = End(sender.title, routes.address_outside(snapshot, sender))
    hops.append(Hop("translate", where, PASSES, f"The floating IP stands for {inside.address}"))
    hops.append(routes.between(snapshot, sender, replace(inside, floating_ip=receiver.floating_ip)))
    return TracePath([*hops, *_arrive(snapshot, inside, sender, traffic)])


def _to_front(snapshot: Snapshot, sender: End, front: End, traffic: Traffic) -> TracePath:
    balance_hop, members = load_balancer.at_front(snapshot, front, sender.address, traffic)
    if front.load_balancer is None:
        return TracePath([balance_hop])
    hops = _leave(snapshot, sender, front, traffic)
    hops += [routes.between(snapshot, sender, front), balance_hop]
    branches = []
    for address, number in members:
        member, sent = ends.at_address(snapshot, address), traffic._replace(number=number)
        path = _to_member(snapshot, sender, front, member, sent)
        branches.append(_branch(path, front.front_of, member, sent))
    return TracePath(hops, branches)


def _to_member(
    snapshot: Snapshot, sender: End, front: End, member: End, traffic: Traffic
) -> TracePath:
    if member.is_front or member.floating_ip:
        why = f"The member {member.address} forwards the connection. Trace on to that address"
        return TracePath([Hop(INGRESS, member.title, UNKNOWN, why)])
    assert front.load_balancer
    if front.load_balancer.raw["provider"] != providers.OVN.name:
        amphora = _amphora_of(snapshot, front)
        route = routes.between(snapshot, amphora, member)
        return TracePath([route, *_arrive(snapshot, member, amphora, traffic)])

    # All packets but a connection's first meet the sender's rules with the member's address.
    hops = _leave(snapshot, sender, member, traffic)
    if member.address == sender.address:
        client = End(front.title, front.address)  # The load balancer replaces the source.
        return TracePath([*hops, *_arrive(snapshot, member, client, traffic)])
    start = sender if routes.subnet_of(snapshot, sender) else front
    hops.append(routes.between(snapshot, start, member))
    return TracePath([*hops, *_arrive(snapshot, member, sender, traffic)])


def _amphora_of(snapshot: Snapshot, front: End) -> End:
    """Return a stand-in for the amphora, whose own port is hidden in Octavia's project.

    That port has an address from the allocation pool of the VIP's subnet.
    """
    subnet = routes.subnet_of(snapshot, front)
    pools = Subnet.parse(subnet.raw).allocation_pools if subnet else ()
    return End(AMPHORA, str(ip_address(pools[0][0])) if pools else front.address)
