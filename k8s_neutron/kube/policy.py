"""A NetworkPolicy. One that cannot be read still isolates its pods, and allows nothing."""

from dataclasses import dataclass, replace
from ipaddress import ip_network
from typing import NamedTuple

from k8s_neutron.kube.cache import Kind
from k8s_neutron.kube.client import Json
from k8s_neutron.kube.events import Subject
from k8s_neutron.kube.selector import Selector

INGRESS, EGRESS = "ingress", "egress"
MOST_ENTRIES = 2000

_API = "networking.k8s.io/v1"
_EVERY_POD = Selector()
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


class Clause(NamedTuple):
    """An item of ingress or egress, with "anyone" and "any port" written out."""

    direction: str
    peers: tuple[PodPeer, ...]
    blocks: tuple[Block, ...]
    ports: tuple[Ports, ...]


@dataclass(frozen=True, slots=True)
class Policy:
    namespace: str
    name: str
    uid: str
    directions: frozenset[str]
    selector: Selector = _EVERY_POD
    clauses: tuple[Clause, ...] = ()
    flaw: str | None = None

    @classmethod
    def parse(cls, raw: Json) -> "Policy":
        metadata, spec = raw["metadata"], raw.get("spec") or {}
        types = spec.get("policyTypes") or [INGRESS, *([EGRESS] if spec.get(EGRESS) else [])]
        directions = frozenset(each.lower() for each in types).intersection(_PEERS)
        policy = cls(metadata["namespace"], metadata["name"], metadata["uid"], directions)
        items = [(way, each or {}) for way in sorted(directions) for each in spec.get(way) or ()]
        try:
            policy = replace(policy, selector=Selector.parse(spec.get("podSelector")))
            if sum(_entries(*each) for each in items) > MOST_ENTRIES:
                raise ValueError(f"its peers times its ports are over {MOST_ENTRIES}")
            return replace(policy, clauses=tuple(_clause(policy.namespace, *e) for e in items))
        except (ValueError, KeyError) as flaw:
            return replace(policy, flaw=str(flaw)[:200])

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def subject(self) -> Subject:
        return Subject("NetworkPolicy", self.name, self.uid, self.namespace, _API)


def _entries(direction: str, raw: Json) -> int:
    peers = raw.get(_PEERS[direction]) or [{}]
    exceptions = sum(len((each.get("ipBlock") or {}).get("except") or ()) for each in peers)
    return (len(peers) + exceptions) * len(raw.get("ports") or [{}])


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
    cidr, *exceptions = (
        str(ip_network(each, strict=False)) for each in (raw["cidr"], *(raw.get("except") or ()))
    )
    return Block(cidr, tuple(exceptions))


def _ports(raw: Json) -> Ports:
    protocol, port = (raw.get("protocol") or "TCP").lower(), raw.get("port")
    if isinstance(port, str):
        return Ports(protocol, name=port)
    last = raw.get("endPort") or port
    return Ports(protocol) if (port, last) == (1, 65535) else Ports(protocol, port, last)


POLICIES_BY_UID = Kind(f"/apis/{_API}/networkpolicies", Policy.parse, lambda each: each.uid)


def policies_in(namespace: str) -> Kind[Policy]:
    return replace(POLICIES_BY_UID, path=f"/apis/{_API}/namespaces/{namespace}/networkpolicies")
