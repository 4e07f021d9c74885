"""The annotations of cloud-provider-openstack and Kuryr, as far as a provider can honour them."""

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

_LARGEST = 2_073_600_000  # Octavia's longest timeout.
# Of two for one field of a listener, the later wins.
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
# Without these, the Service would be open in a place or a way that its owner has not asked for.
_GUARDS = ("class", "floating-subnet", "floating-subnet-tags", "default-tls-container-ref")
_GUARDS_IN_FULL = tuple(PREFIX + each for each in _GUARDS)
# cloud-provider-openstack writes these itself.
_NO_WISHES = (f"{PREFIX}load-balancer-address",)
_OTHERS = "floating-network-id floating-subnet-id hostname lb-method proxy-protocol x-forwarded-for"
_SUPPORTED = (INTERNAL, SOURCE_RANGES, KEEP, *_NUMBERS, *(PREFIX + e for e in _OTHERS.split()))
_KNOWN = frozenset((*_SUPPORTED, *_GUARDS_IN_FULL, *_NO_WISHES))
# Any unknown key with one of these is reported. Another is reported only if it is a near miss.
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
    listener_options: dict[str, Any] = field(default_factory=dict)
    algorithm: str | None = None
    proxy_protocol: str | None = None
    forwards_for: bool = False
    is_internal: bool = False
    keeps_address: bool = False
    floating_network: str | None = None
    floating_subnet: str | None = None
    host_name: str | None = None
    source_ranges: tuple[str, ...] = ()
    ignored: list[str] = field(default_factory=list)  # A sentence for each.
    obstacle: str | None = None  # Why the Service must not be exposed.


class _IgnoredError(Exception):
    pass


def read(given: Mapping[str, str], provider: Provider) -> Annotations:
    found = Annotations()
    unknown = sorted(given.keys() - _KNOWN)
    if len(unknown) > _MOST_UNKNOWN:
        flaw = f"Over {_MOST_UNKNOWN} annotations for load balancers are unknown"
        found.obstacle = f"{flaw}, so a misspelt restriction could hide among them. Remove some."
    for key in unknown[:_MOST_UNKNOWN]:
        _report_unknown(found, key, given)
    for key in sorted(given.keys() & _KNOWN, key=lambda key: (key.startswith(PREFIX), key)):
        try:
            _take(found, key, given[key], provider)
        except _IgnoredError as reason:
            if key == INTERNAL or key in _GUARDS_IN_FULL:
                found.obstacle = f"The annotation {key} {reason}"
            else:
                found.ignored.append(f"The annotation {key} is ignored: it {reason}")
    return found


def _take(found: Annotations, key: str, text: str, provider: Provider) -> None:
    name = key.removeprefix(PREFIX)
    if key in _NUMBERS:
        number = _number(text, lowest=-1 if name == "connection-limit" else 0)
        # For Kuryr, 0 stands for the default.
        if number >= (0 if key.startswith(PREFIX) else 1):
            _require_proxy(provider)
            found.listener_options[_NUMBERS[key]] = number
    elif key == INTERNAL:
        found.is_internal = _flag(text)
    elif key == SOURCE_RANGES:
        found.source_ranges = tuple(filter(str.strip, text.split(","))) or (text,)
    elif key == KEEP:
        found.keeps_address = _flag(text)
    elif name == "floating-network-id":
        found.floating_network = text.lower()
    elif name == "floating-subnet-id":
        found.floating_subnet = text.lower()
    elif name == "hostname":
        if len(text) > 253 or not _HOST_NAME.fullmatch(text.lower()):
            raise _IgnoredError("is no host name.")
        found.host_name = text.lower()
    elif name == "lb-method":
        if text.upper() not in provider.algorithms:
            raise _IgnoredError(f"must be one of: {', '.join(provider.algorithms)}.")
        found.algorithm = text.upper()
    elif name == "proxy-protocol":
        if text.lower() not in _PROXY_PROTOCOLS:
            raise _IgnoredError(f"must be one of: {', '.join(_PROXY_PROTOCOLS)}.")
        if protocol := _PROXY_PROTOCOLS[text.lower()]:
            _require_proxy(provider)
            found.proxy_protocol = protocol
    elif name == "x-forwarded-for":
        if _flag(text):
            _require_proxy(provider)
            found.forwards_for = True
    elif key not in _NO_WISHES:
        raise _IgnoredError("is not supported. Remove it.")


def _report_unknown(found: Annotations, key: str, given: Mapping[str, str]) -> None:
    """A key that was meant to restrict the Service keeps it from being exposed."""
    is_off, ignored = given[key].lower() == "false", f"The annotation {key} is ignored"
    if key.startswith((f"{PREFIX}health-monitor-", f"{PREFIX}enable-health-monitor")):
        if not is_off:
            why = "it is not supported. Members follow the pods' readiness."
            found.ignored.append(f"{ignored}: {why}")
    elif (meant := _nearest_key(key)) is None:
        if key.startswith(_READ_PREFIXES):
            found.ignored.append(f"{ignored}: it is not supported. Remove it.")
    elif meant in (INTERNAL, SOURCE_RANGES) and meant not in given and not is_off:
        found.obstacle = f"The annotation {key} is unknown. Did you mean {meant}?"
    else:
        found.ignored.append(f"{ignored}. Did you mean {meant}?")


@lru_cache(maxsize=1024)
def _nearest_key(key: str) -> str | None:
    """Return the supported key that this one resembles, whatever its prefix, case and dashes."""
    name = _bare_name(key)
    if "internal" in name and "openstack" in key.lower():
        return INTERNAL
    if name == "hostname" and "openstack" not in key.lower():
        return None  # Too common a word to be a misspelling of ours.
    keys = {_bare_name(supported): supported for supported in _SUPPORTED}
    keys["internalloadbalancer"] = INTERNAL
    matches = difflib.get_close_matches(name, keys, n=1, cutoff=_LEAST_SIMILARITY)
    return keys[matches[0]] if matches else None


def _bare_name(key: str) -> str:
    return re.sub("[^a-z0-9]", "", key.rpartition("/")[2].lower())


def _require_proxy(provider: Provider) -> None:
    if not provider.is_proxy:
        raise _IgnoredError(f"needs a proxy, and the provider {provider.name} is none.")


def _flag(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise _IgnoredError("must be true or false.")
    return text.lower() == "true"


def _number(text: str, lowest: int) -> int:
    if not re.fullmatch(r"-?[0-9]{1,10}", text) or not lowest <= int(text) <= _LARGEST:
        raise _IgnoredError(f"must be a whole number from {lowest} to {_LARGEST}.")
    return int(text)
