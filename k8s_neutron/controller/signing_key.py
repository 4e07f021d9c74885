"""The controller's signing key. A Secret holds it, and nodes read its public half."""

import base64
import json
import logging
from collections.abc import Callable, Mapping

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from k8s_neutron.kube.client import Json, Kube, KubeError, find
from k8s_neutron.kube.cluster import (
    CONFIG_MAPS,
    NAMESPACE,
    PUBLIC_KEYS,
    SECRETS,
    SIGNING_KEY,
    put_config_map,
)
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime import shipped
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif import annotation, signing
from k8s_neutron.vif.annotation import WarmEntry
from k8s_neutron.vif.model import NodeVif, Vif

LOG = logging.getLogger(__name__)

_ENTRY = "v1.pem"
_SECONDS_OF_OVERLAP = 120


class SigningKey:
    """Signs and verifies VIF annotations, the nodes' VIFs and the entries of warm ports."""

    def __init__(self, kube: Kube, clock: Callable[[], float]) -> None:
        self._kube = kube
        self._clock = clock
        self._key = Ed25519PrivateKey.generate()  # Kept only if there is no Secret yet.
        self._public: signing.PublicKeys = {}
        self._former_until: dict[str, float] = {}
        self._own_id = ""
        self.id = ""  # Changes whenever the trusted keys change.

    def read(self) -> None:
        """Read the public keys, for a process that only verifies signatures."""
        self._public = signing.decode_keys(self._read_public_keys() or {})

    def load(self) -> bool:
        """Trust only the Secret's key, and write nothing. Return False if there is no Secret."""
        if (secret := find(self._kube, f"{SECRETS}/{SIGNING_KEY}")) is None:
            return False
        self._key = _parse(secret)
        self._own_id = signing.key_id(self._key.public_key())
        self._public = {self._own_id: self._key.public_key()}
        self.id = self._own_id
        return True

    def synchronise(self) -> None:
        """Take the Secret's key, and restore the Secret or the public keys if they are missing."""
        key, published = _parse(self._ensure_secret()), self._read_public_keys()
        own_id = signing.key_id(key.public_key())
        public = {**self._former_keys(own_id, published or {}), own_id: key.public_key()}
        if published != (wanted := signing.encode_keys(public)):
            change = {**dict.fromkeys(published or ()), **wanted}
            put_config_map(self._kube, {"name": PUBLIC_KEYS}, change)
        self._public, self._key, self._own_id = public, key, own_id
        # The id is set last, so that no result of the old keys is cached under the new id.
        self.id = " ".join([own_id, *sorted(public)])

    def _former_keys(self, own_id: str, published: Mapping[str, str]) -> signing.PublicKeys:
        """Return the replaced or lost keys that are still trusted, and drop the expired ones.

        Such a key counts for a while, or pods that have just started would seem to have no port. A
        further key that appears at any other time is someone else's.
        """
        found, now = signing.decode_keys(published), self._clock()
        until = self._former_until
        if own_id != self._own_id:
            until = dict.fromkeys(found, now + _SECONDS_OF_OVERLAP) | until
        self._former_until = {
            key_id: end for key_id, end in until.items() if end > now and key_id != own_id
        }
        known = {**found, **self._public}
        return {key_id: known[key_id] for key_id in self._former_until if key_id in known}

    def _read_public_keys(self) -> Mapping[str, str] | None:
        found = find(self._kube, f"{CONFIG_MAPS}/{PUBLIC_KEYS}")
        return None if found is None else found.get("data") or {}

    def sign(self, vif: Vif) -> str:
        return annotation.sign(vif, self._key)

    def sign_node(self, vif: NodeVif) -> str:
        return annotation.sign_node(vif, self._key)

    def sign_warm(self, node: str, entry: WarmEntry) -> str:
        return annotation.sign_warm(node, entry, self._key)

    def warm_entry(self, text: str, node: str, port_id: str) -> WarmEntry | None:
        """Return what a warm port's entry says, or None if the signature is not valid."""
        try:
            return annotation.verify_warm(text, self._public, node, port_id)
        except signing.Untrusted:
            return None

    def is_outdated(self, pod: Pod) -> bool:
        """Return True if a former key has signed the pod's annotation, which must be valid."""
        return not self.is_by_own_key(str(pod.vif_annotation))

    def is_by_own_key(self, document: str) -> bool:
        """Return True unless a former key has signed the document, which must be valid."""
        return str(json.loads(document)["key"]) == self._own_id

    def vif_of(self, pod: Pod) -> Vif | None:
        """Return the VIF in the pod's annotation, or None if it has no valid signature."""
        try:
            return annotation.verify(pod.vif_annotation, self._public, pod.uid, pod.node)
        except signing.Untrusted:
            return None

    def _ensure_secret(self) -> Json:
        if present := find(self._kube, f"{SECRETS}/{SIGNING_KEY}"):
            return present
        LOG.info("Creating the Secret %s", SIGNING_KEY)
        pem = self._key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        data = {_ENTRY: base64.b64encode(pem).decode()}
        try:
            return self._kube.create(SECRETS, {"metadata": {"name": SIGNING_KEY}, "data": data})
        except KubeError as error:
            if error.status == 409:
                return self._kube.get(f"{SECRETS}/{SIGNING_KEY}")
            if error.status == 404:
                raise KubeError(404, f"{error} {shipped.apply_advice()}.") from None
            raise


def _parse(secret: Json) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(base64.b64decode(secret["data"][_ENTRY]), None)
    except (KeyError, ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        fix = f"Have a new one made: kubectl -n {NAMESPACE} delete secret {SIGNING_KEY}"
        raise Problem("BadSigningKey", f"The Secret {SIGNING_KEY} holds no Ed25519 key. {fix}")
    return key
