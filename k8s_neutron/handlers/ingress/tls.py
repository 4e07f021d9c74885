"""Takes an Ingress's TLS Secrets to Barbican."""

import base64
import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import pkcs12

from k8s_neutron.cloud.certificates import Bundle, Certificates
from k8s_neutron.handlers.ingress.balancer_plan import Encryption
from k8s_neutron.kube.client import Json, Kube, KubeError
from k8s_neutron.kube.ingress import Ingress
from k8s_neutron.runtime.outcome import Problem

_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_LONGEST = 65536
_CLOSED = "Its TLS hosts are not served in the clear either."


class _UnusableError(Exception):
    pass


@dataclass
class Tls:
    kube: Kube
    certificates: Certificates

    def provide(self, ingress: Ingress, tell: Callable[[Problem], None]) -> Encryption:
        """Each sweep reads the Secrets again, since we may not watch them."""
        if not ingress.tls:
            return Encryption()
        if not self.certificates.are_possible:
            fix = "Remove spec.tls, or end TLS in the pods, behind a Service."
            flaw = "The cloud has no Barbican, from which a load balancer gets its certificates."
            tell(Problem("TLSUnavailable", f"{flaw} {_CLOSED} {fix}"))
            return Encryption()
        refs, flaws = [], []
        for name in dict.fromkeys(each.secret for each in ingress.tls):
            try:
                bundle = bundled(self._read(ingress.namespace, name))
                refs.append(self.certificates.ensure(ingress.uid, bundle))
            except _UnusableError as flaw:
                flaws.append(f"The Secret {name[:80]!r} {flaw}")
        if flaws:
            tell(Problem("TLSUnavailable", f"{' '.join(flaws[:3])} {_CLOSED}"))
        return Encryption(True, list(dict.fromkeys(refs)))

    def _read(self, namespace: str, name: str) -> Json:
        if not _NAME.fullmatch(name):
            raise _UnusableError("has no valid name. Write one as secretName.")
        try:
            return self.kube.get(f"/api/v1/namespaces/{namespace}/secrets/{name}").get("data") or {}
        except KubeError as error:
            if error.status == 404:
                raise _UnusableError("does not exist. Create it.") from None
            if error.status == 403:
                fix = "The operator can apply etc/kubernetes/ingress.yaml."
                raise Problem("TLSUnavailable", f"We may not read Secrets. {fix}") from None
            raise


def bundled(data: Json) -> Bundle:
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
    return Bundle(hashlib.sha256(chain).hexdigest()[:32], whole)
