"""The ConfigMap that carries a halt of collection to the next leader, and gc's consent.

docs/formats.md defines it.
"""

import contextlib
import json
from collections.abc import Iterable
from typing import NamedTuple

from k8s_neutron.kube.client import Kube, find
from k8s_neutron.kube.cluster import CONFIG_MAPS, put_config_map

HELD, CONSENTED = "held.v1.json", "consented.v1.json"

_NAME = "k8s-neutron-gc"


class Verdicts(NamedTuple):
    held: frozenset[str] = frozenset()
    consented: frozenset[str] = frozenset()


def read(kube: Kube) -> Verdicts:
    data = (find(kube, f"{CONFIG_MAPS}/{_NAME}") or {}).get("data") or {}
    return Verdicts(_owners(data.get(HELD, "")), _owners(data.get(CONSENTED, "")))


def write(kube: Kube, entry: str, owners: Iterable[str]) -> None:
    """In place of the earlier ones."""
    listed = sorted(owners)
    text = json.dumps({"version": 1, "owners": listed}) if listed else None
    put_config_map(kube, {"name": _NAME}, {entry: text})


def _owners(text: str) -> frozenset[str]:
    with contextlib.suppress(LookupError, TypeError, ValueError, RecursionError):
        return frozenset(map(str, json.loads(text)["owners"]))
    return frozenset()
