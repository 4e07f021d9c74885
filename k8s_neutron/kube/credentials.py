"""Finds the API server and the credentials for it, in a kubeconfig or in the options."""

import os
import ssl
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import urllib3
from kubernetes.client import Configuration, rest
from kubernetes.config import kube_config

from k8s_neutron.config import ini, values
from k8s_neutron.config.kubernetes import KubeSettings
from k8s_neutron.runtime import deadlines, shipped
from k8s_neutron.runtime.outcome import BadSetting, Problem

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_RELOAD_SECONDS = 60
_SECONDS_TO_START = 15
_CONNECTIONS = 32


@dataclass(frozen=True, repr=False)
class ApiEndpoint:
    """The API server's URL, with the connections and the Authorization header to use."""

    server: str
    pool: urllib3.PoolManager
    authorization: str | None


class ReloadedCredentials(ABC):
    """Reads credentials again every minute, and when they have been refused."""

    renews_itself = False  # If so, a refused login is an outage, and no reason to stop.

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._endpoint: ApiEndpoint | None = None
        self._loaded_at = self._silent_at = float("-inf")

    @abstractmethod
    def option(self, name: str) -> str:
        """Return what an error is to name: this option, or the kubeconfig in use."""

    @abstractmethod
    def refused_login(self) -> str:
        """Return the message for the status 401."""

    @abstractmethod
    def fix_for_forbidden(self) -> str:
        """Return what to do about the status 403."""

    @abstractmethod
    def _load(self) -> ApiEndpoint: ...

    def note_silence(self) -> None:
        """Record that the API server has not answered."""
        self._silent_at = self._clock()

    @property
    def may_be_starting(self) -> bool:
        """Return True soon after a silence. A new API server refuses all until it has its roles."""
        return self._clock() - self._silent_at < _SECONDS_TO_START

    def endpoint(self, *, reload: bool = False) -> ApiEndpoint:
        with self._lock:
            is_old = self._clock() - self._loaded_at > _RELOAD_SECONDS
            if reload or is_old or self._endpoint is None:
                self._loaded_at = self._clock()
                try:
                    self._endpoint = self._load()
                except Problem:
                    # Otherwise the old credentials serve while a file is replaced.
                    if reload or self._endpoint is None:
                        raise
            return self._endpoint


class Credentials(ReloadedCredentials):
    """The credentials that the section [kubernetes] or the environment names."""

    def __init__(self, settings: KubeSettings, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(clock)
        self._settings = settings
        self._kubeconfig = settings.kubeconfig
        if not self._kubeconfig and not _api_root(settings):
            self._kubeconfig = os.environ.get("KUBECONFIG")
        self.endpoint()

    def option(self, name: str) -> str:
        return f"[kubernetes] {'kubeconfig' if self._kubeconfig else name}"

    def refused_login(self) -> str:
        fix = "Provide a valid token or client certificate."
        return f"{self.option('token_file')}: Kubernetes refuses the login. {fix}"

    def fix_for_forbidden(self) -> str:
        return f"{shipped.apply_advice()}, and check {self.option('token_file')}."

    def _load(self) -> ApiEndpoint:
        client = Configuration()
        if self._kubeconfig:
            read_kubeconfig(self._kubeconfig, client, self.option("kubeconfig"))
        elif authorization := read_options(self._settings, client):
            client.api_key["authorization"] = authorization
        return open_endpoint(client, self.option)


def open_endpoint(client: Configuration, option: Callable[[str], str]) -> ApiEndpoint:
    """Return the endpoint for a configuration. Take option to name a setting that is wrong."""
    # The key's name depends on the library's version.
    authorization = client.api_key.get("BearerToken") or client.api_key.get("authorization")
    if authorization:
        authorization = authorization.strip()
        if not (authorization.isascii() and authorization.isprintable()):
            raise BadSetting(option("token_file"), "the token must be one line of text.")
    server = values.http_url(option("api_root"), client.host, "https://192.0.2.1:6443")
    client.connection_pool_maxsize = _CONNECTIONS
    pool = deadlines.enforce(rest.RESTClientObject(client).pool_manager)
    _verify_as_kubectl_does(pool)
    return ApiEndpoint(server, pool, authorization)


def _verify_as_kubectl_does(pool: urllib3.PoolManager) -> None:
    """Accept certificates without a key identifier, as older clusters have them.

    Python 3.13 would refuse those.
    """
    options = pool.connection_pool_kw
    context = urllib3.util.create_urllib3_context(cert_reqs=options["cert_reqs"])
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # All connections share the context, so it is filled once and not by each of them.
    if authority := options.pop("ca_certs"):
        context.load_verify_locations(authority)
    else:
        context.load_default_certs()
    if certificate := options.pop("cert_file"):
        context.load_cert_chain(certificate, options.pop("key_file"))
    options["ssl_context"] = context


def _api_root(settings: KubeSettings) -> str | None:
    if root := settings.api_root or os.environ.get("K8S_API"):
        return root
    if host := os.environ.get("KUBERNETES_SERVICE_HOST"):
        port = os.environ.get("KUBERNETES_SERVICE_PORT_HTTPS")
        port = port or os.environ.get("KUBERNETES_SERVICE_PORT", "443")
        return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return None


def read_kubeconfig(
    paths: str, client: Configuration, option: str, context: str | None = None
) -> None:
    """Configure the client from a context, by default the current one. Errors name the option."""
    if os.pathsep not in paths:
        values.readable_file(option, paths)
    try:
        kube_config.load_kube_config(paths, context, client, persist_config=False)  # type: ignore[no-untyped-call]
    except Exception:
        # The library's own message may quote the file, secrets included.
        fix = f"Check it with: kubectl --kubeconfig {paths} version"
        which = f"context {context}" if context else "current context"
        raise BadSetting(option, f"{paths} has no usable {which}. {fix}") from None
    if client.ssl_ca_cert:
        values.authority_file(option, client.ssl_ca_cert)
    if client.cert_file:
        values.client_certificate((option, "its key"), client.cert_file, client.key_file)


def read_options(settings: KubeSettings, client: Configuration) -> str | None:
    """Configure the client from the options, and return the Authorization header."""
    root = _api_root(settings)
    if not root:
        message = "is not set. Set it to the API server's URL, or set [kubernetes] kubeconfig."
        raise BadSetting("[kubernetes] api_root", message)
    client.host = root
    client.verify_ssl = settings.verify
    if settings.verify and (ca_file := settings.ca_file or service_account_file("ca.crt")):
        client.ssl_ca_cert = values.authority_file("[kubernetes] ssl_ca_crt_file", ca_file)
    if settings.client_certificate:
        client.cert_file, client.key_file = values.client_certificate(
            ("[kubernetes] ssl_client_crt_file", "[kubernetes] ssl_client_key_file"),
            settings.client_certificate,
            settings.client_key,
        )
    token_file = settings.token_file
    if token_file is None:
        token_file = service_account_file("token")
    if not token_file:
        return None
    file = Path(values.readable_file("[kubernetes] token_file", token_file))
    if not (token := ini.decode(file.read_bytes(), str(file)).strip()):
        raise BadSetting("[kubernetes] token_file", f"{file} is empty. Put the token in it.")
    if not (token.isascii() and token.isprintable()):
        message = f"{file} holds more than one line of ASCII. Put just the token in it."
        raise BadSetting("[kubernetes] token_file", message)
    return f"Bearer {token}"


def service_account_file(name: str) -> str | None:
    return str(_SERVICE_ACCOUNT / name) if os.access(_SERVICE_ACCOUNT / name, os.F_OK) else None
