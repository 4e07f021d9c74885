"""Keeps the Service table loaded in the network namespaces of a node's pods.

The tables outlive this process. A socket would keep a deleted pod's namespace alive, so each call
opens its own.
"""

import contextlib
import logging
import threading
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.vif import netns
from k8s_neutron.vif.netfilter import conntrack, nftables
from k8s_neutron.vif.netfilter.nfnetlink import NetfilterSocket
from k8s_neutron.vif.netfilter.ruleset import Ruleset
from k8s_neutron.vif.netfilter.service_chains import AFFINITY
from k8s_neutron.vif.netfilter.udp_frontends import UdpFrontends
from k8s_neutron.vif.service_table import Frontend, TableChange

LOG = logging.getLogger(__name__)

# Without this, a segment outside the window is not translated back, and the pod resets its sender.
_BE_LIBERAL = Path("/proc/sys/net/netfilter/nf_conntrack_tcp_be_liberal")


@dataclass(eq=False)
class _Pod:
    """A namespace that has the table, or is getting it."""

    sandbox: str
    versions: tuple[int, ...]
    generation: int = 0  # That of its nftables, if nobody else has changed them since the load.
    backlog: list[bytes] | None = field(
        default_factory=list
    )  # It is None once the table is loaded.

    def commit(self, connection: NetfilterSocket, messages: bytes) -> None:
        connection.send(nftables.transaction(messages))
        self.generation += 1


class LoadedTables:
    """The table, and the pods that have it, by attachment. Only calls of apply must not overlap."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rulesets = {version: Ruleset(version) for version in (4, 6)}
        self._udp_frontends = UdpFrontends()
        self._pods: dict[str, _Pod] = {}

    def apply(self, change: TableChange) -> int:
        """Change the table in all pods. Forget those that refuse, and return their number."""
        with contextlib.ExitStack() as stack:
            with self._lock:
                differences = {key: rules.apply(change) for key, rules in self._rulesets.items()}
                unsettled = self._udp_frontends.apply(change)
                pods = dict(self._pods)
                connections = stack.enter_context(_connected(pods.values()))
                refusals = 0
                for attachment, pod in pods.items():
                    difference = b"".join(differences[version] for version in pod.versions)
                    if not _follow(pod, connections.get(pod), difference):
                        del self._pods[attachment]
                        refusals += connections.pop(pod, None) is not None
            versions = {family_of(frontend.address) for frontend in unsettled}
            for pod, connection in connections.items():
                self._delete_stale_flows(connection, versions.intersection(pod.versions), unsettled)
        return refusals

    def load(self, attachment: str, sandbox: str, versions: Iterable[int]) -> None:
        """Replace a pod's table in one transaction. Connections and affinities stay as they are."""
        pod = _Pod(sandbox, tuple(sorted(set(versions))))
        try:
            with netns.opened(sandbox) as descriptor:
                netns.run_inside(descriptor, partial(self._load_inside, attachment, pod))
        except Exception:
            self._forget(attachment, pod)
            raise

    def unload(self, attachment: str) -> None:
        """Delete a pod's table, if its namespace still exists."""
        with self._lock:
            pod = self._pods.pop(attachment, None)
        with _connected([pod] if pod else []) as connections:
            for pod, connection in connections.items():
                tables = (self._rulesets[version].table for version in pod.versions)
                with contextlib.suppress(OSError):  # The table goes with the namespace anyway.
                    pod.commit(connection, b"".join(table.delete_if_exists() for table in tables))

    def check(self) -> dict[str, bool]:
        """Return, for each attachment, whether its table is certain to be as it was left."""
        with self._lock, _connected(self._pods.values()) as connections:
            return {
                attachment: pod.backlog is not None
                or (
                    pod in connections
                    and nftables.read_generation(connections[pod]) == pod.generation
                )
                for attachment, pod in self._pods.items()
            }

    def _load_inside(self, attachment: str, pod: _Pod) -> None:
        connection = NetfilterSocket()
        try:
            rulesets = [self._rulesets[version] for version in pod.versions]
            affinities = [each.table.read_expiring_set(connection, AFFINITY) for each in rulesets]
            with self._lock:
                whole = b"".join(map(Ruleset.whole, rulesets, affinities))
                self._pods[attachment] = pod
            # A large table takes long to load, and the other pods' changes must not wait for that.
            pod.generation = nftables.read_generation(connection)
            pod.commit(connection, whole)
            with self._lock:
                for difference in pod.backlog or ():
                    pod.commit(connection, difference)
                pod.backlog = None
            _BE_LIBERAL.write_text("1")
            self._delete_stale_flows(connection, pod.versions, ())
        finally:
            _close_soon([connection])

    def _forget(self, attachment: str, pod: _Pod) -> None:
        with self._lock:
            if self._pods.get(attachment) is pod:
                del self._pods[attachment]

    def _delete_stale_flows(
        self, connection: NetfilterSocket, versions: Iterable[int], unsettled: Collection[Frontend]
    ) -> None:
        is_stale = partial(self._udp_frontends.is_stale, unsettled=unsettled)
        try:
            for version in versions:
                conntrack.delete_udp_flows(connection, version, is_stale)
        except OSError as error:
            LOG.warning("Cannot delete UDP flows, which needs nf_conntrack_netlink: %s", error)


def _follow(pod: _Pod, connection: NetfilterSocket | None, difference: bytes) -> bool:
    """Send a difference to a pod. Return False if the pod has gone, or has changed its table."""
    if connection is None:
        return False
    if difference and pod.backlog is not None:
        pod.backlog.append(difference)
    elif difference:
        try:
            pod.commit(connection, difference)
        except OSError:
            return False
    return True


@contextlib.contextmanager
def _connected(pods: Collection[_Pod]) -> Iterator[dict[_Pod, NetfilterSocket]]:
    """Open a socket for each pod whose namespace still exists."""
    by_sandbox = netns.run_inside_each({pod.sandbox for pod in pods}, NetfilterSocket)
    try:
        yield {pod: by_sandbox[pod.sandbox] for pod in pods if pod.sandbox in by_sandbox}
    finally:
        _close_soon(by_sandbox.values())


def _close_soon(connections: Iterable[NetfilterSocket]) -> None:
    def close_all() -> None:
        for connection in connections:
            connection.close()

    threading.Thread(target=close_all, name="close").start()
