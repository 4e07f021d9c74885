"""The ends of a connection, its traffic, and the hops between the ends."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from k8s_neutron.cli.cloud_view import Resource
from k8s_neutron.cli.kinds import LoadBalanced
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod

PASSES, BLOCKED, PARTLY, UNKNOWN = "passes", "blocked", "partly", "unknown"
ICMP = "icmp"


@dataclass(frozen=True)
class End:
    """One end of a connection: an address, and what the cloud and the cluster have there."""

    title: str
    address: str
    port: Resource | None = None
    pod: Pod | None = None  # This is set only for the address of a pod's first interface.
    node: Node | None = None
    load_balancer: Resource | None = None
    front_of: LoadBalanced | None = None  # The object whose clients connect to this address.
    floating_ip: Resource | None = None

    @property
    def is_front(self) -> bool:
        """True if a load balancer has this address, or should have it."""
        return bool(self.load_balancer or self.front_of)


class Traffic(NamedTuple):
    """The protocol and the destination port of a connection."""

    protocol: str  # In lower case.
    number: int | None  # None for ICMP, which stands for a ping.

    def __str__(self) -> str:
        return f"{self.protocol} {self.number}" if self.number else self.protocol


class Hop(NamedTuple):
    """What one port, router or load balancer does with a connection."""

    step: str
    where: str
    verdict: str
    why: str
    difference: str = ""  # This says how the hop differs from what the cluster intends.
    cause: str = ""  # The summary quotes this short sentence, or else `why`.


@dataclass(frozen=True)
class TracePath:
    """A series of hops, after which a connection takes one of the branches, if there are any."""

    hops: Sequence[Hop]
    branches: Sequence["TracePath"] = ()

    @property
    def verdict(self) -> str:
        """The worst verdict of the hops, and of the branches taken together."""
        verdicts = {hop.verdict for hop in self.hops}
        if self.branches:
            verdicts.add(_verdict_of_alternatives(branch.verdict for branch in self.branches))
        for verdict in (BLOCKED, UNKNOWN, PARTLY):
            if verdict in verdicts:
                return verdict
        return PASSES

    def numbered(self, prefix: str = "") -> list[tuple[str, Hop]]:
        """Return each hop with its branch's number: none at first, and then 1, 1.1, 1.2, 2."""
        hops = [(prefix, hop) for hop in self.hops]
        for number, branch in enumerate(self.branches, 1):
            hops += branch.numbered(f"{prefix}.{number}".lstrip("."))
        return hops

    def deciding_hop(self) -> Hop | None:
        """Return the first hop that explains the verdict, or None if the connection passes."""
        wanted = UNKNOWN if self.verdict == UNKNOWN else BLOCKED
        return next((hop for _, hop in self.numbered() if hop.verdict == wanted), None)


def _verdict_of_alternatives(verdicts: Iterable[str]) -> str:
    distinct = set(verdicts)
    if len(distinct) == 1:
        return distinct.pop()
    return PARTLY if PARTLY in distinct or {PASSES, BLOCKED} <= distinct else UNKNOWN
