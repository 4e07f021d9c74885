"""The ConfigMap in which the leader names the NetworkPolicies that are not fully in force.

docs/formats.md defines it.
"""

import contextlib
import json
from collections.abc import Mapping

from k8s_neutron.kube.client import Kube, find
from k8s_neutron.kube.cluster import CONFIG_MAPS, put_config_map

# Together these keep the entry under the 1 MiB that a ConfigMap may hold.
MOST_POLICIES, LONGEST_CAUSE = 1000, 600

_NAME, _ENTRY = "k8s-neutron-policies", "not-in-force.v1.json"


def read(kube: Kube) -> dict[str, str]:
    """Return the cause for each policy's UID."""
    data = (find(kube, f"{CONFIG_MAPS}/{_NAME}") or {}).get("data") or {}
    with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError, RecursionError):
        return {uid: str(cause) for uid, cause in json.loads(data[_ENTRY])["policies"].items()}
    return {}


def write(kube: Kube, causes: Mapping[str, str]) -> None:
    text = json.dumps({"version": 1, "policies": causes}) if causes else None
    put_config_map(kube, {"name": _NAME}, {_ENTRY: text})
