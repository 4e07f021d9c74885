"""L7 policies, as they are desired and as Octavia has them. This module does no I/O."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from k8s_neutron.cloud.neutron.client import is_enabled
from k8s_neutron.cloud.session import Json

TO_POOL, TO_PREFIX, REJECT = "REDIRECT_TO_POOL", "REDIRECT_PREFIX", "REJECT"
CERTIFICATE, MORE_CERTIFICATES = "default_tls_container_ref", "sni_container_refs"


class L7Rule(NamedTuple):
    """One condition of an L7 policy. The names of the fields are Octavia's."""

    type: str
    compare_type: str
    value: str
    invert: bool = False


@dataclass(frozen=True)
class L7PolicySpec:
    """A desired L7 policy, whose action applies to a request that meets all of its rules."""

    name: str
    rules: frozenset[L7Rule]
    action: str
    target: str = ""  # The name of a pool, or the start of a URL.


@dataclass(frozen=True)
class L7ListenerSpec:
    """A desired HTTP or HTTPS listener. The first policy that matches a request applies."""

    protocol: str
    number: int
    policies: tuple[L7PolicySpec, ...] = ()
    default_pool: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    # If so, an existing listener keeps its options, and a missing one is not created.
    are_options_unknown: bool = False


@dataclass(frozen=True)
class L7Policy:
    """An L7 policy with its rules, as Octavia has it."""

    id: str
    name: str
    listener_id: str
    position: int
    action: str
    target: str  # The id of a pool, or the start of a URL.
    rules: frozenset[L7Rule]  # Only the enabled rules.
    statuses: frozenset[str]  # The provisioning status of the policy and of each rule.
    is_enabled: bool
    version: object  # This changes with the policy and with any of its rules.

    @classmethod
    def parse(cls, raw: Json, raw_rules: Iterable[Json]) -> "L7Policy":
        raw_rules = list(raw_rules)
        rules = (
            L7Rule(rule["type"], rule["compare_type"], rule["value"], rule.get("invert", False))
            for rule in filter(is_enabled, raw_rules)
        )
        return cls(
            id=raw["id"],
            name=raw.get("name") or "",
            listener_id=raw["listener_id"],
            position=raw["position"],
            action=raw["action"],
            target=raw.get("redirect_pool_id") or raw.get("redirect_prefix") or "",
            rules=frozenset(rules),
            statuses=frozenset(child["provisioning_status"] for child in (raw, *raw_rules)),
            is_enabled=is_enabled(raw),
            version=version_of(raw),
        )


def version_of(raw: Json) -> object:
    """Return a value that changes with the policy's content, but not with its position."""
    rule_ids = sorted(rule["id"] for rule in raw["rules"])
    return {**raw, "rules": rule_ids, "operating_status": None, "position": None}
