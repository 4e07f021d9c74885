"""The shape of a reconciler whose keys are those of Kubernetes objects."""

import abc
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.kube.informer import Informer
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.outcome import Outcome, Requeue

T = TypeVar("T")


class ObjectReconciler(abc.ABC, Generic[T]):
    """Keeps the cloud resources of one kind of object. GarbageCollector.guard drives it.

    An owner is the key of an object, as the marks of its cloud resources have it.
    """

    kind: str  # The name that Kubernetes has for the kind.

    @abc.abstractmethod
    def reconcile(self, wanted_by: T, /) -> Outcome:
        """Bring the cloud to what the object asks for. A second call writes nothing."""

    @abc.abstractmethod
    def finalize(self, owner: str, /) -> Outcome:
        """Delete the cloud resources of an object that is gone."""

    def resync(self) -> None:
        """List the cloud resources again, unless the project's listing of ports covers them."""

    @abc.abstractmethod
    def owners(self) -> Iterable[str]:
        """Return each owner that the caches have a resource for."""

    @abc.abstractmethod
    def may_own(self, owner: str, /) -> bool:
        """Return True if owners() has this one. A create without an answer counts."""

    @abc.abstractmethod
    def resources(self, owner: str, /) -> Iterable[CloudResource]:
        """Describe the cached resources of an object that is gone, for k8s-neutron gc."""

    @abc.abstractmethod
    def object_paths(self, owner: str, /) -> Iterable[str]:
        """Return where the API server would have the owner, by the names of its resources."""

    def obstacle(self, owner: str, /) -> Requeue | None:
        """Return what finalize would wait for, if the caches alone can tell.

        The API server is not asked about the owner meanwhile, since such a wait can be long.
        """
        return None

    def hold(self, owner: str, /) -> None:
        """Do what cannot wait, for a missing object whose resources have to stay for now."""

    def is_idle(self, owner: str, /) -> bool:
        """Return True if the owner's resources carry nothing, and could be made again."""
        return False

    def is_suspicious(self, owner: str, /) -> bool:
        """Return False if something besides the API server shows that the object was deleted."""
        return True

    def is_at_rest(self, key: str, /) -> bool:
        """Return True if a resync may skip this key."""
        return False


class GuardedReconciler(Reconciler, Generic[T]):
    """Looks each key up, and finalizes a missing object only once that is known to be safe."""

    def __init__(
        self,
        informer: Informer[T],
        reconciler: ObjectReconciler[T],
        permit: Callable[[str], Requeue | None],
    ) -> None:
        self._informer = informer
        self._reconciler = reconciler
        self._permit = permit

    def reconcile(self, key: str) -> Outcome:
        if (found := self._informer.get(key)) is not None:
            return self._reconciler.reconcile(found)
        if self._reconciler.may_own(key):
            requeue = self._permit(key) or self._reconciler.obstacle(key) or self._await_watch(key)
            if requeue:
                self._reconciler.hold(key)
                return requeue
        return self._reconciler.finalize(key)

    def resync(self) -> None:
        self._reconciler.resync()

    def resync_keys(self) -> Iterable[str]:
        keys = {*self._reconciler.owners(), *self._informer.snapshot()}
        return [key for key in keys if not self._reconciler.is_at_rest(key)]

    def _await_watch(self, key: str) -> Requeue | None:
        """Ask the API server, since the informer may lag behind an earlier leader's."""
        paths = set(self._reconciler.object_paths(key))
        if any(self._informer.is_live(key, path) for path in paths):
            return Requeue(f"the {self._reconciler.kind} exists, which the watch has yet to show")
        return None
