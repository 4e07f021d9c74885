"""Answers what the user has asked, for each sender and each protocol."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from k8s_neutron.cli import names
from k8s_neutron.cli.report import Report, Row
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace import arguments, dns, ends, routes, service_table, walk
from k8s_neutron.cli.trace.model import (
    ALLOWED,
    BLOCKED,
    PARTLY,
    PASSES,
    UNKNOWN,
    End,
    TracePath,
    Traffic,
)
from k8s_neutron.cli.unreadable import OPENSTACK, unknown
from k8s_neutron.runtime.outcome import UsageError

_MOST_PAIRS = 2500
_VERDICT_IN_WORDS = {
    ALLOWED: "is allowed by the Services and the policies",
    PASSES: "passes",
    BLOCKED: "is blocked",
    PARTLY: "passes for some connections and not for others",
    UNKNOWN: "cannot be followed to its end",
}


@dataclass(frozen=True)
class Question:
    """The arguments of `trace`, as the user has typed them."""

    source: str
    destination: str
    protocol: str | None = None
    family: int | None = None
    namespace: str = "default"


def report(snapshot: Snapshot, question: Question) -> Report:
    if snapshot.has_cloud:
        snapshot.cloud.go_on_without_octavia()
    destination, port = arguments.split_port(question.destination)
    source, _ = arguments.split_port(question.source)
    all_senders = arguments.senders(snapshot, source, question.namespace)
    first = all_senders[0][0]
    is_by_name = names.is_dns_name(destination)
    home = first.pod.namespace if first.pod else first.namespace or question.namespace
    all_receivers = arguments.receivers(
        snapshot, destination, home if is_by_name else question.namespace
    )
    if len(all_receivers) > 1 and len(all_senders) * len(all_receivers) > _MOST_PAIRS:
        fix = "Name one pod as the source or as the destination."
        raise UsageError(f"The two ends make over {_MOST_PAIRS:,} pairs of pods. {fix}")
    traffics = arguments.traffics_to(snapshot, first, all_receivers[0][0], port, question.protocol)

    branches: dict[Traffic, list[TracePath]] = {traffic: [] for traffic in traffics}
    dns_notes: list[str] = []
    for senders in all_senders:
        lookup = dns.look_up(snapshot, senders[0], destination if is_by_name else None)
        dns_notes += lookup.notes
        for traffic, receivers in itertools.product(traffics, all_receivers):
            candidates = receivers
            if not (is_by_name or arguments.is_address(destination)):
                candidates = [*_usual_ends(snapshot, senders[0], receivers[0], traffic), *receivers]
            sender, receiver = arguments.pair(senders, candidates, question.family)
            path = walk.follow(snapshot, sender, receiver, traffic)
            backend = (receiver, traffic) if len(all_receivers) > 1 else None
            branches[traffic].append(
                replace(path, hops=[*lookup.hops, *path.hops], backend=backend)
            )

    paths = {traffic: _one_of(each) for traffic, each in branches.items()}
    whole = _one_of(list(paths.values()))
    summary = " ".join(
        _sentence(f"{traffic} from {question.source} to {destination}", path)
        for traffic, path in paths.items()
    )
    if whole.verdict == ALLOWED:
        summary += f" {unknown('What security groups and routers do with it', OPENSTACK)}."
    elif whole.verdict == UNKNOWN and not snapshot.has_cloud:
        hops = (hop for _, hop in whole.numbered())
        if not any(hop.cause or hop.verdict == BLOCKED for hop in hops):
            summary += " Nothing that you may read blocks it."
    facts = {
        "verdict": whole.verdict,
        "protocol": traffics[0].protocol,
        "port": traffics[0].number,
        "protocols": {traffic.protocol: path.verdict for traffic, path in paths.items()},
    }
    return Report(_sections(whole, dns_notes), summary, whole.verdict in (PASSES, ALLOWED), facts)


def _usual_ends(snapshot: Snapshot, sender: End, receiver: End, traffic: Traffic) -> list[End]:
    """Return the other addresses of a Service or a node that this sender would use first."""
    if snapshot.has_cloud and routes.is_outside(snapshot, sender):
        return ends.at_floating_ips(snapshot, receiver)
    return [
        ends.at_address(snapshot, address)
        for address in (receiver.node.addresses if receiver.node else ())
        if service_table.look_up(snapshot, sender, address, traffic)
    ]


def _one_of(paths: Sequence[TracePath]) -> TracePath:
    return paths[0] if len(paths) == 1 else TracePath((), paths)


def _sentence(connection: str, path: TracePath) -> str:
    sentence = f"{connection} {_VERDICT_IN_WORDS[path.verdict]}."
    return f"{sentence} {path.cause}." if path.cause else sentence


def _sections(path: TracePath, dns_notes: Sequence[str]) -> dict[str, list[Row]]:
    hops = path.numbered()
    return {
        "hops": [
            {"branch": n, "step": hop.step, "at": hop.where, "verdict": hop.verdict, "why": hop.why}
            for n, hop in hops
        ],
        "backends": [
            {
                "branch": number,
                "backend": end.title,
                "address": end.address,
                "protocol": traffic.protocol,
                "port": traffic.number,
                "verdict": verdict,
            }
            for number, (end, traffic), verdict in path.backends()
        ],
        "differences": _messages(hop.difference for _, hop in hops),
        "notes": _messages([*path.all_notes(), *dns_notes]),
    }


def _messages(texts: Iterable[str]) -> list[Row]:
    return [{"message": text} for text in dict.fromkeys(texts) if text]
