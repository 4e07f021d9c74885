"""The ConfigMap that carries a halt of garbage collection to the next leader.

The command k8s-neutron gc writes the operator's consent into it. docs/formats.md defines it.
"""

import contextlib
import json
from collections.abc import Iterable
from typing import NamedTuple

from k8s_neutron.kube.client import Kube, find
from k8s_neutron.kube.cluster import CONFIG_MAPS, put_config_map

HELD, CONSENTED = "held.v1.json", "consented.v1.json"

_NAME = "k8s-neutron-gc"


class HaltState(NamedTuple):
    """The owners whose resources are held, and those whose deletion the operator has allowed."""

    held: frozenset[str] = frozenset()
    consented: frozenset[str] = frozenset()


def read(kube: Kube) -> HaltState:
    data = (find(kube, f"{CONFIG_MAPS}/{_NAME}") or {}).get("data") or {}
    return HaltState(_parse_owners(data.get(HELD, "")), _parse_owners(data.get(CONSENTED, "")))


def write(kube: Kube, entry: str, owners: Iterable[str]) -> None:
    """Replace the owners in one entry, which is HELD or CONSENTED."""
    listed = sorted(owners)
    text = json.dumps({"version": 1, "owners": listed}) if listed else None
    put_config_map(kube, {"name": _NAME}, {entry: text})


def _parse_owners(text: str) -> frozenset[str]:
    with contextlib.suppress(LookupError, TypeError, ValueError, RecursionError):
        return frozenset(map(str, json.loads(text)["owners"]))
    return frozenset()
