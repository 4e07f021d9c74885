"""The ConfigMap that records which namespace has used each offered floating IP.

An offered floating IP is the operator's, so it gets no mark or tag in Neutron. docs/formats.md
defines the ConfigMap.
"""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from k8s_neutron.kube.client import Kube, find
from k8s_neutron.kube.cluster import CONFIG_MAPS, put_config_map

_NAME = "k8s-neutron-floating-ips"
_KEY_PREFIX = "v1."
_NAMESPACE = re.compile(r"[a-z0-9-]{1,63}")


class FloatingIpClaim(NamedTuple):
    """The namespace that has used an address last, and whether for a Service or a Pod."""

    namespace: str
    kind: str


def read(kube: Kube) -> dict[str, FloatingIpClaim]:
    """Return the claims by address. An entry that cannot be read claims nothing."""
    data = (find(kube, f"{CONFIG_MAPS}/{_NAME}") or {}).get("data") or {}
    return {
        key.removeprefix(_KEY_PREFIX): claim
        for key, text in data.items()
        if key.startswith(_KEY_PREFIX) and (claim := _parse(text))
    }


def write(kube: Kube, changes: Mapping[str, FloatingIpClaim | None]) -> None:
    """Store the claims by address. None removes a claim, and those not named stay."""
    data = {
        _KEY_PREFIX + address: json.dumps({"version": 1, **claim._asdict()}) if claim else None
        for address, claim in changes.items()
    }
    put_config_map(kube, {"name": _NAME}, data)


def _parse(text: str) -> FloatingIpClaim | None:
    try:
        raw = json.loads(text)
        is_valid = _NAMESPACE.fullmatch(raw["namespace"])
        return FloatingIpClaim(raw["namespace"], str(raw["kind"])) if is_valid else None
    except (LookupError, TypeError, ValueError, RecursionError):
        return None
