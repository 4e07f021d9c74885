"""JSON documents that the controller signs and nodes check. docs/formats.md defines them."""

import base64
import contextlib
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

PublicKeys = Mapping[str, Ed25519PublicKey]

_VERSION = 1
_LONGEST = 128 * 1024
_KEY_ENTRY = "v1."


class Untrusted(Exception):
    """A document cannot be trusted. The message says why, and follows the document's name."""


def key_id(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]


def encode_keys(keys: PublicKeys) -> dict[str, str]:
    return {
        _KEY_ENTRY + name: base64.b64encode(key.public_bytes_raw()).decode()
        for name, key in keys.items()
    }


def decode_keys(data: Mapping[str, str]) -> PublicKeys:
    keys = {}
    for name, text in data.items():
        if name.startswith(_KEY_ENTRY):
            with contextlib.suppress(ValueError):  # The controller repairs it.
                key = Ed25519PublicKey.from_public_bytes(base64.b64decode(text))
                keys[name.removeprefix(_KEY_ENTRY)] = key
    return keys


def seal(purpose: str, fields: Mapping[str, Any], key: Ed25519PrivateKey) -> str:
    """Return the fields as a signed JSON document.

    The purpose is signed too, so that no document can pass for one of another kind.
    """
    document = {"version": _VERSION, **fields, "key": key_id(key.public_key())}
    signature = base64.b64encode(key.sign(_signed_bytes(purpose, document))).decode()
    return json.dumps({**document, "signature": signature})


def unseal(purpose: str, text: str | None, keys: PublicKeys) -> dict[str, Any]:
    """Return the fields of a signed document, or raise Untrusted."""
    if text is None:
        raise Untrusted("is missing")
    if len(text) > _LONGEST:
        raise Untrusted("is over 128 KiB")
    try:
        document: dict[str, Any] = json.loads(text)
        signature = base64.b64decode(document.pop("signature"), validate=True)
        keys[document["key"]].verify(signature, _signed_bytes(purpose, document))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, InvalidSignature):
        raise Untrusted("is not signed by this cluster's controller") from None
    if document.get("version") != _VERSION:
        raise Untrusted(f"has version {document.get('version')}, which needs a newer release")
    return document


def _signed_bytes(purpose: str, document: Mapping[str, Any]) -> bytes:
    return f"{purpose}\n{json.dumps(document, sort_keys=True, separators=(',', ':'))}".encode()
