import base64
from datetime import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def self_signed(name, alternative=None):
    """A certificate and its key, in PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    names = x509.SubjectAlternativeName([alternative or x509.DNSName(name)])
    builder = x509.CertificateBuilder(
        subject, subject, key.public_key(), 1, datetime(2020, 1, 1), datetime(2999, 1, 1)
    )
    signed = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return signed.public_bytes(Encoding.PEM), private


def secret_data(certificate, key):
    encoded = (base64.b64encode(each).decode() for each in (certificate, key))
    return dict(zip(("tls.crt", "tls.key"), encoded, strict=True))
