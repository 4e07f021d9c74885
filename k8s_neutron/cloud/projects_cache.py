"""A cache of a kind of resource that only each project's own login can list."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from k8s_neutron.cloud.cache import ResourceCache, next_sequence_number
from k8s_neutron.cloud.mark import OwnedResources

T = TypeVar("T")

_IDLE_PROJECTS_IN_A_RESYNC = 5


class ProjectsCache(ResourceCache[T]):
    """Holds the resources of all projects. One that cannot be listed keeps what was cached.

    A tenant project in which nothing is known takes turns with the others like it, since only a
    create that arrives late can have put something there.
    """

    def __init__(self, owned: OwnedResources) -> None:
        super().__init__()
        self._owned = owned
        self._listed_at: dict[str, int] = {}  # A sequence number for each tenant project.
        self._with_resources: set[str] = set()
        self._unlistable: frozenset[str] = frozenset()

    def project_of(self, owner: str) -> str:
        return self._owned.project_of(owner)

    def is_absent(self, owner: str) -> bool:
        return not self._is_unlisted(owner) and super().is_absent(owner)

    def _is_unlisted(self, owner: str) -> bool:
        return bool(self._unlistable) and self.project_of(owner) in self._unlistable

    def _resync_projects(
        self, kind: str, list_project: Callable[[str], Iterable[tuple[str, T]]]
    ) -> None:
        """List the projects that are due. The kind is for messages."""

        def list_all() -> Iterator[tuple[str, T]]:
            yield from list_project("")
            due, listed = self._due_projects(), {}
            for project in self._owned.tenants:
                if project.id in due:
                    with project.listing(kind):
                        listed[project.id] = list(list_project(project.id))
            for project_id, found in listed.items():
                self._listed_at[project_id] = next_sequence_number()
                (self._with_resources.add if found else self._with_resources.discard)(project_id)
                yield from found
            self._unlistable = frozenset(due - listed.keys())

        self._resync(list_all, is_unlisted=self._is_unlisted)

    def _due_projects(self) -> set[str]:
        ids = {project.id for project in self._owned.tenants}
        if not ids:
            return ids
        in_use = {*self._with_resources, *self._unlistable}
        in_use.update(map(self._owned.project_of, self.owners()))
        idle = sorted(ids & self._listed_at.keys() - in_use, key=self._listed_at.__getitem__)
        return ids.difference(idle[_IDLE_PROJECTS_IN_A_RESYNC:])
