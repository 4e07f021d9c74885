"""The benchmark's own view of the cloud."""

import json
import urllib.request
from collections import Counter

from ...rest import DIRECT, Json
from .server import URL


def listed(path: str) -> list[Json]:
    found: list[Json] = _get(f"v2.0/{path}")[path.rpartition("/")[2].replace("-", "_")]
    return found


def create(kind: str, fields: Json) -> Json:
    request = urllib.request.Request(f"{URL}/v2.0/{kind}s", json.dumps({kind: fields}).encode())
    with DIRECT.open(request, timeout=120) as reply:
        created: Json = json.load(reply)[kind]
    return created


def tally() -> Counter[str]:
    """Count the requests so far, refused ones too, by names such as "GET Neutron ports"."""
    return Counter(_get("tally"))


def writes() -> Counter[str]:
    return Counter({name: n for name, n in tally().items() if not name.startswith("GET ")})


def _get(path: str) -> Json:
    with DIRECT.open(f"{URL}/{path}", timeout=120) as reply:
        answer: Json = json.load(reply)
    return answer
