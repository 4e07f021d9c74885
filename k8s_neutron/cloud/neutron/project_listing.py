"""Lists a project's resources of one kind again and again, without fetching them all each time.

Neutron has no list of what has changed or gone. But an edit raises a resource's revision number.
So a large listing is kept, and compared with a list of only the ids and the revisions.
"""

import threading
from collections.abc import Callable, Container, Iterable, Sequence

from k8s_neutron.cloud.neutron.compact import compact
from k8s_neutron.cloud.session import Json

_REVISION = "revision_number"
_FEWEST_TO_KEEP = 300  # With a shorter list, a second request would cost more than it saves.
_IDS_IN_A_URL = 80  # Some servers refuse a URL of 4,096 bytes.


class ProjectListing:
    """The project's resources of one kind, with these fields or else with all.

    search takes a list's filters.
    """

    def __init__(self, fields: Sequence[str], search: Callable[..., Iterable[Json]]) -> None:
        self._fields = {"fields": [*fields, _REVISION]} if fields else {}
        self._search = search
        self._lock = threading.Lock()
        self._kept: dict[str, Json] = {}  # By id.

    def kept(self) -> list[Json]:
        """Return the resources as the last listing has kept them, without a request."""
        return list(self._kept.values())

    def current(self) -> list[Json]:
        """Return the resources, with every change that was made before this call.

        The next call may return the same objects, so nobody may change them.
        """
        with self._lock:
            raws = self._updated() if self._kept else self._read()
            is_large = len(raws) >= _FEWEST_TO_KEEP
            has_revisions = all(_REVISION in raw for raw in raws)
            self._kept = {raw["id"]: raw for raw in raws} if is_large and has_revisions else {}
            return raws

    def _updated(self) -> list[Json]:
        same: dict[str, Json] = {}
        stale_ids: list[str] = []
        for brief in self._search(fields=["id", _REVISION]):
            known = self._kept.get(brief["id"])
            if known and known[_REVISION] == brief.get(_REVISION):
                same[known["id"]] = known
            else:
                stale_ids.append(brief["id"])
        listed_ids = {*same, *stale_ids}
        for resource_id, raw in list(same.items()):
            if _may_change_without_revision(raw, listed_ids):
                stale_ids.append(resource_id)
                del same[resource_id]
        raws = list(same.values())
        for first in range(0, len(stale_ids), _IDS_IN_A_URL):
            raws += self._read(id=stale_ids[first : first + _IDS_IN_A_URL])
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
