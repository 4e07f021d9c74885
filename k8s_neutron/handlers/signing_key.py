"""The controller's key. The Secret is the truth, and nodes read its public half."""

import base64
import logging
from functools import lru_cache

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from k8s_neutron.kube.client import Json, Kube, KubeError, find
from k8s_neutron.kube.cluster import CONFIG_MAPS, NAMESPACE, PUBLIC_KEYS, SECRETS, SIGNING_KEY
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif import annotation, signing
from k8s_neutron.vif.model import Interface, NodeVif, Vif

LOG = logging.getLogger(__name__)

_ENTRY = "v1.pem"
_OFFERS_REMEMBERED = 2048  # Each look at a node's warm ports would check all their signatures.


class SigningKey:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._key = Ed25519PrivateKey.generate()  # Kept only if there is no Secret yet.
        self._public: signing.PublicKeys = {}
        self.id = ""
        self._is_offer = lru_cache(_OFFERS_REMEMBERED)(self._check_offer)

    def synchronise(self) -> None:
        """Takes the Secret's key, and puts back whichever of the two objects is missing."""
        pem = self._key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        key = _parse(self._ensure(SECRETS, SIGNING_KEY, {_ENTRY: base64.b64encode(pem).decode()}))
        public = {signing.key_id(key.public_key()): key.public_key()}
        wanted = signing.encode_keys(public)
        published = self._ensure(CONFIG_MAPS, PUBLIC_KEYS, wanted).get("data") or {}
        if published != wanted:
            change = {**dict.fromkeys(published), **wanted}
            self._kube.patch(f"{CONFIG_MAPS}/{PUBLIC_KEYS}", {"data": change})
        self._key, self._public = key, public
        (self.id,) = public  # Last, so that whoever has read it checks with that key or a later.

    def sign(self, vif: Vif) -> str:
        return annotation.sign(vif, self._key)

    def sign_node(self, vif: NodeVif) -> str:
        return annotation.sign_node(vif, self._key)

    def sign_warm(self, node: str, interface: Interface) -> str:
        return annotation.sign_warm(node, interface, self._key)

    def has_offered(self, text: str, node: str, port_id: str) -> bool:
        return self._is_offer(text, node, port_id, self.id)

    def _check_offer(self, text: str, node: str, port_id: str, key_id: str) -> bool:
        """The key's id is there so that no answer outlives the key."""
        try:
            return bool(annotation.verify_warm(text, self._public, node, port_id))
        except signing.Untrusted:
            return False

    def vif_of(self, pod: Pod) -> Vif | None:
        try:
            return annotation.verify(pod.annotation, self._public, pod.uid, pod.node)
        except signing.Untrusted:
            return None

    def _ensure(self, collection: str, name: str, data: dict[str, str]) -> Json:
        if present := find(self._kube, f"{collection}/{name}"):
            return present
        LOG.info("Creating %s/%s", collection, name)
        try:
            return self._kube.create(collection, {"metadata": {"name": name}, "data": data})
        except KubeError as error:
            if error.status == 409:
                return self._kube.get(f"{collection}/{name}")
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
