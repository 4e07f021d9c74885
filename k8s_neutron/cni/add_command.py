"""ADD: wait for the pod's ports, plug them, and wait until they carry packets."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from k8s_neutron.cni import executable, results
from k8s_neutron.cni.attachments import Attachments
from k8s_neutron.cni.egress_follower import EgressFollower
from k8s_neutron.cni.executable import CniError
from k8s_neutron.cni.extras import Extras, require_no_refusal
from k8s_neutron.cni.liveness import require_gateways, require_live
from k8s_neutron.cni.pod_watch import NodePods, PodWatch
from k8s_neutron.cni.records import AttachmentRecord, Records
from k8s_neutron.cni.request import CniRequest, PodName
from k8s_neutron.cni.service_proxy import ServiceProxy
from k8s_neutron.kube.pod import NETWORKS_ANNOTATION
from k8s_neutron.runtime.change_notifier import ChangeNotifier
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.vif.drivers.table import VifDrivers
from k8s_neutron.vif.model import Interface, Vif

LOG = logging.getLogger(__name__)
T = TypeVar("T")

_SECONDS_BETWEEN_POLLS = 0.25  # A caller that hangs up gives no signal.
_SECONDS_FOR_PROBED_GATEWAY = 5  # A gateway that the controller has not made may not exist.


@dataclass(eq=False)
class _Call:
    """One ADD that is under way."""

    request: CniRequest
    pod: PodName
    watch: PodWatch
    deadline: float
    caller_is_gone: Callable[[], bool]
    attachments: set[str]  # These are its own, and those of the pod's extra interfaces.
    cancelled_because: str | None = None
    ended: threading.Event = field(default_factory=threading.Event)

    def check_cancelled(self) -> None:
        """Raise if the ADD is to end without a result."""
        reason = self.cancelled_because
        if not reason and self.caller_is_gone():
            reason = "its caller has hung up"
        if reason:
            raise CniError(executable.TRY_AGAIN, f"The ADD for {self.pod} ends because {reason}.")


@dataclass
class _Progress:
    """How far an ADD has got with one interface."""

    request: CniRequest
    record: AttachmentRecord | None = None
    host_mac: str = ""
    attached_at: float = 0
    has_service_table: bool = False


@dataclass
class AddCommand:
    """Runs ADDs, and knows which are under way, so that a DEL or a newer sandbox can end them."""

    pods: NodePods
    records: Records
    attachments: Attachments
    extras: Extras
    drivers: VifDrivers
    service_proxy: ServiceProxy
    egress: EgressFollower
    changes: ChangeNotifier
    timeout: float
    _calls: list[_Call] = field(default_factory=list, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def add(self, request: CniRequest, caller_is_gone: Callable[[], bool]) -> dict[str, Any]:
        """Connect the pod and return the CNI result. A failure undoes the call's changes."""
        request.previous_result()  # A malformed one is refused before anything is made.
        _require_no_ipam(request)
        pod, deadline = request.pod(), time.monotonic() + self.timeout
        watch, may_attach_extras = PodWatch(self.pods, pod), request.attaches_extras
        call = _Call(request, pod, watch, deadline, caller_is_gone, {request.attachment})
        with self._registered(call), contextlib.ExitStack() as undo:
            self._require_free(request)
            self._overtake_others(call)
            undo.callback(self.detach, request.attachment)
            vif = self._await(call, watch.vif)
            has_extras = may_attach_extras and vif.extras and _is_first(request, vif)
            require_no_refusal(extra for extra in vif.extras if extra.is_forbidden)
            if has_extras:
                vif = self._await(
                    call, lambda: self.extras.require_attachable(request, watch.vif())
                )
            result = self._plug(call, request)
            if has_extras:
                plug = partial(self._plug, call)
                result = self.extras.attach(request, vif, result, plug, call.check_cancelled)
            undo.pop_all()
        return result

    def detach(self, attachment: str) -> None:
        """Remove an attachment, together with any extra interfaces that came with it."""
        parts = (self.attachments, self.extras, self.service_proxy)
        try_all(partial(part.detach, attachment) for part in parts)

    def cancel(self, attachment: str, reason: str) -> list[threading.Event]:
        """End the attachment's ADDs. Return events that are set once they have ended."""
        with self._lock:
            calls = [call for call in self._calls if call.request.attachment == attachment]
        for call in calls:
            call.cancelled_because = reason
        self.changes.notify()
        return [call.ended for call in calls]

    def is_adding(self, attachment: str) -> bool:
        with self._lock:
            return any(attachment in call.attachments for call in self._calls)

    @contextlib.contextmanager
    def _registered(self, call: _Call) -> Iterator[None]:
        attachment = call.request.attachment
        with self._lock:
            if any(other.request.attachment == attachment for other in self._calls):
                raise CniError(executable.TRY_AGAIN, "An ADD for this interface is under way.")
            self._calls.append(call)
        try:
            yield
        finally:
            with self._lock:
                self._calls.remove(call)
            call.ended.set()

    def _require_free(self, request: CniRequest) -> None:
        """Refuse if the interface exists, and otherwise remove what an earlier ADD has left.

        The refusal comes before any change, so a repeated ADD leaves the first one's work alone.
        """
        earlier = self.records.get(request.attachment)
        if earlier and (request.again or not earlier.ready):
            self.detach(request.attachment)
        results.require_absent(request.sandbox, self.drivers.inspect(request.sandbox))
        if earlier:
            self.detach(request.attachment)
        else:  # That saves a call to the helper. A Service table that is left gets replaced.
            try_all(
                partial(part.detach, request.attachment) for part in (self.attachments, self.extras)
            )

    def _overtake_others(self, call: _Call) -> None:
        """Cancel the earlier ADDs for other sandboxes of the same pod."""
        with self._lock:
            for other in self._calls[: self._calls.index(call)]:
                if other.pod == call.pod and other.request.container != call.request.container:
                    other.cancelled_because = "the pod has a newer sandbox"

    def _plug(self, call: _Call, request: CniRequest) -> dict[str, Any]:
        """Connect one interface on a Neutron port, wait until it is live, and return its result."""
        call.attachments.add(request.attachment)
        progress = _Progress(request)
        record = self._await(call, lambda: self._advance(call, progress))
        self._await(call, lambda: self.egress.attach(record, request.sandbox, call.watch.vif))
        if not progress.has_service_table:
            self._await(call, lambda: self.service_proxy.attach(record, request.sandbox))
        self.attachments.confirm(record, request.sandbox, call.check_cancelled)
        interface = record.interface
        LOG.info("%s is on port %s with %s", call.pod, record.port, *interface.addresses[:1])
        host_end = results.Device(interface.host_device, progress.host_mac)
        return results.add_result(
            request, results.PodEnd.of(interface), host_end if host_end.mac else None
        )

    def _await(self, call: _Call, step: Callable[[], T]) -> T:
        """Repeat the step after each change, while it raises an Outage and time is left."""
        while True:
            seen = self.changes.count
            call.check_cancelled()
            try:
                return step()
            except Outage as obstacle:
                if time.monotonic() > call.deadline:
                    message = f"Gave up after {self.timeout:.0f} s. {obstacle}"
                    raise CniError(executable.TRY_AGAIN, message) from None
            self.changes.wait(seen, _SECONDS_BETWEEN_POLLS)

    def _advance(self, call: _Call, progress: _Progress) -> AttachmentRecord:
        """Take one interface as far as it can go. Raise an Outage that says what it waits for."""
        vif, request = call.watch.vif(), progress.request
        interface = vif.primary if _is_first(request, vif) else _extra_interface(request, vif)
        record = progress.record
        if record is None or not record.interface.has_same_link(interface):
            progress.record = None
            record = progress.record = self._attach(call, progress, vif, interface)
        require_live(self.drivers, interface, request.attachment)
        probe_until = min(progress.attached_at + _SECONDS_FOR_PROBED_GATEWAY, call.deadline)
        is_probing = self.drivers.of(interface).probes_gateway and time.monotonic() < probe_until
        if interface.await_gateway or is_probing:
            require_gateways(self.drivers, interface, request.sandbox)
        return record

    def _attach(
        self, call: _Call, progress: _Progress, vif: Vif, interface: Interface
    ) -> AttachmentRecord:
        request, sandbox = progress.request, progress.request.sandbox
        if self.records.get(request.attachment):
            self.attachments.detach(request.attachment)
        built = interface if interface is vif.primary else interface.without_default_routes
        netns = None if self.drivers.of(interface).has_host_end else sandbox.netns
        record = AttachmentRecord(
            request.container, sandbox.ifname, request.network, str(call.pod), built, netns=netns
        )
        progress.has_service_table = False
        load = partial(self._load_table_early, progress, record)
        progress.host_mac = self.attachments.attach(record, sandbox, call.check_cancelled, load)
        progress.attached_at = time.monotonic()
        if len(vif.interfaces) > 1:
            self.drivers.route_by_source(interface, sandbox)
        return record

    def _load_table_early(self, progress: _Progress, record: AttachmentRecord) -> None:
        """Call this only once the record exists, or ServiceTableRepair may unload the table."""
        with contextlib.suppress(Problem):  # _plug then tries again, and waits or reports.
            self.service_proxy.attach(record, progress.request.sandbox)
            progress.has_service_table = True


def _require_no_ipam(request: CniRequest) -> None:
    ipam = request.config.get("ipam")
    if isinstance(ipam, dict) and ipam.get("type"):
        message = f'"ipam": {str(ipam)[:200]} is not supported: Neutron gives the addresses.'
        raise CniError(executable.UNSUPPORTED_FIELD, f"{message} Remove it.")


def _is_first(request: CniRequest, vif: Vif) -> bool:
    """Return True if the call is for the pod's first interface. Multus calls for the others too."""
    name = request.sandbox.ifname
    names_network = request.config.get("subnet") or request.config.get("network")
    is_extra = names_network or any(extra.interface == name for extra in vif.extras)
    return name == vif.primary.name or not is_extra


def _extra_interface(request: CniRequest, vif: Vif) -> Interface:
    name = request.sandbox.ifname
    if interface := vif.extra_interface(name):
        return interface
    require_no_refusal(extra for extra in vif.extras if extra.interface in (name, ""))
    fix = f"Name its definition in the pod's {NETWORKS_ANNOTATION}, and see the pod's Events."
    raise Problem("NoSuchInterface", f"The controller has made no port for {name}. {fix}")
