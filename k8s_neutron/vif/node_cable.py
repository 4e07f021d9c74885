"""What the node's own device hangs on: a veth to the bridge, or on a VM its trunk."""

import logging
from typing import Protocol

from k8s_neutron.vif import vlan
from k8s_neutron.vif.bridge import Plug
from k8s_neutron.vif.model import HYBRID, Interface
from k8s_neutron.vif.privileged import links, node
from k8s_neutron.vif.privileged import vlan as vlan_devices
from k8s_neutron.vif.sandbox import leaves_checksums_open
from k8s_neutron.vif.wiring import OvsVifDriver

LOG = logging.getLogger(__name__)

_ATTACHMENT = "0" * 18  # In the mark of its OVS row, where a pod's has a hash.


class NodeVifDriver(Protocol):
    def prepare(self, interface: Interface) -> bool:
        """Changes nothing. Raises, or tells whether the node must compute its own checksums."""

    def is_built(self, interface: Interface) -> bool: ...

    def build(self, interface: Interface) -> None: ...

    def connect(self, interface: Interface) -> None:
        """Once the device has its addresses. It may be repeated."""

    def is_served_by_ovn(self) -> bool: ...

    def remove(self) -> None: ...


class OvsNodeVifDriver:
    def __init__(self, wiring: OvsVifDriver) -> None:
        self._wiring = wiring

    def prepare(self, interface: Interface) -> bool:
        return leaves_checksums_open(self._wiring.prepare(interface))

    def is_built(self, interface: Interface) -> bool:
        return bool(node.is_built(interface.to_json()))

    def build(self, interface: Interface) -> None:
        self._wiring.cut(interface.port)
        node.create_veth(interface.to_json())

    def connect(self, interface: Interface) -> None:
        if self._wiring.plug_of(interface.ovs_device) is None:
            self._wiring.plug(interface, _ATTACHMENT, self._wiring.prepare(interface))
        elif interface.kind == HYBRID:
            links.join_hybrid_bridge(interface.to_json())

    def is_served_by_ovn(self) -> bool:
        return any(plug.installed for plug in self._plugs())

    def remove(self) -> None:
        node.delete_device_if_exists()
        for plug in self._plugs():
            LOG.info("Removing this node's port %s from the bridge", plug.port)
            self._wiring.cut(plug.port)
            self._wiring.unplug(plug)

    def _plugs(self) -> list[Plug]:
        return [plug for plug in self._wiring.plugs() if plug.attachment == _ATTACHMENT]


class VlanNodeVifDriver:
    def __init__(self, trunk_device: str | None) -> None:
        self._trunk_device = trunk_device
        self._parent = ""

    def prepare(self, interface: Interface) -> bool:
        self._parent = vlan.parent_of(interface, self._trunk_device)
        return False

    def is_built(self, interface: Interface) -> bool:
        return bool(vlan_devices.is_built_on_node(interface.to_json(), self._parent))

    def build(self, interface: Interface) -> None:
        if not vlan_devices.create_on_node(interface.to_json(), self._parent):
            raise vlan.in_use(interface)

    def connect(self, interface: Interface) -> None:
        vlan_devices.route_replies(interface.to_json(), self._parent)

    def is_served_by_ovn(self) -> bool:
        return False  # A VM cannot tell.

    def remove(self) -> None:
        node.delete_device_if_exists()
        vlan_devices.delete_reply_routes()
