"""The controller's key. The Secret is the truth, and nodes read its public half."""

import base64
import json
import logging
from collections.abc import Callable, Mapping
from functools import lru_cache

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
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif import annotation, signing
from k8s_neutron.vif.model import Interface, NodeVif, Vif

LOG = logging.getLogger(__name__)

_ENTRY = "v1.pem"
_SECONDS_OF_OVERLAP = 120
_OFFERS_REMEMBERED = 2048  # Each look at a node's warm ports would check all their signatures.


class SigningKey:
    def __init__(self, kube: Kube, clock: Callable[[], float]) -> None:
        self._kube = kube
        self._clock = clock
        self._key = Ed25519PrivateKey.generate()  # Kept only if there is no Secret yet.
        self._public: signing.PublicKeys = {}
        self._former_until: dict[str, float] = {}
        self._own_id = ""
        self.id = ""  # Changes whenever what is trusted does.
        self._offer = lru_cache(_OFFERS_REMEMBERED)(self._check_offer)

    def read(self) -> None:
        """For one who only checks signatures."""
        self._public = signing.decode_keys(self._published() or {})

    def synchronise(self) -> None:
        """Takes the Secret's key, and puts back whichever of the two objects is missing."""
        key, published = _parse(self._secret()), self._published()
        own_id = signing.key_id(key.public_key())
        public = {**self._former(own_id, published or {}), own_id: key.public_key()}
        if published != (wanted := signing.encode_keys(public)):
            change = {**dict.fromkeys(published or ()), **wanted}
            put_config_map(self._kube, {"name": PUBLIC_KEYS}, change)
        self._public, self._key, self._own_id = public, key, own_id
        self.id = " ".join([own_id, *sorted(public)])  # Last, so no answer is newer than its key.

    def _former(self, own_id: str, published: Mapping[str, str]) -> signing.PublicKeys:
        """A replaced or lost key counts for a while, or pods that have just started would seem
        to have no port. At any other time, a further key is someone else's."""
        found, now = signing.decode_keys(published), self._clock()
        until = self._former_until
        if own_id != self._own_id:
            until = dict.fromkeys(found, now + _SECONDS_OF_OVERLAP) | until
        self._former_until = {k: end for k, end in until.items() if end > now and k != own_id}
        known = {**found, **self._public}
        return {each: known[each] for each in self._former_until if each in known}

    def _published(self) -> Mapping[str, str] | None:
        found = find(self._kube, f"{CONFIG_MAPS}/{PUBLIC_KEYS}")
        return None if found is None else found.get("data") or {}

    def sign(self, vif: Vif) -> str:
        return annotation.sign(vif, self._key)

    def sign_node(self, vif: NodeVif) -> str:
        return annotation.sign_node(vif, self._key)

    def sign_warm(self, node: str, interface: Interface) -> str:
        return annotation.sign_warm(node, interface, self._key)

    def warm_interface(self, text: str, node: str, port_id: str) -> Interface | None:
        """What a warm port's entry says, if it is really ours."""
        return self._offer(text, node, port_id, self.id)

    def _check_offer(self, text: str, node: str, port_id: str, key_id: str) -> Interface | None:
        """The key's id is there so that no answer outlives the key."""
        try:
            return annotation.verify_warm(text, self._public, node, port_id)
        except signing.Untrusted:
            return None

    def is_outdated(self, pod: Pod) -> bool:
        """For an annotation that has passed the check."""
        return str(json.loads(str(pod.vif_annotation))["key"]) != self._own_id

    def vif_of(self, pod: Pod) -> Vif | None:
        try:
            return annotation.verify(pod.vif_annotation, self._public, pod.uid, pod.node)
        except signing.Untrusted:
            return None

    def _secret(self) -> Json:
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
                raise KubeError(404, f"{error} Apply etc/kubernetes/rbac.yaml.") from None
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
