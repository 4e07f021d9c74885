"""Requests to the API server, in raw JSON. Each has a deadline."""

import contextlib
import json
import ssl
import urllib.parse
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import urllib3

from k8s_neutron import __version__
from k8s_neutron.kube.credentials import ApiEndpoint, ReloadedCredentials
from k8s_neutron.kube.decoding import decode
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.outcome import BadSetting, Outage, Problem
from k8s_neutron.runtime.reasons import Reason

Json = dict[str, Any]

_APPLY = "APPLY"  # It is a PATCH of another content type.
_CONTENT_TYPES = {"PATCH": "application/merge-patch+json", _APPLY: "application/apply-patch+yaml"}
_CONNECT_SECONDS = 5
# OpenSSL's codes for a certificate that is out of date, and for one that is for another name.
_OUT_OF_DATE, _WRONG_NAME = (9, 10), (62, 64)
# The whole answer for an unknown kind, such as a CRD that is not installed.
_NO_SUCH_KIND = b"404 page not found"


class KubeError(Problem):
    """The API server has refused a request with this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(Reason.KUBERNETES_REFUSED, message)
        self.status = status


class Kube(Protocol):
    """The requests that the rest of the code sends to the API server."""

    def get(self, path: str, query: Mapping[str, str] | None = None) -> Json: ...

    def create(self, path: str, body: Json) -> Json: ...

    def patch(self, path: str, change: Json) -> Json: ...

    def delete(self, path: str) -> object: ...

    def watch(self, path: str, query: Mapping[str, str], seconds: int) -> Iterator[Json]: ...


def find(kube: Kube, path: str) -> Json | None:
    """Return the object, or None if the API server answers 404."""
    try:
        return kube.get(path)
    except KubeError as error:
        if error.status == 404:
            return None
        raise


class KubeClient:
    """Sends requests over HTTP, and turns each failure into a Problem that says what to do."""

    def __init__(
        self,
        credentials: ReloadedCredentials,
        *,
        before_write: Callable[[], object] = lambda: None,
        api: str = "kubernetes",
        answer_seconds: float = 30,
        watch_grace: float = 5,
    ) -> None:
        """The hook before_write may refuse a write by raising. api is a label of the metrics."""
        self._credentials = credentials
        self._before_write = before_write
        self._api = api
        self._answer_seconds = answer_seconds
        self._watch_grace = watch_grace

    def get(self, path: str, query: Mapping[str, str] | None = None) -> Json:
        return self._call("GET", path, query or {}, None)

    def create(self, path: str, body: Json) -> Json:
        return self._call("POST", path, {}, body)

    def patch(self, path: str, change: Json) -> Json:
        """Send a merge patch. With metadata.uid, it cannot hit a new object of the same name."""
        return self._call("PATCH", path, {}, change)

    def apply(self, path: str, body: Json, query: Mapping[str, str]) -> Json:
        """Send a server-side apply. The query must have a fieldManager."""
        return self._call(_APPLY, path, query, body)

    def delete(self, path: str) -> Json:
        return self._call("DELETE", path, {}, None)

    def watch(self, path: str, query: Mapping[str, str], seconds: int) -> Iterator[Json]:
        """Yield events until the server ends the watch. A silent connection is an outage."""
        query = {**query, "watch": "true", "timeoutSeconds": str(seconds)}
        with self._open("GET", path, query, None, seconds + self._watch_grace) as reply:
            unfinished = b""
            for chunk in reply.stream(1 << 16):
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                yield from (decode(line) for line in lines if line.strip())

    def _call(self, method: str, path: str, query: Mapping[str, str], body: Json | None) -> Json:
        with self._open(method, path, query, body, self._answer_seconds) as reply:
            answer = decode(reply.read())
        # The discovery of an API group lists resources, and has no metadata.
        if not isinstance(answer, dict) or answer.keys().isdisjoint(("metadata", "resources")):
            raise self._not_kubernetes(reply.status)
        return answer

    @contextlib.contextmanager
    def _open(
        self, method: str, path: str, query: Mapping[str, str], body: Json | None, seconds: float
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        target = f"{path}?{urllib.parse.urlencode(query)}" if query else path
        endpoint = self._credentials.endpoint()
        try:
            reply = self._send(endpoint, method, target, body, seconds)
            if reply.status == 401:
                reply.drain_conn()
                reloaded = self._credentials.endpoint(reload=True)
                reply = self._send(reloaded, method, target, body, seconds)
            with contextlib.closing(reply):
                if reply.status >= 300:
                    raise self._refusal(reply, f"{method} {path}")
                yield reply
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise self._failure(endpoint, error) from None

    def _refusal(self, reply: urllib3.BaseHTTPResponse, request: str) -> Problem:
        content = reply.read()
        try:
            detail = str(decode(content)["message"])[:500]
        except (ValueError, KeyError, TypeError):
            if content.strip() == _NO_SUCH_KIND and " /apis/" in request:
                return KubeError(404, f"Kubernetes has no such kind of object: {request}.")
            if reply.status < 500 and reply.status not in (401, 403, 429):
                return self._not_kubernetes(reply.status)
            detail = str(reply.reason)
        is_early = reply.status in (401, 403) and self._credentials.may_be_starting
        if reply.status == 429 or reply.status >= 500 or is_early:
            message = f"Kubernetes answers {reply.status}: {detail}"
            return Outage(Reason.KUBERNETES_UNAVAILABLE, message, _retry_after(reply))
        if reply.status == 401:
            message = self._credentials.refused_login()
            if self._credentials.renews_itself:
                return Outage(Reason.KUBERNETES_UNAVAILABLE, message)
        elif reply.status == 403:
            fix = self._credentials.fix_for_forbidden()
            message = f"Kubernetes refuses {request}: {detail}. {fix}"
        else:
            message = f"Kubernetes answers {request} with {reply.status}: {detail}."
        return KubeError(reply.status, message)

    def _not_kubernetes(self, status: int) -> Problem:
        server = self._credentials.endpoint().server
        message = f"{server} answers {status}, and not as Kubernetes. Name the API server's URL."
        return BadSetting(self._credentials.option("api_root"), message)

    def _failure(self, endpoint: ApiEndpoint, error: Exception) -> Problem:
        cause = error.args[0] if error.args else None
        if isinstance(cause, ssl.SSLCertVerificationError):
            return self._unverified(endpoint, cause)
        self._credentials.note_silence()
        detail = getattr(error.__cause__, "strerror", None) or type(error).__name__
        return Outage(
            Reason.KUBERNETES_UNAVAILABLE,
            f"Kubernetes at {endpoint.server} does not answer ({detail}). "
            f"If the API server is up, check {self._credentials.option('api_root')}.",
        )

    def _unverified(self, endpoint: ApiEndpoint, error: ssl.SSLCertVerificationError) -> Problem:
        option, fix = "ssl_ca_crt_file", "Name the authority that has signed its certificate."
        if error.verify_code in _OUT_OF_DATE:
            fix = "Check this machine's clock, and renew that certificate or its authority's."
        elif error.verify_code in _WRONG_NAME:
            option, fix = "api_root", "Use a name or an address that its certificate holds."
        detail = f"cannot verify {endpoint.server}: {error.verify_message.rstrip('.')}. {fix}"
        return BadSetting(self._credentials.option(option), detail)

    def _send(
        self, endpoint: ApiEndpoint, method: str, target: str, body: Json | None, seconds: float
    ) -> urllib3.BaseHTTPResponse:
        if method != "GET":
            self._before_write()
        kind = _CONTENT_TYPES.get(method, "application/json")
        method = "PATCH" if method == _APPLY else method
        headers = {
            "Accept": "application/json",
            "Content-Type": kind,
            "User-Agent": f"k8s-neutron/{__version__}",
        }
        if endpoint.authorization:
            headers["Authorization"] = endpoint.authorization
        status = 0
        try:
            reply = endpoint.pool.request(
                method,
                endpoint.server + target,
                body=None if body is None else json.dumps(body).encode(),
                headers=headers,
                timeout=urllib3.Timeout(connect=min(_CONNECT_SECONDS, seconds), read=seconds),
                retries=False,
                preload_content=False,
            )
            status = reply.status
            return reply
        finally:
            metrics.API_REQUESTS.labels(self._api, method, status).inc()


def _retry_after(reply: urllib3.BaseHTTPResponse) -> float:
    with contextlib.suppress(urllib3.exceptions.InvalidHeader):
        return urllib3.Retry().get_retry_after(reply) or 0
    return 0
