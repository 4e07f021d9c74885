"""What the daemon does for each CNI command."""

import contextlib
import logging
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from k8s_neutron.cni import executable, results
from k8s_neutron.cni.add_command import AddCommand
from k8s_neutron.cni.attachments import Attachments
from k8s_neutron.cni.egress_follower import EgressFollower
from k8s_neutron.cni.executable import CniError
from k8s_neutron.cni.extras import Extras
from k8s_neutron.cni.failures import as_cni_errors
from k8s_neutron.cni.kuryr_port_adopter import kuryr_container
from k8s_neutron.cni.ovs.plugin import OvsPlugin
from k8s_neutron.cni.pod_watch import NodePods
from k8s_neutron.cni.records import Records
from k8s_neutron.cni.request import CniRequest
from k8s_neutron.cni.service_proxy import ServiceProxy
from k8s_neutron.runtime.change_notifier import ChangeNotifier
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Outage
from k8s_neutron.vif.drivers.table import VifDrivers
from k8s_neutron.vif.model import Vif
from k8s_neutron.vif.signing import Untrusted

LOG = logging.getLogger(__name__)

_SECONDS_FOR_ADD_TO_END = 1


class Commands:
    """Runs the CNI commands of this node, and the resync that cleans up after them."""

    def __init__(
        self,
        *,
        pods: NodePods,
        records: Records,
        drivers: VifDrivers,
        service_proxy: ServiceProxy,
        egress: EgressFollower,
        ovs: OvsPlugin,
        extras_directory: Path,
        changes: ChangeNotifier,
        add_timeout: float,
        missed_dels: Path,
    ) -> None:
        self._pods = pods
        self._records = records
        self._drivers = drivers
        self._missed_dels = missed_dels
        self._missed_del_lock = threading.Lock()
        self.attachments = Attachments(records, drivers)
        self._extras = extras = Extras(
            pods.as_kubelet, self.attachments, ovs, drivers, extras_directory
        )
        self._add_command = AddCommand(
            pods,
            records,
            self.attachments,
            extras,
            drivers,
            service_proxy,
            egress,
            changes,
            add_timeout,
        )

    def run(self, request: CniRequest, caller_is_gone: Callable[[], bool]) -> dict[str, Any] | None:
        """Run one command. Return its result if it has one, or raise a CniError."""
        with as_cni_errors():
            match request.command:
                case "ADD":
                    self._run_missed_del(request.attachment)
                    return self._add_command.add(request, caller_is_gone)
                case "DEL":
                    self._delete_as_asked(request)
                case "CHECK":
                    self._check(request)
                case "GC":
                    self._collect(request)
                case _:
                    self.require_ready()
        return None

    def resync(self) -> None:
        """Catch up on missed DELs, and remove what no pod uses."""
        dels = [partial(self._run_missed_del, note.name) for note in self._missed_dels.glob("*")]
        ports = partial(self.attachments.resync, self._add_command.is_adding)
        try_all([*dels, ports, partial(self._extras.resync, self._is_held)])

    def _is_held(self, attachment: str) -> bool:
        """Return True if the attachment is being added or has a record, even an unreadable one."""
        if self._add_command.is_adding(attachment) or self._records.is_unreadable(attachment):
            return True
        return self._records.get(attachment) is not None

    def _run_missed_del(self, attachment: str) -> None:
        """Run a DEL that came while no daemon ran, so that it cannot hit a later ADD."""
        note = self._missed_dels / attachment
        if note.exists():
            with self._missed_del_lock:
                if note.exists():
                    self._add_command.detach(attachment)
                    note.unlink()

    def _delete_as_asked(self, request: CniRequest) -> None:
        self._end_adds(request.attachment)
        has_unreadable_record = self._extras.has_unreadable_record(request.attachment)
        if has_unreadable_record and (vif := self._annotated_vif(request)):
            self._extras.detach_as_annotated(request, vif)
        self._add_command.detach(request.attachment)

    def _delete(self, attachment: str) -> None:
        self._end_adds(attachment)
        self._add_command.detach(attachment)

    def _end_adds(self, attachment: str) -> None:
        for ended in self._add_command.cancel(attachment, "a DEL has come"):
            ended.wait(_SECONDS_FOR_ADD_TO_END)

    def _annotated_vif(self, request: CniRequest) -> Vif | None:
        """Return the VIF of the request's pod, if the informer still has that very pod."""
        with contextlib.suppress(CniError, Untrusted):
            name = request.pod()
            pod = self._pods.pods.get(str(name))
            if pod and name.uid in (None, pod.uid, pod.static_uid):
                return self._pods.verified_vif(pod)
        return None

    def _check(self, request: CniRequest) -> None:
        """Fail only for what a new sandbox would repair, since CRI-O then restarts the pod."""
        if self._is_started_by_kuryr(request):
            return
        faults = self._faults(request, request.required_result())
        faults += self._extras.faults(request, self._faults)
        record = self._records.get(request.attachment)
        results.require_no_faults(record.pod if record else request.container, faults)

    def _is_started_by_kuryr(self, request: CniRequest) -> bool:
        """Return True for a pod that Kuryr has started, so that the CNI result is Kuryr's."""
        arguments = request.arguments
        pod = f"{arguments.get('K8S_POD_NAMESPACE')}/{arguments.get('K8S_POD_NAME')}"
        return any(
            record.pod == pod and record.container == kuryr_container(record.port)
            for record in self._records.all()
        )

    def _faults(self, request: CniRequest, result: dict[str, Any]) -> list[str]:
        record, sandbox = self._records.get(request.attachment), request.sandbox
        if self._records.is_unreadable(request.attachment):
            link = self._drivers.inspect(sandbox)
            return list(results.faults_by_result(result, sandbox.ifname, link))
        if record is None or not record.ready:
            raise results.unknown_container(request)
        interface = record.interface
        link = self._drivers.inspect(sandbox)
        faults = list(results.faults(result, sandbox.ifname, interface, link)) if link else []
        if link is None or not any(map(self._drivers.has_device, record.ports)):
            faults.append(f"{sandbox.ifname} is missing")
        # A restart of OVS or OVN takes rows and bindings away, and they come back by themselves.
        with contextlib.suppress(Outage):
            plug = self._drivers.plug_of(interface)
            if plug and plug.error:
                faults.append(f"{interface.ovs_device} is not on {interface.bridge}")
        return faults

    def _collect(self, request: CniRequest) -> None:
        """Do a CNI GC: delete this network's attachments that the runtime does not list."""
        valid, deletions = request.valid_attachments(), []
        for record in self._records.all():
            is_forgotten = valid is not None and record.attachment not in valid
            if is_forgotten and record.network == request.network:
                LOG.info("The runtime no longer knows the sandbox of %s", record.pod)
                deletions.append(partial(self._delete, record.attachment))
        try_all([*deletions, self.resync])

    def require_ready(self) -> None:
        """Raise the answer to STATUS unless this node can take pods.

        Once the pods are listed, an outage of Kubernetes does not count. It would make all nodes
        NotReady together, and take every pod out of its Services when Kubernetes is back.
        """
        try:
            self._drivers.require_switch()
        except Outage as outage:
            raise CniError(executable.NOT_AVAILABLE_AND_DEGRADED, str(outage)) from None
        if not self._pods.is_loaded:
            message = f"The daemon has yet to list this node's pods: {self._pods.last_error}"
            raise CniError(executable.NOT_AVAILABLE, message)
