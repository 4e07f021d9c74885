"""The benchmark's own view of the cloud."""

import json
import urllib.parse
import urllib.request
from collections import Counter

from ...rest import DIRECT, Json
from .server import URL


def listed(path: str, **filters: str) -> list[Json]:
    answer = _send("GET", f"v2.0/{path}?{urllib.parse.urlencode(filters)}")
    found: list[Json] = answer[path.rpartition("/")[2].replace("-", "_")]
    return found


def create(kind: str, fields: Json) -> Json:
    created: Json = _send("POST", f"v2.0/{kind}s", {kind: fields})[kind]
    return created


def update(kind: str, resource_id: str, fields: Json) -> None:
    _send("PUT", f"v2.0/{kind}s/{resource_id}", {kind: fields})


def delete(kind: str, resource_id: str) -> None:
    _send("DELETE", f"v2.0/{kind}s/{resource_id}")


def tally() -> Counter[str]:
    """Count the requests so far, refused ones too, by names such as "GET Neutron ports"."""
    return Counter(_send("GET", "tally"))


def writes() -> Counter[str]:
    return Counter({name: n for name, n in tally().items() if not name.startswith("GET ")})


def _send(method: str, path: str, body: Json | None = None) -> Json:
    data = json.dumps(body).encode() if body else None
    request = urllib.request.Request(f"{URL}/{path}", data, method=method)
    with DIRECT.open(request, timeout=120) as reply:
        answer: Json = json.load(reply)
    return answer
