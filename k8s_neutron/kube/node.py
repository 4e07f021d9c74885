"""The little that we need to know of a Node, and the ConfigMap that carries its ports to it."""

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

NODE_MAP_ENTRY = "v1.json"
DRIVER_LABEL = "k8s-neutron.io/vif-driver"
WARM_ENTRY = "warm.v1."  # Followed by the port's id.

_PREFIX = "k8s-neutron-node-"
_LONGEST_NAME = 253
_PROVIDER_ID = re.compile(r"openstack://[^/]*/([0-9a-fA-F-]{36})")


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    uid: str
    addresses: tuple[str, ...] = ()  # The internal ones.
    driver: str = ""  # Its label.
    server: str | None = None  # Nova's id, from the provider id.
    prefixed_keys: PrefixedKeys = ()

    @classmethod
    def parse(cls, raw: Json) -> "Node":
        addresses = []
        for each in (raw.get("status") or {}).get("addresses") or ():
            if each.get("type") == "InternalIP":
                with contextlib.suppress(ValueError):  # Kubernetes does not check them.
                    addresses.append(str(ip_address(each["address"].partition("%")[0])))
        metadata = raw["metadata"]
        server = _PROVIDER_ID.fullmatch((raw.get("spec") or {}).get("providerID") or "")
        driver = (metadata.get("labels") or {}).get(DRIVER_LABEL, "")
        server_id = server[1].lower() if server else None
        keys = find_prefixed_keys(metadata)
        return cls(metadata["name"], metadata["uid"], tuple(addresses), driver, server_id, keys)

    @property
    def subject(self) -> ObjectReference:
        return ObjectReference("Node", self.name, self.uid)

    @property
    def map_metadata(self) -> Json:
        """As its ConfigMap's owner, the Node takes that along."""
        owner = {"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": self.uid}
        return {"name": node_map_name(self.name), "ownerReferences": [owner]}


@dataclass(frozen=True, slots=True)
class NodeMap:
    name: str
    owners: tuple[str, ...]  # Kubernetes deletes it with the last of these.
    document: str | None  # Of the node's own port.
    warm: Mapping[str, str] = field(default_factory=dict)  # Those of its warm ports, by id.
    version: str = ""

    @classmethod
    def parse(cls, raw: Json) -> "NodeMap":
        metadata, data = raw["metadata"], raw.get("data") or {}
        owners = tuple(each["uid"] for each in metadata.get("ownerReferences") or ())
        warm = {
            key.removeprefix(WARM_ENTRY): text
            for key, text in data.items()
            if key.startswith(WARM_ENTRY)
        }
        version = metadata.get("resourceVersion", "")
        return cls(metadata["name"], owners, data.get(NODE_MAP_ENTRY), warm, version)


def is_node_name(text: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9][a-z0-9.-]*", text))


def node_map_name(node: str) -> str:
    name = _PREFIX + node
    if len(name) > _LONGEST_NAME:
        return f"{name[:200].rstrip('.-')}-{hashlib.sha256(node.encode()).hexdigest()[:32]}"
    return name


NODES_BY_UID = Kind("/api/v1/nodes", Node.parse, lambda node: node.uid)
NODE_MAPS = Kind(CONFIG_MAPS, NodeMap.parse, lambda each: each.name)


def own_node_map(node: str) -> Kind[NodeMap]:
    named = {"fieldSelector": f"metadata.name={node_map_name(node)}"}
    return Kind(CONFIG_MAPS, NodeMap.parse, lambda each: each.name, named)
