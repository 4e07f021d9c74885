"""k8s-neutron's ports on Neutron's OVS bridge, which VMs share. os-vif plugs and unplugs them.

The transaction that makes a row also marks it, in the field in which Nova puts a VM's UUID.
docs/formats.md defines the mark. A row without the mark is never touched, except for Kuryr's row of
a port that the controller has signed for a pod.
"""

import logging
import re
from collections.abc import Collection
from ipaddress import ip_interface
from typing import Any

import os_vif
from os_vif import exception, objects
from oslo_config import cfg

from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.vif import firewall
from k8s_neutron.vif.drivers.protocol import PARKED, Plug
from k8s_neutron.vif.model import HYBRID, OVN_INSTALLED, Interface, device_name
from k8s_neutron.vif.ovsdb import InterfaceRow, Ovsdb
from k8s_neutron.vif.vswitchd import Vswitchd

LOG = logging.getLogger(__name__)

_MARK = re.compile(r"6b38736e-0001-8([0-9a-f]{3})-8([0-9a-f]{3})-([0-9a-f]{12})")
_KURYR_INSTANCE = "kuryr"  # Kuryr's rows have this in place of the mark.
_TRANSACTION_SECONDS = 10
_DEAD_VLAN = 4095


class Bridge:
    """Reads the marked rows from the live view of OVSDB, and changes them through os-vif."""

    def __init__(self, ovsdb: Ovsdb, address: str) -> None:
        self._ovsdb = ovsdb
        self._address = address
        self._vswitchd = Vswitchd(address)
        os_vif.initialize()
        # os-vif reads only the global configuration, which holds nothing but this.
        cfg.CONF.set_override("ovsdb_connection", address, "os_vif_ovs")
        cfg.CONF.set_override("ovs_vsctl_timeout", _TRANSACTION_SECONDS, "os_vif_ovs")
        os_vif.initialize(reset=True)

    def require_switch(self) -> None:
        """Raise an Outage unless both OVSDB and ovs-vswitchd run."""
        if last_error := self._ovsdb.last_error:
            raise Outage("OvsUnavailable", last_error)
        if self._vswitchd.is_dead():
            message = "ovs-vswitchd does not run, or has no bridge."
            raise Outage("OvsUnavailable", f"{message} Check Open vSwitch on this node.")

    def plugs(self) -> list[Plug]:
        plugs = (_as_plug(row) for row in self._ovsdb.rows())
        return [plug for plug in plugs if plug]

    def plug_of(self, interface: Interface) -> Plug | None:
        row = self._ovsdb.row(interface.ovs_device)
        return _as_plug(row) if row else None

    def is_isolated(self, device: str) -> bool:
        return self._ovsdb.vlan_of(device) == _DEAD_VLAN

    def has_live_vlan(self, device: str) -> bool:
        return self._ovsdb.vlan_of(device) not in (None, _DEAD_VLAN)

    def require_firewall(self, interface: Interface) -> None:
        """Raise an Outage unless a firewall driver of Neutron's agent filters the plugged port."""
        fix = firewall.NO_DRIVER_FIX
        if interface.kind == HYBRID:
            versions = (ip_interface(address).version for address in interface.addresses)
            if not (missing := firewall.missing_sysctls(versions)):
                return
            fix = firewall.sysctl_fix(missing)
        try:
            has_flows = firewall.has_flows(self._address, interface.bridge, interface.mac)
        except OSError as error:
            message = f"Cannot read the flows of {interface.bridge}: {error}."
            raise Outage("OvsUnavailable", f"{message} Check Open vSwitch.") from None
        if has_flows is None and interface.kind != HYBRID:
            LOG.warning("%s has no socket, so nothing shows if it filters", interface.bridge)
        elif not has_flows:
            cause = "A NetworkPolicy isolates the pod, but Neutron's agent on this node"
            raise Outage("NoFirewall", f"{cause} does not filter port {interface.port}. {fix}")

    def require_pluggable(self, interface: Interface) -> str:
        """Raise unless the interface's bridge can take it. Return the bridge's datapath type.

        Without this check, os-vif would create a missing bridge, or change its type.
        """
        datapath = self._ovsdb.datapath_of(interface.bridge)
        if datapath is None:
            fix = "Start ovn-controller or Neutron's agent on this node."
            raise Outage("NoBridge", f"The bridge {interface.bridge} does not exist. {fix}")
        if interface.datapath not in (None, datapath):
            raise Problem(
                "WrongDatapath",
                f"Neutron expects the {interface.datapath} datapath, but {interface.bridge} has "
                f"{datapath}. Correct the datapath type of ovn-controller or Neutron's agent.",
            )
        for device in (interface.host_device, interface.ovs_device):
            if (row := self._ovsdb.row(device)) and not _as_plug(row):
                fix = "If it is a leftover, remove it with ovs-vsctl del-port."
                raise Problem("DeviceTaken", f"Someone else has put {device} on a bridge. {fix}")
        return datapath

    def plug(self, interface: Interface, attachment: str, datapath: str) -> None:
        vif = _os_vif(interface.port, interface.kind == HYBRID, interface.bridge, datapath)
        vif.address = interface.mac
        vif.network.mtu = interface.mtu
        # Until Neutron's OVS agent tags a new row, it would be a trunk with every tenant's VLAN.
        cfg.CONF.set_override("isolate_vif", interface.liveness != OVN_INSTALLED, "os_vif_ovs")
        try:
            os_vif.plug(vif, _instance(attachment))
        except exception.PlugException as error:
            raise _failure("plug", interface.port, error) from None

    def mark_taken(self, device: str, attachment: str) -> None:
        """Give a parked row the attachment's mark. Plugging it again might change its VLAN."""
        self._ovsdb.replace_instance(device, _mark(PARKED), _mark(attachment))

    def take_from_kuryr(self, interface: Interface, attachment: str) -> None:
        """Put the attachment's mark on the row of a port that kuryr_ports() has returned."""
        row = self._ovsdb.row(interface.ovs_device)
        if row and row.instance and row.port == interface.port:
            self._ovsdb.replace_instance(row.name, row.instance, _mark(attachment))

    def kuryr_ports(self, pod_uids: Collection[str]) -> set[str]:
        """Return the ports that Kuryr has plugged. With hybrid plug, its rows have a pod's UID."""
        return {
            row.port
            for row in self._ovsdb.rows()
            if row.port and (row.instance == _KURYR_INSTANCE or row.instance in pod_uids)
        }

    def unplug(self, plug: Plug) -> None:
        if bridge := self._ovsdb.bridge_of(plug.device):
            is_hybrid = plug.device.startswith("qvo")
            vif = _os_vif(plug.port, is_hybrid, bridge, self._ovsdb.datapath_of(bridge))
            try:
                os_vif.unplug(vif, _instance(plug.attachment))
            except exception.UnplugException as error:
                raise _failure("unplug", plug.port, error) from None


def _as_plug(row: InterfaceRow) -> Plug | None:
    """Return None unless the row has the mark, and is named after its port."""
    mark = _MARK.fullmatch(row.instance or "")
    if mark and row.port and row.name in (device_name(end, row.port) for end in ("tap", "qvo")):
        return Plug("".join(mark.groups()), row.port, row.name, row.installed, row.error)
    return None


def _mark(attachment: str) -> str:
    return f"6b38736e-0001-8{attachment[:3]}-8{attachment[3:6]}-{attachment[6:]}"


def _instance(attachment: str) -> Any:
    return objects.instance_info.InstanceInfo(uuid=_mark(attachment), name="pod")


def _os_vif(port: str, is_hybrid: bool, bridge: str, datapath: str | None) -> Any:
    profile = objects.vif.VIFPortProfileOpenVSwitch(
        interface_id=port, datapath_type=datapath, create_port=True
    )
    fields = {
        "id": port,
        "plugin": "ovs",
        "network": objects.network.Network(bridge=bridge),
        "port_profile": profile,
        "vif_name": device_name("tap", port),
    }
    if is_hybrid:
        return objects.vif.VIFBridge(bridge_name=device_name("qbr", port), **fields)
    return objects.vif.VIFOpenVSwitch(bridge_name=bridge, **fields)


def _failure(verb: str, port: str, error: Any) -> Problem:
    cause = str(error.kwargs.get("err", ""))[-300:]
    return Outage("OvsUnavailable", f"Cannot {verb} port {port}: {cause}. Check Open vSwitch.")
