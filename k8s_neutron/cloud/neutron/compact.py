"""Makes Neutron's JSON take less memory, for listings of many thousands of resources."""

import json
from functools import lru_cache
from typing import Any

from k8s_neutron.cloud.session import Json
from k8s_neutron.runtime.sharing import shared

_UNIQUE = frozenset("id name description device_id mac_address ip_address".split())


def compact(raw: Json, cidrs: dict[str, str]) -> Json:
    """Return an equal resource that shares its repeated values, which nobody may change.

    A pod is in many address groups. Those of one listing share their CIDRs through cidrs.
    """
    copy: Json = vars(_class_for(*raw)())
    for field, value in raw.items():
        if field == "addresses":
            copy[field] = [cidrs.setdefault(cidr, cidr) for cidr in value]
        else:
            copy[field] = value if field in _UNIQUE else _compact(value)
    return copy


@lru_cache(maxsize=64)
def _class_for(*fields: str) -> type:
    """The dicts of one class's instances share their keys, and take a third of the memory."""
    return type("Fields", (), {})


def _compact(value: Any) -> Any:
    if isinstance(value, str):
        return shared(value)
    if isinstance(value, list):
        if all(isinstance(item, str) for item in value):
            return _list_of(*map(shared, value))
        return [compact(item, {}) if isinstance(item, dict) else item for item in value]
    if isinstance(value, dict):
        return _dict_of(json.dumps(value))  # Nearly all ports have the same binding:vif_details.
    return value


@lru_cache(maxsize=2**14)
def _list_of(*items: str) -> list[str]:
    return list(items)


@lru_cache(maxsize=64)
def _dict_of(text: str) -> Any:
    return json.loads(text)
