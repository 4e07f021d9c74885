"""The signed form of a VIF. docs/formats.md defines it.

A pod's author can write any annotation, so one counts only with the controller's signature
over this very pod and node.
"""

import base64
import contextlib
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from k8s_neutron.vif.model import Interface, Vif

PublicKeys = Mapping[str, Ed25519PublicKey]

_VERSION = 1
_LONGEST = 128 * 1024
_PURPOSE = b"k8s-neutron.io/vif\n"  # So that no other signature of ours can pass for this one.
_KEY_ENTRY = "v1."


class Untrusted(Exception):
    """Says what is wrong, in words that follow "the annotation"."""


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


def sign(vif: Vif, key: Ed25519PrivateKey) -> str:
    document = {
        "version": _VERSION,
        "pod": vif.pod_uid,
        "node": vif.node,
        "interfaces": [interface.to_json() for interface in vif.interfaces],
        "key": key_id(key.public_key()),
    }
    signature = base64.b64encode(key.sign(_signed_bytes(document))).decode()
    return json.dumps({**document, "signature": signature})


def verify(text: str | None, keys: PublicKeys, pod_uid: str, node: str | None) -> Vif:
    if text is None:
        raise Untrusted("is missing")
    if len(text) > _LONGEST:
        raise Untrusted("is over 128 KiB")
    try:
        document = json.loads(text)
        signature = base64.b64decode(document.pop("signature"), validate=True)
        keys[document["key"]].verify(signature, _signed_bytes(document))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, InvalidSignature):
        raise Untrusted("is not signed by this cluster's controller") from None
    if document.get("version") != _VERSION:
        raise Untrusted(f"has version {document.get('version')}, which needs a newer release")
    if (document.get("pod"), document.get("node")) != (pod_uid, node):
        raise Untrusted("was written for another pod")
    try:
        interfaces = tuple(map(Interface.from_json, document.get("interfaces") or ()))
    except (ValueError, TypeError) as error:
        raise Untrusted(f"cannot be read: {error}") from None
    if not interfaces:
        raise Untrusted("has no interface")
    return Vif(pod_uid, document["node"], interfaces)


def _signed_bytes(document: Mapping[str, Any]) -> bytes:
    return _PURPOSE + json.dumps(document, sort_keys=True, separators=(",", ":")).encode()
