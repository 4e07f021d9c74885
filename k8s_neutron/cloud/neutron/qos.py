"""QoS policies that limit bandwidth. All ports with the same limits share one."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from k8s_neutron.cloud.cache import ResourceCache
from k8s_neutron.cloud.mark import OwnedResources, age
from k8s_neutron.cloud.session import CloudError, Json

LOG = logging.getLogger(__name__)

KIND = "qos/policy"
MOST_KBPS = 2**31 - 1
_PURPOSE = "bandwidth"
_RULE, _RULE_TYPE = "bandwidth_limit_rule", "bandwidth_limit"
_BURST = 0.8  # The burst is this share of a second's traffic, as Neutron advises for TCP.


class Rates(NamedTuple):
    """A port's bandwidth limits in kbit/s, where 0 means no limit."""

    ingress: int = 0
    egress: int = 0

    @property
    def owner(self) -> str:
        """The owner in the mark of the policy with these limits."""
        return f"{self.ingress}/{self.egress}"

    @property
    def rules(self) -> set["Limit"]:
        limited = ((direction, kbps) for direction, kbps in self._asdict().items() if kbps)
        return {Limit(direction, kbps, max(int(kbps * _BURST), 1)) for direction, kbps in limited}


class Limit(NamedTuple):
    """A bandwidth limit rule. The names of the fields are Neutron's."""

    direction: str
    max_kbps: int
    max_burst_kbps: int


@dataclass(frozen=True)
class QosPolicy:
    """A QoS policy that has this cluster's mark."""

    id: str
    name: str
    owner: str
    rules: dict[Limit, str]  # With their ids.
    tags: frozenset[str]


class QosPolicies(ResourceCache[QosPolicy]):
    """The QoS policies, cached by their rates. Calls for one owner must not overlap."""

    def __init__(self, owned: OwnedResources) -> None:
        super().__init__()
        self._owned = owned
        self._neutron = owned.neutron

    def resync(self) -> None:
        self._resync(self._list)

    def is_cached(self, policy_id: str | None) -> bool:
        return policy_id is not None and any(policy.id == policy_id for policy in self.all())

    def is_ours(self, policy_id: str) -> bool:
        """Return True if the policy has our mark. Neutron is asked unless the policy is cached."""
        if self.is_cached(policy_id):
            return True
        found = self._neutron.search(KIND, id=policy_id)
        return any(raw["id"] == policy_id and self._owned.owner_of(raw, _PURPOSE) for raw in found)

    def ensure(self, rates: Rates) -> str:
        """Return the id of a policy with just these limits, after creating or repairing it."""
        cached = self.cached(rates.owner)
        if cached and cached[0].rules.keys() == rates.rules:
            return cached[0].id
        self._store(rates.owner, cached)  # A create may succeed, and its answer be lost.
        found = self._fetch(rates.owner)
        policy = found[0] if found else self._create(rates)
        for limit in policy.rules.keys() - rates.rules:
            self._neutron.delete_child(KIND, policy.id, _RULE, policy.rules[limit])
        for limit in sorted(rates.rules - policy.rules.keys()):
            self._neutron.create_child(KIND, policy.id, _RULE, **limit._asdict())
        # Tagging needs a right of its own, and its path lacks the prefix qos/.
        with contextlib.suppress(CloudError):
            self._owned.ensure_tags("policy", policy.id, policy.tags)
        self._fetch(rates.owner)
        return policy.id

    def delete_unless_used(self, policy: QosPolicy) -> None:
        try:
            self._neutron.delete_if_exists(KIND, policy.id)
        except CloudError as error:
            if error.status != 409:
                raise
            return
        LOG.info("Deleted the QoS policy %s", policy.name)
        others = tuple(other for other in self.cached(policy.owner) if other.id != policy.id)
        self._store(policy.owner, others or None)

    def _list(self) -> Iterator[tuple[str, QosPolicy]]:
        try:
            raws = self._neutron.list_project(KIND)
        except CloudError as error:
            # The cloud may lack QoS or forbid it, but not while the cache has policies.
            if error.status not in (403, 404) or self.owners():
                raise
            return
        for raw in sorted(raws, key=age):
            if owner := self._owned.owner_of(raw, _PURPOSE):
                yield owner, _parse(raw, owner)

    def _fetch(self, owner: str) -> tuple[QosPolicy, ...]:
        found = tuple(_parse(raw, owner) for raw in self._owned.fetch(KIND, _PURPOSE, owner))
        self._store(owner, found)
        return found

    def _create(self, rates: Rates) -> QosPolicy:
        name = f"k8s-neutron-kbps-in-{rates.ingress or 'any'}-out-{rates.egress or 'any'}"
        raw = self._owned.create(KIND, _PURPOSE, rates.owner, name=name)
        LOG.info("Created the QoS policy %s (%s)", name, raw["id"])
        policy = _parse(raw, rates.owner)
        self._store(rates.owner, (policy,))
        return policy


def _parse(raw: Json, owner: str) -> QosPolicy:
    limits = (rule for rule in raw.get("rules") or () if rule["type"] == _RULE_TYPE)
    rules = {Limit(*(rule[field] for field in Limit._fields)): rule["id"] for rule in limits}
    return QosPolicy(raw["id"], raw["name"], owner, rules, frozenset(raw.get("tags") or ()))
