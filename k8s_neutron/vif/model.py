"""All that a node must know to connect a pod. The annotation and the node's records hold it."""

import dataclasses
import ipaddress
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

# Kinds of interface.
OVS = "ovs"
HYBRID = "hybrid"

# How a node learns that a port carries packets.
OVN_INSTALLED = "ovn-installed"
REPORTED_ACTIVE = "active"


NODE_DEVICE = "k8s-neutron0"  # The node's own end of its port.
SHORT_ID = "[0-9a-f]{8}-[0-9a-f]{2}"  # A pattern.

_PARKED = "k8sw"


def short_id(port: str) -> str:
    """All that a device's name tells of its port."""
    return port[:11]


def device_name(prefix: str, port: str) -> str:
    """As Nova names a VM's, which Neutron's iptables firewall relies on."""
    return prefix + short_id(port)


def parked_id(device: str) -> str | None:
    """The short id of the warm port whose far end this is."""
    found = re.fullmatch(f"{_PARKED}({SHORT_ID})", device)
    return found[1] if found else None


@dataclass(frozen=True)
class Route:
    destination: str
    gateway: str | None = None  # None for a destination on the link itself.


@dataclass(frozen=True)
class Interface:
    name: str
    kind: str
    port: str
    mac: str
    mtu: int
    addresses: tuple[str, ...]
    routes: tuple[Route, ...]
    bridge: str
    datapath: str | None
    liveness: str
    active: bool = False  # Kept up only where liveness depends on it.
    await_gateway: bool = False  # The gateway is ours, and may be younger than the port.

    @property
    def gateways(self) -> dict[int, str]:
        """Of the default routes, by IP version."""
        return {
            ipaddress.ip_address(route.gateway).version: route.gateway
            for route in self.routes
            if route.gateway and route.destination.endswith("/0")
        }

    @property
    def awaits_report(self) -> bool:
        return self.liveness != OVN_INSTALLED and not self.active

    @property
    def host_device(self) -> str:
        return device_name("tap", self.port)

    @property
    def ovs_device(self) -> str:
        return device_name("qvo", self.port) if self.kind == HYBRID else self.host_device

    @property
    def parked_device(self) -> str:
        return device_name(_PARKED, self.port)

    @property
    def hybrid_bridge(self) -> str:
        return device_name("qbr", self.port)

    def address_of(self, version: int) -> str:
        addresses = map(ipaddress.ip_interface, self.addresses)
        return next(str(each.ip) for each in addresses if each.version == version)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, raw: Mapping[str, Any]) -> "Interface":
        """Ignores fields that it does not know. Raises ValueError for a bad one."""
        try:
            return cls._from_json(raw)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"a field is missing or mistyped: {error}") from None

    @classmethod
    def _from_json(cls, raw: Mapping[str, Any]) -> "Interface":
        if not re.fullmatch(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}", raw["mac"]):
            raise ValueError("the MAC address is not one")
        return cls(
            name=_typed(raw["name"], str),
            kind=_typed(raw["kind"], str),
            port=str(uuid.UUID(raw["port"])),
            mac=raw["mac"],
            mtu=_typed(raw["mtu"], int),
            addresses=tuple(str(ipaddress.ip_interface(each)) for each in raw["addresses"]),
            routes=tuple(
                Route(
                    str(ipaddress.ip_network(each["destination"])),
                    str(ipaddress.ip_address(each["gateway"])) if each.get("gateway") else None,
                )
                for each in raw["routes"]
            ),
            bridge=_typed(raw["bridge"], str),
            datapath=_typed(raw["datapath"], str) if raw.get("datapath") else None,
            liveness=_typed(raw["liveness"], str),
            active=_typed(raw.get("active", False), bool),
            await_gateway=_typed(raw.get("await_gateway", False), bool),
        )


@dataclass(frozen=True)
class Vif:
    pod_uid: str
    node: str
    interfaces: tuple[Interface, ...]

    @property
    def primary(self) -> Interface:
        return self.interfaces[0]


@dataclass(frozen=True)
class NodeVif:
    """A node's own way into the pod network."""

    node: str
    interface: Interface
    # One for each of the interface's addresses: the source of what the node forwards for others.
    forwarding: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, raw: Mapping[str, Any]) -> "NodeVif":
        try:
            forwarding = tuple(str(ipaddress.ip_interface(each)) for each in raw["forwarding"])
            return cls(_typed(raw["node"], str), Interface.from_json(raw["interface"]), forwarding)
        except (KeyError, TypeError) as error:
            raise ValueError(f"a field is missing or mistyped: {error}") from None


def _typed(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}")
    return value
