"""The parsed forms of a Node and of the ConfigMap that describes its ports to its daemon."""

import contextlib
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address

from k8s_neutron.kube.annotation_keys import PrefixedKeys, find_prefixed_keys
from k8s_neutron.kube.client import Json
from k8s_neutron.kube.cluster import CONFIG_MAPS
from k8s_neutron.kube.events import ObjectReference
from k8s_neutron.kube.informer import Kind
from k8s_neutron.runtime.sharing import shared

NODE_MAP_ENTRY = "v1.json"
HOST_ENTRY = "host.v1"
DRIVER_LABEL = "k8s-neutron.io/vif-driver"
WARM_ENTRY = "warm.v1."  # Followed by the port's id.

_PREFIX = "k8s-neutron-node-"
_ZONE_LABEL = "topology.kubernetes.io/zone"
_LONGEST_NAME = 253
_PROVIDER_ID = re.compile(r"openstack://[^/]*/([0-9a-fA-F-]{36})")


@dataclass(frozen=True, slots=True)
class Node:
    """The fields of a Node that the controller reads."""

    name: str
    uid: str
    addresses: tuple[str, ...] = ()  # Only those of the type InternalIP.
    driver: str = ""  # The value of DRIVER_LABEL.
    server: str | None = None  # Nova's id, from the provider id.
    prefixed_keys: PrefixedKeys = ()
    external_addresses: tuple[str, ...] = ()
    zone: str = ""
    kubelet_port: int = 0  # kubelet has yet to report it if it is 0.
    is_ready: bool = False
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)

    @classmethod
    def parse(cls, raw: Json) -> "Node":
        metadata, status = raw["metadata"], raw.get("status") or {}
        labels = metadata.get("labels") or {}
        server = _PROVIDER_ID.fullmatch((raw.get("spec") or {}).get("providerID") or "")
        kubelet = (status.get("daemonEndpoints") or {}).get("kubeletEndpoint") or {}
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            addresses=_addresses(status, "InternalIP"),
            driver=labels.get(DRIVER_LABEL, ""),
            server=server[1].lower() if server else None,
            prefixed_keys=find_prefixed_keys(metadata),
            external_addresses=_addresses(status, "ExternalIP"),
            zone=labels.get(_ZONE_LABEL, ""),
            labels={shared(key): shared(value) for key, value in labels.items()},
            kubelet_port=kubelet.get("Port") or 0,
            is_ready=any(
                (condition.get("type"), condition.get("status")) == ("Ready", "True")
                for condition in status.get("conditions") or ()
            ),
        )

    @property
    def subject(self) -> ObjectReference:
        return ObjectReference("Node", self.name, self.uid)

    @property
    def map_metadata(self) -> Json:
        """Return its ConfigMap's metadata. Kubernetes deletes the ConfigMap with the Node."""
        owner = {"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": self.uid}
        return {"name": node_map_name(self.name), "ownerReferences": [owner]}


@dataclass(frozen=True, slots=True)
class NodeMap:
    """A node's ConfigMap, with the signed documents for its own port and its warm ports."""

    name: str
    owners: tuple[str, ...]  # Kubernetes deletes it with the last of these.
    document: str | None  # The VIF of the node's Neutron port.
    warm: Mapping[str, str] = field(default_factory=dict)  # The entries, by port id.
    version: str = ""
    host: str | None = None  # Neutron's name for the node, if the controller had to find it.

    @classmethod
    def parse(cls, raw: Json) -> "NodeMap":
        metadata, data = raw["metadata"], raw.get("data") or {}
        owners = tuple(owner["uid"] for owner in metadata.get("ownerReferences") or ())
        warm = {
            key.removeprefix(WARM_ENTRY): text
            for key, text in data.items()
            if key.startswith(WARM_ENTRY)
        }
        version = metadata.get("resourceVersion", "")
        document, host = data.get(NODE_MAP_ENTRY), data.get(HOST_ENTRY)
        return cls(metadata["name"], owners, document, warm, version, host)


def _addresses(status: Json, address_type: str) -> tuple[str, ...]:
    addresses = []
    for entry in status.get("addresses") or ():
        if entry.get("type") == address_type:
            with contextlib.suppress(ValueError):  # Kubernetes does not check them.
                addresses.append(str(ip_address(entry["address"].partition("%")[0])))
    return tuple(addresses)


def is_node_name(text: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9][a-z0-9.-]*", text))


def node_map_name(node: str, prefix: str = _PREFIX) -> str:
    name = prefix + node
    if len(name) > _LONGEST_NAME:
        return f"{name[:200].rstrip('.-')}-{hashlib.sha256(node.encode()).hexdigest()[:32]}"
    return name


NODES_BY_UID = Kind("/api/v1/nodes", Node.parse, lambda node: node.uid)
NODE_MAPS = Kind(CONFIG_MAPS, NodeMap.parse, lambda node_map: node_map.name)


def own_node_map(node: str) -> Kind[NodeMap]:
    named = {"fieldSelector": f"metadata.name={node_map_name(node)}"}
    return Kind(CONFIG_MAPS, NodeMap.parse, lambda node_map: node_map.name, named)
