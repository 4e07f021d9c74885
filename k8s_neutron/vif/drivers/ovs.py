"""The VIF type ovs: a veth whose host end is on Neutron's OVS bridge.

With hybrid plug, a Linux bridge for Neutron's iptables firewall lies between the two.
"""

import logging
import socket

from k8s_neutron.vif import model, netns
from k8s_neutron.vif.drivers.ovs_bridge import Bridge
from k8s_neutron.vif.drivers.protocol import PARKED, DriverInputs, NodeVifDriver, Plug, VifDriver
from k8s_neutron.vif.model import Interface, NodeVif
from k8s_neutron.vif.privileged import links, node, parking, pod
from k8s_neutron.vif.sandbox import Sandbox, leaves_checksums_open

LOG = logging.getLogger(__name__)

_NODE_ATTACHMENT = "0" * 18  # The mark on the node's own row has this, where a pod's has a hash.


class OvsVifDriver(VifDriver):
    """Connects pods to the OVS bridge. prepare() returns that bridge's datapath type."""

    kinds = (model.OVS, model.HYBRID)

    def __init__(self, inputs: DriverInputs) -> None:
        self.bridge = Bridge(inputs.open_ovsdb(), inputs.settings.ovsdb)

    def node_driver(self) -> NodeVifDriver:
        return OvsNodeVifDriver(self)

    def prepare(self, interface: Interface) -> str:
        return self.bridge.require_pluggable(interface)

    def connect(
        self, interface: Interface, sandbox: Sandbox, attachment: str, prepared: str
    ) -> str:
        checksum_in_pod = leaves_checksums_open(prepared)
        mac = pod.create_veth(interface.to_json(), sandbox.netns, sandbox.ifname, checksum_in_pod)
        self.plug(interface, attachment, prepared)
        return mac

    def plug(self, interface: Interface, attachment: str, prepared: str) -> None:
        if interface.kind == model.HYBRID and self.plug_of(interface) is None:
            links.delete_ovs_end_if_exists(interface.port)  # os-vif adds a row only with that veth.
        self.bridge.plug(interface, attachment, prepared)
        self.finish_plugging(interface)

    def finish_plugging(self, interface: Interface) -> None:
        if interface.kind == model.HYBRID:
            links.join_hybrid_bridge(interface.to_json())

    def rename(self, former_port: str, interface: Interface) -> None:
        links.rename_veth(former_port, interface.to_json())

    def park(self, interface: Interface, prepared: str) -> None:
        parking.create_veth(interface.to_json())
        self.plug(interface, PARKED, prepared)

    def take_parked(self, interface: Interface, sandbox: Sandbox, prepared: str) -> str | None:
        checksum_in_pod = leaves_checksums_open(prepared)
        mac = pod.take_parked(interface.to_json(), sandbox.netns, sandbox.ifname, checksum_in_pod)
        if mac:
            self.finish_plugging(interface)
        return mac

    def mark_taken(self, interface: Interface, attachment: str) -> None:
        self.bridge.mark_taken(interface.ovs_device, attachment)

    def parked(self) -> set[str]:
        short_ids = (model.parked_id(device) for _, device in socket.if_nameindex())
        return {short_id for short_id in short_ids if short_id}

    def has_device(self, port: str) -> bool:
        return netns.has_device(model.device_name("tap", port))

    def plugs(self) -> list[Plug]:
        return self.bridge.plugs()

    def plug_of(self, interface: Interface) -> Plug | None:
        return self.bridge.plug_of(interface)

    def is_isolated(self, plug: Plug) -> bool:
        return self.bridge.is_isolated(plug.device)

    def require_firewall(self, interface: Interface) -> None:
        self.bridge.require_firewall(interface)

    def delete_devices(self, port: str) -> None:
        links.delete_devices_if_exist(port)

    def unplug(self, plug: Plug) -> None:
        self.bridge.unplug(plug)

    def require_switch(self) -> None:
        self.bridge.require_switch()


class OvsNodeVifDriver:
    """Connects the node's own port like a pod's, but leaves both ends of the veth on the node."""

    def __init__(self, driver: OvsVifDriver) -> None:
        self._driver = driver

    def prepare(self, interface: Interface) -> str:
        return self._driver.prepare(interface)

    def is_built(self, interface: Interface, prepared: str) -> bool:
        return bool(node.is_built(interface.to_json()))

    def build(self, interface: Interface, prepared: str) -> None:
        self._driver.delete_devices(interface.port)
        node.create_veth(interface.to_json())

    def connect(self, vif: NodeVif, prepared: str) -> None:
        interface = vif.interface
        computes_checksums = leaves_checksums_open(prepared)
        node.configure(vif.to_json(), computes_checksums=computes_checksums, is_veth=True)
        if self._driver.plug_of(interface) is None:
            self._driver.plug(interface, _NODE_ATTACHMENT, self._driver.prepare(interface))
        else:
            self._driver.finish_plugging(interface)

    def is_wired(self) -> bool:
        bridge = self._driver.bridge
        return any(plug.installed or bridge.has_live_vlan(plug.device) for plug in self._plugs())

    def remove(self) -> None:
        node.delete_device_if_exists()
        for plug in self._plugs():
            LOG.info("Removing this node's port %s from the bridge", plug.port)
            self._driver.delete_devices(plug.port)
            self._driver.unplug(plug)

    def _plugs(self) -> list[Plug]:
        return [plug for plug in self._driver.plugs() if plug.attachment == _NODE_ATTACHMENT]
