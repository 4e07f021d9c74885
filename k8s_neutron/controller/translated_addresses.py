"""Tells the handlers of pods whether some node's pods may still translate to an address.

A daemon's report is an untrusted hint. All that a wrong one can do is to free an address early,
or to keep a deleted pod's port for LONGEST_HOLD seconds.
"""

import math
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.indexed_informer import IndexedInformer
from k8s_neutron.kube.informer import Informer, version_number
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.proxy_report import ProxyReport

LONGEST_HOLD = 300

# An address that stays in a slice for longer is meant to be there, unless the slice names a pod.
_SECONDS_TO_LEAVE_SLICES = 10
_SECONDS_TO_FOLLOW_HOST_PORTS = 5  # The reports cover only the EndpointSlices.


class _Drop(NamedTuple):
    """The change of the EndpointSlices by which an address has last left one."""

    version: int
    at: float


class TranslatedAddresses:
    """Compares the change by which an address has left the slices with each daemon's report."""

    def __init__(
        self,
        slices: Informer[EndpointSlice],
        reports: Informer[ProxyReport],
        nodes: Informer[Node],
        pods: Informer[Pod],
        clock: Callable[[], float],
    ) -> None:
        self._slices = slices
        self._reports = reports
        self._nodes = IndexedInformer(nodes, lambda node: node.name)
        self._plugged_pods = IndexedInformer(
            pods, lambda pod: pod.node if pod.needs_port and pod.vif_annotation else None
        )
        self._clock = clock
        self._lock = threading.Lock()
        self._known: dict[str, EndpointSlice] = {}  # By UID.
        # By names_pod and then by address, since a pair for each address would take more memory.
        self._listings = {True: Counter[str](), False: Counter[str]()}
        self._drops: OrderedDict[str, _Drop] = OrderedDict()  # By address. The oldest is first.
        self._deleted = "", 0  # The UID and the version of the last deletion that the watch showed.
        # Any address may have left the slices before this controller's first list.
        self._before_start: _Drop | None = None
        self._host_ports: dict[str, frozenset[str]] = {}  # The pods' addresses, by the Node's UID.
        self._unmapped_at: dict[str, float] = {}  # By address.
        slices.add_deletion_handler(self._note_deletion)
        slices.add_batch_handler(self._note_slices)

    def set_host_ports(self, node_uid: str, pod_addresses: Iterable[str]) -> None:
        """Record the addresses that a Node's published hostPorts lead to."""
        now, addresses = self._clock(), frozenset(pod_addresses)
        with self._lock:
            if unmapped := self._host_ports.pop(node_uid, frozenset()) - addresses:
                recent = (
                    (address, at)
                    for address, at in self._unmapped_at.items()
                    if now - at < _SECONDS_TO_FOLLOW_HOST_PORTS
                )
                self._unmapped_at = dict(recent) | dict.fromkeys(unmapped, now)
            if addresses:
                self._host_ports[node_uid] = addresses

    def node_behind(self, address: str, seconds_gone: float) -> str | None:
        """Return a node whose pods may still be sent to the address of a departed pod."""
        if seconds_gone >= LONGEST_HOLD:
            return None
        with self._lock:
            needed = max(self._versions_to_pass(address, seconds_gone), default=0)
        for node, report in self._reports.snapshot().items() if needed else ():
            if report.version < needed and self._translates(node):
                return node
        return None

    def _versions_to_pass(self, address: str, seconds_gone: float) -> Iterator[float]:
        now = self._clock()
        may_be_late = seconds_gone < _SECONDS_TO_LEAVE_SLICES
        if self._listings[True][address] or (may_be_late and self._listings[False][address]):
            yield math.inf
        is_mapped = any(address in addresses for addresses in self._host_ports.values())
        seconds_unmapped = now - self._unmapped_at.get(address, -math.inf)
        if is_mapped or seconds_unmapped < _SECONDS_TO_FOLLOW_HOST_PORTS:
            yield math.inf
        for drop in (self._drops.get(address), self._before_start):
            if drop and now - drop.at < LONGEST_HOLD:
                yield drop.version

    def _translates(self, name: str) -> bool:
        """Return False for a node that is down or has no pods, since it might never report."""
        is_ready = any(node.is_ready for node in self._nodes.of(name))
        return is_ready and bool(self._plugged_pods.of(name))

    def _note_deletion(self, uid: str) -> None:
        self._deleted = uid, version_number(self._slices.change_version)

    def _note_slices(self, uids: Sequence[str]) -> None:
        now = self._clock()
        with self._lock:
            for uid in uids:
                self._note_slice(uid, now)
            if self._before_start is None and self._slices.change_version:
                newest = max((listed.version for listed in self._known.values()), default=0)
                self._before_start = _Drop(newest, now)
            while self._drops and now - next(iter(self._drops.values())).at >= LONGEST_HOLD:
                self._drops.popitem(last=False)

    def _note_slice(self, uid: str, now: float) -> None:
        former, present = self._known.pop(uid, None), self._slices.get(uid)
        before, after = _listings_of(former), _listings_of(present)
        if present:
            self._known[uid] = present
        for address, names_pod in after - before:
            self._listings[names_pod][address] += 1
        if former is None:
            return
        version = present.version if present else self._version_of_deletion(former)
        for address, names_pod in before - after:
            counts = self._listings[names_pod]
            counts[address] -= 1
            if not counts[address]:
                del counts[address]
            earlier = self._drops.pop(address, _Drop(0, now))
            self._drops[address] = _Drop(max(version, earlier.version), now)

    def _version_of_deletion(self, gone: EndpointSlice) -> int:
        """Return a version that a daemon is sure to report once it has followed the deletion.

        If only a list has shown it, the list's version will not do, since no slice may have that.
        """
        uid, version = self._deleted
        return version if uid == gone.uid else gone.version + 1


def _listings_of(listed: EndpointSlice | None) -> set[tuple[str, bool]]:
    endpoints = listed.endpoints if listed else ()
    return {(endpoint.address, endpoint.names_pod) for endpoint in endpoints}
