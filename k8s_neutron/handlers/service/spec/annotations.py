"""Reads the Service annotations of cloud-provider-openstack and Kuryr. No I/O."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from k8s_neutron.cloud.octavia.providers import Provider

PREFIX = "loadbalancer.openstack.org/"
INTERNAL = "service.beta.kubernetes.io/openstack-internal-load-balancer"
SOURCE_RANGES = "service.beta.kubernetes.io/load-balancer-source-ranges"
KEEP = f"{PREFIX}keep-floatingip"

_LARGEST_NUMBER = 2_073_600_000  # Octavia's longest timeout.
# These set a field of each listener. If two set the same field, Kuryr's gives way.
_NUMBERS = {
    "openstack.org/kuryr-timeout-client-data": "timeout_client_data",
    "openstack.org/kuryr-timeout-member-data": "timeout_member_data",
    f"{PREFIX}timeout-client-data": "timeout_client_data",
    f"{PREFIX}timeout-member-connect": "timeout_member_connect",
    f"{PREFIX}timeout-member-data": "timeout_member_data",
    f"{PREFIX}timeout-tcp-inspect": "timeout_tcp_inspect",
    f"{PREFIX}connection-limit": "connection_limit",
}
_PROXY_PROTOCOLS = {"false": None, "true": "PROXY", "v1": "PROXY", "v2": "PROXYV2"}
# These are not supported. Ignoring one would expose the Service in a way that nobody asked for.
_RESTRICTIONS = (
    f"{PREFIX}class",
    f"{PREFIX}floating-subnet",
    f"{PREFIX}floating-subnet-tags",
    f"{PREFIX}default-tls-container-ref",
)
# cloud-provider-openstack writes these itself.
_WRITTEN_BY_OTHERS = (f"{PREFIX}load-balancer-address",)
_SUPPORTED = (
    INTERNAL,
    SOURCE_RANGES,
    KEEP,
    *_NUMBERS,
    f"{PREFIX}floating-network-id",
    f"{PREFIX}floating-subnet-id",
    f"{PREFIX}hostname",
    f"{PREFIX}lb-method",
    f"{PREFIX}proxy-protocol",
    f"{PREFIX}x-forwarded-for",
)
_KNOWN = frozenset((*_SUPPORTED, *_RESTRICTIONS, *_WRITTEN_BY_OTHERS))
# An unknown key is reported if it has one of these prefixes, or resembles a supported key.
_READ_PREFIXES = (
    PREFIX,
    "openstack.org/kuryr-timeout-",
    "service.beta.kubernetes.io/openstack-",
    SOURCE_RANGES,
)
_LEAST_SIMILARITY = 0.85
_MOST_UNKNOWN = 50  # Comparing keys is slow, and a Service has room for thousands.
_HOST_NAME = re.compile(
    r"(?=.{1,253}$)(?![0-9.]+$)[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.(?!-)[a-z0-9-]*[a-z0-9])*"
)


@dataclass
class Annotations:
    """What a Service's annotations ask for, as far as the provider can honour that."""

    listener_options: dict[str, Any] = field(default_factory=dict)
    algorithm: str | None = None
    proxy_protocol: str | None = None
    adds_forwarded_for: bool = False
    is_internal: bool = False
    keeps_address: bool = False
    floating_network: str | None = None
    floating_subnet: str | None = None
    host_name: str | None = None
    source_ranges: tuple[str, ...] = ()
    ignored: list[str] = field(default_factory=list)  # A message for each ignored annotation.
    obstacle: str | None = None  # Why the Service must not be exposed.


class _UnusableValueError(Exception):
    """Says why an annotation cannot be honoured, in words that follow the annotation's key."""


def read(annotations: Mapping[str, str], provider: Provider) -> Annotations:
    parsed = Annotations()
    unknown = sorted(annotations.keys() - _KNOWN)
    if len(unknown) > _MOST_UNKNOWN:
        parsed.obstacle = (
            f"Over {_MOST_UNKNOWN} annotations for load balancers are unknown, so a misspelt "
            "restriction could hide among them. Remove some."
        )
    for key in unknown[:_MOST_UNKNOWN]:
        _read_unknown(parsed, key, annotations)
    # The keys with PREFIX come last, so that they override those of Kuryr.
    for key in sorted(annotations.keys() & _KNOWN, key=lambda key: (key.startswith(PREFIX), key)):
        try:
            _read_known(parsed, key, annotations[key], provider)
        except _UnusableValueError as reason:
            if key == INTERNAL or key in _RESTRICTIONS:
                parsed.obstacle = f"The annotation {key} {reason}"
            else:
                parsed.ignored.append(f"The annotation {key} is ignored, because it {reason}")
    return parsed


def _read_known(parsed: Annotations, key: str, text: str, provider: Provider) -> None:
    name = key.removeprefix(PREFIX)
    if key in _NUMBERS:
        number = _number(text, lowest=-1 if name == "connection-limit" else 0)
        # The default is -1 for the connection limit, and 0 for Kuryr's timeouts.
        is_default = number < 0 or (number == 0 and not key.startswith(PREFIX))
        if not is_default:
            _require_proxy(provider)
            parsed.listener_options[_NUMBERS[key]] = number
    elif key == INTERNAL:
        parsed.is_internal = _flag(text)
    elif key == SOURCE_RANGES:
        ranges = tuple(part for part in text.split(",") if part.strip())
        # A value of commas alone is to be refused, and must not read as "no restriction".
        parsed.source_ranges = ranges or (text,)
    elif key == KEEP:
        parsed.keeps_address = _flag(text)
    elif name == "floating-network-id":
        parsed.floating_network = text.lower()
    elif name == "floating-subnet-id":
        parsed.floating_subnet = text.lower()
    elif name == "hostname":
        if len(text) > 253 or not _HOST_NAME.fullmatch(text.lower()):
            raise _UnusableValueError("is not a host name.")
        parsed.host_name = text.lower()
    elif name == "lb-method":
        if text.upper() not in provider.algorithms:
            raise _UnusableValueError(f"must be one of: {', '.join(provider.algorithms)}.")
        parsed.algorithm = text.upper()
    elif name == "proxy-protocol":
        if text.lower() not in _PROXY_PROTOCOLS:
            raise _UnusableValueError(f"must be one of: {', '.join(_PROXY_PROTOCOLS)}.")
        if protocol := _PROXY_PROTOCOLS[text.lower()]:
            _require_proxy(provider)
            parsed.proxy_protocol = protocol
    elif name == "x-forwarded-for":
        if _flag(text):
            _require_proxy(provider)
            parsed.adds_forwarded_for = True
    elif key not in _WRITTEN_BY_OTHERS:
        raise _UnusableValueError("is not supported. Remove the annotation.")


def _read_unknown(parsed: Annotations, key: str, annotations: Mapping[str, str]) -> None:
    """Report an unknown key. One that may be meant as a restriction prevents the exposure."""
    is_off = annotations[key].lower() == "false"
    ignored = f"The annotation {key} is ignored"
    if key.startswith((f"{PREFIX}health-monitor-", f"{PREFIX}enable-health-monitor")):
        if not is_off:
            cause = "because it is not supported. Members follow the pods' readiness."
            parsed.ignored.append(f"{ignored}, {cause}")
        return
    meant = _nearest_key(key)
    if meant is None:
        if key.startswith(_READ_PREFIXES):
            parsed.ignored.append(f"{ignored}, because it is not supported. Remove the annotation.")
    elif meant in (INTERNAL, SOURCE_RANGES) and meant not in annotations and not is_off:
        parsed.obstacle = f"The annotation {key} is unknown. Did you mean {meant}?"
    else:
        parsed.ignored.append(f"{ignored}. Did you mean {meant}?")


@lru_cache(maxsize=1024)
def _nearest_key(key: str) -> str | None:
    """Return the supported key that this one resembles, whatever its prefix, case and dashes."""
    name = _bare_name(key)
    if "internal" in name and "openstack" in key.lower():
        return INTERNAL
    if name == "hostname" and "openstack" not in key.lower():
        return None  # Many other tools have a key with this name.
    keys = {_bare_name(supported): supported for supported in _SUPPORTED}
    keys["internalloadbalancer"] = INTERNAL
    matches = difflib.get_close_matches(name, keys, n=1, cutoff=_LEAST_SIMILARITY)
    return keys[matches[0]] if matches else None


def _bare_name(key: str) -> str:
    return re.sub("[^a-z0-9]", "", key.rpartition("/")[2].lower())


def _require_proxy(provider: Provider) -> None:
    if not provider.is_proxy:
        raise _UnusableValueError(f"needs a proxy, which the provider {provider.name} is not.")


def _flag(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise _UnusableValueError("must be true or false.")
    return text.lower() == "true"


def _number(text: str, lowest: int) -> int:
    if not re.fullmatch(r"-?[0-9]{1,10}", text) or not lowest <= int(text) <= _LARGEST_NUMBER:
        raise _UnusableValueError(f"must be a whole number from {lowest} to {_LARGEST_NUMBER}.")
    return int(text)
