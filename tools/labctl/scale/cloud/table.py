"""The resources of one kind, with the filters, fields and pages of OpenStack's lists."""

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
        self._indexed = ("id", "name", "description", *indexed)
        self._index: dict[tuple[str, str], set[str]] = defaultdict(set)

    def get(self, row_id: str) -> Json:
        if row_id not in self.rows:
            name = f"{self.kind.title().replace('_', '')}NotFound"
            raise Refusal(404, name, f"There is no {self.kind} {row_id}")
        return self.rows[row_id]

    def add(self, fields: Json) -> Json:
        row: Json = {"id": str(uuid.uuid4()), "name": "", "description": "", "tags": []}
        row |= {"project_id": PROJECT, "tenant_id": PROJECT, "created_at": _now()}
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
        return self.rows.pop(row_id)

    def having(self, field: str, value: str) -> list[Json]:
        return self._find({field: [value]})

    def page(self, query: Query) -> Json:
        found = self._find({name: query[name] for name in query if name not in _NO_FILTERS})
        if "marker" in query:
            marker = self.get(query["marker"][0])["id"]
            found = [row for row in found if row["id"] > marker]
        links = []
        if "limit" in query and len(found) >= (limit := int(query["limit"][0])):
            found = found[:limit]
            links = [{"rel": "next", "href": f"http://cloud/?marker={found[-1]['id']}"}]
        return {f"{self.kind}s": [shown(row, query) for row in found], f"{self.kind}s_links": links}

    def _find(self, filters: Query) -> list[Json]:
        hits = [
            set().union(*(self._index.get((name, value), ()) for value in values))
            for name, values in filters.items()
            if name in self._indexed
        ]
        row_ids = sorted(set.intersection(*hits) if hits else self.rows)
        found = [self.rows[row_id] for row_id in row_ids]
        for name in filters.keys() - self._indexed:
            wanted = {value.lower() for value in filters[name]}
            found = [row for row in found if str(row.get(name)).lower() in wanted]
        return found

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
                    yield name, item


def shown(row: Json, query: Query) -> Json:
    if "fields" not in query:
        return row
    return {name: row[name] for name in query["fields"] if name in row}


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
