"""Gives revision tags to the resources that have come to rest, one at a time."""

from collections import deque
from collections.abc import Iterator

from k8s_neutron.cloud.neutron import ports, revision_tags, routers
from k8s_neutron.cloud.neutron.revision_tags import REVISION
from k8s_neutron.cloud.session import Json
from k8s_neutron.controller.context import Context
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.outcome import Outcome, Requeue

_KEY = "tags"
_FEWEST_TO_TAG = 1000  # Listing fewer costs Neutron little more than the tags' requests would.
_SECONDS_OF_REST = 60  # Short-lived pods get no tag, which costs as much as 20 listings of a port.


class RevisionTagReconciler(Reconciler):
    """Works from the last listing of the cluster's project. A tag that fails only costs time."""

    def __init__(self, context: Context) -> None:
        self._owned = context.project.owned
        self._neutron = context.project.neutron
        self._vip_ports_among = context.pool_membership.vip_ports_among
        self._starting_pods = context.starting_pods
        self._clock = context.clock
        self._seen_since: dict[tuple[str, int], float] = {}  # By id and revision.
        self._due: deque[tuple[str, Json]] = deque()  # Each resource comes with its kind.

    def reconcile(self, key: str) -> Outcome:
        if not self._due:
            return None
        if requeue := self._starting_pods.defer():
            return requeue
        kind, raw = self._due.popleft()
        del self._seen_since[_version(raw)]  # The listing under way may not show the new tag.
        self._neutron.tag_with_revision(kind, raw)
        return Requeue("there may be more to tag", 0, polls=False)

    def resync_keys(self) -> list[str]:
        now, untagged = self._clock(), list(self._untagged())
        versions = (_version(raw) for _, raw in untagged)
        self._seen_since = {version: self._seen_since.get(version, now) for version in versions}
        self._due = deque(
            (kind, raw)
            for kind, raw in untagged
            if now - self._seen_since[_version(raw)] >= _SECONDS_OF_REST
        )
        return [_KEY] if self._due else []

    def _untagged(self) -> Iterator[tuple[str, Json]]:
        neutron = self._neutron
        for kind in revision_tags.KINDS:
            listed = ports.last_listed(neutron) if kind == "port" else neutron.last_listed(kind)
            if len(listed) < _FEWEST_TO_TAG:
                continue
            raws = [raw for raw in listed if not revision_tags.is_tagged(raw)]
            ours = self._our_ports(raws) if kind == "port" else filter(self._owned.mark_of, raws)
            yield from ((kind, raw) for raw in ours)

    def _our_ports(self, raws: list[Json]) -> list[Json]:
        """A VM's port is never ours, whatever its mark says. A VIP's port has no mark."""
        marked = (
            raw
            for raw in filter(self._owned.mark_of, raws)
            if not ports.is_taken_over(raw) or raw["device_owner"] in routers.INTERFACES
        )
        return [*marked, *self._vip_ports_among(raws)]


def _version(raw: Json) -> tuple[str, int]:
    return raw["id"], raw[REVISION]
