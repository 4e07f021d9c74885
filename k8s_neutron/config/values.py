"""Checks the files and URLs that options name. Each function returns the value to use."""

import ssl
import urllib.parse
from pathlib import Path

from k8s_neutron.runtime.outcome import BadSetting


def readable_file(option: str, path: str) -> str:
    file = Path(path).expanduser()
    try:
        file.open("rb").close()
    except OSError as error:
        fix = "Name a file that this user can read."
        raise BadSetting(option, f"cannot read {file}: {error.strerror}. {fix}") from None
    return str(file)


def authority_file(option: str, path: str) -> str:
    file = readable_file(option, path)
    try:
        ssl.create_default_context(cafile=file)
    except ssl.SSLError:
        raise BadSetting(option, f"{file} holds no certificate. Name a PEM file.") from None
    return file


def client_certificate(
    options: tuple[str, str], certificate: str, key: str | None
) -> tuple[str, str]:
    """Return the files of a certificate and its key. Without a key file, one file holds both."""
    certificate = readable_file(options[0], certificate)
    key = readable_file(options[1], key) if key else certificate
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        message = f"{certificate} and {key} are no pair. Name a PEM certificate and its plain key."
        raise BadSetting(" and ".join(options), message) from None
    return certificate, key


def http_url(option: str, text: str, example: str) -> str:
    try:
        url = urllib.parse.urlsplit(text)
        is_usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_usable = False
    # A password in a URL would end up in every message about it.
    if not is_usable or "@" in text or len(text.split()) != 1:
        raise BadSetting(option, f"write a URL without credentials, such as {example}")
    return text.rstrip("/")
