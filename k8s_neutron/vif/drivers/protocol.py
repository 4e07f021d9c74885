"""What the driver of a VIF type does. Nothing else on a node asks for an interface's type.

Calls for one port must not overlap.
"""

# A method without @abstractmethod does nothing on purpose, for a type that lacks that step.
# ruff: noqa: B027

import abc
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from k8s_neutron.config.node import NodeSettings
from k8s_neutron.vif.model import Interface, NodeVif
from k8s_neutron.vif.ovsdb import Ovsdb
from k8s_neutron.vif.sandbox import Sandbox

PARKED = "f" * 18  # A warm port's plug has this in place of an attachment's id.


@dataclass(frozen=True)
class Plug:
    """A port that is plugged on this node. For OVS, that is a row with k8s-neutron's mark."""

    attachment: str
    port: str
    device: str
    installed: bool = False  # The switch says that it forwards the port's packets.
    error: str | None = None


class SandboxDevice(NamedTuple):
    """An interface with no end on the node, which only its record can locate."""

    attachment: str
    interface: Interface
    netns: str


@dataclass(frozen=True)
class DriverInputs:
    """All that a driver may be built from."""

    settings: NodeSettings
    sandbox_devices: Callable[[], Iterable[SandboxDevice]]
    open_ovsdb: Callable[[], Ovsdb]  # Only a driver that needs OVS calls it.


class NodeVifDriver(Protocol):
    """Connects the device of the node's own Neutron port."""

    def prepare(self, interface: Interface) -> str:
        """Raise if the interface cannot be plugged, or return what the next steps must know."""

    def is_built(self, interface: Interface, prepared: str) -> bool:
        """Return True if the node's device exists, and is that of this interface."""

    def build(self, interface: Interface, prepared: str) -> None:
        """Create the node's device."""

    def connect(self, vif: NodeVif, prepared: str) -> None:
        """Give the device its addresses and routes, and plug it. This call may be repeated."""

    def is_wired(self) -> bool:
        """Return True if OVN or Neutron's agent is known to have the port set up."""

    def remove(self) -> None:
        """Delete the node's device, and whatever connects it."""


class VifDriver(abc.ABC):
    """Connects the pods' interfaces of one VIF type.

    A method that plugs gets only interfaces of the driver's own kinds. A method that finds or
    removes is called on every driver of the node, and must ignore the ports of the others.
    """

    kinds: ClassVar[tuple[str, ...]]  # The values of Interface.kind that the driver serves.
    # If there is no device on the node, the attachment's record keeps the sandbox's path.
    has_host_end: ClassVar[bool] = True
    # If True, only the gateway's answer shows that a new interface carries packets.
    probes_gateway: ClassVar[bool] = False

    @abc.abstractmethod
    def __init__(self, inputs: DriverInputs) -> None: ...

    def node_driver(self) -> NodeVifDriver:
        """Return the driver of the node's own port. Only a node's first driver is asked."""
        raise NotImplementedError

    # Plugging

    @abc.abstractmethod
    def prepare(self, interface: Interface) -> str:
        """Raise if the interface cannot be plugged, or return what the next steps must know.

        That is the bridge's datapath type for OVS, and the parent device for a VLAN. This call
        changes nothing.
        """

    @abc.abstractmethod
    def connect(
        self, interface: Interface, sandbox: Sandbox, attachment: str, prepared: str
    ) -> str:
        """Create the pod's interface and plug it. Return the MAC of its host end, or ""."""

    def plug(self, interface: Interface, attachment: str, prepared: str) -> None:
        """Plug a host end that exists already."""

    def finish_plugging(self, interface: Interface) -> None:
        """Take the last steps of plug(), which a crash may have cut off. They may be repeated."""

    def require_firewall(self, interface: Interface) -> None:
        """Raise an Outage if the node can tell that nothing enforces the port's security groups."""

    def rename(self, former_port: str, interface: Interface) -> None:
        """Name a former port's host end after this interface's. This call may be repeated."""

    # Warm ports

    def park(self, interface: Interface, prepared: str) -> None:
        """Create and plug a warm port's interface, which waits on the node for a pod."""

    def take_parked(self, interface: Interface, sandbox: Sandbox, prepared: str) -> str | None:
        """Move a parked interface into the pod. Return the host end's MAC, or None if none fits."""
        return None

    def mark_taken(self, interface: Interface, attachment: str) -> None:
        """Give the attachment a plug that is still marked as parked. This call never waits."""

    def parked(self) -> set[str]:
        """Return the short ids of the ports that are parked."""
        return set()

    # Finding and removing

    @abc.abstractmethod
    def has_device(self, port: str) -> bool: ...

    @abc.abstractmethod
    def plugs(self) -> list[Plug]: ...

    @abc.abstractmethod
    def plug_of(self, interface: Interface) -> Plug | None: ...

    def is_isolated(self, plug: Plug) -> bool:
        """Return True if the plug is on the dead VLAN, from which Neutron's OVS agent moves it."""
        return False

    @abc.abstractmethod
    def delete_devices(self, port: str) -> None:
        """Delete the port's devices, even while OVS is down. A parked port's short id will do."""

    def unplug(self, plug: Plug) -> None:
        """Remove what the switch still has of a port whose devices are gone."""

    def require_switch(self) -> None:
        """Raise an Outage if this type needs a switch on the node, and a part of it is dead."""
