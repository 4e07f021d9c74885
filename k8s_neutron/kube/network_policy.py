"""A NetworkPolicy. One that cannot be read still isolates its pods, and allows nothing."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_network
from typing import NamedTuple

from k8s_neutron.kube.client import Json
from k8s_neutron.kube.events import ObjectReference
from k8s_neutron.kube.informer import Kind
from k8s_neutron.kube.selector import Selector

INGRESS, EGRESS = "ingress", "egress"

_API = "networking.k8s.io/v1"
_EVERY_POD = Selector()
_LIMITS = {
    (_PAIRS := "pairs of a peer and a port"): 2000,
    (_SELECTORS := "peers with selectors or named ports"): 100,
    (_VALUES := "values in selectors"): 1000,
    (_EXCEPTIONS := "exceptions in blocks"): 200,
}
_LEADING_ZEROS = re.compile(r"(?<![\w:])0+(?=\d)")  # Kubernetes reads 010.0.0.0 as 10.0.0.0.
_PEERS = {INGRESS: "from", EGRESS: "to"}


class PodPeer(NamedTuple):
    namespace: str | None = None  # If None, each that the next field matches.
    namespaces: Selector = Selector()
    pods: Selector = Selector()


class Block(NamedTuple):
    cidr: str
    exceptions: tuple[str, ...] = ()


class Ports(NamedTuple):
    protocol: str | None = None  # In lower case. None is every protocol.
    first: int | None = None  # None is every port, unless there is a name.
    last: int | None = None
    name: str | None = None

    def include(self, protocol: str, number: int) -> bool:
        return self.protocol in (None, protocol) and (self.first or 0) <= number <= (
            self.last or 65535
        )


class Clause(NamedTuple):
    """An item of ingress or egress, with "anyone" and "any port" written out."""

    direction: str
    peers: tuple[PodPeer, ...]
    blocks: tuple[Block, ...]
    ports: tuple[Ports, ...]


@dataclass(frozen=True, slots=True)
class NetworkPolicy:
    namespace: str
    name: str
    uid: str
    directions: frozenset[str]
    selector: Selector = _EVERY_POD
    clauses: tuple[Clause, ...] = ()
    error: str | None = None
    created: str = ""

    @classmethod
    def parse(cls, raw: Json) -> "NetworkPolicy":
        metadata, spec = raw["metadata"], raw.get("spec") or {}
        types = spec.get("policyTypes") or [INGRESS, *([EGRESS] if spec.get(EGRESS) else [])]
        directions = frozenset(each.lower() for each in types).intersection(_PEERS)
        policy = cls(metadata["namespace"], metadata["name"], metadata["uid"], directions)
        policy = replace(policy, created=metadata.get("creationTimestamp") or "")
        items = [(way, each or {}) for way in sorted(directions) for each in spec.get(way) or ()]
        try:
            policy = replace(policy, selector=Selector.parse(spec.get("podSelector")))
            _require_small(items, policy.selector)
            return replace(policy, clauses=tuple(_clause(policy.namespace, *e) for e in items))
        except (ValueError, KeyError) as flaw:
            return replace(policy, error=str(flaw)[:200])

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def age(self) -> tuple[str, str, str]:
        """A key that sorts the policies of a namespace from the oldest to the newest."""
        return self.created, self.name, self.uid

    @property
    def subject(self) -> ObjectReference:
        return ObjectReference("NetworkPolicy", self.name, self.uid, self.namespace, _API)


def _require_small(items: Sequence[tuple[str, Json]], selector: Selector) -> None:
    """One policy is compiled while all others wait."""
    sizes: Counter[str] = Counter({_VALUES: selector.size})
    for direction, raw in items:
        peers, ports = raw.get(_PEERS[direction]) or (), raw.get("ports") or ()
        sizes[_PAIRS] += (len(peers) or 1) * (len(ports) or 1)
        names = sum(isinstance(each.get("port"), str) for each in ports) * (direction == EGRESS)
        sizes[_SELECTORS] += names
        for peer in peers:
            sizes[_EXCEPTIONS] += len((peer.get("ipBlock") or {}).get("except") or ())
            sizes[_SELECTORS] += 0 if peer.get("ipBlock") else names or 1
            for field in ("podSelector", "namespaceSelector"):
                sizes[_VALUES] += Selector.parse(peer.get(field)).size
    for what, most in _LIMITS.items():
        if sizes[what] > most:
            raise ValueError(f"it has over {most} {what}")


def _clause(namespace: str, direction: str, raw: Json) -> Clause:
    listed = raw.get(_PEERS[direction]) or ()
    blocks = tuple(_block(each["ipBlock"]) for each in listed if each.get("ipBlock"))
    return Clause(
        direction,
        tuple(_pod_peer(namespace, each) for each in listed if not each.get("ipBlock")),
        blocks if listed else (Block("0.0.0.0/0"), Block("::/0")),
        tuple(map(_ports, raw.get("ports") or ())) or (Ports(),),
    )


def _pod_peer(namespace: str, raw: Json) -> PodPeer:
    pods = Selector.parse(raw.get("podSelector"))
    if raw.get("namespaceSelector") is not None:
        return PodPeer(None, Selector.parse(raw["namespaceSelector"]), pods)
    if raw.get("podSelector") is None:
        raise ValueError("a peer has no selector and no ipBlock")
    return PodPeer(namespace, Selector(), pods)


def _block(raw: Json) -> Block:
    texts = (_LEADING_ZEROS.sub("", each) for each in (raw["cidr"], *(raw.get("except") or ())))
    cidr, *exceptions = (str(ip_network(each, strict=False)) for each in texts)
    return Block(cidr, tuple(exceptions))


def _ports(raw: Json) -> Ports:
    protocol, port = (raw.get("protocol") or "TCP").lower(), raw.get("port")
    if isinstance(port, str):
        return Ports(protocol, name=port)
    last = raw.get("endPort") or port
    return Ports(protocol) if (port, last) == (1, 65535) else Ports(protocol, port, last)


POLICIES_BY_UID = Kind(f"/apis/{_API}/networkpolicies", NetworkPolicy.parse, lambda each: each.uid)


def policies_in(namespace: str) -> Kind[NetworkPolicy]:
    return replace(POLICIES_BY_UID, path=f"/apis/{_API}/namespaces/{namespace}/networkpolicies")
