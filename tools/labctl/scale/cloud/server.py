"""The cloud's process: one port for all three APIs, and /tally for the requests that they got."""

import json
import threading
import traceback
import urllib.parse
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ...rest import Json
from .neutron import Neutron
from .octavia import Octavia
from .table import PROJECT, Query, Refusal

_ADDRESS = ("127.0.0.1", 9696)
URL = "http://{}:{}".format(*_ADDRESS)
# In the tally, this and a path such as " ports" give the size of Neutron's answers.
NEUTRON_BYTES = "GET bytes from Neutron"


class CloudServer(ThreadingHTTPServer):
    """Serves Keystone, Neutron and Octavia on one port, and counts the requests."""

    request_queue_size = 128

    def __init__(self, address: tuple[str, int]) -> None:
        super().__init__(address, _Handler)
        self.url = f"http://{address[0]}:{self.server_port}"
        self.lock = threading.Lock()
        self._neutron = Neutron()
        self._octavia = Octavia(self._neutron)
        self.tally: Counter[str] = Counter()

    def answer(self, method: str, path: list[str], query: Query, body: Json) -> Json:
        match path:
            case ["tally"]:
                return self.tally
            case ["v3", "auth", "tokens"]:
                return _token(self.url)
            case ["v2.0", "lbaas", *rest]:
                self.tally[f"{method} Octavia {rest[0]}"] += 1
                return self._octavia.answer(method, rest, query, body)
            case ["v2.0", *rest]:
                self.tally[f"{method} Neutron {rest[0]}"] += 1
                return self._neutron.answer(method, rest, query, body)
        raise NotImplementedError


class _Handler(BaseHTTPRequestHandler):
    """Answers one connection's requests, whatever their method."""

    server: CloudServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = 1 << 16

    def do_GET(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        with self.server.lock:
            status, answer = self._outcome(body)
            content = json.dumps(answer, default=list).encode()
            if self.path.startswith("/v2.0/") and not self.path.startswith("/v2.0/lbaas/"):
                collection = self.path.partition("?")[0].split("/")[2]
                self.server.tally[f"{NEUTRON_BYTES} {collection}"] += len(content)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("X-Subject-Token", "token")
        if self.close_connection:  # Or the client would try to use it again.
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PUT = do_DELETE = do_GET

    def _outcome(self, body: Json) -> tuple[int, Json]:
        url = urllib.parse.urlsplit(self.path)
        path, query = url.path.strip("/").split("/"), urllib.parse.parse_qs(url.query)
        try:
            return 200, self.server.answer(self.command, path, query, body)
        except Refusal as refusal:
            return refusal.status, {"error": {"type": refusal.kind, "message": str(refusal)}}
        except Exception:
            traceback.print_exc()
            message = f"The cloud in memory cannot answer {self.command} {url.path}"
            return 501, {"error": {"message": message}}

    def log_message(self, format: str, *args: object) -> None:
        """There are too many requests."""


def _token(url: str) -> Json:
    endpoints = [{"interface": "public", "region_id": "RegionOne", "url": url}]
    named = {"id": PROJECT, "name": "scale", "domain": {"id": "default", "name": "Default"}}
    catalog = [{"type": api, "endpoints": endpoints} for api in ("network", "load-balancer")]
    token = {"methods": ["password"], "expires_at": "2999-01-01T00:00:00Z", "catalog": catalog}
    return {"token": token | {"user": named, "project": named}}


if __name__ == "__main__":
    CloudServer(_ADDRESS).serve_forever()
