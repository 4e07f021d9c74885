"""Puts the daemon's parts together, and starts them in order."""

import contextlib
import logging
from functools import partial
from pathlib import Path

from k8s_neutron.cni import executable, relay
from k8s_neutron.cni.bridge_resources import BridgeResources
from k8s_neutron.cni.commands import Commands
from k8s_neutron.cni.egress_follower import EgressFollower
from k8s_neutron.cni.executable import CniError
from k8s_neutron.cni.kuryr_port_adopter import KuryrPortAdopter
from k8s_neutron.cni.node_port import NodePort
from k8s_neutron.cni.ovs.plugin import OvsPlugin
from k8s_neutron.cni.ovs.switch import Switch
from k8s_neutron.cni.parking import Parking
from k8s_neutron.cni.pod_watch import NodePods
from k8s_neutron.cni.port_replugger import PortReplugger
from k8s_neutron.cni.port_reporter import PortReporter
from k8s_neutron.cni.proxy_reporter import ProxyReporter
from k8s_neutron.cni.records import Records
from k8s_neutron.cni.server import CniServer, lock_directory
from k8s_neutron.cni.service_proxy import ServiceProxy
from k8s_neutron.cni.service_table_repair import ServiceTableRepair
from k8s_neutron.cni.service_watch import ServiceWatch
from k8s_neutron.config.node import NodeSettings
from k8s_neutron.kube import port_report
from k8s_neutron.kube.client import Kube
from k8s_neutron.proxy.table import ServiceTable
from k8s_neutron.runtime.change_notifier import ChangeNotifier
from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.runtime.periodic_task import start_timer
from k8s_neutron.runtime.process import Process
from k8s_neutron.vif import helpers
from k8s_neutron.vif.drivers.protocol import DriverInputs
from k8s_neutron.vif.drivers.table import VifDrivers
from k8s_neutron.vif.node_link import NodeLink
from k8s_neutron.vif.ovsdb import Ovsdb
from k8s_neutron.vif.pod_tables import PodTables

LOG = logging.getLogger(__name__)

_RESYNC_SECONDS = 10
_READY_NOTE_SECONDS = 5
_SECONDS_FOR_OVSDB = 2


class Daemon:
    """All parts of a node's daemon. The privileged helper must have been started."""

    def __init__(self, kube: Kube, as_kubelet: Kube, settings: NodeSettings) -> None:
        """Take kube for what all nodes may read, and as_kubelet for pods and for every write."""
        if settings.ignored_ovsdb:
            LOG.warning(
                "[os_vif_ovs] ovsdb_connection: using %s, not %s, which is no unix socket",
                settings.ovsdb,
                settings.ignored_ovsdb,
            )
        lock_directory(Path(relay.SOCKET).parent)
        self._changes = ChangeNotifier()
        self._ovsdb = Ovsdb(settings.ovsdb, self._note_change)
        self._pods = pods = NodePods(kube, as_kubelet, settings.name, self._note_change)
        records = Records(settings.state / "attachments")
        records.remove_drafts()
        drivers = VifDrivers(DriverInputs(settings, records.sandbox_devices, lambda: self._ovsdb))
        self._bridge = drivers.bridge
        self._offered_bridges = settings.ovs_offer.bridges
        self._services = services = ServiceWatch(kube)
        pod_tables = PodTables()
        self._proxy = proxy = ServiceProxy(services, ServiceTable(settings.name), pod_tables)
        self._table_repair = ServiceTableRepair(proxy, records, pod_tables)
        self._proxy_reporter = ProxyReporter(
            as_kubelet, settings.name, proxy, lambda: services.node_access.size
        )
        self._egress = EgressFollower(pods, records, drivers, pod_tables)
        self._commands = Commands(
            pods=pods,
            records=records,
            drivers=drivers,
            service_proxy=proxy,
            egress=self._egress,
            ovs=OvsPlugin(settings.ovs_offer, Switch(settings.ovsdb), settings.state / "ovs"),
            extras_directory=settings.state / "extras",
            changes=self._changes,
            add_timeout=settings.add_timeout,
            missed_dels=Path(executable.missed_dels(relay.SOCKET)),
        )
        attachments = self._commands.attachments
        self._node_port = NodePort(
            kube,
            settings.name,
            pods.public_keys,
            services.node_access,
            NodeLink(drivers),
            attachments.lock_port,
        )
        self._parking = Parking(self._node_port.maps, pods, attachments)
        self._replugger = PortReplugger(pods, records, attachments)
        self._reporter = PortReporter(pods, records, drivers, lambda: self._node_port.plugged)
        self._kuryr_adopter: KuryrPortAdopter | None = None
        if self._bridge:
            self._kuryr_adopter = KuryrPortAdopter(pods, records, attachments, self._bridge)
        self._bridge_resources = BridgeResources(
            as_kubelet, settings.name, self._offered_bridges, self._ovsdb.datapath_of
        )

    def start(self, process: Process) -> None:
        self._start_without_kubernetes(process)
        process.retry_until_ready(self._pods.load)
        process.spawn("pods", lambda: self._pods.pods.run(process.stopping))
        process.spawn("keys", lambda: self._pods.keys.run(process.stopping))
        self._egress.run_once()
        self._egress.start(process)
        self._start_service_proxy(process)
        self._start_ovs_tasks(process)
        with contextlib.suppress(Problem, OSError):  # The resync's timer reports it, and retries.
            self._commands.resync()
        process.ready_while(lambda: self._pods.last_error)
        self._start_node_map_tasks(process)
        self._note_readiness()
        start_timer(process, "readiness", lambda: _READY_NOTE_SECONDS, self._note_readiness)

    def _start_without_kubernetes(self, process: Process) -> None:
        # The socket comes first: DEL needs neither OVS nor Kubernetes.
        server = CniServer(Path(relay.SOCKET), self._commands.run, process.stopping)
        process.spawn("cni", server.serve, awaited=True)
        process.spawn("helpers", lambda: helpers.guard(process.stopping))
        if self._bridge or self._offered_bridges:
            process.spawn("ovsdb", lambda: self._ovsdb.run(process.stopping))
        start_timer(process, "resync", lambda: _RESYNC_SECONDS, self._commands.resync)
        self._replugger.start(process)

    def _start_service_proxy(self, process: Process) -> None:
        """Return once the running pods have the current table, which an upgrade relies on."""
        for informer in self._services.informers:
            process.retry_until_ready(informer.load)
            process.spawn("service-watch", partial(informer.run, process.stopping))
        for task in (self._proxy, self._table_repair):
            task.run_once()
            task.start(process)
        self._proxy_reporter.start(process)
        process.ready_while(self._proxy.obstacle)

    def _start_ovs_tasks(self, process: Process) -> None:
        if self._bridge:
            kube, node = self._pods.as_kubelet, self._pods.node
            process.retry_until_ready(lambda: port_report.require_right_to_send(kube, node))
            process.retry_until_ready(self._require_ovsdb)
            process.ready_while(lambda: self._ovsdb.last_error)
            self._reporter.enqueue()
            self._reporter.start(process)
        if self._kuryr_adopter:
            self._kuryr_adopter.enqueue()
            self._kuryr_adopter.start(process)
        if self._offered_bridges:
            self._bridge_resources.enqueue()
            self._bridge_resources.start(process)

    def _start_node_map_tasks(self, process: Process) -> None:
        """Start what follows the node's ConfigMap: the node's own port, and the warm ports."""
        node_port = self._node_port
        process.retry_until_ready(node_port.maps.load)
        node_port.run_once()
        process.spawn("node-map", lambda: node_port.maps.run(process.stopping))
        node_port.start(process)
        if self._bridge:
            self._parking.start(process)
        process.ready_while(lambda: node_port.maps.last_error or node_port.last_error)

    def _note_readiness(self) -> None:
        """Touch the file from which the CNI plugin answers STATUS, if the node can take pods."""
        with contextlib.suppress(CniError):
            self._commands.require_ready()
            executable.note_ready(relay.SOCKET)

    def _note_change(self) -> None:
        """Have every ADD and task look again, since OVSDB, a pod or the keys have changed."""
        self._changes.notify()
        self._replugger.enqueue()
        self._egress.enqueue()
        self._reporter.enqueue()
        self._bridge_resources.enqueue()
        if self._kuryr_adopter:
            self._kuryr_adopter.enqueue()

    def _require_ovsdb(self) -> None:
        self._ovsdb.has_answered.wait(_SECONDS_FOR_OVSDB)
        if last_error := self._ovsdb.last_error:
            raise Outage("OvsUnavailable", last_error)
