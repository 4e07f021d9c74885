"""Takes an Ingress's TLS Secrets to Barbican."""

import base64
import hashlib
import re
from collections.abc import Callable
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import pkcs12

from k8s_neutron.cloud.barbican import Certificates, Pkcs12Bundle
from k8s_neutron.handlers.ingress.spec.load_balancer import Encryption
from k8s_neutron.kube.client import Json, Kube, KubeError
from k8s_neutron.kube.ingress import Ingress
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_LONGEST = 65536
_CLOSED = "Its TLS hosts are not served in the clear either."


class _UnusableError(Exception):
    pass


class _ReadSecret(NamedTuple):
    """What became of one Secret when it was last read. It holds no key."""

    resync: int  # The number of the sweep in which it was read.
    fingerprint: str = ""  # Of its data.
    ref: str | None = None
    flaw: str = ""  # Why it has no ref.


class TlsUploader:
    """Gives each Ingress the references of its certificates, and reads a Secret once a sweep."""

    def __init__(self, kube: Kube, certificates: Certificates) -> None:
        self.certificates = certificates
        self._kube = kube
        self._resync = 0
        self._read_secrets: dict[str, dict[str, _ReadSecret]] = {}  # By Ingress, then by name.

    def note_resync(self) -> None:
        """Each sweep reads the Secrets again, since we may not watch them."""
        self._resync += 1

    def forget(self, uid: str) -> None:
        self._read_secrets.pop(uid, None)

    def provide(self, ingress: Ingress, tell: Callable[[Problem], None]) -> Encryption:
        names = dict.fromkeys(each.secret for each in ingress.tls)
        before = self._read_secrets.get(ingress.uid, {})
        secrets = {name: before[name] for name in names if name in before}
        self._read_secrets[ingress.uid] = secrets
        if not ingress.tls:
            return Encryption()
        if not self.certificates.is_available:
            fix = "Remove spec.tls, or end TLS in the pods, behind a Service."
            flaw = "The cloud has no Barbican, from which a load balancer gets its certificates."
            tell(Problem(Reason.TLS_UNAVAILABLE, f"{flaw} {_CLOSED} {fix}"))
            return Encryption()
        stored = {None, *(each.ref for each in self.certificates.cached(ingress.uid))}
        refs, flaws = [], []
        for name in names:
            known = secrets.get(name)
            if known and known.ref not in stored:
                known = None  # Barbican has lost the certificate.
            if known is None or known.resync != self._resync:
                known = secrets[name] = self._upload(ingress, name, known)
            if known.ref:
                refs.append(known.ref)
            else:
                flaws.append(f"The Secret {name[:80]!r} {known.flaw}")
        if flaws:
            tell(Problem(Reason.TLS_UNAVAILABLE, f"{' '.join(flaws[:3])} {_CLOSED}"))
        return Encryption(True, list(dict.fromkeys(refs)))

    def _upload(self, ingress: Ingress, name: str, known: _ReadSecret | None) -> _ReadSecret:
        """Read the Secret, and take it to Barbican unless it is as it was."""
        resync, fingerprint = self._resync, ""
        try:
            data = self._read(ingress.namespace, name)
            texts = repr((data.get("tls.crt"), data.get("tls.key")))
            fingerprint = hashlib.sha256(texts.encode()).hexdigest()
            if known and known.fingerprint == fingerprint:
                return known._replace(resync=resync)
            ref = self.certificates.ensure(ingress.uid, bundled(data))
        except _UnusableError as flaw:
            return _ReadSecret(resync, fingerprint, flaw=str(flaw))
        return _ReadSecret(resync, fingerprint, ref)

    def _read(self, namespace: str, name: str) -> Json:
        if not _NAME.fullmatch(name):
            raise _UnusableError("has no valid name. Write one as secretName.")
        try:
            secret = self._kube.get(f"/api/v1/namespaces/{namespace}/secrets/{name}")
        except KubeError as error:
            if error.status == 404:
                raise _UnusableError("does not exist. Create it.") from None
            if error.status == 403:
                fix = "The operator can apply etc/kubernetes/ingress.yaml."
                raise Problem(Reason.TLS_UNAVAILABLE, f"We may not read Secrets. {fix}") from None
            raise
        return secret.get("data") or {}


def bundled(data: Json) -> Pkcs12Bundle:
    """No message quotes the data, or the library's words about it."""
    texts = [data.get(each) or "" for each in ("tls.crt", "tls.key")]
    if max(map(len, texts)) > _LONGEST:
        raise _UnusableError(f"has over {_LONGEST * 3 // 4} bytes. Leave out the needless ones.")
    try:
        leaf, *more = x509.load_pem_x509_certificates(base64.b64decode(texts[0]))
        # Nothing is signed with it here, and the check of a huge key would take minutes.
        pem = base64.b64decode(texts[1])
        key = serialization.load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
        if not isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
            raise _UnusableError("has a key that Octavia does not take. Use RSA or ECDSA.")
        if key.public_key() != leaf.public_key():
            raise _UnusableError("has a key that is not that of its first certificate.")
        plain = serialization.NoEncryption()
        whole = pkcs12.serialize_key_and_certificates(None, key, leaf, more, plain)
    except (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise _UnusableError("needs tls.crt and tls.key in PEM, without a passphrase.") from None
    chain = b"".join(each.public_bytes(serialization.Encoding.DER) for each in (leaf, *more))
    return Pkcs12Bundle(hashlib.sha256(chain).hexdigest()[:32], whole)
