"""ADD: wait for the pod's port, plug it, and wait until it carries packets."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from k8s_neutron.cni import executable, results
from k8s_neutron.cni.attachments import Attachments
from k8s_neutron.cni.executable import CniError
from k8s_neutron.cni.pod_watch import NodePods, PodWatch
from k8s_neutron.cni.records import Record, Records
from k8s_neutron.cni.request import PodName, Request
from k8s_neutron.runtime.changes import Changes
from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.vif.bridge import PARKED
from k8s_neutron.vif.model import OVN_INSTALLED, Interface
from k8s_neutron.vif.wiring import Sandbox, Wiring

LOG = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.25  # A caller that hangs up gives no signal.


@dataclass(eq=False)
class _Call:
    request: Request
    pod: PodName
    caller_is_gone: Callable[[], bool]
    called_off: str | None = None
    ended: threading.Event = field(default_factory=threading.Event)
    record: Record | None = None
    host_mac: str = ""

    def proceed(self) -> None:
        if reason := self.called_off or (self.caller_is_gone() and "its caller has hung up"):
            raise CniError(executable.TRY_AGAIN, f"The ADD for {self.pod} ends because {reason}.")


@dataclass
class Adder:
    pods: NodePods
    records: Records
    attachments: Attachments
    wiring: Wiring
    changes: Changes
    timeout: float
    _calls: list[_Call] = field(default_factory=list, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def add(self, request: Request, caller_is_gone: Callable[[], bool]) -> dict[str, Any]:
        request.previous_result()
        if isinstance(ipam := request.config.get("ipam"), dict) and ipam.get("type"):
            message = f'"ipam": {str(ipam)[:200]} is not supported: Neutron gives the addresses.'
            raise CniError(executable.UNSUPPORTED_FIELD, f"{message} Remove it.")
        call = _Call(request, request.pod(), caller_is_gone)
        with self._registered(call), contextlib.ExitStack() as undo:
            self._require_free(request)
            self._overtake_others(call)
            undo.callback(self.attachments.detach, request.attachment)
            record = self._connect(call)
            self.attachments.confirm(record, request.sandbox, call.proceed)
            undo.pop_all()
        LOG.info("%s is on port %s with %s", call.pod, record.port, *record.interface.addresses[:1])
        return results.add_result(request, record.interface, call.host_mac)

    def call_off(self, attachment: str, reason: str) -> list[threading.Event]:
        """Returns the events that tell when these calls have ended."""
        with self._lock:
            calls = [call for call in self._calls if call.request.attachment == attachment]
        for call in calls:
            call.called_off = reason
        self.changes.tell()
        return [call.ended for call in calls]

    def is_adding(self, attachment: str) -> bool:
        with self._lock:
            return any(call.request.attachment == attachment for call in self._calls)

    @contextlib.contextmanager
    def _registered(self, call: _Call) -> Iterator[None]:
        attachment = call.request.attachment
        with self._lock:
            if any(each.request.attachment == attachment for each in self._calls):
                raise CniError(executable.TRY_AGAIN, "An ADD for this interface is under way.")
            self._calls.append(call)
        try:
            yield
        finally:
            with self._lock:
                self._calls.remove(call)
            call.ended.set()

    def _require_free(self, request: Request) -> None:
        """Refusals come before any change, so a repeated ADD leaves the first one's work alone."""
        earlier = self.records.get(request.attachment)
        if earlier and (request.again or not earlier.ready):
            self.attachments.detach(request.attachment)
        sandbox = request.sandbox
        if self.wiring.inspect(sandbox):
            message = f"{sandbox.ifname} exists already in {sandbox.netns}. Call DEL first."
            raise CniError(executable.FAILED, message)
        for record in self.records.all():
            if record.container == request.container and self.wiring.has_device(record.port):
                message = f"This container has its port already, as {record.ifname}."
                raise CniError(executable.FAILED, f"{message} A pod gets one interface.")
        self.attachments.detach(request.attachment)

    def _overtake_others(self, call: _Call) -> None:
        with self._lock:
            for other in self._calls[: self._calls.index(call)]:
                if other.pod == call.pod:
                    other.called_off = "the pod has a newer sandbox"

    def _connect(self, call: _Call) -> Record:
        watch = PodWatch(self.pods, call.pod)
        deadline = time.monotonic() + self.timeout
        while True:
            seen = self.changes.count
            call.proceed()
            try:
                return self._advance(call, watch)
            except Outage as obstacle:
                if time.monotonic() > deadline:
                    message = f"Gave up after {self.timeout:.0f} s. {obstacle}"
                    raise CniError(executable.TRY_AGAIN, message) from None
            self.changes.wait(seen, _SECONDS_BETWEEN_LOOKS)

    def _advance(self, call: _Call, watch: PodWatch) -> Record:
        """Goes as far as it can, and raises an Outage that says what it waits for."""
        interface, request = watch.interface(), call.request
        if call.record is None or call.record.port != interface.port:
            call.record = None
            if self.records.get(request.attachment):
                self.attachments.detach(request.attachment)
            ifname = request.sandbox.ifname
            record = Record(request.container, ifname, request.network, str(call.pod), interface)
            call.host_mac = self.attachments.attach(record, request.sandbox, call.proceed)
            call.record = record
        self._require_live(interface, request.attachment)
        if interface.await_gateway:
            self._require_gateways(interface, request.sandbox)
        return call.record

    def _require_gateways(self, interface: Interface, sandbox: Sandbox) -> None:
        """Nothing in Neutron's API tells when a new router interface carries packets."""
        try:
            silent = self.wiring.silent_gateways(interface, sandbox)
        except Problem as problem:  # A DEL or a newer sandbox may just have taken the device.
            raise Outage("NoGateway", str(problem)) from None
        if silent:
            fix = "Check the router, and the Events of the pod's namespace."
            raise Outage("NoGateway", f"The gateway {silent[0]} does not answer. {fix}")

    def _require_live(self, interface: Interface, attachment: str) -> None:
        if not self.wiring.has_device(interface.port):
            raise Problem("SandboxGone", "The pod's network namespace has been removed.")
        plug = self.wiring.plug_of(interface.ovs_device)
        if plug is None or plug.attachment not in (attachment, PARKED) or plug.error:
            said = plug.error if plug and plug.error else "it has no row"
            raise Outage("NotPlugged", f"OVS has not taken {interface.ovs_device}: {said}.")
        if interface.liveness == OVN_INSTALLED:
            if not plug.installed:
                fix = "Check ovn-controller on this node, and that the port still exists."
                raise Outage("NotLive", f"OVN has not installed port {interface.port}. {fix}")
        elif interface.awaits_report:
            fix = "Check Neutron's agent on this node, and that k8s-neutron-controller runs."
            raise Outage("NotLive", f"Port {interface.port} is not reported ACTIVE. {fix}")
        elif not plug.installed and self.wiring.is_isolated(plug.device):
            # The report is made once, so for a second sandbox it is about the first.
            fix = "Check it on this node."
            raise Outage("NotLive", f"Neutron's agent has not wired port {interface.port}. {fix}")
