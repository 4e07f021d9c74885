"""A pod's whole connection: veth, Linux bridge if hybrid, and OVS row.

Calls for one port must not overlap.
"""

import socket
from collections.abc import Sequence
from typing import Protocol

from k8s_neutron.config.nested import DRIVER_OPTION, NESTED, ON_HOST
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif import model, netns
from k8s_neutron.vif.bridge import PARKED, Bridge, Plug
from k8s_neutron.vif.model import Interface
from k8s_neutron.vif.privileged import links, parking, pod
from k8s_neutron.vif.sandbox import InsidePods, PodLink, Sandbox, leaves_checksums_open


class VifDriver(Protocol):
    def inspect(self, sandbox: Sandbox) -> PodLink | None: ...

    def prepare(self, interface: Interface) -> str:
        """Changes nothing. Raises if the interface cannot be plugged, or returns its datapath."""

    def connect(
        self, interface: Interface, sandbox: Sandbox, attachment: str, datapath: str
    ) -> str:
        """Returns the MAC of the host's end, if it has one."""

    def plug(self, interface: Interface, attachment: str, datapath: str) -> None:
        """For a veth that exists."""

    def rename(self, former_port: str, interface: Interface) -> None:
        """Makes a port's veth that of another. It may be repeated."""

    def park(self, interface: Interface, datapath: str) -> None: ...

    def finish_plugging(self, interface: Interface) -> None:
        """What follows the row. It may be repeated, as after a crash."""

    def mark_taken(self, interface: Interface, attachment: str) -> None:
        """Does nothing unless the row is marked as parked, and never waits."""

    def parked(self) -> set[str]:
        """The short ids of the ports whose far end is on the node."""

    def take_parked(self, interface: Interface, sandbox: Sandbox, datapath: str) -> str | None:
        """As connect, but the row stays as it is. None if no parked veth fits."""

    def silent_gateways(self, interface: Interface, sandbox: Sandbox) -> Sequence[str]: ...

    def announce(self, interface: Interface, sandbox: Sandbox) -> None: ...

    def route_by_source(self, interface: Interface, sandbox: Sandbox) -> None:
        """What has one of its addresses leaves through it. Port security drops it elsewhere."""

    def take_default_route(self, gateways: Sequence[str], sandbox: Sandbox) -> None: ...

    def cut(self, port: str) -> None:
        """Deletes the port's devices. This needs no OVS, and only the short id."""

    def has_device(self, port: str) -> bool: ...

    def require_switch(self) -> None:
        """Raise an Outage if the node needs Open vSwitch, and a part of it is dead."""

    def plugs(self) -> list[Plug]: ...

    def plug_of(self, device: str) -> Plug | None: ...

    def is_isolated(self, device: str) -> bool:
        """Whether it is still on the dead VLAN, from which Neutron's OVS agent takes it."""

    def unplug(self, plug: Plug) -> None: ...


def require_kind(interface: Interface, *kinds: str) -> None:
    if interface.kind not in (model.OVS, model.HYBRID, model.VLAN):
        message = f"This daemon knows no interface of kind {interface.kind}. Upgrade it."
        raise Problem("DaemonTooOld", message)
    if interface.kind not in kinds:
        driver = NESTED if interface.kind == model.VLAN else ON_HOST
        fix = f"Set {DRIVER_OPTION} = {driver} for this daemon, or correct the Node's label."
        raise Problem("WrongDriver", f"The controller takes this node for {driver}. {fix}")


class OvsVifDriver(InsidePods):
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge

    def prepare(self, interface: Interface) -> str:
        require_kind(interface, model.OVS, model.HYBRID)
        return self._bridge.require_room(interface)

    def connect(
        self, interface: Interface, sandbox: Sandbox, attachment: str, datapath: str
    ) -> str:
        in_pod = leaves_checksums_open(datapath)
        mac = pod.create_veth(interface.to_json(), sandbox.netns, sandbox.ifname, in_pod)
        self.plug(interface, attachment, datapath)
        return mac

    def plug(self, interface: Interface, attachment: str, datapath: str) -> None:
        self._bridge.plug(interface, attachment, datapath)
        self.finish_plugging(interface)

    def rename(self, former_port: str, interface: Interface) -> None:
        links.rename_veth(former_port, interface.to_json())

    def finish_plugging(self, interface: Interface) -> None:
        if interface.kind == model.HYBRID:
            links.join_hybrid_bridge(interface.to_json())

    def mark_taken(self, interface: Interface, attachment: str) -> None:
        self._bridge.mark_taken(interface.ovs_device, attachment)

    def park(self, interface: Interface, datapath: str) -> None:
        parking.create_veth(interface.to_json())
        self.plug(interface, PARKED, datapath)

    def parked(self) -> set[str]:
        return set(filter(None, (model.parked_id(name) for _, name in socket.if_nameindex())))

    def take_parked(self, interface: Interface, sandbox: Sandbox, datapath: str) -> str | None:
        described, in_pod = interface.to_json(), leaves_checksums_open(datapath)
        mac = pod.take_parked(described, sandbox.netns, sandbox.ifname, in_pod)
        if mac:
            self.finish_plugging(interface)
        return mac

    def cut(self, port: str) -> None:
        links.delete_devices_if_exist(port)

    def has_device(self, port: str) -> bool:
        return netns.has_device(model.device_name("tap", port))

    def require_switch(self) -> None:
        self._bridge.require_switch()

    def plugs(self) -> list[Plug]:
        return self._bridge.plugs()

    def plug_of(self, device: str) -> Plug | None:
        return self._bridge.plug_of(device)

    def is_isolated(self, device: str) -> bool:
        return self._bridge.is_isolated(device)

    def unplug(self, plug: Plug) -> None:
        self._bridge.unplug(plug)
