"""A pod's connection on a node that is a VM: a VLAN interface of the node's trunk.

Nothing of it stays on the node, so the records tell where it is. The hypervisor has plugged the
trunk, and a subport is ready before any interface has its VLAN, so nothing is parked.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.vif import model
from k8s_neutron.vif.bridge import Plug
from k8s_neutron.vif.model import Interface
from k8s_neutron.vif.privileged import vlan
from k8s_neutron.vif.sandbox import InsidePods, Sandbox
from k8s_neutron.vif.wiring import require_kind


class VlanAttachment(NamedTuple):
    attachment: str
    interface: Interface
    netns: str


def parent_of(interface: Interface, preferred: str | None) -> str:
    """The node's device that is to carry it."""
    require_kind(interface, model.VLAN)
    if (found := vlan.find_parent(interface.parent_mac or "", preferred)) is None:
        flaw = f"No interface of this node has the MAC {interface.parent_mac} of its trunk."
        raise Problem("NoTrunkInterface", f"{flaw} Name the right one in [binding] link_iface.")
    name, mtu = found
    if mtu < interface.mtu:
        flaw = f"The pod's network has the MTU {interface.mtu}, but this node's {name} only {mtu}."
        fix = "Raise that, or lower [neutron_defaults] network_device_mtu and delete the pod."
        raise Problem(Reason.MTU_TOO_LARGE, f"{flaw} {fix}")
    return str(name)


def in_use(interface: Interface) -> Outage:
    flaw = f"An earlier interface on this node still has the VLAN {interface.vlan}."
    return Outage("VlanInUse", f"{flaw} End the processes in its network namespace.")


class VlanVifDriver(InsidePods):
    def __init__(
        self, holders: Callable[[], Iterable[VlanAttachment]], trunk_device: str | None
    ) -> None:
        self._holders = holders
        self._trunk_device = trunk_device

    def prepare(self, interface: Interface) -> str:
        """In place of a datapath, it returns the parent device."""
        return parent_of(interface, self._trunk_device)

    def connect(
        self, interface: Interface, sandbox: Sandbox, attachment: str, datapath: str
    ) -> str:
        if not vlan.create_in_pod(interface.to_json(), datapath, sandbox.netns, sandbox.ifname):
            raise in_use(interface)
        return ""

    def cut(self, port: str) -> None:
        for holder in self._holders():
            if holder.interface.port == port:
                vlan.delete_in_pod(holder.interface.vlan or 0, holder.netns)

    def has_device(self, port: str) -> bool:
        return any(
            vlan.has_namespace(holder.netns)
            for holder in self._holders()
            if holder.interface.port == port
        )

    def plugs(self) -> list[Plug]:
        return [
            Plug(
                holder.attachment,
                holder.interface.port,
                holder.interface.ovs_device,
                installed=True,
            )
            for holder in self._holders()
        ]

    def plug_of(self, device: str) -> Plug | None:
        return next((plug for plug in self.plugs() if plug.device == device), None)

    def is_isolated(self, device: str) -> bool:
        return False

    def parked(self) -> set[str]:
        return set()

    def take_parked(self, interface: Interface, sandbox: Sandbox, datapath: str) -> str | None:
        return None

    def _do_nothing(self, *arguments: object, **more: object) -> None:
        """There is no row, and no device on the node."""

    plug = unplug = finish_plugging = mark_taken = rename = park = require_switch = _do_nothing
