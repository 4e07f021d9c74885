"""Lists a project's resources of one kind again and again, without Neutron reading them all.

Neutron has no list of what has changed. But every edit raises a resource's revision number, which
a list can filter on, and the quota's details count the resources. So a large listing is kept, and
brought up to date by probes that usually match nothing. In any doubt, everything is listed.
"""

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from k8s_neutron.cloud.neutron.compact import compact
from k8s_neutron.cloud.session import CloudError, Json

LOG = logging.getLogger(__name__)
T = TypeVar("T")

CLUSTER_TAG = "k8s-neutron"  # Each resource that k8s-neutron creates gets this tag.

_REVISION = "revision_number"
_FEWEST_TO_KEEP = 300  # A shorter list costs Neutron little more than the probes would.
_FEWEST_TO_PROBE = 16  # A probe costs Neutron about as much as this many listed resources.
_MOST_EDITS = 32  # A resource whose revision rises by more between two listings may be missed.
_MOST_IN_ROTATION, _SHORTEST_ROTATION = 240, 20  # Resources in each listing, and listings.
_IDS_IN_A_URL, _REVISIONS_IN_A_URL = 80, 120  # Some servers refuse a URL of 4,096 bytes.
_TRIES_TO_COUNT = 3  # Other threads create and delete resources meanwhile.


class ProjectListing:
    """The project's resources of one kind, with these fields or else with all.

    search takes a list's filters, and count returns the project's number of each kind.
    """

    def __init__(
        self,
        kind: str,
        fields: Sequence[str],
        search: Callable[..., Iterable[Json]],
        count: Callable[[], Mapping[str, int]],
    ) -> None:
        self.kind = kind
        self._fields = {"fields": [*fields, _REVISION, "tags"]} if fields else {}
        self._search = search
        self._count = count
        self._lock = threading.Lock()
        self._kept: dict[str, Json] = {}  # By id. The one that was read longest ago comes first.
        self._to_read: set[str] = set()

    def kept(self) -> list[Json]:
        """Return the resources as the last listing has kept them, without a request."""
        with self._lock:
            return list(self._kept.values())

    def read_again(self, resource_id: str) -> None:
        """Have the next listing read this resource, of which a caller may know a newer state."""
        self._to_read.add(resource_id)

    def current(self) -> list[Json]:
        """Return the resources, with every change that was made before this call.

        The next call may return the same objects, so nobody may change them.
        """
        with self._lock:
            if self._kept and self._try_to_update():
                return list(self._kept.values())
            return self._list_all()

    def _list_all(self) -> list[Json]:
        before, self._kept = self._kept, {}
        self._to_read.clear()
        raws = [_unless_equal(raw, before) for raw in self._search(**self._fields)]
        is_worth_keeping = len(raws) >= _FEWEST_TO_KEEP and all(_REVISION in raw for raw in raws)
        if is_worth_keeping and self.kind in self._count():
            self._kept = {raw["id"]: raw for raw in raws}
        return raws

    def _try_to_update(self) -> bool:
        """Read what may have changed. Return True if Neutron's counts then confirm the result."""
        try:
            self._to_read.update(list(self._changed_ids()))
            turn = min(_MOST_IN_ROTATION, len(self._kept) // _SHORTEST_ROTATION)
            self._to_read.update(list(self._kept)[:turn])
            for _ in range(_TRIES_TO_COUNT):
                self._read_noted()
                if self._has_counts(self._count()):
                    return True
        except CloudError as error:
            LOG.warning("Cannot ask for changed resources of the kind %s: %s", self.kind, error)
        return False

    def _changed_ids(self) -> Iterator[str]:
        """Yield the ids of the resources that are new or have a new revision, and some more."""
        ids_at: dict[int, list[str]] = defaultdict(list)
        for raw in self._kept.values():
            ids_at[raw[_REVISION]].append(raw["id"])
        common = sorted(at for at, ids in ids_at.items() if len(ids) >= _FEWEST_TO_PROBE)
        for at in ids_at.keys() - common:
            yield from ids_at[at]
        # Whatever has moved to a rare revision is found without naming any id.
        within_reach = {at + edits for at in (0, *common) for edits in range(_MOST_EDITS + 1)}
        for rare in _batches(sorted(within_reach.difference(common)), _REVISIONS_IN_A_URL):
            yield from self._probe(revision_number=rare)
        for at in common:
            if later := [other for other in common if at < other <= at + _MOST_EDITS]:
                for ids in _batches(ids_at[at], _IDS_IN_A_URL):
                    yield from self._probe(id=ids, revision_number=later)
        # In the count, a stranger's new resource could hide the deletion of one of ours.
        untagged = Counter(
            raw[_REVISION] for raw in self._kept.values() if CLUSTER_TAG not in raw.get("tags", ())
        )
        mostly_tagged = [at for at in common if untagged[at] < _FEWEST_TO_KEEP]
        for revisions in _batches(mostly_tagged, _REVISIONS_IN_A_URL):
            found = self._probe(revision_number=revisions, **{"not-tags": CLUSTER_TAG})
            yield from (resource_id for resource_id in found if resource_id not in self._kept)

    def _probe(self, **filters: object) -> list[str]:
        return [raw["id"] for raw in self._search(fields=["id"], **filters)]

    def _read_noted(self) -> None:
        for ids in _batches(sorted(self._to_read.copy()), _IDS_IN_A_URL):
            self._to_read.difference_update(ids)  # A note from now on calls for another read.
            try:
                found = self._search(id=ids, **self._fields)
                raws = {raw["id"]: _unless_equal(raw, self._kept) for raw in found}
            except Exception:
                self._to_read.update(ids)
                raise
            for resource_id in ids:
                self._kept.pop(resource_id, None)
            self._kept.update(raws)

    def _has_counts(self, counts: Mapping[str, int]) -> bool:
        """Rules count too, since some go without a trace: those that name a deleted group."""
        if counts.get(self.kind) != len(self._kept):
            return False
        if self.kind != "security_group" or self._fields:
            return True
        rules = sum(
            rule["project_id"] == raw["project_id"]
            for raw in self._kept.values()
            for rule in raw["security_group_rules"]
        )
        return counts.get("security_group_rule") == rules


def _unless_equal(raw: Json, known: Mapping[str, Json]) -> Json:
    """Return the known resource if it is the same, so that memory does not hold both."""
    before = known.get(raw["id"])
    return before if before is not None and before == raw else compact(raw)


def _batches(items: Sequence[T], size: int) -> Iterator[list[T]]:
    return (list(items[first : first + size]) for first in range(0, len(items), size))
