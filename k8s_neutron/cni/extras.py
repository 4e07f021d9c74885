"""A pod's extra interfaces, where no Multus attaches them. They come and go with its first one.

Each is an attachment of its own, and a bundle lists them before the first is made.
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

_VERSION = executable.VERSIONS[-1]  # Whatever a definition says: no other program reads these.


@dataclass(frozen=True)
class ExtrasRecord:
    container: str
    pod: str
    uid: str
    kinds: dict[str, str]  # By interface, in order: neutron or ovs.
    results: dict[str, Result]
    unpublished: list[dict[str, Any]]  # Its network-status, until Kubernetes has it.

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
        self._bundles = Folder(
            directory, ExtrasRecord.parse
        )  # By the first interface's attachment.
        self._bundles.remove_drafts()
        self._locks = KeyedLocks()
        self._last_error = ""

    def require_attachable(self, request: CniRequest, vif: Vif) -> Vif:
        """So that nothing is made for a pod that cannot have it all."""
        require_no_refusal(vif.extras)
        for extra in vif.extras:
            with _naming(extra):
                own = _request_for(request, extra)
                if extra.config:
                    self._ovs.validate(own)
                if self._drivers.inspect(own.sandbox) or extra.interface == request.sandbox.ifname:
                    raise Problem("NameTaken", "The pod has an interface of that name already.")
        return vif

    def attach(
        self,
        request: CniRequest,
        vif: Vif,
        first: Result,
        plug: Callable[[CniRequest], Result],
        proceed: Callable[[], object],
    ) -> Result:
        """In order, up to the first failure. Returns the result for the runtime."""
        kinds = {extra.interface: "ovs" if extra.config else "neutron" for extra in vif.extras}
        bundle = ExtrasRecord(request.container, str(request.pod()), vif.pod_uid, kinds, {}, [])
        status = [network_status.entry(request.network, request.sandbox.ifname, first, True)]
        with self._locks.of(request.attachment):
            self._bundles.put(request.attachment, dataclasses.asdict(bundle))
            for extra in vif.extras:
                proceed()
                with _naming(extra):
                    own = _request_for(request, extra)
                    result = bundle.results[extra.interface] = (
                        self._ovs.add if extra.config else plug
                    )(own)
                    if gateways := _gateways(extra, vif, result):
                        self._drivers.route_by_source(vif.primary, request.sandbox)
                        self._drivers.take_default_route(gateways, own.sandbox)
                        first = _without_default_routes(first, gateways)
                status.append(
                    network_status.entry(extra.network, extra.interface, result, False, gateways)
                )
            proceed()
            self._bundles.put(
                request.attachment, dataclasses.asdict(replace(bundle, unpublished=status))
            )
        self._publish(request.attachment)
        return first

    def detach(self, attachment: str) -> None:
        """Tries them all, and then reports."""
        with self._locks.of(attachment):
            if bundle := self._bundles.get(attachment):
                removals = {"ovs": self._ovs.delete, "neutron": self._attachments.detach}
                try_all(
                    partial(removals[kind], attachment_id(bundle.container, name))
                    for name, kind in reversed(bundle.kinds.items())
                )
                self._bundles.remove(attachment)

    def has_unreadable_record(self, attachment: str) -> bool:
        """Return True if detach() lacks a record that it needs to release all addresses."""
        bundle = self._bundles.get(attachment)
        if bundle is None:
            return self._bundles.has_file(attachment)
        return any(
            self._ovs.is_unreadable(attachment_id(bundle.container, ifname))
            for ifname, kind in bundle.kinds.items()
            if kind == "ovs"
        )

    def detach_as_annotated(self, request: CniRequest, vif: Vif) -> None:
        """Remove the extra interfaces that the VIF annotation lists, in place of the records.

        The DEL has only the first interface's configuration. The annotation has those of the rest.
        """
        with self._locks.of(request.attachment):
            extras = [extra for extra in reversed(vif.extras) if not extra.refusal]
            try_all(partial(self._detach_extra, request, extra) for extra in extras)
            if self._bundles.get(request.attachment) is None:
                self._bundles.remove(request.attachment)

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
        self, request: CniRequest, of_port: Callable[[CniRequest, Result], list[str]]
    ) -> list[str]:
        bundle, faults = self._bundles.get(request.attachment), []
        for name, result in bundle.results.items() if bundle else ():
            check = self._ovs.faults if bundle and bundle.kinds[name] == "ovs" else of_port
            faults += check(request.for_extra(name, request.config), result)
        return faults

    def resync(self, is_wanted: Callable[[str], bool]) -> None:
        bundles = self._bundles.all()
        try:
            try_all([*(partial(self._resync, key, is_wanted) for key in bundles), self._ovs.resync])
        finally:
            all(self._publish(key) for key, record in bundles.items() if record.unpublished)

    def _resync(self, attachment: str, is_wanted: Callable[[str], bool]) -> None:
        with self._locks.attempt(attachment) as is_mine:
            if is_mine and not is_wanted(attachment):
                self.detach(attachment)

    def _publish(self, attachment: str) -> bool:
        """A pod does not wait for this to succeed. No DEL waits for Kubernetes either."""
        bundle = self._bundles.get(attachment)
        if bundle is None or not bundle.unpublished:
            return True
        try:
            network_status.publish(self._kube, bundle.pod, bundle.uid, bundle.unpublished)
        except Problem as problem:
            if self._last_error != str(problem):
                LOG.warning("The network-status of %s is to follow: %s", bundle.pod, problem)
            self._last_error = str(problem)
            return False
        with self._locks.of(attachment):
            if self._bundles.get(attachment) == bundle:
                self._bundles.put(attachment, dataclasses.asdict(replace(bundle, unpublished=[])))
        return True


def require_no_refusal(extras: Iterable[Extra]) -> None:
    for extra in sorted(
        (extra for extra in extras if extra.refusal), key=lambda extra: extra.is_awaited
    ):
        raise (Outage if extra.is_awaited else Problem)(Reason.NETWORK_REFUSED, extra.refusal)


@contextlib.contextmanager
def _naming(extra: Extra) -> Iterator[None]:
    try:
        with as_cni_errors():
            yield
    except CniError as error:
        raise CniError(error.code, f"{extra.interface} on {extra.network}: {error}") from None


def _request_for(request: CniRequest, extra: Extra) -> CniRequest:
    if not extra.config:
        # No runtime's network has such a name, so its GC leaves this attachment to its bundle.
        name = f"{request.network}/{extra.interface}"
        return request.for_extra(extra.interface, {"cniVersion": _VERSION, "name": name})
    config = {
        **executable.decode(extra.config.encode()),
        "cniVersion": _VERSION,
        "prevResult": None,
    }
    own = request.for_extra(extra.interface, config)
    executable.validate(own.variables, own.config)
    return own


def _gateways(extra: Extra, vif: Vif, result: Result) -> tuple[str, ...]:
    if extra.default_route is None:
        return ()
    interface = vif.extra_interface(extra.interface)
    own = interface.gateways.values() if interface else (ip.get("gateway") for ip in result["ips"])
    if not (gateways := extra.default_route or tuple(dict.fromkeys(filter(None, own)))):
        raise Problem("NoGateway", 'Its network has no gateway. Name one in "default-route".')
    return gateways


def _without_default_routes(result: Result, gateways: Iterable[str]) -> Result:
    taken = {str(ip_network((ip_address(gateway), 0), strict=False)) for gateway in gateways}
    return {
        **result,
        "routes": [route for route in result["routes"] if route.get("dst") not in taken],
    }
