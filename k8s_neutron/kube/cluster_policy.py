"""A ClusterNetworkPolicy. What cannot be honoured fails closed, as its API defines that."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from k8s_neutron.kube.client import Json
from k8s_neutron.kube.events import ObjectReference
from k8s_neutron.kube.informer import Kind
from k8s_neutron.kube.network_policy import (
    ANYWHERE,
    EGRESS,
    INGRESS,
    PEERS_FIELD,
    Block,
    PodPeer,
    Ports,
    parse_block,
)
from k8s_neutron.kube.selector import Selector

ADMIN, BASELINE = "Admin", "Baseline"
ACCEPT, DENY, PASS = "Accept", "Deny", "Pass"
PROTOCOLS = "tcp", "udp", "sctp"
API = "policy.networking.k8s.io/v1alpha2"

_MOST_SELECTORS, _MOST_PAIRS, _MOST_VALUES = 100, 2000, 1000
_RULE_FIELDS = {"name", "action", "protocols", *PEERS_FIELD.values()}


class ClusterRule(NamedTuple):
    """An item of ingress or egress. A named port is written out for each protocol."""

    direction: str
    action: str
    name: str  # Such as "ingress rule 2", or with the rule's own name.
    pods: tuple[PodPeer, ...] = ()
    nodes: tuple[Selector, ...] = ()
    networks: tuple[Block, ...] = ()
    ports: tuple[Ports, ...] = (Ports(),)


@dataclass(frozen=True, slots=True)
class ClusterPolicy:
    """A parsed ClusterNetworkPolicy. Its rules are those that are enforced."""

    name: str
    uid: str
    generation: int = 0
    tier: str = ADMIN
    priority: int = 0
    pods: PodPeer = field(default_factory=PodPeer)  # The field subject.
    rules: tuple[ClusterRule, ...] = ()
    not_honoured: tuple[str, ...] = ()  # A sentence for each part that fails closed.

    @classmethod
    def parse(cls, raw: Json) -> "ClusterPolicy":
        metadata, spec = raw["metadata"], raw.get("spec") or {}
        notes: list[str] = []
        rules = [
            rule
            for direction in (INGRESS, EGRESS)
            for number, item in enumerate(spec.get(direction) or (), 1)
            for rule in _rule(direction, number, item, notes)
        ]
        try:
            pods = _pod_peer(spec["subject"])
        except (ValueError, KeyError) as error:
            pods, rules = PodPeer(), [rule for rule in rules if rule.action == DENY]
            notes.append(f"The subject cannot be read ({error}), so all pods get the Deny rules.")
        if excess := _excess(rules):
            rules = list({rule.direction: rule for rule in _failed_closed(*rules)}.values())
            notes.append(
                f"The policy has over {excess}, so it accepts nothing, and denies everything in "
                "each direction that has a Deny or a Pass rule. Split the policy."
            )
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            generation=metadata.get("generation") or 0,
            tier=BASELINE if spec.get("tier") == BASELINE else ADMIN,
            priority=spec.get("priority") or 0,
            pods=pods,
            rules=tuple(rules),
            not_honoured=tuple(notes),
        )

    @property
    def precedence(self) -> tuple[str, int, str]:
        """Return a key that sorts policies in the order of evaluation. The name breaks a tie."""
        return self.tier, self.priority, self.name

    @property
    def path(self) -> str:
        return f"{CLUSTER_POLICIES_BY_UID.path}/{self.name}"

    @property
    def subject(self) -> ObjectReference:
        return ObjectReference("ClusterNetworkPolicy", self.name, self.uid, None, API)


def _rule(direction: str, number: int, raw: Json, notes: list[str]) -> Iterator[ClusterRule]:
    """Yield the rule as it is enforced, if at all, and note what is not honoured."""
    name = f"{direction} rule {number}" + (f" ({raw['name']})" if raw.get("name") else "")
    rule = ClusterRule(direction, raw.get("action", DENY), name)
    try:
        if unknown := sorted(raw.keys() - _RULE_FIELDS):
            raise ValueError(f"the unknown field {unknown[0]}")
        if rule.action not in (ACCEPT, DENY, PASS):
            raise ValueError(f"the unknown action {rule.action}")
        ports = tuple(ports for item in raw.get("protocols") or () for ports in _ports(item))
        rule = rule._replace(ports=tuple(dict.fromkeys(ports)) or rule.ports)
        for peer in raw[PEERS_FIELD[direction]]:
            if "domainNames" in peer and rule.action == ACCEPT:
                notes.append(f"The domainNames of {name} match nothing. Write networks instead.")
            else:
                rule = _with_peer(rule, peer)
        if (rule.nodes or rule.networks) and any(each.name for each in rule.ports):
            raise ValueError("a named port of nodes or networks")
    except (ValueError, KeyError) as error:
        effect = "matches nothing" if rule.action == ACCEPT else "denies everything"
        notes.append(f"The {name} {effect}, since k8s-neutron cannot honour this: {error}.")
        yield from _failed_closed(rule)
    else:
        yield rule


def _failed_closed(*rules: ClusterRule) -> Iterator[ClusterRule]:
    for rule in rules:
        if rule.action != ACCEPT:
            yield ClusterRule(rule.direction, DENY, rule.name, networks=ANYWHERE)


def _with_peer(rule: ClusterRule, raw: Json) -> ClusterRule:
    if rule.direction == EGRESS and raw.keys() == {"nodes"}:
        return rule._replace(nodes=(*rule.nodes, Selector.parse(raw["nodes"])))
    if rule.direction == EGRESS and raw.keys() == {"networks"}:
        blocks = (parse_block({"cidr": cidr}) for cidr in raw["networks"])
        return rule._replace(networks=(*rule.networks, *blocks))
    return rule._replace(pods=(*rule.pods, _pod_peer(raw)))


def _pod_peer(raw: Json) -> PodPeer:
    if raw.keys() == {"namespaces"}:
        return PodPeer(None, Selector.parse(raw["namespaces"]))
    if raw.keys() == {"pods"}:
        namespaces, pods = map(raw["pods"].get, ("namespaceSelector", "podSelector"))
        return PodPeer(None, Selector.parse(namespaces), Selector.parse(pods))
    raise ValueError(f"a peer with {' and '.join(raw) or 'no known field'}")


def _ports(raw: Json) -> Iterator[Ports]:
    if raw.keys() == {"destinationNamedPort"}:
        yield from (Ports(protocol, name=raw["destinationNamedPort"]) for protocol in PROTOCOLS)
        return
    protocol = next(iter(raw), "")
    if len(raw) != 1 or protocol not in PROTOCOLS or raw[protocol].keys() - {"destinationPort"}:
        raise ValueError(f"a protocol with {' and '.join(raw) or 'no known field'}")
    port = raw[protocol].get("destinationPort")
    if port is None:
        yield Ports(protocol)
    elif "number" in port:
        yield Ports.between(protocol, port["number"], port["number"])
    else:
        yield Ports.between(protocol, port["range"]["start"], port["range"]["end"])


def _excess(rules: list[ClusterRule]) -> str | None:
    """Name the limit that the rules are past, since all other work waits while they compile."""
    selectors = [
        each for rule in rules for peer in rule.pods for each in (peer.namespaces, peer.pods)
    ]
    sizes = (
        (sum(len(rule.pods) for rule in rules), _MOST_SELECTORS, "peers that select pods"),
        (
            sum((len(rule.pods) + 1) * len(rule.ports) for rule in rules),
            _MOST_PAIRS,
            "pairs of a peer and a port",
        ),
        (sum(selector.size for selector in selectors), _MOST_VALUES, "values in selectors"),
    )
    return next((f"{most} {what}" for size, most, what in sizes if size > most), None)


CLUSTER_POLICIES_BY_UID = Kind(
    f"/apis/{API}/clusternetworkpolicies", ClusterPolicy.parse, lambda policy: policy.uid
)
