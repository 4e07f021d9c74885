"""Reads the lists of Neutron and Octavia, which both split them into pages in the same way."""

import urllib.parse
from collections.abc import Callable, Iterable, Iterator

from k8s_neutron.cloud.session import CloudError, Json
from k8s_neutron.runtime.outcome import Outage

PAGE = 500
_IDS_IN_A_URL = 75  # Some servers refuse a URL of 4,096 bytes.


def plural(kind: str) -> str:
    return f"{kind[:-1]}ies" if kind.endswith("policy") else f"{kind}s"


def id_batches(ids: Iterable[str]) -> list[list[str]]:
    """Split the ids of a filter among as many requests as their URLs need."""
    ordered = sorted(ids)
    starts = range(0, len(ordered), _IDS_IN_A_URL)
    return [ordered[start : start + _IDS_IN_A_URL] for start in starts]


def read_all(api: str, kind: str, get_page: Callable[..., Json], filters: Json) -> list[Json]:
    """Return the resources of all pages. A list that cannot be read to its end raises."""
    return list(read_each(api, kind, get_page, filters))


def read_each(api: str, kind: str, get_page: Callable[..., Json], filters: Json) -> Iterator[Json]:
    """Yield the resources, with one page in memory at a time."""
    kinds = plural(kind)
    markers: set[str] = set()
    filters = {**filters, "limit": PAGE}
    while True:
        try:
            page = get_page(**filters)
        except CloudError as error:
            if "marker" not in filters:
                raise
            # The marker's resource has been deleted. That is neither a refusal nor an empty list.
            message = f"{api}'s list of {kinds} broke off. {error}"
            raise Outage(f"{api}Unavailable", message) from None
        if kinds not in page:
            raise Outage(f"{api}Unavailable", f"{api}'s answer has no list of {kinds}.")
        yield from page[kinds]
        links = {link["rel"]: link["href"] for link in page.get(f"{kinds}_links", ())}
        # Only the link's marker is used, since its host may be wrong behind a proxy.
        query = urllib.parse.parse_qs(urllib.parse.urlsplit(links.get("next", "")).query)
        if "marker" not in query:
            return
        if (marker := query["marker"][0]) in markers:
            raise Outage(f"{api}Unavailable", f"{api}'s list of {kinds} repeats a page.")
        markers.add(marker)
        filters["marker"] = marker
