import base64
from datetime import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def self_signed(name, alternative=None, last_year=2999):
    """A certificate and its key, in PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    names = x509.SubjectAlternativeName([alternative or x509.DNSName(name)])
    return _certificate(name, key, name, key, names, last_year), _private(key)


def without_key_identifiers(address):
    """An authority as older clusters have it, and the certificate and key of its server."""
    own_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    authority = _certificate("ca", own_key, "ca", own_key, x509.BasicConstraints(True, None))
    names = x509.SubjectAlternativeName([x509.IPAddress(address)])
    return authority, _certificate("server", key, "ca", own_key, names) + _private(key)


def _certificate(name, key, issuer, issuer_key, extension, last_year=2999):
    names = (
        x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])
        for common_name in (issuer, name)
    )
    validity = datetime(2020, 1, 1), datetime(last_year, 1, 1)
    builder = x509.CertificateBuilder(*names, key.public_key(), 1, *validity)
    signed = builder.add_extension(extension, critical=False).sign(issuer_key, hashes.SHA256())
    return signed.public_bytes(Encoding.PEM)


def _private(key):
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def secret_data(certificate, key):
    encoded = (base64.b64encode(pem).decode() for pem in (certificate, key))
    return dict(zip(("tls.crt", "tls.key"), encoded, strict=True))
