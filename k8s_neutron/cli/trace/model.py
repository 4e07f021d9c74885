"""The ends of a connection, its traffic, and the hops between the ends."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from k8s_neutron.cli.cloud_view import Resource
from k8s_neutron.cli.kinds import LoadBalanced
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.service import ServicePort

PASSES, BLOCKED, PARTLY, UNKNOWN = "passes", "blocked", "partly", "unknown"
ALLOWED = "allowed"  # Kubernetes' objects let it pass, and the cloud cannot be read.
ICMP = "icmp"
AMPHORA = "an amphora"  # The title of the end that stands in for one.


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
    hidden: str = (
        ""  # What would tell more of this end, and may not be read. It may lack an address.
    )
    namespace: str = ""  # This is set for a pod that is hidden.

    @property
    def where(self) -> str:
        return self.title if self.address in ("", self.title) else f"{self.title} ({self.address})"

    @property
    def is_front(self) -> bool:
        """True if a load balancer has this address, or should have it."""
        return bool(self.load_balancer or self.front_of)


class Traffic(NamedTuple):
    """The protocol and the destination port of a connection."""

    protocol: str  # In lower case.
    number: int | None  # None for ICMP, which stands for a ping.

    @classmethod
    def to(cls, port: ServicePort) -> "Traffic":
        return cls(port.protocol.lower(), port.number)

    def __str__(self) -> str:
        return f"{self.protocol} {self.number}" if self.number else self.protocol


class Hop(NamedTuple):
    """What one Service table, port, router or load balancer does with a connection."""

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
    backend: tuple[End, Traffic] | None = None  # This is set for a branch to one backend.
    notes: Sequence[str] = ()  # These sentences name a likely mistake that no hop shows.

    @property
    def verdict(self) -> str:
        """The worst verdict of the hops, and of the branches taken together."""
        verdicts = {hop.verdict for hop in self.hops}
        if self.branches:
            verdicts.add(_verdict_of_alternatives(branch.verdict for branch in self.branches))
        for verdict in (BLOCKED, UNKNOWN, PARTLY, ALLOWED):
            if verdict in verdicts:
                return verdict
        return PASSES

    @property
    def cause(self) -> str:
        """What the first hop says that explains the verdict. It is empty if all hops pass."""
        wanted = UNKNOWN if self.verdict == UNKNOWN else BLOCKED
        hops = [hop for _, hop in self.numbered() if hop.verdict == wanted]
        if wanted == UNKNOWN:  # A likely cause says more than a mere lack of knowledge.
            hops.sort(key=lambda hop: not hop.cause)
        return next((hop.cause or hop.why for hop in hops), "")

    def numbered(self) -> list[tuple[str, Hop]]:
        """Return each hop with its branch's number: none at first, and then 1, 1.1, 1.2, 2."""
        return [(number, hop) for number, _, path in self._descend() for hop in path.hops]

    def backends(self) -> list[tuple[str, tuple[End, Traffic], str]]:
        """Return each backend with its branch's number, and the verdict of the whole way to it."""
        return [
            (number, path.backend, TracePath(before, [path]).verdict)
            for number, before, path in self._descend()
            if path.backend
        ]

    def all_notes(self) -> list[str]:
        return [note for _, _, path in self._descend() for note in path.notes]

    def _descend(
        self, number: str = "", before: Sequence[Hop] = ()
    ) -> Iterator[tuple[str, Sequence[Hop], "TracePath"]]:
        """Yield this path and all below it, each with its number and the hops that lead to it."""
        yield number, before, self
        for index, branch in enumerate(self.branches, 1):
            yield from branch._descend(f"{number}.{index}".lstrip("."), [*before, *self.hops])


def _verdict_of_alternatives(verdicts: Iterable[str]) -> str:
    distinct = set(verdicts)
    if ALLOWED in distinct:
        distinct.discard(PASSES)
    if len(distinct) == 1:
        return distinct.pop()
    is_split = BLOCKED in distinct and not distinct.isdisjoint((PASSES, ALLOWED))
    return PARTLY if PARTLY in distinct or is_split else UNKNOWN
