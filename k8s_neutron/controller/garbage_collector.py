"""Decides when an orphan's resources may go: those of an object that no watch has seen deleted.

Such an object may be newer than our cache. And if very many are missing, the cluster may have been
restored from a backup, or be another one.
"""

import logging
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from typing import Any, TypeVar

from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.object_reconciler import GuardedReconciler, ObjectReconciler
from k8s_neutron.kube import cluster, gc_map
from k8s_neutron.kube.client import Kube, KubeError
from k8s_neutron.kube.events import EventRecorder, ObjectReference
from k8s_neutron.kube.informer import Informer
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.outcome import Fatal, Requeue
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)
T = TypeVar("T")

POD, NAMESPACE, NODE, SERVICE, INGRESS = "Pod", "Namespace", "Node", "Service", "Ingress"
SECONDS_OF_GRACE = 10

_FEWEST_SUSPICIOUS = 10
_SECONDS_IF_IDLE = 600
_SECONDS_BETWEEN_LOOKS = 3
_SECONDS_REMEMBERED = 600  # A create that was under way at a deletion shows within this time.
_ADVICE = "Their resources stay. Has etcd been restored? Run k8s-neutron gc, then add --delete."
_HELD = Requeue("collection is halted", _SECONDS_BETWEEN_LOOKS, polls=False)


@dataclass(frozen=True)
class _GuardedKind:
    """One kind of object whose cloud resources are collected."""

    informer: Informer[Any]
    reconciler: ObjectReconciler[Any]


@dataclass
class _Orphan:
    since: float
    is_held: bool = False
    idle_since: float | None = None


class GarbageCollector:
    def __init__(
        self,
        kube: Kube,
        cluster_id: str,
        events: EventRecorder,
        most_percent: int,
        clock: Callable[[], float],
    ) -> None:
        self._kube = kube
        self._cluster_id = cluster_id
        self._events = events
        self._most_percent = most_percent
        self._clock = clock
        self._lock = threading.Lock()
        self._kinds: dict[str, _GuardedKind] = {}
        self._finders: list[Callable[[], Iterable[CloudResource]]] = []
        self._seen_deleted: dict[tuple[str, str], float] = {}
        self._orphans: dict[tuple[str, str], _Orphan] = {}
        self._cause = ""  # Of the halt.
        self._exchanging = threading.Lock()
        self._exchanged_at = self._troubled_at = float("-inf")
        self._verdicts = gc_map.Verdicts()
        self._once_held: set[str] = set()  # At the last exchange.

    def guard(self, informer: Informer[T], reconciler: ObjectReconciler[T]) -> Reconciler:
        """Return the reconciler for a controller's keys, with this collector before finalize."""
        kind = reconciler.kind
        self._kinds[kind] = _GuardedKind(informer, reconciler)
        informer.add_deletion_handler(partial(self._note_deletion, kind))
        return GuardedReconciler(informer, reconciler, partial(self._permit, kind))

    def add_unneeded(self, find_unneeded: Callable[[], Iterable[CloudResource]]) -> None:
        """Have unneeded_resources include resources that no missing object accounts for."""
        self._finders.append(find_unneeded)

    def unneeded_resources(self) -> list[CloudResource]:
        """Return all that a leader would delete, as the caches have it."""
        orphaned = [
            resource
            for kind in self._kinds.values()
            for owner in sorted(kind.reconciler.owners())
            if kind.informer.get(owner) is None
            for resource in kind.reconciler.resources(owner)
        ]
        return orphaned + [resource for finder in self._finders for resource in finder()]

    @property
    def held_count(self) -> int:
        return sum(each.is_held for each in list(self._orphans.values()))

    def _permit(self, kind: str, owner: str) -> Requeue | None:
        """Return None if the resources of an object that the informer lacks may be deleted."""
        is_idle = self._kinds[kind].reconciler.is_idle(owner)
        with self._lock:
            if (kind, owner) in self._seen_deleted:
                return None
            if (kind, owner) not in self._orphans:
                self._review()
            if (orphan := self._orphans.get((kind, owner))) is None:
                return (
                    None if self._kinds[kind].informer.get(owner) is None else Requeue("it is back")
                )
        now = self._clock()
        age, orphan.idle_since = now - orphan.since, (orphan.idle_since or now) if is_idle else None
        if age < SECONDS_OF_GRACE:
            return Requeue("its object may be new", SECONDS_OF_GRACE - age, polls=False)
        if any(each.informer.last_error for each in self._kinds.values()):
            self._troubled_at = now
        if now - self._troubled_at < SECONDS_OF_GRACE:
            return Requeue("a list that is yet to come may show that much more is missing", 2)
        verdicts = self._exchange_verdicts()
        if owner in verdicts.consented or now - (orphan.idle_since or now) >= _SECONDS_IF_IDLE:
            orphan.is_held = False
        elif orphan.is_held or owner in verdicts.held:
            self._hold(orphan)
            return _HELD
        self.require_same_cluster()
        return None

    def has_seen_deleted(self, kind: str, owner: str) -> bool:
        """Return True if this controller's watch has shown the deletion of the object."""
        return (kind, owner) in self._seen_deleted

    def review(self) -> None:
        """After a listing."""
        with self._lock:
            self._review()

    def store_halt(self) -> None:
        """Also once there is no orphan, so that objects which have come back are let go."""
        self._exchange_verdicts()

    def require_same_cluster(self) -> None:
        """A kubeconfig may be replaced at any time."""
        if (now := cluster.cluster_id(self._kube)) != self._cluster_id:
            flaw = f"The API server is now that of the cluster {now}, not of {self._cluster_id}."
            raise Fatal("ClusterChanged", f"{flaw} Check [kubernetes], and start this again.")

    def _note_deletion(self, kind: str, owner: str) -> None:
        with self._lock:
            self._seen_deleted[kind, owner] = self._clock()
            self._orphans.pop((kind, owner), None)

    def _review(self) -> None:
        now, owned = (
            self._clock(),
            {kind: set(e.reconciler.owners()) for kind, e in self._kinds.items()},
        )
        self._seen_deleted = {
            (kind, owner): when
            for (kind, owner), when in self._seen_deleted.items()
            if owner in owned[kind] or now - when < _SECONDS_REMEMBERED
        }
        known, causes = self._orphans, []
        orphans: dict[tuple[str, str], _Orphan] = {}
        for kind, owners in owned.items():
            missing = (
                (kind, each) for each in owners if self._kinds[kind].informer.get(each) is None
            )
            keys = [each for each in missing if each not in self._seen_deleted]
            orphans |= {each: known.get(each) or _Orphan(now) for each in keys}
            count = sum(self._kinds[kind].reconciler.is_suspicious(owner) for _, owner in keys)
            if count >= _FEWEST_SUSPICIOUS and count > len(owners) * self._most_percent / 100:
                causes.append(f"{count} of {len(owners)} {kind}{'es' if kind == INGRESS else 's'}")
        self._orphans = orphans
        news = [orphans[each] for each in orphans.keys() - known.keys()]
        if causes and news:
            self._cause = f"The cluster lacks {' and '.join(causes)} that OpenStack serves."
            LOG.warning("%s %s", self._cause, _ADVICE)
            news = list(orphans.values())
        elif not self.held_count:
            self._cause = ""
        if self._cause:
            for orphan in news:
                orphan.is_held = True
            self._warn()

    def _hold(self, orphan: _Orphan) -> None:
        if not orphan.is_held:
            orphan.is_held = True
            self._cause = self._cause or "An earlier controller has found too many objects missing."
            self._warn()

    def _warn(self) -> None:
        self._events.warn(self._subject(), Reason.COLLECTION_HALTED, f"{self._cause} {_ADVICE}")

    def _subject(self) -> ObjectReference:
        known = self._kinds[NAMESPACE].informer.snapshot() if NAMESPACE in self._kinds else {}
        uid = next((each.uid for each in known.values() if each.name == cluster.NAMESPACE), "")
        return ObjectReference("Namespace", cluster.NAMESPACE, uid, cluster.NAMESPACE)

    def _is_alive(self, owner: str) -> bool:
        return any(each.informer.get(owner) for each in self._kinds.values())

    def _exchange_verdicts(self) -> gc_map.Verdicts:
        """New pods soon make the share of orphans small, so the next leader could not tell."""
        with self._exchanging:
            if self._clock() - self._exchanged_at >= _SECONDS_BETWEEN_LOOKS:
                try:
                    stored = gc_map.read(self._kube)
                    held = {key[1] for key, each in self._orphans.copy().items() if each.is_held}
                    # Those that we have not met may be of a kind that is not listed yet.
                    unmet = filterfalse(self._is_alive, stored.held - self._once_held)
                    if (wanted := held.union(unmet)) != stored.held:
                        gc_map.write(self._kube, gc_map.HELD, wanted)
                    self._verdicts, self._once_held = stored._replace(held=frozenset(wanted)), held
                except KubeError as error:
                    if error.status not in (413, 422):  # The ConfigMap has no room for them.
                        raise
                self._exchanged_at = self._clock()
            return self._verdicts
