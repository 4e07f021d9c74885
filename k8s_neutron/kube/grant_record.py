"""The ConfigMap with the version of each grant that is in force. See docs/formats.md.

It lets the last good version outlive a bad edit and a restart, and tells commands what is on offer.
"""

import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from ipaddress import IPv4Network

from k8s_neutron.kube.client import Json, Kube, find
from k8s_neutron.kube.cluster import CONFIG_MAPS, put_config_map
from k8s_neutron.kube.grant import GrantSpec, InvalidGrant

LOG = logging.getLogger(__name__)

NAME = "k8s-neutron-grants"
MOST_BYTES = 512 * 1024  # Of all specs. The rest of a ConfigMap's 1 MiB is for withdrawn offers.

_ENTRY = "v1.json"


@dataclass(frozen=True)
class CloudNames:
    """The things in the cloud that some grants name, whichever namespaces those are for."""

    subnets: frozenset[str] = frozenset()
    extra_subnets: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    floating_ips: frozenset[IPv4Network] = frozenset()

    @classmethod
    def of(cls, grants: Iterable[GrantSpec]) -> "CloudNames":
        grants = list(grants)
        return cls(
            frozenset(name for grant in grants for name in grant.subnets),
            frozenset(name for grant in grants for name in grant.extra_subnets),
            frozenset(name for grant in grants for name in (*grant.groups, *grant.floating_groups)),
            frozenset(addresses for grant in grants for addresses in grant.floating_ips),
        )

    def __or__(self, other: "CloudNames") -> "CloudNames":
        return CloudNames(*(ours | vars(other)[name] for name, ours in vars(self).items()))

    def __sub__(self, other: "CloudNames") -> "CloudNames":
        return CloudNames(*(ours - vars(other)[name] for name, ours in vars(self).items()))

    def __bool__(self) -> bool:
        return any(vars(self).values())


@dataclass(frozen=True)
class GrantRecord:
    """The grants in force, and what earlier ones have left behind."""

    grants: Mapping[str, GrantSpec] = field(default_factory=dict)
    # No grant offers these any more, but something may still use them.
    withdrawn: CloudNames = field(default_factory=CloudNames)
    # The network of each subnet that the controller has connected to the router, by subnet id.
    connected: Mapping[str, str] = field(default_factory=dict)

    @property
    def names(self) -> CloudNames:
        return CloudNames.of(self.grants.values()) | self.withdrawn

    def selecting(self, namespace: str, labels: Mapping[str, str] | None) -> tuple[GrantSpec, ...]:
        """Return the grants for the namespace, in the order of their names."""
        found = (grant for grant in self.grants.values() if grant.selects(namespace, labels))
        return tuple(sorted(found, key=lambda grant: grant.name))


def read(kube: Kube) -> GrantRecord | None:
    """Return the record, or None if the cluster has never had a grant."""
    text = ((find(kube, f"{CONFIG_MAPS}/{NAME}") or {}).get("data") or {}).get(_ENTRY)
    if text is None:
        return None
    try:
        return _parse(json.loads(text))
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError, InvalidGrant):
        LOG.warning("The ConfigMap %s cannot be read, so each grant counts as new", NAME)
        return GrantRecord()


def write(kube: Kube, record: GrantRecord) -> None:
    document = {
        "version": 1,
        "grants": {name: grant.spec for name, grant in record.grants.items()},
        "withdrawn": {key: sorted(map(str, each)) for key, each in vars(record.withdrawn).items()},
        "connected": record.connected,
    }
    put_config_map(kube, {"name": NAME}, {_ENTRY: _encode(document)})


def size_of(grants: Iterable[GrantSpec]) -> int:
    return len(_encode({grant.name: grant.spec for grant in grants}))


def _encode(document: Json) -> str:
    return json.dumps(document, separators=(",", ":"), sort_keys=True)


def _parse(raw: Json) -> GrantRecord:
    names = {each.name: frozenset(raw["withdrawn"][each.name]) for each in fields(CloudNames)}
    names["floating_ips"] = frozenset(map(IPv4Network, names["floating_ips"]))
    grants = {name: GrantSpec.parse(name, spec) for name, spec in raw["grants"].items()}
    return GrantRecord(grants, CloudNames(**names), dict(raw["connected"]))
