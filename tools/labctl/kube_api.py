"""The lab's API server as its admin, without the tenth of a second that kubectl takes to start.

The calling thread must be in ctl's network.
"""

import http.client
import json
import posixpath
import ssl
import urllib.parse
from functools import cache

from . import pki
from .layout import API_SERVER, PKI
from .rest import Json
from .shell import LabError


@cache
def _tls() -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=pki.CA)
    context.load_cert_chain(PKI / "admin.crt", PKI / "admin.key")
    return context


def call(
    method: str, path: str, body: Json | None = None, user: str = "", **query: str
) -> Json | None:
    """A relative path is below /api/v1. Returns None for what a GET or DELETE does not find."""
    server = urllib.parse.urlsplit(API_SERVER).netloc
    connection = http.client.HTTPSConnection(server, context=_tls(), timeout=60)
    target = f"{posixpath.join('/api/v1', path)}?{urllib.parse.urlencode(query)}"
    headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
    headers |= {"Impersonate-User": user} if user else {}
    headers |= {"Impersonate-Group": "system:nodes"} if user.startswith("system:node:") else {}
    try:
        connection.request(method, target, json.dumps(body) if body else None, headers)
        reply = connection.getresponse()
        content = reply.read()
    except (OSError, http.client.HTTPException) as error:
        raise LabError(f"{method} {target}: {error}. See: tools/lab status") from error
    finally:
        connection.close()
    if reply.status == 404 and body is None:
        return None
    answer: Json = json.loads(content)  # Only now: that there is no such kind is said in text.
    if reply.status >= 300:
        raise LabError(f"{method} {target}: {reply.status} {answer.get('message')}")
    return answer
