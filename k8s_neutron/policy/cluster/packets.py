"""Sets of packets in one direction, by remote and port, with their intersection and difference."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from k8s_neutron.cloud.neutron.security_group_rules import Rule
from k8s_neutron.kube.cluster_policy import PROTOCOLS
from k8s_neutron.kube.network_policy import Ports
from k8s_neutron.policy.queries import PodCondition
from k8s_neutron.policy.ranges import EVERYWHERE, FAMILIES, Ranges

_LAST_PORT = 65535


class Packets(NamedTuple):
    """The packets at some ports whose remote address meets every other field."""

    ports: Ports = Ports()
    within: Ranges = EVERYWHERE
    pods: tuple[PodCondition, ...] = ()  # With any, the remote is a pod that meets them all.
    group: str | None = None  # The remote is a member of this security group.
    address_group: str | None = None  # Someone else's, whose addresses are not known.

    @property
    def is_any_remote(self) -> bool:
        return self._replace(ports=Ports()) == EVERYTHING

    def narrowed_to(self, other: "Packets") -> "Packets | None":
        """Return the packets that are also in the other set, which names no group."""
        ports, within = common_ports(self.ports, other.ports), self.within.shared_with(other.within)
        if ports is None or not within.spans:
            return None
        pods = tuple(dict.fromkeys((*self.pods, *other.pods)))
        return self._replace(ports=ports, within=within, pods=pods)


EVERYTHING = Packets()


def packets_of_rules(rules: Iterable[Rule]) -> list[Packets]:
    """Return what rules allow, with one item for all ranges that have the same ports."""
    ranges: dict[Packets, list[Ranges]] = {}
    for rule in sorted(rules, key=str):
        ports = Ports(rule.protocol, rule.first, rule.last)
        kind = Packets(ports, group=rule.group, address_group=rule.address_group)
        ranges.setdefault(kind, []).append(
            Ranges.of([rule.cidr]) if rule.cidr else FAMILIES[rule.version]
        )
    return [kind._replace(within=Ranges.union(parts)) for kind, parts in ranges.items()]


def common_ports(ports: Ports, other: Ports) -> Ports | None:
    if ports.protocol is None or other.protocol is None:
        return ports if other.protocol is None else other
    if ports.protocol != other.protocol:
        return None
    (first, last), (other_first, other_last) = _span(ports), _span(other)
    first, last = max(first, other_first), min(last, other_last)
    return Ports.between(ports.protocol, first, last) if first <= last else None


def split_ports(ports: Ports, denied: Sequence[Packets]) -> Iterator[tuple[Ports, list[Packets]]]:
    """Yield ranges of ports that make up these, each with the denials that concern it.

    The first is the whole with every denial, which keeps protocols such as GRE for the remotes
    that no denial names. The others are the parts that fewer denials concern.
    """
    concerned = [each for each in denied if common_ports(ports, each.ports)]
    yield ports, concerned
    if all(each.ports.protocol is None for each in concerned):
        return
    for protocol in [ports.protocol] if ports.protocol else [*PROTOCOLS, "icmp"]:
        for part, fewer in _parts(ports if ports.protocol else Ports(protocol), concerned):
            if len(fewer) < len(concerned):
                yield part, fewer


def _parts(ports: Ports, denied: Sequence[Packets]) -> Iterator[tuple[Ports, list[Packets]]]:
    spans = [(_span(both), each) for each in denied if (both := common_ports(ports, each.ports))]
    first, last = _span(ports)
    edges = {first, last + 1}.union(*({start, end + 1} for (start, end), _ in spans))

    def denials_at(edges: tuple[int, int]) -> list[Packets]:
        return [each for (start, end), each in spans if start <= edges[0] <= end]

    for denials, run in groupby(pairwise(sorted(edges)), key=denials_at):
        parts = list(run)
        yield Ports.between(str(ports.protocol), parts[0][0], parts[-1][1] - 1), denials


def _span(ports: Ports) -> tuple[int, int]:
    return ports.first or 1, ports.last or _LAST_PORT
