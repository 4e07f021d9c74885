"""The signed forms of a pod's VIF, a node's and a warm port's. docs/formats.md defines them.

A pod's author can write any annotation, so one counts only with the controller's signature
over this very pod and node.
"""

from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from k8s_neutron.vif.model import Egress, Extra, Interface, NodeVif, Vif
from k8s_neutron.vif.signing import PublicKeys, Untrusted, seal, unseal

_POD = "k8s-neutron.io/vif"
_NODE = "k8s-neutron.io/node"
_WARM = "k8s-neutron.io/warm"


class WarmEntry(NamedTuple):
    """What a node's ConfigMap says of a warm port."""

    interface: Interface
    audiences: tuple[str, ...] = ()  # A controller may give these pods the port without Neutron.


def sign(vif: Vif, key: Ed25519PrivateKey) -> str:
    interfaces = [interface.to_json() for interface in vif.interfaces]
    fields: dict[str, object] = {"pod": vif.pod_uid, "node": vif.node, "interfaces": interfaces}
    if vif.extras:
        fields["extras"] = [extra.to_json() for extra in vif.extras]
    if vif.egress:
        fields["egress"] = vif.egress.to_json()
    return seal(_POD, fields, key)


def verify(text: str | None, keys: PublicKeys, pod_uid: str, node: str | None) -> Vif:
    """Return the VIF in a pod's annotation. Raise Untrusted unless it is for this pod and node."""
    document = unseal(_POD, text, keys)
    if (document.get("pod"), document.get("node")) != (pod_uid, node):
        raise Untrusted("was written for another pod")
    try:
        interfaces = tuple(map(Interface.from_json, document.get("interfaces") or ()))
        extras = tuple(map(Extra.from_json, document.get("extras") or ()))
        egress = Egress.from_json(document["egress"]) if "egress" in document else None
    except (ValueError, TypeError) as error:
        raise Untrusted(f"cannot be read: {error}") from None
    if not interfaces:
        raise Untrusted("has no interface")
    return Vif(pod_uid, document["node"], interfaces, extras, egress)


def sign_node(vif: NodeVif, key: Ed25519PrivateKey) -> str:
    return seal(_NODE, vif.to_json(), key)


def verify_node(text: str | None, keys: PublicKeys, node: str) -> NodeVif:
    """Return the VIF in a node's ConfigMap. Raise Untrusted unless it is for this node."""
    document = unseal(_NODE, text, keys)
    if document.get("node") != node:
        raise Untrusted("was written for another node")
    try:
        return NodeVif.from_json(document)
    except ValueError as error:
        raise Untrusted(f"cannot be read: {error}") from None


def sign_warm(node: str, entry: WarmEntry, key: Ed25519PrivateKey) -> str:
    fields: dict[str, object] = {"node": node, "interface": entry.interface.to_json()}
    if entry.audiences:
        fields["audiences"] = list(entry.audiences)
    return seal(_WARM, fields, key)


def verify_warm(text: str, keys: PublicKeys, node: str, port: str) -> WarmEntry:
    """Return a warm port's entry. Raise Untrusted unless it is for this node and port."""
    document = unseal(_WARM, text, keys)
    try:
        interface = Interface.from_json(document.get("interface") or {})
    except ValueError as error:
        raise Untrusted(f"cannot be read: {error}") from None
    if (document.get("node"), interface.port) != (node, port):
        raise Untrusted("was written for another node or port")
    audiences = document.get("audiences")
    return WarmEntry(interface, tuple(map(str, audiences)) if isinstance(audiences, list) else ())
