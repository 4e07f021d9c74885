"""Parses a pod's annotation k8s.v1.cni.cncf.io/networks, in either of its forms. No I/O."""

import contextlib
import difflib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_interface
from typing import Any

from k8s_neutron.kube.client import Json
from k8s_neutron.kube.namespace import NAME as NAMESPACE_NAME

_LONGEST = 16 * 1024
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_INTERFACE = re.compile(r"(?!\.\.?$|all$|default$)[A-Za-z0-9_.-]{1,15}")
_MAC = re.compile(r"[0-9a-f][02468ace](:[0-9a-f]{2}){5}")
_FOR_OTHER_PLUGINS = (
    "portMappings",
    "bandwidth",
    "infiniband-guid",
    "ipam-claim-reference",
    "deviceID",
)
_HONOURED = ("name", "namespace", "interface", "ips", "mac", "default-route", "cni-args")
_OLD_INTERFACE_KEY = "interfaceRequest"  # Multus had this name for "interface", and still reads it.
_KNOWN = frozenset({*_HONOURED, _OLD_INTERFACE_KEY, *_FOR_OTHER_PLUGINS})
_MOST_NAMED = 5


class InvalidError(ValueError):
    """A wrong annotation. The message continues the annotation's name."""


@dataclass(frozen=True)
class NetworkSelection:
    """One entry of the annotation, which asks for one extra interface."""

    namespace: str
    name: str
    interface: str
    addresses: tuple[str, ...] = ()  # With a prefix length, if one was written.
    mac: str = ""
    default_route: tuple[str, ...] | None = None  # Empty for the network's own gateway.
    arguments: Mapping[str, Any] = field(default_factory=dict)
    unhonoured: tuple[str, ...] = ()  # The keys that only other plugins act on.
    unknown_keys: tuple[str, ...] = ()

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"


def parse(text: str, namespace: str) -> tuple[NetworkSelection, ...]:
    if len(text) > _LONGEST:
        raise InvalidError("is over 16 KiB")
    if text.lstrip().startswith(("[", "{", '"')):
        entries = _from_json(text)
    else:
        entries = [_from_words(word) for part in text.split(",") if (word := part.strip())]
    selections = tuple(
        _parse_entry(entry, namespace, position) for position, entry in enumerate(entries, 1)
    )
    if sum(selection.default_route is not None for selection in selections) > 1:
        raise InvalidError('has "default-route" more than once')
    return selections


def name_unknown_keys(selections: tuple[NetworkSelection, ...]) -> str:
    """List the first few unknown keys, each with the nearest real one. Empty if there are none."""
    keys = list(dict.fromkeys(key for selection in selections for key in selection.unknown_keys))
    named = []
    for key in keys[:_MOST_NAMED]:
        # Early versions of Multus had the keys ipRequest and macRequest.
        stem = key[:40].lower().removesuffix("request")
        nearest = difflib.get_close_matches(stem, _HONOURED, n=1)
        named.append(f"{key[:40]!a} (did you mean {nearest[0]}?)" if nearest else f"{key[:40]!a}")
    more = f" and {len(keys) - len(named)} more" if len(keys) > len(named) else ""
    return ", ".join(named) + more


def _from_json(text: str) -> list[Json]:
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"is not JSON: {error}") from None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InvalidError('is no list of objects, such as [{"name": "storage"}]')
    return entries


def _from_words(word: str) -> Json:
    full_name, at, interface = word.partition("@")
    namespace, slash, name = full_name.rpartition("/")
    if (at and not interface) or (slash and not namespace):
        raise InvalidError(f"has {word[:60]!r}, which is not [NAMESPACE/]NAME[@INTERFACE]")
    return {"namespace": namespace.strip(), "name": name.strip(), "interface": interface.strip()}


def _parse_entry(entry: Json, namespace: str, position: int) -> NetworkSelection:
    arguments, mac = entry.get("cni-args") or {}, entry.get("mac")
    if not isinstance(arguments, dict):
        raise InvalidError('has "cni-args" that are no object')
    mac = mac.lower().replace("-", ":") if isinstance(mac, str) else mac
    gateways = entry.get("default-route")
    interface = entry.get("interface") or entry.get(_OLD_INTERFACE_KEY) or f"net{position}"
    return NetworkSelection(
        namespace=_text(entry.get("namespace") or namespace, NAMESPACE_NAME, "a namespace's name"),
        name=_text(entry.get("name"), _NAME, "a definition's name"),
        interface=_text(interface, _INTERFACE, "an interface's name"),
        addresses=_addresses(entry.get("ips") or [], "ips", may_have_prefix=True),
        mac=_text(mac, _MAC, "a unicast MAC address") if mac else "",
        default_route=None if gateways is None else _addresses(gateways, "default-route"),
        arguments=arguments,
        unhonoured=tuple(key for key in _FOR_OTHER_PLUGINS if entry.get(key)),
        unknown_keys=tuple(key for key in entry if key not in _KNOWN),
    )


def _text(value: object, form: re.Pattern[str], what: str) -> str:
    if not isinstance(value, str) or not form.fullmatch(value):
        raise InvalidError(f"has {value!a:.60}, which is not {what}")
    return value


def _addresses(values: object, key: str, may_have_prefix: bool = False) -> tuple[str, ...]:
    if isinstance(values, list):
        with contextlib.suppress(ValueError):
            return tuple(dict.fromkeys(_address(value, may_have_prefix) for value in values))
    raise InvalidError(f'has {values!a:.60} as "{key}", which is not a list of addresses')


def _address(value: object, may_have_prefix: bool) -> str:
    # Python would also accept a number, and an address with a zone.
    if not isinstance(value, str) or "%" in value:
        raise ValueError(value)
    if may_have_prefix and "/" in value:
        return str(ip_interface(value))
    return str(ip_address(value))
