"""All that a node must know to connect a pod. The annotation and the node's records hold it."""

import dataclasses
import ipaddress
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

# The kinds of interface. vif/drivers/table.py lists the drivers that serve them.
OVS = "ovs"
HYBRID = "hybrid"
VLAN = "vlan"

# How a node learns that a port carries packets.
OVN_INSTALLED = "ovn-installed"
REPORTED_ACTIVE = "active"


NODE_DEVICE = "k8s-neutron0"  # The node's own end of its port.
BRIDGED_PREFIX = "k8sb"  # It begins the host end's name of an interface on a plain OVS bridge.
SHORT_ID = "[0-9a-f]{8}-[0-9a-f]{2}"  # The pattern of what short_id() returns.

_PARKED = "k8sw"


def short_id(port: str) -> str:
    """Return the part of a port's id that fits into a device's name."""
    return port[:11]


def device_name(prefix: str, port: str) -> str:
    """Name a device as Nova names a VM's, which Neutron's iptables firewall relies on."""
    return prefix + short_id(port)


def parked_id(device: str) -> str | None:
    """Return the short id of the warm port whose parked end this device is, or None."""
    found = re.fullmatch(f"{_PARKED}({SHORT_ID})", device)
    return found[1] if found else None


@dataclass(frozen=True)
class Route:
    """A route through an interface."""

    destination: str
    gateway: str | None = None  # None for a destination on the link itself.

    @property
    def is_default(self) -> bool:
        return self.destination.endswith("/0")

    @classmethod
    def from_json(cls, raw: Mapping[str, Any]) -> "Route":
        destination = str(ipaddress.ip_network(raw["destination"]))
        gateway = str(ipaddress.ip_address(raw["gateway"])) if raw.get("gateway") else None
        return cls(destination, gateway)


@dataclass(frozen=True)
class Interface:
    """One interface on a Neutron port. The field names are stored: see docs/formats.md."""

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
    active: bool = False  # The controller updates this only where liveness depends on it.
    await_gateway: bool = False  # The controller made the gateway, perhaps after the port.
    needs_firewall: bool = False  # A policy isolates the pod, and an OVS agent has to enforce it.
    # Only the kind vlan has these: its id, and the MAC of the node's interface that carries it.
    vlan: int | None = None
    parent_mac: str | None = None

    @property
    def gateways(self) -> dict[int, str]:
        """The gateways of the default routes, by IP version."""
        return {
            ipaddress.ip_address(route.gateway).version: route.gateway
            for route in self.routes
            if route.gateway and route.is_default
        }

    @property
    def bare_addresses(self) -> tuple[str, ...]:
        """The addresses without their prefix lengths."""
        return tuple(address.partition("/")[0] for address in self.addresses)

    @property
    def without_default_routes(self) -> "Interface":
        return dataclasses.replace(
            self, routes=tuple(route for route in self.routes if not route.is_default)
        )

    @property
    def awaits_report(self) -> bool:
        """True while the node waits for the controller to report the port ACTIVE."""
        return self.liveness != OVN_INSTALLED and not self.active

    @property
    def host_device(self) -> str:
        """The name of the veth's end on the node."""
        return device_name("tap", self.port)

    @property
    def ovs_device(self) -> str:
        """The name of the device that is on the OVS bridge."""
        return device_name("qvo", self.port) if self.kind == HYBRID else self.host_device

    @property
    def parked_device(self) -> str:
        """The name that the pod's end has while the port is parked."""
        return device_name(_PARKED, self.port)

    @property
    def hybrid_bridge(self) -> str:
        return device_name("qbr", self.port)

    def has_same_link(self, other: "Interface") -> bool:
        """Return True if the devices that were built for one interface also serve the other."""
        return (self.port, self.vlan) == (other.port, other.vlan)

    def is_same_in_pod(self, other: "Interface") -> bool:
        """Return True if the two agree in all that a running pod's interface cannot change."""
        has_same_addresses = set(self.addresses) == set(other.addresses)
        return has_same_addresses and (self.mac, self.vlan) == (other.mac, other.vlan)

    def address_of(self, version: int) -> str:
        """Return the first address of this IP version, without its prefix length."""
        addresses = map(ipaddress.ip_interface, self.addresses)
        return next(str(address.ip) for address in addresses if address.version == version)

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        if self.vlan is None:
            del fields["vlan"], fields["parent_mac"]
        if not self.needs_firewall:
            del fields["needs_firewall"]
        return fields

    @classmethod
    def from_json(cls, raw: Mapping[str, Any]) -> "Interface":
        """Parse an interface. Ignore unknown fields, and raise ValueError for a bad one."""
        try:
            return cls._from_json(raw)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"a field is missing or mistyped: {error}") from None

    @classmethod
    def _from_json(cls, raw: Mapping[str, Any]) -> "Interface":
        if not re.fullmatch(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}", raw["mac"]):
            raise ValueError("the MAC address is malformed")
        return cls(
            name=_typed(raw["name"], str),
            kind=_typed(raw["kind"], str),
            port=str(uuid.UUID(raw["port"])),
            mac=raw["mac"],
            mtu=_typed(raw["mtu"], int),
            addresses=tuple(str(ipaddress.ip_interface(address)) for address in raw["addresses"]),
            routes=tuple(Route.from_json(route) for route in raw["routes"]),
            bridge=_typed(raw["bridge"], str),
            datapath=_typed(raw["datapath"], str) if raw.get("datapath") else None,
            liveness=_typed(raw["liveness"], str),
            active=_typed(raw.get("active", False), bool),
            await_gateway=_typed(raw.get("await_gateway", False), bool),
            needs_firewall=_typed(raw.get("needs_firewall", False), bool),
            vlan=_typed(raw["vlan"], int) if raw["kind"] == VLAN else None,
            parent_mac=_typed(raw["parent_mac"], str) if raw["kind"] == VLAN else None,
        )


@dataclass(frozen=True)
class Extra:
    """An extra interface that a pod asks for. On a Neutron network, an Interface has its name."""

    network: str
    interface: str
    config: str = ""  # The type ovs has a tenant's JSON here, which the node checks.
    default_route: tuple[str, ...] | None = None  # An empty tuple means the network's gateway.
    refusal: str = ""  # Why the daemon cannot attach it. Multus may be able to.
    is_awaited: bool = False  # What the refusal misses is often made just after the pod.
    is_forbidden: bool = False  # Not even Multus is to attach it.
    granted_vlans: tuple[str, ...] = ()  # What grants offer on the bridge, as BRIDGE:VLANS.

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self) | {"granted_vlans": self.granted_vlans or None}
        return {key: value for key, value in fields.items() if value not in (None, "", False)}

    @classmethod
    def from_json(cls, raw: Mapping[str, Any]) -> "Extra":
        gateways = _typed(raw, dict).get("default_route")
        if gateways is not None:
            gateways = tuple(str(ipaddress.ip_address(gateway)) for gateway in gateways)
        return cls(
            network=_typed(raw.get("network", ""), str),
            interface=_typed(raw.get("interface", ""), str),
            config=_typed(raw.get("config", ""), str),
            default_route=gateways,
            refusal=_typed(raw.get("refusal", ""), str),
            is_awaited=_typed(raw.get("is_awaited", False), bool),
            is_forbidden=_typed(raw.get("is_forbidden", False), bool),
            granted_vlans=tuple(_typed(entry, str) for entry in raw.get("granted_vlans", ())),
        )


@dataclass(frozen=True)
class Egress:
    """Where a pod's own IPv4 connections go, if its namespace asks for an outgoing address."""

    gateway: str | None  # With None, they reach nothing outside.
    inside: tuple[str, ...]  # These ranges stay behind the subnet's usual gateway.

    @classmethod
    def from_json(cls, raw: Mapping[str, Any]) -> "Egress":
        gateway = _typed(raw, dict).get("gateway")
        inside = map(ipaddress.IPv4Network, raw.get("inside") or ())
        return cls(
            str(ipaddress.IPv4Address(gateway)) if gateway else None, tuple(map(str, inside))
        )

    def to_json(self) -> dict[str, Any]:
        return {"gateway": self.gateway, "inside": list(self.inside)}


@dataclass(frozen=True)
class Vif:
    """The content of a pod's VIF annotation. The first interface is the pod's primary one."""

    pod_uid: str
    node: str
    interfaces: tuple[Interface, ...]
    extras: tuple[Extra, ...] = ()
    egress: Egress | None = None

    def extra_interface(self, name: str) -> Interface | None:
        for interface in self.interfaces[1:]:
            if interface.name == name:
                return interface
        return None

    @property
    def primary(self) -> Interface:
        return self.interfaces[0]


@dataclass(frozen=True)
class NodeVif:
    """The node's Neutron port, through which the node itself reaches pods."""

    node: str
    interface: Interface
    # The sources of what the node forwards for others, one for each of the interface's addresses.
    forwarding: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self), "interface": self.interface.to_json()}

    @classmethod
    def from_json(cls, raw: Mapping[str, Any]) -> "NodeVif":
        try:
            forwarding = tuple(
                str(ipaddress.ip_interface(address)) for address in raw["forwarding"]
            )
            return cls(_typed(raw["node"], str), Interface.from_json(raw["interface"]), forwarding)
        except (KeyError, TypeError) as error:
            raise ValueError(f"a field is missing or mistyped: {error}") from None


def _typed(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}")
    return value
