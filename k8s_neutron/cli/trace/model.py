"""A connection's ends, its packets, and what each hop does with them."""

from collections.abc import Iterable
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
    title: str
    address: str
    port: Resource | None = None  # With none of these, it lies outside the cloud.
    pod: Pod | None = None  # Only where the address is that of its first interface.
    node: Node | None = None
    load_balancer: Resource | None = None
    front_of: LoadBalanced | None = None
    floating_ip: Resource | None = None


class Traffic(NamedTuple):
    protocol: str  # In lower case.
    number: int | None  # None for ICMP, which is a ping.

    def __str__(self) -> str:
        return f"{self.protocol} {self.number}" if self.number else self.protocol


class Hop(NamedTuple):
    step: str
    where: str
    verdict: str
    why: str
    difference: str = ""  # From what the cluster intends.


def in_series(verdicts: Iterable[str]) -> str:
    found = set(verdicts)
    return next((each for each in (BLOCKED, UNKNOWN, PARTLY) if each in found), PASSES)


def side_by_side(verdicts: Iterable[str]) -> str:
    """Of ways among which each connection takes one."""
    found = set(verdicts) or {BLOCKED}
    if len(found) == 1:
        return found.pop()
    return PARTLY if PARTLY in found or {PASSES, BLOCKED} <= found else UNKNOWN
