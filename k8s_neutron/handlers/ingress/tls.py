"""Takes an Ingress's TLS Secrets to Barbican."""

import re
from collections.abc import Callable
from typing import NamedTuple

from k8s_neutron.cloud.barbican import Certificates
from k8s_neutron.handlers.ingress.spec.certificates import (
    UnusableSecretError,
    bundled,
    fingerprint_of,
)
from k8s_neutron.handlers.ingress.spec.load_balancer import Encryption
from k8s_neutron.kube.client import Json, Kube, KubeError
from k8s_neutron.kube.ingress import Ingress
from k8s_neutron.runtime import shipped
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

_SECRET_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_MOST_NAMED_IN_EVENT = 3
_NOT_IN_THE_CLEAR = "The Ingress's TLS hosts are not served over plain HTTP either."


class _ReadSecret(NamedTuple):
    """What became of one Secret when it was last read. This holds no key."""

    resync: int  # The number of the resync in which the Secret was read.
    fingerprint: str = ""
    ref: str | None = None  # The certificate's reference in Barbican.
    message: str = ""  # Why the Secret has no ref.


class TlsUploader:
    """Gives each Ingress the references of its certificates, and reads a Secret once a resync."""

    def __init__(self, kube: Kube, certificates: Certificates) -> None:
        self._kube = kube
        self._certificates = certificates
        self._resync = 0
        self._read_secrets: dict[str, dict[str, _ReadSecret]] = {}  # By Ingress, then by name.

    def note_resync(self) -> None:
        """Have all Secrets read again, since the controller has no right to watch them."""
        self._resync += 1

    def forget(self, uid: str) -> None:
        self._read_secrets.pop(uid, None)

    def ensure(self, ingress: Ingress, warn: Callable[[Problem], None]) -> Encryption:
        """Upload the Ingress's usable Secrets, and warn of the others."""
        names = dict.fromkeys(tls.secret for tls in ingress.tls)
        before = self._read_secrets.get(ingress.uid, {})
        secrets = {name: before[name] for name in names if name in before}
        self._read_secrets[ingress.uid] = secrets
        if not ingress.tls:
            return Encryption()
        if not self._certificates.is_available:
            cause = "The cloud has no Barbican, from which a load balancer gets its certificates."
            fix = "Remove spec.tls, or end TLS in the pods, behind a Service."
            warn(Problem(Reason.TLS_UNAVAILABLE, f"{cause} {_NOT_IN_THE_CLEAR} {fix}"))
            return Encryption()
        stored_refs = {certificate.ref for certificate in self._certificates.cached(ingress.uid)}
        refs, messages = [], []
        for name in names:
            secret = secrets.get(name)
            if secret and secret.ref is not None and secret.ref not in stored_refs:
                secret = None  # Barbican has lost the certificate.
            if secret is None or secret.resync != self._resync:
                secret = secrets[name] = self._upload(ingress, name, secret)
            if secret.ref:
                refs.append(secret.ref)
            else:
                messages.append(f"The Secret {name[:80]!r} {secret.message}")
        if messages:
            causes = " ".join(messages[:_MOST_NAMED_IN_EVENT])
            warn(Problem(Reason.TLS_UNAVAILABLE, f"{causes} {_NOT_IN_THE_CLEAR}"))
        return Encryption(is_possible=True, refs=list(dict.fromkeys(refs)))

    def _upload(self, ingress: Ingress, name: str, previous: _ReadSecret | None) -> _ReadSecret:
        """Read the Secret, and take it to Barbican unless it is unchanged."""
        resync = self._resync
        fingerprint = ""
        try:
            data = self._read(ingress.namespace, name)
            fingerprint = fingerprint_of(data)
            if previous and previous.fingerprint == fingerprint:
                return previous._replace(resync=resync)
            ref = self._certificates.ensure(ingress.uid, bundled(data))
        except UnusableSecretError as error:
            return _ReadSecret(resync, fingerprint, message=str(error))
        return _ReadSecret(resync, fingerprint, ref)

    def _read(self, namespace: str, name: str) -> Json:
        if not _SECRET_NAME.fullmatch(name):
            raise UnusableSecretError("has no valid name. Correct secretName.")
        try:
            secret = self._kube.get(f"/api/v1/namespaces/{namespace}/secrets/{name}")
        except KubeError as error:
            if error.status == 404:
                raise UnusableSecretError("does not exist. Create the Secret.") from None
            if error.status == 403:
                raise Problem(
                    Reason.TLS_UNAVAILABLE,
                    "The controller may not read Secrets. "
                    f"For the operator: {shipped.apply_advice('ingress.yaml')}.",
                ) from None
            raise
        return secret.get("data") or {}
