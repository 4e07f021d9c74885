"""The annotations of cloud-provider-openstack and Kuryr, as far as a provider can honour them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from k8s_neutron.cloud.balancers.providers import Provider

PREFIX = "loadbalancer.openstack.org/"
INTERNAL = "service.beta.kubernetes.io/openstack-internal-load-balancer"
SOURCE_RANGES = "service.beta.kubernetes.io/load-balancer-source-ranges"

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
    for key in sorted(given, key=lambda key: (key.startswith(PREFIX), key)):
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
    elif name == "keep-floatingip":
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
    elif name.startswith("health-monitor-") or name == "enable-health-monitor":
        if text.lower() != "false":
            raise _IgnoredError("is not supported. Members follow the pods' readiness.")
    elif key not in _NO_WISHES:
        raise _IgnoredError("is not supported. Remove it.")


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
