"""The daemon's parts, put together."""

import contextlib
import logging
from pathlib import Path

from k8s_neutron.cni import executable
from k8s_neutron.cni.bridge_resources import BridgeResources
from k8s_neutron.cni.commands import Commands
from k8s_neutron.cni.executable import CniError
from k8s_neutron.cni.kuryr_port_adopter import KuryrPortAdopter
from k8s_neutron.cni.node_port import NodePort
from k8s_neutron.cni.ovs.plugin import OvsPlugin
from k8s_neutron.cni.ovs.switch import Switch
from k8s_neutron.cni.parking import Parking
from k8s_neutron.cni.pod_watch import NodePods
from k8s_neutron.cni.port_replugger import PortReplugger
from k8s_neutron.cni.port_reporter import PortReporter
from k8s_neutron.cni.records import Records
from k8s_neutron.cni.server import CniServer, lock_directory
from k8s_neutron.config.node import NodeSettings
from k8s_neutron.kube import port_report
from k8s_neutron.kube.client import Kube
from k8s_neutron.runtime.change_notifier import ChangeNotifier
from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.runtime.periodic_task import start_timer
from k8s_neutron.runtime.process import Process
from k8s_neutron.vif import helpers
from k8s_neutron.vif.bridge import Bridge
from k8s_neutron.vif.node_cable import NodeVifDriver, OvsNodeVifDriver, VlanNodeVifDriver
from k8s_neutron.vif.node_link import NodeLink
from k8s_neutron.vif.ovsdb import Ovsdb
from k8s_neutron.vif.vlan import VlanVifDriver
from k8s_neutron.vif.wiring import OvsVifDriver, VifDriver

LOG = logging.getLogger(__name__)

_RESYNC_SECONDS = 10
_SECONDS_BETWEEN_READY_NOTES = 5


class Daemon:
    def __init__(self, kube: Kube, settings: NodeSettings) -> None:
        """Forks the privileged helpers, so no thread may have been started."""
        if settings.ignored_ovsdb:
            LOG.warning(
                "[os_vif_ovs] ovsdb_connection: using %s, not %s, which is no unix socket",
                settings.ovsdb,
                settings.ignored_ovsdb,
            )
        helpers.start()
        lock_directory(Path(executable.SOCKET).parent)
        self._changes = changes = ChangeNotifier()
        self._ovsdb = Ovsdb(settings.ovsdb, self._note_change)
        self._pods = NodePods(kube, settings.name, self._note_change)
        records = Records(settings.state / "attachments")
        records.remove_drafts()
        self._settings = settings
        bridge = None if settings.is_nested else Bridge(self._ovsdb, settings.ovsdb)
        wiring, cable = choose_wiring(settings, records, bridge)
        self._commands = Commands(
            pods=self._pods,
            records=records,
            wiring=wiring,
            ovs=OvsPlugin(settings.ovs_offer, Switch(settings.ovsdb), settings.state / "ovs"),
            bundles=settings.state / "extras",
            changes=changes,
            add_timeout=settings.add_timeout,
            missed_dels=Path(executable.missed_dels(executable.SOCKET)),
        )
        self._node_port = NodePort(
            kube,
            settings.name,
            self._pods.public_keys,
            NodeLink(cable),
            self._commands.attachments.holding,
        )
        self._parking = Parking(self._node_port.maps, self._pods, self._commands.attachments)
        self._mending = PortReplugger(self._pods, records, self._commands.attachments)
        self._reporter = PortReporter(self._pods, records, wiring, lambda: self._node_port.plugged)
        attachments = self._commands.attachments
        self._inheritance = bridge and KuryrPortAdopter(self._pods, records, attachments, bridge)
        bridges = settings.ovs_offer.bridges
        self._resources = BridgeResources(kube, settings.name, bridges, self._ovsdb.datapath_of)

    def start(self, process: Process) -> None:
        # The socket comes first: DEL needs neither OVS nor Kubernetes.
        server = CniServer(Path(executable.SOCKET), self._commands.run, process.stopping)
        process.spawn("cni", server.serve, awaited=True)
        process.spawn("helpers", lambda: helpers.guard(process.stopping))
        needs_ovs, has_bridges = not self._settings.is_nested, self._settings.ovs_offer.bridges
        if needs_ovs or has_bridges:
            process.spawn("ovsdb", lambda: self._ovsdb.run(process.stopping))
        start_timer(process, "resync", lambda: _RESYNC_SECONDS, self._commands.resync)
        self._mending.start(process)  # It too can do without Kubernetes.
        process.retry_until_ready(self._pods.load)
        process.spawn("pods", lambda: self._pods.pods.run(process.stopping))
        process.spawn("keys", lambda: self._pods.keys.run(process.stopping))
        if needs_ovs:
            kube, node = self._pods.kube, self._pods.node
            process.retry_until_ready(lambda: port_report.require_right_to_send(kube, node))
            process.retry_until_ready(self._require_ovsdb)
            process.ready_while(lambda: self._ovsdb.last_error)
            self._reporter.enqueue()
            self._reporter.start(process)
        if self._inheritance:
            self._inheritance.enqueue()
            self._inheritance.start(process)
        if has_bridges:
            self._resources.enqueue()
            self._resources.start(process)
        with contextlib.suppress(Problem, OSError):  # The timed sweep reports it, and retries.
            self._commands.resync()
        process.ready_while(lambda: self._pods.last_error)
        self._follow_node_map(process)
        self._note_readiness()
        start_timer(
            process, "readiness", lambda: _SECONDS_BETWEEN_READY_NOTES, self._note_readiness
        )

    def _note_readiness(self) -> None:
        with contextlib.suppress(CniError):
            self._commands.require_ready()
            executable.note_ready(executable.SOCKET)

    def _follow_node_map(self, process: Process) -> None:
        port = self._node_port
        process.retry_until_ready(port.maps.load)
        port.run_once()
        process.spawn("node-map", lambda: port.maps.run(process.stopping))
        port.start(process)
        if not self._settings.is_nested:
            self._parking.start(process)
        process.ready_while(lambda: port.maps.last_error or port.last_error)

    def _note_change(self) -> None:
        self._changes.notify()
        self._mending.enqueue()
        self._reporter.enqueue()
        self._resources.enqueue()
        if self._inheritance:
            self._inheritance.enqueue()

    def _require_ovsdb(self) -> None:
        self._ovsdb.has_answered.wait(2)
        if last_error := self._ovsdb.last_error:
            raise Outage("OvsUnavailable", last_error)


def choose_wiring(
    settings: NodeSettings, records: Records, bridge: Bridge | None
) -> tuple[VifDriver, NodeVifDriver]:
    """A node that is a VM has no bridge."""
    if bridge is None:
        device = settings.trunk_device
        return VlanVifDriver(records.vlan_holders, device), VlanNodeVifDriver(device)
    wiring = OvsVifDriver(bridge)
    return wiring, OvsNodeVifDriver(wiring)
