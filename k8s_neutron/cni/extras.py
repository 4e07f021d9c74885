"""A pod's extra interfaces, where no Multus attaches them. They come and go with its first one.

Each is an attachment of its own, and a record lists them all before any is made.
"""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any

from k8s_neutron.cni import executable, network_status
from k8s_neutron.cni.attachments import Attachments
from k8s_neutron.cni.executable import CniError, attachment_id
from k8s_neutron.cni.failures import as_cni_errors
from k8s_neutron.cni.folder import Folder, field_of
from k8s_neutron.cni.ovs.plugin import OvsPlugin
from k8s_neutron.cni.request import CniRequest
from k8s_neutron.kube.client import Kube
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.vif.drivers.table import VifDrivers
from k8s_neutron.vif.model import Extra, Vif

LOG = logging.getLogger(__name__)

Result = dict[str, Any]

# A definition's own version does not matter, since no other program reads these results.
_VERSION = executable.VERSIONS[-1]


@dataclass(frozen=True)
class ExtrasRecord:
    """The list of a sandbox's extra interfaces. The field names are stored: see docs/formats.md."""

    container: str
    pod: str
    uid: str
    kinds: dict[str, str]  # Each interface is neutron or ovs. They are in the order of the ADD.
    results: dict[str, Result]
    unpublished: list[dict[str, Any]]  # This is the network-status, until Kubernetes has it.

    @classmethod
    def parse(cls, raw: Any) -> "ExtrasRecord":
        kinds = field_of(raw, "kinds", dict)
        if not set(kinds.values()) <= {"neutron", "ovs"}:
            raise ValueError("an interface is of an unknown kind")
        return cls(
            container=field_of(raw, "container", str),
            pod=field_of(raw, "pod", str),
            uid=field_of(raw, "uid", str),
            kinds=kinds,
            results=field_of(raw, "results", dict),
            unpublished=field_of(raw, "unpublished", list),
        )


class Extras:
    """Attaches, checks and removes extra interfaces, and publishes the pod's network-status."""

    def __init__(
        self,
        kube: Kube,
        attachments: Attachments,
        ovs: OvsPlugin,
        drivers: VifDrivers,
        directory: Path,
    ) -> None:
        self._kube = kube
        self._attachments = attachments
        self._ovs = ovs
        self._drivers = drivers
        # A record is kept under the attachment of the pod's first interface.
        self._records = Folder(directory, ExtrasRecord.parse)
        self._records.remove_drafts()
        self._locks = KeyedLocks()
        self._last_error = ""

    def require_attachable(self, request: CniRequest, vif: Vif) -> Vif:
        """Return the VIF if all its extras can be attached. Call this before anything is made."""
        require_no_refusal(vif.extras)
        for extra in vif.extras:
            with _naming(extra):
                extra_request = _request_for(request, extra)
                if extra.config:
                    self._ovs.validate(extra_request, extra.granted_vlans)
                link = self._drivers.inspect(extra_request.sandbox)
                if link or extra.interface == request.sandbox.ifname:
                    raise Problem("NameTaken", "The pod has an interface of that name already.")
        return vif

    def attach(
        self,
        request: CniRequest,
        vif: Vif,
        first_result: Result,
        plug: Callable[[CniRequest], Result],
        check_cancelled: Callable[[], object],
    ) -> Result:
        """Attach the interfaces in order, up to the first failure. Return the runtime's result.

        plug connects an interface on a Neutron port.
        """
        kinds = {extra.interface: "ovs" if extra.config else "neutron" for extra in vif.extras}
        record = ExtrasRecord(request.container, str(request.pod()), vif.pod_uid, kinds, {}, [])
        status = [network_status.entry(request.network, request.sandbox.ifname, first_result, True)]
        with self._locks.of(request.attachment):
            self._records.put(request.attachment, dataclasses.asdict(record))
            for extra in vif.extras:
                check_cancelled()
                with _naming(extra):
                    extra_request = _request_for(request, extra)
                    if extra.config:
                        result = self._ovs.add(extra_request, extra.granted_vlans)
                    else:
                        result = plug(extra_request)
                    record.results[extra.interface] = result
                    if gateways := _gateways(extra, vif, result):
                        self._drivers.route_by_source(vif.primary, request.sandbox)
                        self._drivers.take_default_route(gateways, extra_request.sandbox)
                        first_result = _without_default_routes(first_result, gateways)
                status.append(
                    network_status.entry(extra.network, extra.interface, result, False, gateways)
                )
            check_cancelled()
            self._records.put(
                request.attachment, dataclasses.asdict(replace(record, unpublished=status))
            )
        self._publish(request.attachment)
        return first_result

    def detach(self, attachment: str) -> None:
        """Remove each extra interface of this first interface, and then raise any failure."""
        with self._locks.of(attachment):
            record = self._records.get(attachment)
            if record is None:
                return
            removals = {"ovs": self._ovs.delete, "neutron": self._attachments.detach}
            try_all(
                partial(removals[kind], attachment_id(record.container, ifname))
                for ifname, kind in reversed(record.kinds.items())
            )
            self._records.remove(attachment)

    def has_unreadable_record(self, attachment: str) -> bool:
        """Return True if detach() lacks a record that it needs to release all addresses."""
        record = self._records.get(attachment)
        if record is None:
            return self._records.has_file(attachment)
        return any(
            self._ovs.is_unreadable(attachment_id(record.container, ifname))
            for ifname, kind in record.kinds.items()
            if kind == "ovs"
        )

    def detach_as_annotated(self, request: CniRequest, vif: Vif) -> None:
        """Remove the extra interfaces that the VIF annotation lists, in place of the records.

        The DEL has only the first interface's configuration. The annotation has those of the rest.
        """
        with self._locks.of(request.attachment):
            extras = [extra for extra in reversed(vif.extras) if not extra.refusal]
            try_all(partial(self._detach_extra, request, extra) for extra in extras)
            if self._records.get(request.attachment) is None:
                self._records.remove(request.attachment)

    def _detach_extra(self, request: CniRequest, extra: Extra) -> None:
        if not extra.config:
            self._attachments.detach(attachment_id(request.container, extra.interface))
            return
        try:
            extra_request = _request_for(request, extra)
        except CniError:
            return  # No ADD can have accepted this configuration.
        self._ovs.delete_as_asked(extra_request)

    def faults(
        self, request: CniRequest, faults_of_port: Callable[[CniRequest, Result], list[str]]
    ) -> list[str]:
        """Return what CHECK finds wrong. faults_of_port checks an interface on a Neutron port."""
        record = self._records.get(request.attachment)
        if record is None:
            return []
        faults = []
        for ifname, result in record.results.items():
            extra_request = request.for_extra(ifname, request.config)
            if record.kinds[ifname] == "ovs":
                faults += self._ovs.faults(extra_request, result)
            else:
                faults += faults_of_port(extra_request, result)
        return faults

    def resync(self, is_wanted: Callable[[str], bool]) -> None:
        """Remove extra interfaces whose first interface has gone, and publish what is pending."""
        records = self._records.all()
        removals = [partial(self._detach_unless, is_wanted, attachment) for attachment in records]
        try:
            try_all([*removals, self._ovs.resync])
        finally:
            for attachment, record in records.items():
                if record.unpublished and not self._publish(attachment):
                    break  # Kubernetes would fail the others too.

    def _detach_unless(self, is_wanted: Callable[[str], bool], attachment: str) -> None:
        with self._locks.attempt(attachment) as has_lock:
            if has_lock and not is_wanted(attachment):
                self.detach(attachment)

    def _publish(self, attachment: str) -> bool:
        """Write a pending network-status. Return False if that has failed.

        A pod does not wait for this to succeed, and no DEL waits for Kubernetes either.
        """
        record = self._records.get(attachment)
        if record is None or not record.unpublished:
            return True
        try:
            network_status.publish(self._kube, record.pod, record.uid, record.unpublished)
        except Problem as problem:
            if self._last_error != str(problem):
                LOG.warning("The network-status of %s is to follow: %s", record.pod, problem)
            self._last_error = str(problem)
            return False
        with self._locks.of(attachment):
            if self._records.get(attachment) == record:
                self._records.put(attachment, dataclasses.asdict(replace(record, unpublished=[])))
        return True


def require_no_refusal(extras: Iterable[Extra]) -> None:
    """Raise a Problem for a final refusal, or else an Outage for one that may still pass."""
    refused = [extra for extra in extras if extra.refusal]
    for extra in refused:
        if not extra.is_awaited:
            raise Problem(Reason.NETWORK_REFUSED, extra.refusal)
    if refused:
        raise Outage(Reason.NETWORK_REFUSED, refused[0].refusal)


@contextlib.contextmanager
def _naming(extra: Extra) -> Iterator[None]:
    """Begin the message of any failure with the extra interface and its network."""
    try:
        with as_cni_errors():
            yield
    except CniError as error:
        raise CniError(error.code, f"{extra.interface} on {extra.network}: {error}") from None


def _request_for(request: CniRequest, extra: Extra) -> CniRequest:
    """Return the request that a runtime would make for this extra interface."""
    if not extra.config:
        # No runtime's network has such a name, so its GC leaves this attachment to its record.
        name = f"{request.network}/{extra.interface}"
        return request.for_extra(extra.interface, {"cniVersion": _VERSION, "name": name})
    config = {
        **executable.decode(extra.config.encode()),
        "cniVersion": _VERSION,
        "prevResult": None,
    }
    extra_request = request.for_extra(extra.interface, config)
    executable.validate(extra_request.variables, extra_request.config)
    return extra_request


def _gateways(extra: Extra, vif: Vif, result: Result) -> tuple[str, ...]:
    """Return the gateways through which this interface is to take the pod's default routes."""
    if extra.default_route is None:
        return ()
    if extra.default_route:
        return extra.default_route
    if interface := vif.extra_interface(extra.interface):
        gateways = list(interface.gateways.values())
    else:
        gateways = [ip["gateway"] for ip in result["ips"] if ip.get("gateway")]
    if not gateways:
        raise Problem("NoGateway", 'Its network has no gateway. Name one in "default-route".')
    return tuple(dict.fromkeys(gateways))


def _without_default_routes(result: Result, gateways: Iterable[str]) -> Result:
    taken = {str(ip_network((ip_address(gateway), 0), strict=False)) for gateway in gateways}
    return {
        **result,
        "routes": [route for route in result["routes"] if route.get("dst") not in taken],
    }
