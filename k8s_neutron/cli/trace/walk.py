"""Follows a connection from hop to hop. A hop that blocks does not end the walk."""

from dataclasses import dataclass, replace
from ipaddress import ip_address

from k8s_neutron.cli.report import Report, Row
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace import arguments, ends, groups, intent, load_balancer, routes
from k8s_neutron.cli.trace.intent import Intent
from k8s_neutron.cli.trace.model import (
    BLOCKED,
    PARTLY,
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

_VERDICT_IN_WORDS = {
    PASSES: "passes",
    BLOCKED: "is blocked",
    PARTLY: "passes for some connections and not for others",
    UNKNOWN: "cannot be followed to its end",
}


@dataclass(frozen=True)
class Question:
    """The arguments of `trace`, as the operator has typed them."""

    source: str
    destination: str
    protocol: str | None = None
    family: int | None = None
    namespace: str = "default"


def report(snapshot: Snapshot, question: Question) -> Report:
    destination, port = arguments.split_port(question.destination)
    source, _ = arguments.split_port(question.source)
    receivers = arguments.destination(snapshot, destination, question.namespace)
    traffic = arguments.traffic_to(receivers[0], port, question.protocol)
    paths = []
    for senders in arguments.sources(snapshot, source, question.namespace):
        candidates = receivers
        if not arguments.is_address(destination) and routes.is_outside(snapshot, senders[0]):
            candidates = [*ends.at_floating_ips(snapshot, receivers[0]), *receivers]
        sender, receiver = arguments.pair(senders, candidates, question.family)
        paths.append(follow(snapshot, sender, receiver, traffic))
    path = paths[0] if len(paths) == 1 else TracePath((), paths)

    summary = f"{traffic} from {question.source} to {destination} "
    summary += f"{_VERDICT_IN_WORDS[path.verdict]}."
    if deciding := path.deciding_hop():
        summary += f" {deciding.cause or deciding.why}."
    facts = {"verdict": path.verdict, "protocol": traffic.protocol, "port": traffic.number}
    return Report(_sections(path), summary, path.verdict == PASSES, facts)


def _sections(path: TracePath) -> dict[str, list[Row]]:
    hops = path.numbered()
    rows: list[Row] = [
        {"branch": n, "step": hop.step, "at": hop.where, "verdict": hop.verdict, "why": hop.why}
        for n, hop in hops
    ]
    differences = dict.fromkeys(hop.difference for _, hop in hops if hop.difference)
    return {"hops": rows, "differences": [{"message": message} for message in differences]}


def follow(snapshot: Snapshot, sender: End, receiver: End, traffic: Traffic) -> TracePath:
    if sender.address == receiver.address and not receiver.floating_ip:
        why = "The connection never leaves the sender's interface"
        return TracePath([Hop("local", sender.title, PASSES, why)])
    if receiver.is_front:
        return _to_front(snapshot, sender, receiver, traffic)
    if receiver.floating_ip:
        return _to_floating_ip(snapshot, sender, receiver, traffic)
    hops = _leave(snapshot, sender, receiver, traffic)
    hops.append(routes.between(snapshot, sender, receiver))
    return TracePath([*hops, *_arrive(snapshot, receiver, sender, traffic)])


def _leave(
    snapshot: Snapshot, sender: End, receiver: End, traffic: Traffic, intended: Intent | None = None
) -> list[Hop]:
    if sender.port or sender.pod:
        return [groups.at_port(snapshot, sender, EGRESS, receiver, traffic, intended)]
    return _without_port(snapshot, sender, EGRESS)


def _arrive(
    snapshot: Snapshot, receiver: End, sender: End, traffic: Traffic, intended: Intent | None = None
) -> list[Hop]:
    if receiver.port or receiver.pod:
        return [groups.at_port(snapshot, receiver, INGRESS, sender, traffic, intended)]
    if receiver.node:
        why = "The node's own firewall and kube-proxy decide"
        return [Hop(INGRESS, receiver.title, UNKNOWN, why)]
    return _without_port(snapshot, receiver, INGRESS)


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
    backends = [
        (ends.at_address(snapshot, address), Traffic(traffic.protocol, number))
        for address, number in members
    ]
    intended = intent.for_service(snapshot.cluster, sender.pod, backends) if sender.pod else None
    hops = _leave(snapshot, sender, front, traffic, intended)
    if not backends:
        # Policies speak of backends, so they intend nothing here, and are not what to correct.
        cause = balance_hop.why if balance_hop.verdict == BLOCKED else ""
        hops = [hop._replace(difference="", cause=cause or hop.cause) for hop in hops]
    hops += [routes.between(snapshot, sender, front), balance_hop]
    return TracePath(hops, [_to_member(snapshot, sender, front, *backend) for backend in backends])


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
        # A member that reaches itself sees the front as its client. Policies see the pod itself.
        client, intended = End(front.title, front.address), None
        if sender.pod:
            intended = intent.of_policies(snapshot.cluster, sender.pod, INGRESS, sender, traffic)
        return TracePath([*hops, *_arrive(snapshot, member, client, traffic, intended)])
    start = sender if routes.subnet_of(snapshot, sender) else front
    hops.append(routes.between(snapshot, start, member))
    return TracePath([*hops, *_arrive(snapshot, member, sender, traffic)])


def _amphora_of(snapshot: Snapshot, front: End) -> End:
    """Return a stand-in for the amphora, whose own port is hidden in Octavia's project.

    That port has an address from the allocation pool of the VIP's subnet.
    """
    subnet = routes.subnet_of(snapshot, front)
    pools = Subnet.parse(subnet.raw).allocation_pools if subnet else ()
    return End("an amphora", str(ip_address(pools[0][0])) if pools else front.address)
