"""Plans the removal of k8s-neutron's devices, files and marked OVS rows from this node."""

import os
import shutil
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from k8s_neutron.cli.plan import DELETE, PlanStep
from k8s_neutron.cni import install, relay
from k8s_neutron.cni.ovs.plugin import OvsPlugin
from k8s_neutron.cni.ovs.switch import Switch
from k8s_neutron.cni.records import Records
from k8s_neutron.cni.runtime_config import find_directories
from k8s_neutron.cni.server import lock_directory
from k8s_neutron.config.node import NodeSettings
from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.vif import helpers, netns
from k8s_neutron.vif.drivers.protocol import DriverInputs, Plug
from k8s_neutron.vif.drivers.table import VifDrivers
from k8s_neutron.vif.model import NODE_DEVICE
from k8s_neutron.vif.node_link import NodeLink
from k8s_neutron.vif.ovsdb import Ovsdb
from k8s_neutron.vif.privileged import forwarding

_RUN = Path(relay.SOCKET).parent
_SECONDS_FOR_OVSDB = 10


def plan(settings: NodeSettings, bin_dir: Path | None, conf_dir: Path | None) -> Iterator[PlanStep]:
    if os.geteuid() != 0:
        raise Problem("NotPrivileged", "Only root may see a node's state. Run this as root.")
    helpers.do_without()
    for file in install.installed_files(find_directories(bin_dir, conf_dir)):
        yield PlanStep(DELETE, "file", str(file), "", run=partial(file.unlink, missing_ok=True))
    records = Records(settings.state / "attachments")
    open_ovsdb = partial(_open_ovsdb, settings.ovsdb)
    drivers = VifDrivers(DriverInputs(settings, records.sandbox_devices, open_ovsdb))
    if netns.has_device(NODE_DEVICE) or forwarding.read_table():
        note = "With its routes and its nftables table"
        yield PlanStep(DELETE, "device", NODE_DEVICE, "", note, NodeLink(drivers).remove)
    pods = {record.port: record.pod for record in records.all()}
    for plug in drivers.plugs():
        note = "The pod loses its network" if plug.port in pods else ""
        remove = partial(_unplug, drivers, plug)
        yield PlanStep(DELETE, "interface", plug.device, pods.get(plug.port, ""), note, remove)
    ovs_plugin = OvsPlugin(settings.ovs_offer, Switch(settings.ovsdb), settings.state / "ovs")
    for attachment, device in ovs_plugin.devices().items():
        yield PlanStep(DELETE, "interface", device, "", run=partial(ovs_plugin.delete, attachment))
    for directory in (settings.state, _RUN):
        if directory.exists() and any(directory.iterdir()):
            yield PlanStep(DELETE, "state", str(directory), "", run=partial(_empty, directory))


def require_no_daemon() -> None:
    """Take the daemon's lock, or raise a Problem. No daemon can start until this process ends."""
    lock_directory(_RUN)


def _open_ovsdb(address: str) -> Ovsdb:
    ovsdb = Ovsdb(address, lambda: None)
    threading.Thread(target=ovsdb.run, args=[threading.Event()], daemon=True).start()
    if not ovsdb.has_answered.wait(_SECONDS_FOR_OVSDB):
        raise Outage("OvsUnavailable", str(ovsdb.last_error))
    return ovsdb


def _unplug(drivers: VifDrivers, plug: Plug) -> None:
    drivers.delete_devices(plug.port)
    drivers.unplug(plug)


def _empty(directory: Path) -> None:
    """Delete the directory's content. The directory itself stays, as it may be a mount point."""
    for path in directory.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
