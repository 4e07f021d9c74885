"""Decides which port a Node is to use, and what that port lacks. No I/O."""

from collections import Counter
from collections.abc import Sequence

from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.kube.node import is_node_name

_NAME_PREFIX = "k8s-neutron-node-"


def port_name(node_name: str) -> str:
    return _NAME_PREFIX + node_name


def node_name(port: Port) -> str | None:
    """Return the Node that a port is named after. Anyone in the project may have renamed it."""
    name = port.name.removeprefix(_NAME_PREFIX)
    return name if is_node_name(name) else None


def choose_port(ports: Sequence[Port], placement: Placement) -> Port | None:
    """Return the port to keep. A second one comes from a lost reply, and is not ACTIVE."""
    on_subnets = [port for port in ports if _is_on_subnets(port, placement)]
    return max(on_subnets, key=lambda port: port.active, default=None)


def port_changes(port: Port, placement: Placement) -> dict[str, object]:
    """Return the fields to update in Neutron, apart from the binding."""
    changes: dict[str, object] = {}
    if port.group_ids != set(placement.group_ids):
        changes["security_groups"] = list(placement.group_ids)
    if not port.is_enabled:
        changes["admin_state_up"] = True
    return changes


def needs_binding(port: Port, host: str) -> bool:
    return port.binding.is_missing or port.binding.host != host


def is_settled(ports: Sequence[Port], placement: Placement, host: str) -> bool:
    """Return True if the Node has just one port, and that needs no change."""
    if len(ports) != 1 or not _is_on_subnets(ports[0], placement):
        return False
    return not (port_changes(ports[0], placement) or needs_binding(ports[0], host))


def _is_on_subnets(port: Port, placement: Placement) -> bool:
    return Counter(subnet for subnet, _ in port.addresses) == Counter(placement.subnet_ids)
