"""Decides when the cloud resources of a missing object may be deleted.

An object whose deletion the watch has shown is gone. Any other missing object is an orphan: it may
be newer than the informer's copy, or lost with many others, which halts garbage collection.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from k8s_neutron.cloud.owner_keys import owner_in
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.collection_halt import (
    SECONDS_BETWEEN_SYNCS,
    CollectionHalt,
    HaltStore,
    Orphan,
)
from k8s_neutron.controller.object_reconciler import GuardedReconciler, ObjectReconciler
from k8s_neutron.kube import cluster
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.events import EventRecorder, ObjectReference
from k8s_neutron.kube.informer import Informer
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.outcome import Fatal, Requeue
from k8s_neutron.runtime.reasons import Reason

T = TypeVar("T")

POD, NAMESPACE, NODE, SERVICE, INGRESS = "Pod", "Namespace", "Node", "Service", "Ingress"
SECONDS_OF_GRACE = 10

_FEWEST_FOR_A_HALT = 10
_SECONDS_HELD_IF_IDLE = 600
_SECONDS_TO_REMEMBER_DELETION = 600  # A create that was under way shows within this time.
_HALTED = Requeue("garbage collection is halted", SECONDS_BETWEEN_SYNCS, polls=False)

_Key = tuple[str, str]  # The kind and the owner.


@dataclass(frozen=True)
class _GuardedKind:
    """One kind of object whose cloud resources are collected."""

    informer: Informer[Any]
    reconciler: ObjectReconciler[Any]

    def is_missing(self, owner: str) -> bool:
        return self.informer.get(owner) is None

    def is_lost(self, owner: str) -> bool:
        """Return False for an orphan that its object has merely left behind in another project."""
        return self.is_missing(owner_in(owner)) and self.reconciler.is_suspicious(owner)


class GarbageCollector:
    """Keeps track of the orphans of all kinds, and permits or delays each call of finalize."""

    def __init__(
        self,
        kube: Kube,
        cluster_id: str,
        events: EventRecorder,
        max_percent: int,
        clock: Callable[[], float],
        project_of: Callable[[str], str],
    ) -> None:
        self._project_of = project_of
        self._kube = kube
        self._cluster_id = cluster_id
        self._events = events
        self._max_percent = max_percent
        self._clock = clock
        self._kinds: dict[str, _GuardedKind] = {}
        self._finders: list[Callable[[], Iterable[CloudResource]]] = []
        self._lock = threading.Lock()
        self._deleted_at: dict[_Key, float] = {}  # When the watch showed the deletion.
        self._orphans: dict[_Key, Orphan] = {}
        self._watch_failed_at = float("-inf")
        # By project, since a member of a tenant project could forge enough orphans for a halt.
        self._halts = defaultdict[str, CollectionHalt](partial(CollectionHalt, self._warn_of_halt))
        self._halt_store = HaltStore(kube, self._held_owners, self._exists, clock)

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
            for guarded in self._kinds.values()
            for owner in sorted(guarded.reconciler.owners())
            if guarded.is_missing(owner)
            for resource in guarded.reconciler.resources(owner)
        ]
        return orphaned + [resource for finder in self._finders for resource in finder()]

    @property
    def held_count(self) -> int:
        return sum(orphan.is_held for orphan in self._orphans.copy().values())

    def is_halted_for(self, project: str) -> bool:
        """Return True if an orphan of this project, or of the cluster's own, is held."""
        return any(self._project_of(owner) in ("", project) for owner in self._held_owners())

    def has_seen_deleted(self, kind: str, owner: str) -> bool:
        """Return True if this controller's watch has shown the deletion of the object."""
        return (kind, owner) in self._deleted_at

    def review(self) -> None:
        """Find the orphans again, after the cloud has been listed."""
        with self._lock:
            self._review()

    def store_halt(self) -> None:
        """Update the ConfigMap even without orphans, to drop the objects that have come back."""
        self._halt_store.sync()

    def require_same_cluster(self) -> None:
        """Raise Fatal if the API server is another cluster's, as after a change of kubeconfig."""
        current_id = cluster.cluster_id(self._kube)
        if current_id != self._cluster_id:
            raise Fatal(
                "ClusterChanged",
                f"The API server is now that of the cluster {current_id}, not of "
                f"{self._cluster_id}. Check [kubernetes], and start the controller again.",
            )

    def _permit(self, kind: str, owner: str) -> Requeue | None:
        """Return None if the resources of an object that the informer lacks may be deleted."""
        guarded, key = self._kinds[kind], (kind, owner)
        is_idle = guarded.reconciler.is_idle(owner)
        with self._lock:
            if key in self._deleted_at:
                return None
            if key not in self._orphans:
                self._review()
            orphan = self._orphans.get(key)
            if orphan is None:  # No resource of the owner is known, or its object has come back.
                return None if guarded.is_missing(owner) else Requeue("the object is back")

        now = self._clock()
        if not is_idle:
            orphan.idle_since = None
        elif orphan.idle_since is None:
            orphan.idle_since = now
        if requeue := self._await_grace(orphan, now) or self._await_halt(owner, orphan, now):
            return requeue
        self.require_same_cluster()
        return None

    def _await_grace(self, orphan: Orphan, now: float) -> Requeue | None:
        """Wait until the orphan is old enough, and until all watches have worked for as long."""
        age = now - orphan.since
        if age < SECONDS_OF_GRACE:
            return Requeue("its object may be new", SECONDS_OF_GRACE - age, polls=False)
        if any(guarded.informer.last_error for guarded in self._kinds.values()):
            self._watch_failed_at = now
        if now - self._watch_failed_at < SECONDS_OF_GRACE:
            return Requeue("a list that is yet to come may show that much more is missing", 2)
        return None

    def _await_halt(self, owner: str, orphan: Orphan, now: float) -> Requeue | None:
        """Wait while the orphan is held. The operator's consent or a long idle time releases it."""
        stored = self._halt_store.sync()
        seconds_idle = 0 if orphan.idle_since is None else now - orphan.idle_since
        if owner in stored.consented or seconds_idle >= _SECONDS_HELD_IF_IDLE:
            orphan.is_held = False
        elif orphan.is_held or owner in stored.held:
            self._halts[self._project_of(owner)].hold(orphan)
            return _HALTED
        return None

    def _note_deletion(self, kind: str, owner: str) -> None:
        with self._lock:
            self._deleted_at[kind, owner] = self._clock()
            self._orphans.pop((kind, owner), None)

    def _review(self) -> None:
        """Compare the owners of cloud resources with the informers. The caller holds the lock."""
        now = self._clock()
        owners = {kind: set(guarded.reconciler.owners()) for kind, guarded in self._kinds.items()}
        self._deleted_at = {
            (kind, owner): when
            for (kind, owner), when in self._deleted_at.items()
            if owner in owners[kind] or now - when < _SECONDS_TO_REMEMBER_DELETION
        }
        before, self._orphans = (
            self._orphans,
            {
                (kind, owner): self._orphans.get((kind, owner)) or Orphan(since=now)
                for kind, owners_of_kind in owners.items()
                for owner in owners_of_kind
                if self._is_orphan(kind, owner)
            },
        )
        by_project: dict[str, dict[_Key, Orphan]] = {project: {} for project in self._halts.copy()}
        for key, orphan in self._orphans.items():
            by_project.setdefault(self._project_of(key[1]), {})[key] = orphan
        of_cluster = self._mass_losses("", by_project.get("", {}), owners)
        for project, orphans in by_project.items():
            new = [orphan for key, orphan in orphans.items() if key not in before]
            of_project = self._mass_losses(project, orphans, owners) if project else []
            self._halts[project].review(orphans.values(), new, of_cluster or of_project)

    def _mass_losses(
        self, project: str, orphans: Collection[_Key], owners: Mapping[str, Collection[str]]
    ) -> list[str]:
        """Return a text such as "12 of 20 Pods" for each kind of which too many are missing."""
        texts = []
        for kind, guarded in self._kinds.items():
            count = sum(guarded.is_lost(owner) for its_kind, owner in orphans if its_kind == kind)
            if count < _FEWEST_FOR_A_HALT:
                continue
            total = sum(self._project_of(owner) == project for owner in owners[kind])
            if count > total * self._max_percent / 100:
                texts.append(f"{count} of {total} {'Ingresses' if kind == INGRESS else f'{kind}s'}")
        return texts

    def _is_orphan(self, kind: str, owner: str) -> bool:
        return self._kinds[kind].is_missing(owner) and (kind, owner) not in self._deleted_at

    def _held_owners(self) -> set[str]:
        return {owner for (_, owner), orphan in self._orphans.copy().items() if orphan.is_held}

    def _exists(self, owner: str) -> bool:
        return any(not guarded.is_missing(owner) for guarded in self._kinds.values())

    def _warn_of_halt(self, message: str) -> None:
        """Write the Event on the controller's own Namespace."""
        namespaces = self._kinds[NAMESPACE].informer.snapshot() if NAMESPACE in self._kinds else {}
        uids = {namespace.name: namespace.uid for namespace in namespaces.values()}
        name = cluster.NAMESPACE
        subject = ObjectReference("Namespace", name, uids.get(name, ""), name)
        self._events.warn(subject, Reason.COLLECTION_HALTED, message)
