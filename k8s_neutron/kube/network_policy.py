"""A NetworkPolicy. One that cannot be read still isolates its pods, and allows nothing."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_network
from typing import NamedTuple

from k8s_neutron.kube import group_peers, policy_status
from k8s_neutron.kube.annotation_keys import POLICY_STATUS_KEY, PrefixedKeys, find_prefixed_keys
from k8s_neutron.kube.client import Json
from k8s_neutron.kube.events import ObjectReference
from k8s_neutron.kube.group_peers import GroupPeer
from k8s_neutron.kube.informer import Kind
from k8s_neutron.kube.selector import Selector
from k8s_neutron.runtime.reasons import Reason

INGRESS, EGRESS = "ingress", "egress"

_API = "networking.k8s.io/v1"
_EVERY_POD = Selector()
_PAIRS = "pairs of a peer and a port"
_SELECTORS = "peers with selectors or named ports"
_VALUES = "values in selectors"
_EXCEPTIONS = "exceptions in blocks"
_LIMITS = {_PAIRS: 2000, _SELECTORS: 100, _VALUES: 1000, _EXCEPTIONS: 200}
_LEADING_ZEROS = re.compile(r"(?<![\w:])0+(?=\d)")  # Kubernetes reads 010.0.0.0 as 10.0.0.0.
PEERS_FIELD = {INGRESS: "from", EGRESS: "to"}


class PodPeer(NamedTuple):
    """A peer that selects pods, in one namespace or in those that a selector matches."""

    namespace: str | None = None  # None stands for all that the next field matches.
    namespaces: Selector = Selector()
    pods: Selector = Selector()


class Block(NamedTuple):
    """An ipBlock: a range, without the ranges in its exceptions."""

    cidr: str
    exceptions: tuple[str, ...] = ()


ANYWHERE = Block("0.0.0.0/0"), Block("::/0")


class Ports(NamedTuple):
    """One item of ports: a range of numbers, a name, or all ports."""

    protocol: str | None = None  # In lower case. None is every protocol.
    first: int | None = None  # None is every port, unless there is a name.
    last: int | None = None
    name: str | None = None

    @classmethod
    def between(cls, protocol: str, first: int | None, last: int | None) -> "Ports":
        """Return the range in the form in which Neutron shows it."""
        return cls(protocol) if (first, last) == (1, 65535) else cls(protocol, first, last)

    def include(self, protocol: str, number: int) -> bool:
        first, last = self.first or 0, self.last or 65535
        return self.protocol in (None, protocol) and first <= number <= last


class Clause(NamedTuple):
    """An item of ingress or egress, with "anyone" and "any port" written out."""

    direction: str
    peers: tuple[PodPeer, ...]
    blocks: tuple[Block, ...]
    ports: tuple[Ports, ...]
    groups: tuple[str, ...] = ()  # Ids of security groups. Only an annotation's clause has any.


class Omission(NamedTuple):
    """The Event for an entry of a policy's annotations that has no effect."""

    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class NetworkPolicy:
    """A parsed NetworkPolicy. With an error, it has no clauses."""

    namespace: str
    name: str
    uid: str
    directions: frozenset[str]
    selector: Selector = _EVERY_POD
    clauses: tuple[Clause, ...] = ()
    error: str | None = None  # Why the policy cannot be read.
    created: str = ""
    group_peers: tuple[GroupPeer, ...] = ()  # They become clauses only if they are on offer.
    omission: Omission | None = None
    prefixed_keys: PrefixedKeys = ()
    version: str = ""

    @classmethod
    def parse(cls, raw: Json) -> "NetworkPolicy":
        metadata, spec = raw["metadata"], raw.get("spec") or {}
        directions = _directions(spec)
        policy = cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata["uid"],
            directions=directions,
            created=metadata.get("creationTimestamp") or "",
            prefixed_keys=find_prefixed_keys(metadata, except_annotation=POLICY_STATUS_KEY),
            version=policy_status.version_of(metadata),
        )
        items = [
            (direction, item or {})
            for direction in sorted(directions)
            for item in spec.get(direction) or ()
        ]
        try:
            # The selector is set first, so that a policy with a wrong rule isolates its own pods.
            policy = replace(policy, selector=Selector.parse(spec.get("podSelector")))
            _require_small(items, policy.selector)
            clauses = (_clause(policy.namespace, direction, item) for direction, item in items)
            policy = replace(policy, clauses=tuple(clauses))
        except (ValueError, KeyError) as error:
            return replace(policy, error=str(error)[:200])
        peers, fault = group_peers.parse(metadata.get("annotations") or {}, directions)
        omission = Omission(Reason.ANNOTATION_INVALID, fault) if fault else None
        return replace(policy, group_peers=peers, omission=omission)

    @property
    def without_offers(self) -> "NetworkPolicy":
        """The policy without all that may depend on the offers, for a comparison of two."""
        clauses = tuple(clause for clause in self.clauses if not clause.groups)
        return replace(self, clauses=clauses, omission=None)

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def age(self) -> tuple[str, str, str]:
        """Return a key that sorts the policies of a namespace from the oldest to the newest."""
        return self.created, self.name, self.uid

    @property
    def subject(self) -> ObjectReference:
        return ObjectReference("NetworkPolicy", self.name, self.uid, self.namespace, _API)


def _directions(spec: Json) -> frozenset[str]:
    default = [INGRESS, EGRESS] if spec.get(EGRESS) else [INGRESS]
    types = spec.get("policyTypes") or default
    return frozenset(policy_type.lower() for policy_type in types).intersection(PEERS_FIELD)


def _require_small(items: Sequence[tuple[str, Json]], selector: Selector) -> None:
    """Raise ValueError for a huge policy, since all others wait while one is compiled."""
    sizes: Counter[str] = Counter({_VALUES: selector.size})
    for direction, raw in items:
        peers, ports = raw.get(PEERS_FIELD[direction]) or (), raw.get("ports") or ()
        sizes[_PAIRS] += (len(peers) or 1) * (len(ports) or 1)
        named_ports = sum(isinstance(port.get("port"), str) for port in ports)
        names = named_ports if direction == EGRESS else 0
        sizes[_SELECTORS] += names
        for peer in peers:
            sizes[_EXCEPTIONS] += len((peer.get("ipBlock") or {}).get("except") or ())
            if not peer.get("ipBlock"):
                sizes[_SELECTORS] += names or 1
            for field in ("podSelector", "namespaceSelector"):
                sizes[_VALUES] += Selector.parse(peer.get(field)).size
    for what, most in _LIMITS.items():
        if sizes[what] > most:
            raise ValueError(f"it has over {most} {what}")


def _clause(namespace: str, direction: str, raw: Json) -> Clause:
    listed = raw.get(PEERS_FIELD[direction]) or ()
    blocks = tuple(parse_block(peer["ipBlock"]) for peer in listed if peer.get("ipBlock"))
    return Clause(
        direction,
        tuple(_pod_peer(namespace, peer) for peer in listed if not peer.get("ipBlock")),
        blocks if listed else ANYWHERE,
        tuple(map(_ports, raw.get("ports") or ())) or (Ports(),),
    )


def _pod_peer(namespace: str, raw: Json) -> PodPeer:
    pods = Selector.parse(raw.get("podSelector"))
    if raw.get("namespaceSelector") is not None:
        return PodPeer(None, Selector.parse(raw["namespaceSelector"]), pods)
    if raw.get("podSelector") is None:
        raise ValueError("a peer has no selector and no ipBlock")
    return PodPeer(namespace, Selector(), pods)


def parse_block(raw: Json) -> Block:
    texts = (_LEADING_ZEROS.sub("", text) for text in (raw["cidr"], *(raw.get("except") or ())))
    cidr, *exceptions = (str(ip_network(text, strict=False)) for text in texts)
    return Block(cidr, tuple(exceptions))


def _ports(raw: Json) -> Ports:
    protocol, port = (raw.get("protocol") or "TCP").lower(), raw.get("port")
    if isinstance(port, str):
        return Ports(protocol, name=port)
    return Ports.between(protocol, port, raw.get("endPort") or port)


POLICIES_BY_UID = Kind(
    f"/apis/{_API}/networkpolicies", NetworkPolicy.parse, lambda policy: policy.uid
)


def policies_in(namespace: str) -> Kind[NetworkPolicy]:
    return POLICIES_BY_UID.within(namespace)
