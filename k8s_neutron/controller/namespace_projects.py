"""Knows in which project each namespace has its resources, and whether it may get new ones.

A namespace is in one project at a time. The namespace handler moves it, by the annotation
k8s-neutron.io/project, and only while nothing holds it in its present project.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from k8s_neutron.cloud.tenant_projects import TenantProject, TenantProjects
from k8s_neutron.kube import project_records
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.namespace import Namespace, read_namespace
from k8s_neutron.kube.project_records import ProjectRecords
from k8s_neutron.runtime.outcome import Problem, Requeue

T = TypeVar("T")

_SECONDS_TO_REMEMBER = 3600  # After that, what a deleted object has left counts as an orphan.
_UNDECIDED = Requeue("the namespace's project is not settled", 1)


class ProjectVerdict(NamedTuple):
    """What the namespace handler has made of one value of the annotation."""

    annotation: str
    is_moving: bool = False
    refusal: Problem | None = None


class _FollowedKind(NamedTuple):
    """A kind of object that owns resources. holds names an object that rules out a move."""

    informer: Informer[Any]
    holds: Callable[[Any, bool], str | None]


class NamespaceProjects:
    """The project of each namespace, and of each object in it."""

    def __init__(
        self,
        kube: Kube,
        tenants: TenantProjects,
        namespaces: Informer[Namespace],
        clock: Callable[[], float],
    ) -> None:
        self._kube = kube
        self._tenants = tenants
        self._namespaces = namespaces
        self._clock = clock
        self._lock = threading.Lock()
        self._write_lock = threading.Lock()
        self._records = project_records.read(kube)
        for project_id, name in self._records.names.items():
            tenants.add(tenants.open(project_id, name))
        self._uid_by_name: dict[str, str] = {}
        self._verdicts: dict[str, ProjectVerdict] = {}  # By UID.
        self._kinds: list[_FollowedKind] = []
        self._other_holders: list[Callable[[Namespace], str | None]] = []
        self._listeners: list[Callable[[str], object]] = []
        # These three are by the key of an object.
        self._tenant_of: dict[str, str] = {}  # It outlasts the object, whose resources must go.
        self._missing_since: dict[str, float] = {}
        self._admitted: set[str] = set()  # Their resources may be on the way.
        tenants.locate = self._locate
        namespaces.add_batch_handler(self._note_names)

    def follow(self, informer: Informer[T], holds: Callable[[T, bool], str | None]) -> None:
        """Give these objects their namespace's project.

        holds takes an object and whether it has been admitted. It returns words for the object if
        that keeps its namespace from moving.
        """
        self._kinds.append(_FollowedKind(informer, holds))

    def add_holder(self, holds: Callable[[Namespace], str | None]) -> None:
        """Keep a namespace from moving while the function returns words for something in it."""
        self._other_holders.append(holds)

    def subscribe(self, listener: Callable[[str], object]) -> None:
        """Call the listener with the UID of each namespace that has moved, before any admission."""
        self._listeners.append(listener)

    def of(self, namespace_uid: str) -> str:
        return self._records.namespaces.get(namespace_uid, "")

    def named(self, name: str) -> str:
        """Return the project of the namespace that has this name."""
        return self.of(self._uid_by_name.get(name, ""))

    def is_closed(self, namespace: Namespace) -> bool:
        """Return True if the namespace is about to move, or its annotation has been refused."""
        verdict = self._verdicts.get(namespace.uid)
        return verdict is not None and verdict != ProjectVerdict(namespace.project)

    def admit(self, namespace: Namespace, owner: str) -> Requeue | None:
        """Let an object get resources in its namespace's project, or say why it cannot."""
        with self._lock:
            verdict = self._verdicts.get(namespace.uid)
            needs_verdict = namespace.project or self.of(namespace.uid)
            if self.is_closed(namespace) or (needs_verdict and verdict is None):
                if verdict and verdict.refusal and verdict.annotation == namespace.project:
                    raise Problem(verdict.refusal.reason, str(verdict.refusal))
                return _UNDECIDED
            self._uid_by_name[namespace.name] = namespace.uid
            self._admitted.add(owner)
            self._tenant_of.pop(owner, None)
            if project := self.of(namespace.uid):
                self._tenant_of[owner] = project
            return None

    def admit_by_name(self, name: str, owner: str) -> Requeue | None:
        """Like admit. The API server is asked if the watch has yet to show the namespace."""
        namespace = self._namespaces.get(self._uid_by_name.get(name, ""))
        namespace = namespace or read_namespace(self._kube, name)
        return self.admit(namespace, owner) if namespace else None

    def set_verdict(self, uid: str, verdict: ProjectVerdict) -> bool:
        """Return True if the verdict is a new one."""
        with self._lock:
            before = self._verdicts.pop(uid, ProjectVerdict(""))
            if verdict != ProjectVerdict("") or self.of(uid):
                self._verdicts[uid] = verdict
            return repr(before) != repr(verdict)

    def begin_move(self, namespace: Namespace) -> str | None:
        """Admit nothing more to the namespace, or else return words for what holds it."""
        with self._lock:
            holder = next(self._holders(namespace), None)
            self._verdicts[namespace.uid] = ProjectVerdict(namespace.project, holder is None)
            return holder

    def record(self, uid: str, project: TenantProject | None) -> None:
        """Put the namespace in this project, or with None in the cluster's own."""
        with self._write_lock:
            names, namespaces = dict(self._records.names), dict(self._records.namespaces)
            namespaces.pop(uid, None)
            if project:
                names[project.id], namespaces[uid] = project.name, project.id
            records = ProjectRecords(names, namespaces)
            project_records.write(self._kube, self._records, records)
            if project:
                self._tenants.add(project)
            self._records = records
        with self._lock:
            for key in self._tenant_of.copy():
                if self._uid_by_name.get(self._namespace_name_of(key)) == uid:
                    del self._tenant_of[key]
        for listener in self._listeners:
            listener(uid)

    def forget_namespace(self, uid: str) -> None:
        self._verdicts.pop(uid, None)
        if self.of(uid):
            self.record(uid, None)

    def recorded_namespaces(self) -> list[str]:
        return list(self._records.namespaces)

    def unused_projects(self) -> set[str]:
        """Return the tenant projects without a namespace, which may still hold resources."""
        return self._records.names.keys() - self._records.namespaces.values()

    def forget_project(self, project_id: str) -> None:
        with self._write_lock:
            if project_id in self.unused_projects():
                names = {
                    key: name for key, name in self._records.names.items() if key != project_id
                }
                records = self._records._replace(names=names)
                project_records.write(self._kube, self._records, records)
                self._records = records
                self._tenants.remove(project_id)

    def resync(self) -> None:
        """Forget the objects that are long gone, and restore the records if they are lost."""
        now = self._clock()
        with self._lock:
            self._admitted = set(filter(self._namespace_name_of, self._admitted))
            missing = (key for key in self._tenant_of.copy() if not self._namespace_name_of(key))
            self._missing_since = {key: self._missing_since.get(key, now) for key in missing}
            for key, since in self._missing_since.items():
                if now - since >= _SECONDS_TO_REMEMBER:
                    self._tenant_of.pop(key, None)
            by_name = self._uid_by_name.copy().items()
            for name in (name for name, uid in by_name if self._namespaces.get(uid) is None):
                del self._uid_by_name[name]
        with self._write_lock:
            if self._records.namespaces:
                stored = project_records.read(self._kube)
                project_records.write(self._kube, stored, self._records)

    def _locate(self, owner: str) -> str:
        if project := self._tenant_of.get(owner) or self.of(owner):
            return project
        if project := self.named(self._namespace_name_of(owner)):
            self._tenant_of[owner] = project
        return project

    def _namespace_name_of(self, owner: str) -> str:
        for kind in self._kinds:
            if found := kind.informer.get(owner):
                return str(found.namespace)
        return ""

    def _holders(self, namespace: Namespace) -> Iterator[str]:
        for informer, holds in self._kinds:
            for key, found in informer.snapshot().items():
                if found.namespace == namespace.name and (
                    words := holds(found, key in self._admitted)
                ):
                    yield words
        yield from filter(None, (holds(namespace) for holds in self._other_holders))

    def _note_names(self, uids: Iterable[str]) -> None:
        for uid in uids:
            if namespace := self._namespaces.get(uid):
                self._uid_by_name[namespace.name] = uid
