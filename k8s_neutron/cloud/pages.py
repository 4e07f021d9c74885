"""Lists, which Neutron and Octavia page in the same way."""

import urllib.parse
from collections.abc import Callable

from k8s_neutron.cloud.session import CloudError, Json
from k8s_neutron.runtime.outcome import Outage

_PAGE = 500


def plural(kind: str) -> str:
    return f"{kind[:-1]}ies" if kind.endswith("policy") else f"{kind}s"


def read_all(api: str, kind: str, get_page: Callable[..., Json], filters: Json) -> list[Json]:
    """Every page, or an error."""
    found: list[Json] = []
    kinds = plural(kind)
    markers: set[str] = set()
    filters = {**filters, "limit": _PAGE}
    while True:
        try:
            page = get_page(**filters)
        except CloudError as error:
            if "marker" not in filters:
                raise
            # The last page's last one has gone. That must not pass for a refusal, or for "none".
            raise Outage(f"{api}Unavailable", f"Its list of {kinds} broke off. {error}") from None
        if kinds not in page:
            raise Outage(f"{api}Unavailable", f"{api}'s list of {kinds} is not one.")
        found += page[kinds]
        links = {link["rel"]: link["href"] for link in page.get(f"{kinds}_links", ())}
        # Just the marker: behind a proxy, the link's host may be the wrong one.
        query = urllib.parse.parse_qs(urllib.parse.urlsplit(links.get("next", "")).query)
        if "marker" not in query:
            return found
        if (marker := query["marker"][0]) in markers:
            raise Outage(f"{api}Unavailable", f"{api}'s list of {kinds} goes round in a circle.")
        markers.add(marker)
        filters["marker"] = marker
