"""Finds the revisions of a project's resources without Neutron loading those that are at rest.

A list can filter on tags and on revision numbers, and the quota's details count the resources. So a
resource at rest gets a tag that names its revision. A few requests then find all that lack such a
tag or have moved on from it, and the count shows that none of the others is gone.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from k8s_neutron.cloud.pages import id_batches
from k8s_neutron.cloud.session import Json

REVISION = "revision_number"
# A security group's revision can rise by thousands in a minute, and an address group has no tags.
# A tag would make OVN set a floating IP up again, which drops its new connections for a moment.
KINDS = ("port", "subnet", "network")

_PREFIX = "k8s-neutron-v1-revision="
_TAG = re.compile(f"{_PREFIX}[0-9]+")
_MOST_TAGS = 16  # Each takes a request. Resources at rarer revisions are listed one by one.
_MOST_EDITS = 120  # So many revisions fit into a URL.
_TRIES_TO_COUNT = 3  # Resources come and go between the list and the count.

Search = Callable[..., Iterable[Json]]


def tag_for(revision: int) -> str:
    return f"{_PREFIX}{revision}"


def tags_on(raw: Json) -> list[str]:
    return [tag for tag in raw.get("tags", ()) if _TAG.fullmatch(tag)]


def is_tagged(raw: Json) -> bool:
    """Return True if the resource has not changed since it got its revision tag."""
    return tag_for(raw[REVISION]) in raw.get("tags", ())


def list_revisions(search: Search, **filters: object) -> dict[str, int]:
    """Return the revision of each resource that matches, by id."""
    return {raw["id"]: raw[REVISION] for raw in search(fields=["id", REVISION], **filters)}


def infer_revisions(
    known: Mapping[str, Json], search: Search, count: Callable[[], int | None]
) -> dict[str, int] | None:
    """Return what list_revisions would for the whole project, or None if that is in doubt.

    known has the resources of the last listing by id. Other threads may remove deleted ones.
    """
    at_rest = {raw["id"]: raw[REVISION] for raw in list(known.values()) if is_tagged(raw)}
    common = {revision for revision, _ in Counter(at_rest.values()).most_common(_MOST_TAGS)}
    if not common:
        return None
    tagged = {key: revision for key, revision in at_rest.items() if revision in common}
    for revision in sorted(common):
        later = list(range(revision + 1, revision + 1 + _MOST_EDITS))
        tagged |= list_revisions(search, tags=tag_for(revision), revision_number=later)
    without_tag = {"not-tags-any": ",".join(map(tag_for, sorted(common)))}
    for _ in range(_TRIES_TO_COUNT):
        revisions = {key: revision for key, revision in tagged.items() if key in known}
        revisions |= list_revisions(search, **without_tag)
        # These have been deleted, or have got their tag since the last listing.
        for ids in id_batches(set(known) - revisions.keys()):
            revisions |= list_revisions(search, id=ids)
        if count() == len(revisions):
            return revisions
    return None
