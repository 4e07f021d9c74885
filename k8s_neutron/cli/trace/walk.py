"""Follows a connection from hop to hop. A hop that blocks does not end the walk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_address

from k8s_neutron.cli.report import Report, Row, some
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace import ends, groups, intent, load_balancer, routes
from k8s_neutron.cli.trace.intent import Intent
from k8s_neutron.cli.trace.model import (
    BLOCKED,
    PARTLY,
    PASSES,
    UNKNOWN,
    End,
    Hop,
    Traffic,
    in_series,
    side_by_side,
)
from k8s_neutron.cloud.neutron.networks import Subnet
from k8s_neutron.cloud.octavia import providers
from k8s_neutron.kube.network_policy import EGRESS, INGRESS

_SAYINGS = {
    PASSES: "passes",
    BLOCKED: "is blocked",
    PARTLY: "passes for some connections and not for others",
    UNKNOWN: "cannot be followed to its end",
}


@dataclass(frozen=True)
class Question:
    source: str
    destination: str
    protocol: str | None = None
    family: int | None = None
    namespace: str = "default"


@dataclass(frozen=True)
class TracePath:
    hops: Sequence[Hop]
    branches: Sequence["TracePath"] = ()  # A connection goes on along one of these.

    @property
    def verdict(self) -> str:
        onward = [side_by_side(each.verdict for each in self.branches)] if self.branches else []
        return in_series([*(each.verdict for each in self.hops), *onward])

    def numbered(self, prefix: str = "") -> list[tuple[str, Hop]]:
        """Each hop with its branch: empty for the trunk, and then as in 1, 1.1, 1.2, 2."""
        found = [(prefix, each) for each in self.hops]
        for number, branch in enumerate(self.branches, 1):
            found += branch.numbered(f"{prefix}.{number}".lstrip("."))
        return found


def report(snapshot: Snapshot, asked: Question) -> Report:
    name, port = ends.split_port(asked.destination)
    receivers = ends.destination(snapshot, name, asked.namespace)
    traffic = ends.traffic_to(receivers[0], port, asked.protocol)
    senders = ends.sources(snapshot, ends.split_port(asked.source)[0], asked.namespace)
    ways = [follow(snapshot, *ends.pair(e, receivers, asked.family), traffic) for e in senders]
    way = ways[0] if len(ways) == 1 else TracePath((), ways)

    hops: list[Row] = [
        {"branch": branch, "step": e.step, "at": e.where, "verdict": e.verdict, "why": e.why}
        for branch, e in way.numbered()
    ]
    differences = dict.fromkeys(e.difference for _, e in way.numbered() if e.difference)
    said = f"{traffic} from {asked.source} to {name} {_SAYINGS[way.verdict]}."
    return Report(
        {"hops": hops, "differences": [{"message": each} for each in differences]},
        said,
        way.verdict == PASSES,
        {"verdict": way.verdict, "protocol": traffic.protocol, "port": traffic.number},
    )


def follow(snapshot: Snapshot, sender: End, receiver: End, traffic: Traffic) -> TracePath:
    if sender.address == receiver.address and not receiver.floating_ip:
        return TracePath([Hop("local", sender.title, PASSES, "It never leaves its own interface")])
    if receiver.load_balancer or receiver.front_of:
        return _to_front(snapshot, sender, receiver, traffic)
    if receiver.floating_ip:
        return _to_floating_ip(snapshot, sender, receiver, traffic)
    hops = [
        *_leave(snapshot, sender, receiver, traffic),
        routes.between(snapshot, sender, receiver),
    ]
    return TracePath([*hops, *_arrive(snapshot, receiver, sender, traffic)])


def _leave(
    snapshot: Snapshot, sender: End, receiver: End, traffic: Traffic, wanted: Intent | None = None
) -> list[Hop]:
    if sender.port or sender.pod:
        return [groups.at_port(snapshot, sender, EGRESS, receiver, traffic, wanted)]
    return _nobody(snapshot, sender, EGRESS)


def _arrive(
    snapshot: Snapshot, receiver: End, sender: End, traffic: Traffic, wanted: Intent | None = None
) -> list[Hop]:
    if receiver.port or receiver.pod:
        return [groups.at_port(snapshot, receiver, INGRESS, sender, traffic, wanted)]
    if receiver.node:
        return [Hop(INGRESS, receiver.title, UNKNOWN, "Its own firewall and kube-proxy decide")]
    return _nobody(snapshot, receiver, INGRESS)


def _nobody(snapshot: Snapshot, end: End, step: str) -> list[Hop]:
    """A network that is not ours may have machines without a port, or ports that we cannot see."""
    if (subnet := routes.subnet_of(snapshot, end)) is None:
        return []
    return [Hop(step, end.address, BLOCKED if subnet.mark else UNKNOWN, "No port has this address")]


def _to_floating_ip(snapshot: Snapshot, sender: End, receiver: End, traffic: Traffic) -> TracePath:
    assert receiver.floating_ip
    hops, where = _leave(snapshot, sender, receiver, traffic), f"floating IP {receiver.address}"
    if (inside := ends.behind(snapshot, receiver.floating_ip)) is None:
        return TracePath([*hops, Hop("translate", where, BLOCKED, "It is on no port")])
    if routes.subnet_of(snapshot, sender):
        hops.append(routes.between(snapshot, sender, End(receiver.address, receiver.address)))
        sender = End(sender.title, routes.address_outside(snapshot, sender))
    hops.append(Hop("translate", where, PASSES, f"It stands for {inside.address}"))
    hops.append(routes.between(snapshot, sender, replace(inside, floating_ip=receiver.floating_ip)))
    return TracePath([*hops, *_arrive(snapshot, inside, sender, traffic)])


def _to_front(snapshot: Snapshot, sender: End, front: End, traffic: Traffic) -> TracePath:
    hop, members = load_balancer.at_front(snapshot, front, sender.address, traffic)
    legs = [(ends.at_address(snapshot, a), Traffic(traffic.protocol, n)) for a, n in members]
    wanted = _intent_for_front(snapshot, sender, legs)
    hops = _leave(snapshot, sender, front, traffic, wanted)
    if not legs:  # Policies speak of backends, so they intend nothing here.
        hops = [each._replace(difference="") for each in hops]
    hops += [routes.between(snapshot, sender, front), hop]
    return TracePath(hops, [_to_member(snapshot, sender, front, *each) for each in legs])


def _intent_for_front(
    snapshot: Snapshot, sender: End, legs: list[tuple[End, Traffic]]
) -> Intent | None:
    """The sender's rules see the front, which is open only if every backend is allowed."""
    if (pod := sender.pod) is None:
        return None
    found = [(e, intent.of_policies(snapshot.cluster, pod, EGRESS, e, way)) for e, way in legs]
    refused = [(end, each) for end, each in found if each and not each.allows]
    if refused:
        names = some([end.title for end, _ in refused])
        return Intent(False, f"the Service is closed, since for {names} {refused[0][1].why}")
    return found[0][1] if found else None


def _to_member(
    snapshot: Snapshot, sender: End, front: End, member: End, traffic: Traffic
) -> TracePath:
    if member.load_balancer or member.front_of or member.floating_ip:
        return TracePath([Hop(INGRESS, member.title, UNKNOWN, f"Trace on to {member.address}")])
    assert front.load_balancer
    if front.load_balancer.raw["provider"] != providers.OVN.name:
        proxy = _proxy_of(snapshot, front)
        return TracePath(
            [routes.between(snapshot, proxy, member), *_arrive(snapshot, member, proxy, traffic)]
        )
    # All but a connection's first packet meet the sender's rules with the member's address.
    hops = _leave(snapshot, sender, member, traffic)
    if member.address == sender.address:  # It sees the front as its client.
        is_isolated = sender.pod and intent.of_policies(
            snapshot.cluster, sender.pod, INGRESS, sender, traffic
        )
        hairpin = End(front.title, front.address)
        return TracePath([*hops, *_arrive(snapshot, member, hairpin, traffic, is_isolated or None)])
    start = sender if routes.subnet_of(snapshot, sender) else front
    hops.append(routes.between(snapshot, start, member))
    return TracePath([*hops, *_arrive(snapshot, member, sender, traffic)])


def _proxy_of(snapshot: Snapshot, front: End) -> End:
    """An amphora's own port is hidden in Octavia's project. It is in the subnet's pool."""
    subnet = routes.subnet_of(snapshot, front)
    spans = Subnet.parse(subnet.raw).allocation_pools if subnet else ()
    return End("an amphora", str(ip_address(spans[0][0])) if spans else front.address)
