"""What a pod's annotation k8s.v1.cni.cncf.io/networks asks for, in either of its forms. No I/O."""

import difflib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_interface
from typing import Any

from k8s_neutron.kube.client import Json

_LONGEST = 16 * 1024
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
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
    """Says what is wrong, in words that follow the annotation's name."""


@dataclass(frozen=True)
class NetworkSelection:
    namespace: str
    name: str
    interface: str
    addresses: tuple[str, ...] = ()  # With a prefix length, if one was written.
    mac: str = ""
    default_route: tuple[str, ...] | None = None  # With no gateway, that of the network.
    arguments: Mapping[str, Any] = field(default_factory=dict)
    unhonoured: tuple[str, ...] = ()  # Keys.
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
        entries = [_from_words(word) for each in text.split(",") if (word := each.strip())]
    wishes = tuple(_wish(each, namespace, place) for place, each in enumerate(entries, 1))
    if sum(each.default_route is not None for each in wishes) > 1:
        raise InvalidError('has "default-route" more than once')
    return wishes


def name_unknown_keys(wishes: tuple[NetworkSelection, ...]) -> str:
    """List the first few unknown keys, each with the nearest real one. Empty if there are none."""
    keys = list(dict.fromkeys(key for wish in wishes for key in wish.unknown_keys))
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
    if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
        raise InvalidError('is no list of objects, such as [{"name": "storage"}]')
    return entries


def _from_words(word: str) -> Json:
    full_name, at, interface = word.partition("@")
    namespace, slash, name = full_name.rpartition("/")
    if (at and not interface) or (slash and not namespace):
        raise InvalidError(f"has {word[:60]!r}, which is not [NAMESPACE/]NAME[@INTERFACE]")
    return {"namespace": namespace.strip(), "name": name.strip(), "interface": interface.strip()}


def _wish(entry: Json, namespace: str, place: int) -> NetworkSelection:
    arguments, mac = entry.get("cni-args") or {}, entry.get("mac")
    if not isinstance(arguments, dict):
        raise InvalidError('has "cni-args" that are no object')
    mac = mac.lower().replace("-", ":") if isinstance(mac, str) else mac
    gateways = entry.get("default-route")
    interface = entry.get("interface") or entry.get(_OLD_INTERFACE_KEY) or f"net{place}"
    return NetworkSelection(
        namespace=_text(entry.get("namespace") or namespace, _NAMESPACE, "a namespace's name"),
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
    try:
        if isinstance(values, list) and all(type(e) is str and "%" not in e for e in values):
            read = (
                ip_interface(e) if may_have_prefix and "/" in e else ip_address(e) for e in values
            )
            return tuple(dict.fromkeys(map(str, read)))
    except ValueError:
        pass
    raise InvalidError(f'has {values!a:.60} as "{key}", which is not a list of addresses')
