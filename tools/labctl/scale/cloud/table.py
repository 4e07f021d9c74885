"""The resources of one kind, with the filters, fields and pages of OpenStack's lists."""

import bisect
import itertools
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from ...rest import Json

PROJECT = "5ca1ab1e" * 4

Query = Mapping[str, Sequence[str]]

_NO_FILTERS = ("fields", "limit", "marker")


class Refusal(Exception):
    """An error that the cloud answers with. kind is Neutron's name for it."""

    def __init__(self, status: int, kind: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.kind = kind


class Table:
    """The rows of one kind by id, with an index for each field that requests filter on."""

    def __init__(self, kind: str, *indexed: str) -> None:
        self.kind = kind
        self.rows: dict[str, Json] = {}
        self._indexed = ("id", "name", "description", "tags", *indexed)
        self._ids: list[str] = []  # In order, so that a page costs the same in any table.
        self._index: dict[tuple[str, str], set[str]] = defaultdict(set)

    def get(self, row_id: str) -> Json:
        if row_id not in self.rows:
            name = f"{self.kind.title().replace('_', '')}NotFound"
            raise Refusal(404, name, f"There is no {self.kind} {row_id}")
        return self.rows[row_id]

    def add(self, fields: Json) -> Json:
        row: Json = {"id": str(uuid.uuid4()), "name": "", "description": "", "tags": []}
        row |= {"project_id": PROJECT, "tenant_id": PROJECT, "created_at": _now()}
        bisect.insort(self._ids, row["id"])
        self.rows[row["id"]] = row | {"revision_number": 0}
        return self.update(row["id"], fields)

    def update(self, row_id: str, fields: Json) -> Json:
        row = self.get(row_id)
        self._unfile(row)
        row.update(fields, updated_at=_now(), revision_number=row["revision_number"] + 1)
        for key in self._keys(row):
            self._index[key].add(row_id)
        return row

    def remove(self, row_id: str) -> Json:
        self._unfile(self.get(row_id))
        del self._ids[bisect.bisect_left(self._ids, row_id)]
        return self.rows.pop(row_id)

    def having(self, field: str, value: str) -> list[Json]:
        return list(self._find({field: [value]}))

    def page(self, query: Query) -> Json:
        filters = {name: query[name] for name in query if name not in _NO_FILTERS}
        marker = self.get(query["marker"][0])["id"] if "marker" in query else ""
        limit = int(query["limit"][0]) if "limit" in query else None
        found = list(itertools.islice(self._find(filters, marker), limit))
        links = []
        if len(found) == limit:
            links = [{"rel": "next", "href": f"http://cloud/?marker={found[-1]['id']}"}]
        return {f"{self.kind}s": [shown(row, query) for row in found], f"{self.kind}s_links": links}

    def _find(self, filters: Query, after: str = "") -> Iterator[Json]:
        """Yield the rows that match, in the order of their ids."""
        hits = [
            [self._index[name, value] for value in values if (name, value) in self._index]
            for name, values in filters.items()
            if name in self._indexed
        ]
        hits.sort(key=lambda sets: sum(map(len, sets)))
        row_ids = sorted(set().union(*hits[0])) if hits else self._ids
        wanted = {
            name: {value.lower() for value in filters[name]}
            for name in filters.keys() - {*self._indexed, "not-tags", "not-tags-any"}
        }
        unwanted = {tag for tags in filters.get("not-tags-any", ()) for tag in tags.split(",")}
        unwanted.update(filters.get("not-tags", ()))
        for place in range(bisect.bisect_right(row_ids, after), len(row_ids)):
            row = self.rows[row_ids[place]]
            if (
                unwanted.isdisjoint(row["tags"])
                and all(any(row["id"] in ids for ids in sets) for sets in hits[1:])
                and all(str(row.get(name)).lower() in wanted[name] for name in wanted)
            ):
                yield row

    def _unfile(self, row: Json) -> None:
        for key in self._keys(row):
            self._index[key].discard(row["id"])

    def _keys(self, row: Json) -> Iterator[tuple[str, str]]:
        for name in self._indexed:
            value = row.get(name)
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, dict):  # The filter is fixed_ips=ip_address=10.0.0.1.
                    yield from ((name, f"{part}={text}") for part, text in item.items())
                elif item is not None:
                    yield name, str(item)


def shown(row: Json, query: Query) -> Json:
    if "fields" not in query:
        return row
    return {name: row[name] for name in query["fields"] if name in row}


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
