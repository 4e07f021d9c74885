"""The table of VIF drivers, and the one object through which a node uses them."""

from k8s_neutron.config.nested import DRIVER_OPTION, NESTED, ON_HOST
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif.drivers.ovs import OvsVifDriver
from k8s_neutron.vif.drivers.ovs_bridge import Bridge
from k8s_neutron.vif.drivers.protocol import DriverInputs, Plug, VifDriver
from k8s_neutron.vif.drivers.vlan import VlanVifDriver
from k8s_neutron.vif.model import Interface
from k8s_neutron.vif.sandbox import InsidePods

# A node's drivers, by its [kubernetes] pod_vif_driver. The first also connects the node's own port.
DRIVERS: dict[str, tuple[type[VifDriver], ...]] = {
    ON_HOST: (OvsVifDriver,),
    NESTED: (VlanVifDriver,),
}


class VifDrivers(InsidePods):
    """The drivers of this node.

    of() finds the one that plugs an interface. The other methods ask them all, since a clean-up may
    know only a port's id. VifDriver describes each of them.
    """

    def __init__(self, inputs: DriverInputs) -> None:
        classes = DRIVERS[NESTED if inputs.settings.is_nested else ON_HOST]
        self._drivers = [driver_class(inputs) for driver_class in classes]
        self._by_kind = {kind: driver for driver in self._drivers for kind in driver.kinds}
        self.node_driver = self._drivers[0].node_driver()

    @property
    def bridge(self) -> Bridge | None:
        """The OVS bridge on which this node plugs Neutron ports. A nested node has none."""
        for driver in self._drivers:
            if isinstance(driver, OvsVifDriver):
                return driver.bridge
        return None

    def of(self, interface: Interface) -> VifDriver:
        self.require_driver(interface)
        return self._by_kind[interface.kind]

    def require_driver(self, interface: Interface) -> None:
        """Raise a Problem if no driver of this node serves the interface's kind."""
        if interface.kind in self._by_kind:
            return
        for setting, classes in DRIVERS.items():
            if any(interface.kind in driver_class.kinds for driver_class in classes):
                message = f"The controller takes this node for {setting}."
                fix = f"Set {DRIVER_OPTION} = {setting} for this daemon"
                raise Problem("WrongDriver", f"{message} {fix}, or correct the Node's label.")
        message = f"This daemon knows no interface of kind {interface.kind}. Upgrade it."
        raise Problem("DaemonTooOld", message)

    def parked(self) -> set[str]:
        return {short_id for driver in self._drivers for short_id in driver.parked()}

    def has_device(self, port: str) -> bool:
        return any(driver.has_device(port) for driver in self._drivers)

    def plugs(self) -> list[Plug]:
        return [plug for driver in self._drivers for plug in driver.plugs()]

    def plug_of(self, interface: Interface) -> Plug | None:
        for driver in self._drivers:
            if plug := driver.plug_of(interface):
                return plug
        return None

    def is_isolated(self, plug: Plug) -> bool:
        return any(driver.is_isolated(plug) for driver in self._drivers)

    def delete_devices(self, port: str) -> None:
        for driver in self._drivers:
            driver.delete_devices(port)

    def unplug(self, plug: Plug) -> None:
        for driver in self._drivers:
            driver.unplug(plug)

    def require_switch(self) -> None:
        for driver in self._drivers:
            driver.require_switch()
