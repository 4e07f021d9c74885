"""The lab cloud's APIs as its admin. The calling thread must be in ctl's network."""

import http.client
import json
import ssl
import urllib.error
import urllib.parse
import urllib.request
from functools import cache
from typing import Any

from . import pki
from .layout import KEYSTONE, NEUTRON, OCTAVIA, PASSWORD
from .shell import LabError

Json = dict[str, Any]


def connect(host: str, **options: Any) -> http.client.HTTPSConnection:
    """Trusts only the lab's authority, which may not exist yet when this module is imported."""
    context = ssl.create_default_context(cafile=pki.CA)
    return http.client.HTTPSConnection(host, context=context, **options)


class _LabTls(urllib.request.HTTPSHandler):
    """Opens https URLs with the lab's authority."""

    def https_open(self, req: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(connect, req)


# No proxy reaches the lab.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}), _LabTls)


def _send(method: str, url: str, body: Json | None, headers: dict[str, str]) -> Any:
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json", **headers}
    try:
        return DIRECT.open(urllib.request.Request(url, data, headers, method=method), timeout=120)
    except urllib.error.HTTPError as error:
        raise LabError(f"{method} {url}: {error.code} {error.read().decode()}") from error
    except OSError as error:
        raise LabError(f"{method} {url}: {error}. See: tools/lab status") from error


@cache
def token(project: str = "admin") -> str:
    """The admin's, in a project that has given it a role."""
    admin = {"name": "admin", "domain": {"id": "default"}}
    identity = {"methods": ["password"], "password": {"user": {**admin, "password": PASSWORD}}}
    body = {"auth": {"identity": identity, "scope": {"project": {**admin, "name": project}}}}
    with _send("POST", f"{KEYSTONE}/auth/tokens", body, {}) as reply:
        return str(reply.headers["X-Subject-Token"])


class Api:
    """A client for one OpenStack API, with the admin's token."""

    def __init__(self, root: str, project: str = "admin") -> None:
        self._root, self._project = root, project

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        headers = {"X-Auth-Token": token(self._project)}
        with _send(method, f"{self._root}/{path}", body, headers) as reply:
            answer: Json = json.loads(reply.read() or "{}")
        return answer

    def create(self, kind: str, /, **fields: object) -> Json:
        made: Json = self.call("POST", f"{kind.replace('_', '-')}s", {kind: fields})[kind]
        return made

    def find(self, kind: str, /, **filters: str) -> list[Json]:
        path = f"{kind.replace('_', '-')}s?{urllib.parse.urlencode(filters)}"
        found: list[Json] = self.call("GET", path)[f"{kind}s"]
        return found


keystone = Api(KEYSTONE)
neutron = Api(f"{NEUTRON}/v2.0")
octavia = Api(f"{OCTAVIA}/v2/lbaas")
