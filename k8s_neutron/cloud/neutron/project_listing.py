"""Lists a project's resources of one kind again and again, without fetching them all each time.

Neutron has no list of what has changed or gone. But an edit raises a resource's revision number.
So a large listing is kept, and compared with only the ids and the revisions.
"""

import logging
import threading
from collections.abc import Callable, Container, Mapping, Sequence
from itertools import islice

from k8s_neutron.cloud.neutron import revision_tags
from k8s_neutron.cloud.neutron.compact import compact
from k8s_neutron.cloud.neutron.revision_tags import REVISION, Search
from k8s_neutron.cloud.pages import id_batches
from k8s_neutron.cloud.session import CloudError, Json

LOG = logging.getLogger(__name__)

_FEWEST_TO_KEEP = 300  # With a shorter list, a second request would cost more than it saves.
_READ_IN_ROTATION = 300  # These reads find the few changes that revision tags cannot show.


class ProjectListing:
    """The project's resources of one kind, with these fields or else with all.

    search takes a list's filters. count returns the number of the resources, and is None where
    revision tags are not to be trusted.
    """

    def __init__(
        self,
        kind: str,
        fields: Sequence[str],
        search: Search,
        count: Callable[[], int | None] | None,
    ) -> None:
        self._kind = kind
        self._fields = {"fields": [*fields, REVISION]} if fields else {}
        self._search = search
        self._count = count
        self._lock = threading.Lock()
        self._kept: dict[str, Json] = {}  # By id. The one that was read longest ago comes first.

    def kept(self) -> list[Json]:
        """Return the resources as the last listing has kept them, without a request."""
        return list(self._kept.values())

    def forget(self, resource_id: str) -> None:
        """Drop a deleted resource, which would otherwise put the next count in doubt."""
        self._kept.pop(resource_id, None)

    def current(self) -> list[Json]:
        """Return the resources, with every change that was made before this call.

        The next call may return the same objects, so nobody may change them.
        """
        with self._lock:
            raws = self._updated() if self._kept else self._read()
            is_large = len(raws) >= _FEWEST_TO_KEEP
            has_revisions = all(REVISION in raw for raw in raws)
            self._kept = {raw["id"]: raw for raw in raws} if is_large and has_revisions else {}
            return raws

    def _updated(self) -> list[Json]:
        if (revisions := self._inferred_revisions()) is not None:
            return self._with_revisions(revisions, _READ_IN_ROTATION)
        if self._kind == "subnet":
            return self._read()  # Edits of allocation pools or host routes raise no revision.
        return self._with_revisions(revision_tags.list_revisions(self._search), 0)

    def _inferred_revisions(self) -> dict[str, int] | None:
        if self._count is None:
            return None
        try:
            return revision_tags.infer_revisions(self._kept, self._search, self._count)
        except CloudError as refusal:
            LOG.warning(
                "Every %s is listed, since a shorter way is refused: %s", self._kind, refusal
            )
            return None

    def _with_revisions(self, revisions: Mapping[str, int], in_rotation: int) -> list[Json]:
        """Read what is new or changed, and so many of the rest as have gone unread the longest."""
        unchanged = (
            raw
            for raw in self.kept()
            if revisions.get(raw["id"]) == raw[REVISION]
            and not _may_change_without_revision(raw, revisions)
        )
        raws = list(islice(unchanged, in_rotation, None))
        for ids in id_batches(revisions.keys() - {raw["id"] for raw in raws}):
            raws += self._read(id=ids)
        return raws

    def _read(self, **filters: object) -> list[Json]:
        """Keep each known resource that is the same, so that memory does not hold both."""
        raws: list[Json] = []
        cidrs: dict[str, str] = {}
        for raw in self._search(**filters, **self._fields):
            known = self._kept.get(raw["id"])
            raws.append(known if known and known == raw else compact(raw, cidrs))
        return raws


def _may_change_without_revision(raw: Json, listed_ids: Container[str]) -> bool:
    """Return True if a change of another resource can show in this one, and matters there.

    A port shows its network's QoS policy. And a rule goes with the group that is its remote.
    """
    if raw.get("qos_policy_id") and "qos_network_policy_id" in raw:
        return True
    remotes = (rule.get("remote_group_id") for rule in raw.get("security_group_rules", ()))
    return any(remote and remote not in listed_ids for remote in remotes)
