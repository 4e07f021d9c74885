"""Requests to the API server, in raw JSON. Each has a deadline."""

import contextlib
import json
import ssl
import urllib.parse
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import urllib3

from k8s_neutron import __version__
from k8s_neutron.kube.credentials import ApiEndpoint, Credentials
from k8s_neutron.kube.decoding import decode
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.outcome import BadSetting, Outage, Problem
from k8s_neutron.runtime.reasons import Reason

Json = dict[str, Any]

_CONNECT_SECONDS = 5
# OpenSSL's codes for a certificate that is out of date, and for one that is for another name.
_OUT_OF_DATE, _WRONG_NAME = (9, 10), (62, 64)
_NO_SUCH_KIND = b"404 page not found"  # Its whole answer, as for a CRD that is not installed.


class KubeError(Problem):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(Reason.KUBERNETES_REFUSED, message)
        self.status = status


class Kube(Protocol):
    def get(self, path: str, query: Mapping[str, str] | None = None) -> Json: ...

    def create(self, path: str, body: Json) -> Json: ...

    def patch(self, path: str, change: Json) -> Json: ...

    def delete(self, path: str) -> object: ...

    def watch(self, path: str, query: Mapping[str, str], seconds: int) -> Iterator[Json]: ...


def find(kube: Kube, path: str) -> Json | None:
    try:
        return kube.get(path)
    except KubeError as error:
        if error.status == 404:
            return None
        raise


class KubeClient:
    def __init__(
        self,
        access: Credentials,
        *,
        before_write: Callable[[], object] = lambda: None,
        api: str = "kubernetes",
        answer_seconds: float = 30,
        watch_grace: float = 5,
    ) -> None:
        """before_write may refuse by raising. api is a label of the metrics."""
        self._access = access
        self._before_write = before_write
        self._api = api
        self._answer_seconds = answer_seconds
        self._watch_grace = watch_grace

    def get(self, path: str, query: Mapping[str, str] | None = None) -> Json:
        return self._call("GET", path, query or {}, None)

    def create(self, path: str, body: Json) -> Json:
        return self._call("POST", path, {}, body)

    def patch(self, path: str, change: Json) -> Json:
        """A merge patch. With metadata.uid in it, it cannot hit a namesake."""
        return self._call("PATCH", path, {}, change)

    def delete(self, path: str) -> Json:
        return self._call("DELETE", path, {}, None)

    def watch(self, path: str, query: Mapping[str, str], seconds: int) -> Iterator[Json]:
        """Yields events until the server ends the watch. A silent connection is an outage."""
        query = {**query, "watch": "true", "timeoutSeconds": str(seconds)}
        with self._open("GET", path, query, None, seconds + self._watch_grace) as reply:
            unfinished = b""
            for chunk in reply.stream(1 << 16):
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                yield from (decode(line) for line in lines if line.strip())

    def _call(self, method: str, path: str, query: Mapping[str, str], body: Json | None) -> Json:
        with self._open(method, path, query, body, self._answer_seconds) as reply:
            answer = decode(reply.read())
        if not isinstance(answer, dict) or "metadata" not in answer:
            raise self._not_kubernetes(reply.status)
        return answer

    @contextlib.contextmanager
    def _open(
        self, method: str, path: str, query: Mapping[str, str], body: Json | None, seconds: float
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        target = f"{path}?{urllib.parse.urlencode(query)}" if query else path
        route = self._access.endpoint()
        try:
            reply = self._send(route, method, target, body, seconds)
            if reply.status == 401:
                reply.drain_conn()
                reply = self._send(
                    self._access.endpoint(reload=True), method, target, body, seconds
                )
            with contextlib.closing(reply):
                if reply.status >= 300:
                    raise self._refusal(reply, f"{method} {path}")
                yield reply
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise self._failure(route, error) from None

    def _refusal(self, reply: urllib3.BaseHTTPResponse, request: str) -> Problem:
        content = reply.read()
        try:
            said = str(decode(content)["message"])[:500]
        except (ValueError, KeyError, TypeError):
            if content.strip() == _NO_SUCH_KIND and " /apis/" in request:
                return KubeError(404, f"Kubernetes has no such kind of object: {request}.")
            if reply.status < 500 and reply.status not in (401, 403, 429):
                return self._not_kubernetes(reply.status)
            said = str(reply.reason)
        is_early = reply.status in (401, 403) and self._access.may_be_starting
        if reply.status == 429 or reply.status >= 500 or is_early:
            message = f"Kubernetes answers {reply.status}: {said}"
            return Outage(Reason.KUBERNETES_UNAVAILABLE, message, _retry_after(reply))
        if reply.status == 401:
            fix = "Give it a valid token or client certificate."
            message = f"{self._access.option('token_file')}: Kubernetes refuses the login. {fix}"
        elif reply.status == 403:
            fix = f"Apply etc/kubernetes/rbac.yaml, and check {self._access.option('token_file')}."
            message = f"Kubernetes refuses {request}: {said}. {fix}"
        else:
            message = f"Kubernetes answers {request} with {reply.status}: {said}."
        return KubeError(reply.status, message)

    def _not_kubernetes(self, status: int) -> Problem:
        message = f"{self._access.endpoint().server} answers {status}, and not as Kubernetes."
        return BadSetting(self._access.option("api_root"), f"{message} Name the API server's URL.")

    def _failure(self, route: ApiEndpoint, error: Exception) -> Problem:
        cause = error.args[0] if error.args else None
        if isinstance(cause, ssl.SSLCertVerificationError):
            return self._unverified(route, cause)
        self._access.note_silence()
        detail = getattr(error.__cause__, "strerror", None) or type(error).__name__
        return Outage(
            Reason.KUBERNETES_UNAVAILABLE,
            f"Kubernetes at {route.server} does not answer ({detail}). "
            f"If it is up, check {self._access.option('api_root')}.",
        )

    def _unverified(self, route: ApiEndpoint, error: ssl.SSLCertVerificationError) -> Problem:
        option, fix = "ssl_ca_crt_file", "Name the authority that has signed its certificate."
        if error.verify_code in _OUT_OF_DATE:
            fix = "Check this machine's clock, and renew that certificate or its authority's."
        elif error.verify_code in _WRONG_NAME:
            option, fix = "api_root", "Use a name or an address that its certificate holds."
        said = f"cannot verify {route.server}: {error.verify_message.rstrip('.')}. {fix}"
        return BadSetting(self._access.option(option), said)

    def _send(
        self, route: ApiEndpoint, method: str, target: str, body: Json | None, seconds: float
    ) -> urllib3.BaseHTTPResponse:
        if method != "GET":
            self._before_write()
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {
            "Accept": "application/json",
            "Content-Type": kind,
            "User-Agent": f"k8s-neutron/{__version__}",
        }
        if route.authorization:
            headers["Authorization"] = route.authorization
        status = 0
        try:
            reply = route.pool.request(
                method,
                route.server + target,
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
