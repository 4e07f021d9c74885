"""Sends authenticated requests to OpenStack, and turns each failure into a one-line Problem."""

import re
from collections.abc import Callable
from typing import Any

import requests
from keystoneauth1 import exceptions

from k8s_neutron.cloud.limiter import Limiter
from k8s_neutron.cloud.login import Login
from k8s_neutron.cloud.open_requests import OpenRequests
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.outcome import BadSetting, Outage, Problem
from k8s_neutron.runtime.reasons import Reason

Json = dict[str, Any]

# These errors are refusals, although their status is 500.
POOL_EXHAUSTED, BROKEN_POLICY = "SubnetAllocationError", "PolicyCheckError"
NO_SEGMENT = "NoNetworkAvailable"  # This is a refusal, although its status is 503.
_REFUSALS = (POOL_EXHAUSTED, BROKEN_POLICY, NO_SEGMENT)
# A Neutron process refuses its other threads' requests while the first one loads the policy.
UNLESS_STARTING = "Unless Neutron has just restarted"
_NOT_IMPLEMENTED = 501
# A busy Neutron can take minutes for a router's interface. An unanswered addition is undone and
# repeated, so with the usual timeout the network would never be connected.
_TIMEOUTS_FOR_ROUTER_INTERFACE = 5
_ID = re.compile(r"/[^/]*\d[^/]*")


class CloudError(Problem):
    """A service has understood a request and refused it."""

    def __init__(self, status: int, kind: str, message: str, api: str = "Neutron") -> None:
        super().__init__(f"{api}Refused" if api != "Keystone" else Reason.NEUTRON_REFUSED, message)
        self.status = status
        self.kind = kind  # Neutron's name for the error, such as OverQuota.


class NotInCatalog(BadSetting):
    """Keystone's catalog has no endpoint of a service, which the cloud may not run at all."""


class ProjectUnavailable(Problem):
    """The controller cannot log in to a tenant project."""

    def __init__(self, message: str) -> None:
        super().__init__(Reason.PROJECT_UNAVAILABLE, message)


class Session:
    """Sends requests to Neutron, Octavia, Barbican and Keystone with one login."""

    def __init__(
        self,
        login: Login,
        limiter: Limiter | None = None,
        before_write: Callable[[], object] = lambda: None,
    ) -> None:
        """Call before_write ahead of each request but a GET. It stops the request by raising."""
        self._login = login
        self._before_write = before_write
        self._limiter = limiter
        self.open_requests = OpenRequests()

    @property
    def login(self) -> Login:
        return self._login

    def with_login(self, login: Login) -> "Session":
        """Return a session that shares this one's limit on requests, and its check of writes."""
        other = Session(login, self._limiter, self._before_write)
        other.open_requests = self.open_requests
        return other

    @property
    def source(self) -> str:
        """Where the credentials came from, for messages."""
        return self._login.source

    def scope(self) -> tuple[str | None, str | None]:
        """Log in if necessary, and return the id and name of the login's project."""
        access = self._access()
        return (access.project_id, access.project_name) if access else (None, None)

    def roles(self) -> set[str] | None:
        """Return the login's roles, or None if the login does not come from Keystone."""
        access = self._access()
        return {role.lower() for role in access.role_names} if access else None

    def _access(self) -> Any:
        plugin: Any = self._login.session.auth
        if not hasattr(plugin, "get_access"):
            return None
        try:
            with self.open_requests.waiting_for("Keystone"):
                return plugin.get_access(self._login.session)
        except exceptions.ClientException as error:
            raise self._login_failure(error) from None
        except Problem:
            raise
        except Exception as error:
            # keystoneauth has no type for a missing password, or for an answer that is no token.
            detail = error if type(error) is Exception else "the answer is not Keystone's"
            fix = "Check auth_url and the credentials."
            raise BadSetting(self.source, f"cannot log in: {detail}. {fix}") from None

    def neutron(self, method: str, path: str, body: Json | None = None, **query: Any) -> Json:
        root = self._login.endpoint or self._endpoint("network")
        url = f"{root.rstrip('/').removesuffix('/v2.0')}/v2.0/{path}"
        if self._limiter is None:
            return self._request("Neutron", method, url, body, query)
        with self._limiter.turn(f"{method} {_ID.sub('', path)} {sorted(query)}") as sample:
            reply = self._send("Neutron", method, url, body, query)
            pause = reply.headers.get("Retry-After", "")
            sample.status = reply.status_code
            sample.retry_after = float(pause) if pause.isdecimal() else 0
            try:
                return _answer("Neutron", reply)
            except CloudError:
                sample.is_refusal = True
                raise

    def octavia(self, method: str, path: str, body: Json | None = None, **query: Any) -> Json:
        root = self._endpoint("load-balancer").rstrip("/").removesuffix("/v2.0").removesuffix("/v2")
        return self._request("Octavia", method, f"{root}/v2.0/lbaas/{path}", body, query)

    def has_barbican(self) -> bool:
        return self._catalog_entry("key-manager") is not None

    def barbican(self, method: str, path: str, body: Json | None = None, **query: Any) -> Json:
        root = self._endpoint("key-manager").rstrip("/").removesuffix("/v1")
        return self._request("Barbican", method, f"{root}/v1/{path}", body, query)

    def keystone(self, path: str, **query: Any) -> Json:
        return self._request("Keystone", "GET", self._keystone_url(path), None, query)

    def change_keystone(self, method: str, path: str, body: Json | None = None) -> Json:
        return self._request("Keystone", method, self._keystone_url(path), body, {})

    def _keystone_url(self, path: str) -> str:
        root = self._endpoint("identity").rstrip("/").removesuffix("/v3").removesuffix("/v2.0")
        return f"{root}/v3/{path}"

    def _endpoint(self, service: str) -> str:
        if url := self._catalog_entry(service):
            return url
        login = self._login
        raise NotInCatalog(
            "[neutron] region_name and endpoint_type",
            f"the catalog has no {login.interface} {service} endpoint in "
            f"{login.region or 'any region'}. Choose from: openstack catalog list",
        )

    def _catalog_entry(self, service: str) -> str | None:
        login = self._login
        self.scope()
        if service == "identity" and (url := getattr(login.session.auth, "auth_url", None)):
            return str(url)
        try:
            url = login.session.get_endpoint(
                service_type=service, interface=login.interface, region_name=login.region
            )
        except exceptions.EmptyCatalog:
            message = "the login is for no project. Set project_name and project_domain_name."
            raise BadSetting(login.source, message) from None
        except exceptions.CatalogException:
            url = None
        except exceptions.ClientException as error:
            raise self._login_failure(error) from None
        return str(url) if url else None

    def _request(self, api: str, method: str, url: str, body: Json | None, query: Json) -> Json:
        return _answer(api, self._send(api, method, url, body, query))

    def _send(
        self, api: str, method: str, url: str, body: Json | None, query: Json
    ) -> requests.Response:
        """Send the request, and repeat it once with a new token after a 401.

        keystoneauth could repeat it by itself, but would not call before_write again.
        """
        reply = self._send_once(api, method, url, body, query)
        if reply.status_code == 401 and self._login.session.invalidate():
            reply = self._send_once(api, method, url, body, query)
        return reply

    def _send_once(
        self, api: str, method: str, url: str, body: Json | None, query: Json
    ) -> requests.Response:
        self.scope()  # A login may take long, and its failure is Keystone's.
        if method != "GET":
            self._before_write()
        status = 0
        # The pauses between polls of Octavia are about as long as servers keep an idle connection.
        # A request that meets the closing of its connection would look like an outage.
        headers = {"Connection": "close"} if api == "Octavia" else {}
        timeout = self._login.session.timeout
        if timeout and url.endswith(("/add_router_interface", "/remove_router_interface")):
            timeout *= _TIMEOUTS_FOR_ROUTER_INTERFACE
        try:
            with self.open_requests.waiting_for(api):
                # Without log=False, debug logs would hold whole bodies.
                reply = self._login.session.request(
                    url,
                    method,
                    json=body,
                    params=query,
                    headers=headers,
                    timeout=timeout,
                    raise_exc=False,
                    log=False,
                    allow_reauth=False,
                )
            status = reply.status_code
        except (exceptions.ConnectionError, requests.RequestException) as error:
            if _is_untrusted(error):
                raise self._untrusted(api) from None
            more = " and endpoint_override" if api == "Neutron" else ""
            raise Outage(
                f"{api}Unavailable",
                f"{api} at {url.partition('/v2.0/')[0]} does not answer. "
                f"If it is up, check [neutron] endpoint_type{more}.",
            ) from None
        except exceptions.ClientException as error:
            raise self._login_failure(error) from None
        finally:
            metrics.API_REQUESTS.labels(api.lower(), method, status).inc()
        return reply

    def _login_failure(self, error: exceptions.ClientException) -> Problem:
        """Return an Outage if Keystone is down, and otherwise the setting that is wrong."""
        source = self._login.source
        status = getattr(error, "http_status", 0)
        url = getattr(self._login.session.auth, "auth_url", "its URL")
        if _is_untrusted(error):
            return self._untrusted("Keystone")
        if status in (400, 401, 403):
            detail = str(getattr(error, "message", "")).partition(" (HTTP")[0]
            fix = "Check the user, the password or secret, the project and their domains."
            hint = self._login.secret_hint if status == 401 else ""
            return BadSetting(source, f"Keystone refuses the login: {detail} {fix} {hint}")
        if isinstance(error, exceptions.DiscoveryFailure):
            status = self._status_of(url)
        if status == 429 or status >= 500 or (not status and _is_unanswered(error)):
            message = f"Keystone at {url} does not answer. If it is up, check {source} auth_url."
            return Outage(Reason.KEYSTONE_UNAVAILABLE, message)
        fix = "Check auth_url, which usually ends in /v3, and the options of auth_type."
        return BadSetting(source, f"cannot log in at {url} ({type(error).__name__}). {fix}")

    def _status_of(self, url: str) -> int:
        try:
            with self.open_requests.waiting_for("Keystone"):
                http = self._login.session
                reply = http.get(url, authenticated=False, raise_exc=False, log=False)
        except exceptions.ClientException:
            return 0
        return reply.status_code

    def _untrusted(self, api: str) -> Problem:
        fix = "Name the cloud's authority there, or as cacert in clouds.yaml."
        return BadSetting("[neutron] cafile", f"cannot verify {api}'s certificate. {fix}")


def _is_untrusted(error: Exception) -> bool:
    """Return True if the server's certificate was rejected. Other TLS failures can be outages.

    The error's text decides, since version discovery wraps the original exception.
    """
    return any(words in str(error) for words in ("CERTIFICATE_VERIFY_FAILED", "doesn't match"))


def _is_unanswered(error: Exception) -> bool:
    return isinstance(error, exceptions.ConnectionError | exceptions.DiscoveryFailure)


def _answer(api: str, reply: requests.Response) -> Json:
    """Return the body of a successful reply, or raise the Problem that the reply stands for."""
    status = reply.status_code
    try:
        # Neutron answers null when it has added a tag.
        answer = {} if reply.content in (b"", b"null") else reply.json()
    except ValueError:
        answer = None
    if status < 300 and isinstance(answer, dict):
        return answer
    if status == 404 and isinstance(answer, dict) and answer.get("type") == "HTTPNotFound":
        # Neutron sends this bare error for a resource that exists, so it must not count as gone.
        where = reply.url.partition("?")[0]
        fix = f"{UNLESS_STARTING}, check the roles of the controller's user."
        raise CloudError(403, "PolicyNotAuthorized", f"{api}'s policy hides {where}. {fix}", api)
    details = _error_details(api, answer)
    cause = str(details.get("message") or reply.reason)[:500].rstrip(".")
    kind = str(details.get("type", ""))
    is_refusal = kind in _REFUSALS or (status == _NOT_IMPLEMENTED and details)
    if status < 300 or status == 429 or (status >= 500 and not is_refusal):
        raise Outage(f"{api}Unavailable", f"{api} gives no usable answer ({status} {cause}).")
    if not details and status not in (401, 403):
        option = {"Neutron": "endpoint_override", "Keystone": "auth_url"}.get(api, "endpoint_type")
        where = reply.url.partition("?")[0]
        message = f"{where} answers {status}, and not as {api}. Check this URL and the catalog's."
        raise BadSetting(f"[neutron] {option}", message)
    raise CloudError(status, kind, f"{api} answers {status}: {cause}.", api)


def _error_details(api: str, answer: object) -> Json:
    """Return an error's message and type, which each API puts in another place of the body."""
    if not isinstance(answer, dict):
        return {}
    if api == "Barbican" and answer.get("description"):
        return {"message": answer["description"]}
    if answer.get("faultstring"):
        return {"message": answer["faultstring"]}
    error = answer.get("NeutronError") or answer.get("error")
    return error if isinstance(error, dict) else {}
