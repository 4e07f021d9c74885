"""The ConfigMap in which the controller tells every daemon how pods reach one Node.

docs/formats.md defines it. It is apart from the node's other ConfigMap, which changes with each
warm port and which only that node's daemon watches.
"""

import json
from dataclasses import dataclass
from ipaddress import ip_address
from typing import NamedTuple

from k8s_neutron.kube.client import Json, Kube
from k8s_neutron.kube.cluster import CONFIG_MAPS, put_config_map
from k8s_neutron.kube.informer import Kind
from k8s_neutron.kube.node import Node, node_map_name
from k8s_neutron.runtime.protocols import PORT_PROTOCOLS

ACCESS_LABEL = "k8s-neutron.io/node-access"
ACCESS_ENTRY = "access.v1.json"


class OpenPort(NamedTuple):
    """A port at which a process on the node itself answers pods."""

    protocol: str  # As Kubernetes writes it: TCP, UDP or SCTP.
    port: int


class HostPort(NamedTuple):
    """A hostPort at one of the Node's addresses, with the pod that it leads to."""

    address: str
    protocol: str
    port: int
    pod_address: str
    pod_port: int


@dataclass(frozen=True, slots=True)
class NodeAccess:
    """A Node's addresses, and what pods may reach there."""

    node: str
    zone: str = ""
    internal_addresses: tuple[str, ...] = ()
    external_addresses: tuple[str, ...] = ()
    # The lower and the higher addresses of the node's Neutron port, if the node has one.
    port_addresses: tuple[str, ...] = ()
    forwarding_addresses: tuple[str, ...] = ()
    open_ports: tuple[OpenPort, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    # The addresses at which a DNS cache on this node may listen, if DNS_PORT is open.
    dns_addresses: tuple[str, ...] = ()

    @classmethod
    def parse(cls, raw: Json) -> "NodeAccess":
        document = json.loads(raw["data"][ACCESS_ENTRY])

        def addresses(key: str) -> tuple[str, ...]:
            return tuple(str(ip_address(address)) for address in document[key])

        return cls(
            node=str(document["node"]),
            zone=str(document["zone"]),
            internal_addresses=addresses("internal_addresses"),
            external_addresses=addresses("external_addresses"),
            port_addresses=addresses("port_addresses"),
            forwarding_addresses=addresses("forwarding_addresses"),
            open_ports=tuple(
                OpenPort(*_checked_port(port["protocol"], port["port"]))
                for port in document["open_ports"]
            ),
            host_ports=tuple(map(_parse_host_port, document["host_ports"])),
            dns_addresses=addresses("dns_addresses"),
        )

    def to_entry(self) -> str:
        """Return the text of the ConfigMap's entry ACCESS_ENTRY."""
        document = {
            "version": 1,
            "node": self.node,
            "zone": self.zone,
            "internal_addresses": self.internal_addresses,
            "external_addresses": self.external_addresses,
            "port_addresses": self.port_addresses,
            "forwarding_addresses": self.forwarding_addresses,
            "open_ports": [port._asdict() for port in self.open_ports],
            "host_ports": [port._asdict() for port in self.host_ports],
            "dns_addresses": self.dns_addresses,
        }
        return json.dumps(document)


class AccessMap(NamedTuple):
    """The ConfigMap as the controller compares it, even if its entry cannot be read."""

    name: str
    owners: tuple[str, ...]
    entry: str | None
    port_addresses: tuple[str, ...]  # There are none if the entry cannot be read.

    @classmethod
    def parse(cls, raw: Json) -> "AccessMap":
        metadata = raw["metadata"]
        owners = tuple(owner["uid"] for owner in metadata.get("ownerReferences") or ())
        try:
            port_addresses = NodeAccess.parse(raw).port_addresses
        except (ValueError, LookupError, TypeError):
            port_addresses = ()
        entry = (raw.get("data") or {}).get(ACCESS_ENTRY)
        return cls(metadata["name"], owners, entry, port_addresses)


def publish(kube: Kube, node: Node, access: NodeAccess) -> None:
    """Create or update the ConfigMap, which Kubernetes deletes with the Node."""
    own = {"name": access_map_name(node.name), "labels": {ACCESS_LABEL: ""}}
    put_config_map(kube, node.map_metadata | own, {ACCESS_ENTRY: access.to_entry()})


def _parse_host_port(raw: Json) -> HostPort:
    protocol, port = _checked_port(raw["protocol"], raw["port"])
    _, pod_port = _checked_port(protocol, raw["pod_port"])
    address, pod_address = ip_address(raw["address"]), ip_address(raw["pod_address"])
    if address.version != pod_address.version:
        raise ValueError(f"{address} cannot lead to {pod_address}")
    return HostPort(str(address), protocol, port, str(pod_address), pod_port)


def _checked_port(protocol: str, port: int) -> tuple[str, int]:
    if protocol not in PORT_PROTOCOLS or port not in range(1, 65536):
        raise ValueError(f"{protocol} {port} is no port")
    return protocol, int(port)


def access_map_name(node: str) -> str:
    return node_map_name(node, prefix="k8s-neutron-access-")


NODE_ACCESS = Kind(
    CONFIG_MAPS, NodeAccess.parse, lambda access: access.node, {"labelSelector": ACCESS_LABEL}
)
ACCESS_MAPS = Kind(
    CONFIG_MAPS, AccessMap.parse, lambda found: found.name, {"labelSelector": ACCESS_LABEL}
)
