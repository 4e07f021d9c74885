"""The VIF type vlan, for a node that is a VM: a VLAN interface on the node's Neutron trunk.

No device of a pod stays on the node, so the records tell where each one is. The hypervisor has
plugged the trunk, and a subport is ready before any interface has its VLAN, so nothing is parked.
"""

from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.vif import model
from k8s_neutron.vif.drivers.protocol import (
    DriverInputs,
    NodeVifDriver,
    Plug,
    SandboxDevice,
    VifDriver,
)
from k8s_neutron.vif.model import Interface, NodeVif
from k8s_neutron.vif.privileged import node, vlan
from k8s_neutron.vif.sandbox import Sandbox


class VlanVifDriver(VifDriver):
    """Connects pods to the node's trunk. prepare() returns the name of the trunk's device."""

    kinds = (model.VLAN,)
    has_host_end = False
    probes_gateway = True  # Nothing else tells a VM that a new subport works.

    def __init__(self, inputs: DriverInputs) -> None:
        self._sandbox_devices = inputs.sandbox_devices
        self._trunk_device = inputs.settings.trunk_device

    def node_driver(self) -> NodeVifDriver:
        return VlanNodeVifDriver(self)

    def prepare(self, interface: Interface) -> str:
        parent = vlan.find_parent(interface.parent_mac or "", self._trunk_device)
        if parent is None:
            message = f"No interface of this node has the MAC {interface.parent_mac} of its trunk."
            fix = "Name the right one in [binding] link_iface."
            raise Problem("NoTrunkInterface", f"{message} {fix}")
        name, mtu = parent
        if mtu < interface.mtu:
            raise Problem(
                Reason.MTU_TOO_LARGE,
                f"The pod's network has the MTU {interface.mtu}, but this node's {name} only "
                f"{mtu}. Raise that, or lower [neutron_defaults] network_device_mtu and delete "
                "the pod.",
            )
        return str(name)

    def connect(
        self, interface: Interface, sandbox: Sandbox, attachment: str, prepared: str
    ) -> str:
        if not vlan.create_in_pod(interface.to_json(), prepared, sandbox.netns, sandbox.ifname):
            raise _vlan_in_use(interface)
        return ""

    def has_device(self, port: str) -> bool:
        return any(vlan.has_namespace(device.netns) for device in self._devices_of(port))

    def plugs(self) -> list[Plug]:
        return [_as_plug(device) for device in self._devices()]

    def plug_of(self, interface: Interface) -> Plug | None:
        devices = self._devices_of(interface.port)
        return _as_plug(devices[0]) if devices else None

    def delete_devices(self, port: str) -> None:
        for device in self._devices_of(port):
            vlan.delete_in_pod(device.interface.vlan or 0, device.netns)

    def _devices(self) -> list[SandboxDevice]:
        return [device for device in self._sandbox_devices() if device.interface.kind in self.kinds]

    def _devices_of(self, port: str) -> list[SandboxDevice]:
        return [device for device in self._devices() if device.interface.port == port]


class VlanNodeVifDriver:
    """Connects the node's own port as one more VLAN interface on its trunk."""

    def __init__(self, driver: VlanVifDriver) -> None:
        self._driver = driver

    def prepare(self, interface: Interface) -> str:
        return self._driver.prepare(interface)

    def is_built(self, interface: Interface, prepared: str) -> bool:
        return bool(vlan.is_built_on_node(interface.to_json(), prepared))

    def build(self, interface: Interface, prepared: str) -> None:
        if not vlan.create_on_node(interface.to_json(), prepared):
            raise _vlan_in_use(interface)

    def connect(self, vif: NodeVif, prepared: str) -> None:
        node.configure(vif.to_json(), computes_checksums=False, is_veth=False)
        vlan.route_replies(vif.interface.to_json(), prepared)

    def is_wired(self) -> bool:
        return False  # A VM cannot tell.

    def remove(self) -> None:
        node.delete_device_if_exists()
        vlan.delete_reply_routes()


def _as_plug(device: SandboxDevice) -> Plug:
    interface = device.interface
    return Plug(device.attachment, interface.port, interface.host_device, installed=True)


def _vlan_in_use(interface: Interface) -> Outage:
    message = f"An earlier interface on this node still has the VLAN {interface.vlan}."
    return Outage("VlanInUse", f"{message} End the processes in its network namespace.")
