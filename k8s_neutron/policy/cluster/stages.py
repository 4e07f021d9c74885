"""Writes "the first rule that matches decides" as a sum of differences.

In one tier, a packet is accepted if an Accept rule matches it and no earlier Deny or Pass rule
does. It goes on to the next tier if a Pass rule matches it and no earlier Deny rule does, or if no
Deny rule matches it at all. That also lets on some accepted packets, which makes no difference.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from k8s_neutron.kube.cluster_policy import ACCEPT, DENY, PASS, ClusterPolicy, ClusterRule
from k8s_neutron.kube.network_policy import INGRESS
from k8s_neutron.policy.model import NamedPortNumbers, PortName, digest

UNMATCHED = "Unmatched"  # This stands in place of an action for what no Deny rule matches.

# The numbers of a selected pod's named ports. With None, any port may have any name.
OwnPorts = tuple[tuple[PortName, int], ...] | None


class Stage(NamedTuple):
    """What the last policy's rules with one action let through, despite the rules before them."""

    direction: str
    action: str
    policies: tuple[ClusterPolicy, ...]
    own_ports: OwnPorts = ()

    @property
    def identity(self) -> object:
        """Return what tells stages apart. An edit of a rule mostly leaves it as it is."""
        return self.direction, self.action, [each.uid for each in self.policies], self.own_ports

    def terms(self) -> Iterator[tuple[ClusterRule | None, tuple[ClusterRule, ...]]]:
        """Yield each rule that lets packets through, with the rules to subtract from it."""
        earlier: list[ClusterRule] = []
        for policy in self.policies:
            for rule in _rules(policy, self.direction):
                if rule.action == self.action and policy is self.policies[-1]:
                    yield rule, tuple(earlier)
                elif rule.action in _stoppers_of(self.action):
                    earlier.append(rule)
        if self.action == UNMATCHED:
            yield None, tuple(earlier)


Path = tuple[Stage, ...]  # What gets through every one of these.


def digest_of(paths: Sequence[Path]) -> str:
    return digest([[stage.identity for stage in path] for path in paths])


class Tier:
    """The policies of one tier that select a pod, in one direction and in their order."""

    def __init__(
        self, direction: str, policies: Sequence[ClusterPolicy], numbers: NamedPortNumbers | None
    ) -> None:
        self._direction = direction
        self._policies = policies
        self._numbers = numbers
        self._actions = [{rule.action for rule in _rules(each, direction)} for each in policies]
        self.denies = any(DENY in actions for actions in self._actions)

    def accepted(self) -> list[Path]:
        return [(self._stage(ACCEPT, place),) for place in self._places_of(ACCEPT)]

    def passed_on(self) -> list[Path]:
        """Return the ways to the next tier. Without a Deny rule, the one way has no stage."""
        if not self.denies:
            return [()]
        last_denial = self._places_of(DENY)[-1]
        passes = [place for place in self._places_of(PASS) if place <= last_denial]
        stages = [self._stage(PASS, place) for place in passes]
        return [(stage,) for stage in (*stages, self._stage(UNMATCHED, last_denial))]

    def _places_of(self, action: str) -> list[int]:
        return [place for place, actions in enumerate(self._actions) if action in actions]

    def _stage(self, action: str, place: int) -> Stage:
        stoppers = _stoppers_of(action)
        earlier = (self._policies[n] for n in range(place) if self._actions[n] & stoppers)
        policies = *earlier, self._policies[place]
        return Stage(self._direction, action, policies, self._own_ports(policies))

    def _own_ports(self, policies: Sequence[ClusterPolicy]) -> OwnPorts:
        names = named_ingress_ports(policies) if self._direction == INGRESS else set()
        if self._numbers is None:
            return None if names else ()
        return tuple(sorted(item for item in self._numbers.items() if item[0] in names))


def named_ingress_ports(policies: Sequence[ClusterPolicy]) -> set[PortName]:
    rules = (rule for policy in policies for rule in _rules(policy, INGRESS))
    return {(str(each.protocol), each.name) for rule in rules for each in rule.ports if each.name}


def _rules(policy: ClusterPolicy, direction: str) -> Iterator[ClusterRule]:
    return (rule for rule in policy.rules if rule.direction == direction)


def _stoppers_of(action: str) -> set[str]:
    return {DENY, PASS} if action == ACCEPT else {DENY}
