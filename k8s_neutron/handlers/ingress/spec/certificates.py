"""Turns the data of a TLS Secret into the PKCS#12 bundle that Octavia takes. No I/O.

No message quotes the data, or the library's words about the data, since either may hold the key.
"""

import base64
import hashlib

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import pkcs12

from k8s_neutron.cloud.barbican import Pkcs12Bundle
from k8s_neutron.kube.client import Json

_LONGEST_BASE64 = 65536


class UnusableSecretError(Exception):
    """Says what is wrong with a Secret, in words that follow the Secret's name."""


def fingerprint_of(data: Json) -> str:
    """Return a digest that changes with the Secret's certificates or key."""
    texts = repr((data.get("tls.crt"), data.get("tls.key")))
    return hashlib.sha256(texts.encode()).hexdigest()


def bundled(data: Json) -> Pkcs12Bundle:
    """Return the Secret's certificates and key as one bundle, or raise UnusableSecretError."""
    chain_text = data.get("tls.crt") or ""
    key_text = data.get("tls.key") or ""
    if max(len(chain_text), len(key_text)) > _LONGEST_BASE64:
        most = _LONGEST_BASE64 * 3 // 4
        raise UnusableSecretError(f"has over {most} bytes. Leave out needless certificates.")
    try:
        leaf, *issuers = x509.load_pem_x509_certificates(base64.b64decode(chain_text))
        # Nothing is signed with the key here, and the check of a huge key would take minutes.
        key = serialization.load_pem_private_key(
            base64.b64decode(key_text), None, unsafe_skip_rsa_key_validation=True
        )
        if not isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
            raise UnusableSecretError("has a key that Octavia does not take. Use RSA or ECDSA.")
        if key.public_key() != leaf.public_key():
            raise UnusableSecretError("has a key that is not that of its first certificate.")
        content = pkcs12.serialize_key_and_certificates(
            None, key, leaf, issuers, serialization.NoEncryption()
        )
    except (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise UnusableSecretError(
            "needs tls.crt and tls.key in PEM, without a passphrase."
        ) from None
    chain = b"".join(
        certificate.public_bytes(serialization.Encoding.DER) for certificate in (leaf, *issuers)
    )
    return Pkcs12Bundle(hashlib.sha256(chain).hexdigest()[:32], content)
