from dataclasses import replace

from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.vif.drivers.protocol import PARKED, Plug
from k8s_neutron.vif.sandbox import PodLink


class Crash(BaseException):
    """The daemon's end. Once it is raised, every further step raises it too."""


class FakeVifDrivers:
    """Stands for the drivers of a node, and for the one driver among them."""

    has_host_end, probes_gateway = True, False

    def __init__(self):
        self.devices = {}  # By port: the sandbox that has its other end, or None if parked.
        self.rows = {}
        self.plugged = 0
        self.ovs_is_up = True
        self.installs = True
        self.isolates = False
        self.filters = True
        self.stuck_ports = set()
        self.steps_left = None
        self.source_routed = set()
        self.default_route = None
        self.egress = {}  # By the path of a network namespace.
        self.silent = set()

    def of(self, interface):
        return self

    def inspect(self, sandbox):
        return PodLink("", True, (), ()) if sandbox in self.devices.values() else None

    def prepare(self, interface):
        self._require_ovs()
        return "system"

    def connect(self, interface, sandbox, attachment, datapath):
        self.step()
        assert interface.port not in self.devices and interface.port not in self.rows
        self.devices[interface.port] = sandbox
        self.plug(interface, attachment, datapath)
        return "02:00:00:00:00:01"

    def plug(self, interface, attachment, datapath):
        self.step()
        self.plugged += 1
        self.rows[interface.port] = Plug(attachment, interface.port, interface.ovs_device)

    def rename(self, former_port, interface):
        self.step()
        if former_port in self.devices:
            self.devices[interface.port] = self.devices.pop(former_port)

    def park(self, interface, datapath):
        self.connect(interface, None, PARKED, datapath)

    def finish_plugging(self, interface):
        self.step()

    def mark_taken(self, interface, attachment):
        if (row := self.rows.get(interface.port)) and row.attachment == PARKED:
            self.rows[interface.port] = replace(row, attachment=attachment)

    def parked(self):
        return {port[:11] for port, sandbox in self.devices.items() if sandbox is None}

    def take_parked(self, interface, sandbox, datapath):
        self.step()
        if interface.port[:11] not in self.parked():
            return None
        self.devices[interface.port] = sandbox
        return "02:00:00:00:00:01"

    def silent_gateways(self, interface, sandbox):
        return [gateway for gateway in interface.gateways.values() if gateway in self.silent]

    def announce_addresses(self, interface, sandbox):
        self.step()

    def route_by_source(self, interface, sandbox):
        self.step()
        self.source_routed.add(sandbox)

    def route_egress(self, interface, egress, sandbox):
        self.step()
        self.egress[sandbox.netns] = egress

    def take_default_route(self, gateways, sandbox):
        self.step()
        self.default_route = sandbox.ifname, gateways

    def delete_devices(self, port):
        self.step()
        if port in self.stuck_ports:
            raise Problem("LinkError", "Cannot delete the veth.")
        for device in [known for known in self.devices.copy() if known.startswith(port)]:
            del self.devices[device]

    def has_device(self, port):
        return port in self.devices

    def require_switch(self):
        self._require_ovs()

    def plugs(self):
        self._require_ovs()
        return [replace(plug, installed=self.installs) for plug in list(self.rows.values())]

    def plug_of(self, interface):
        device = interface.ovs_device
        return next((plug for plug in self.plugs() if plug.device == device), None)

    def is_isolated(self, plug):
        return self.isolates

    def require_firewall(self, interface):
        if not self.filters:
            raise Outage("NoFirewall", "The agent does not filter.")

    def unplug(self, plug):
        if self.steps_left is None or self.steps_left > 0:
            del self.rows[plug.port]

    def _require_ovs(self):
        if not self.ovs_is_up:
            raise Outage("OvsUnavailable", "OVSDB does not answer.")

    def step(self):
        if self.steps_left is not None:
            self.steps_left -= 1
            if self.steps_left < 0:
                raise Crash
