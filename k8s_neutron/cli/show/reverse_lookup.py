"""Finds what has a given address, MAC address, id or device name."""

import contextlib
import re
from ipaddress import ip_address, ip_network

from k8s_neutron.cli import egress_ips
from k8s_neutron.cli.cloud_view import FLOATING_IP, PORT, RESOURCE_KINDS, ROUTER, Resource
from k8s_neutron.cli.cluster_view import ClusterView
from k8s_neutron.cli.kinds import Object
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.unreadable import OPENSTACK, Unreadable
from k8s_neutron.controller.cloud_resource import LOAD_BALANCER, SECRET
from k8s_neutron.runtime.outcome import UsageError

_MAC = re.compile(r"([0-9a-f]{2}:){5}[0-9a-f]{2}")
# The name of a port's device on a node is a prefix and the start of the port's id.
_ID = re.compile(r"(?:tap|qvo|qvb|qbr|k8sw)?([0-9a-f]{8}[0-9a-f-]{0,28})")
_CHILD_FIELDS = "listeners", "pools", "security_group_rules"


def look_up(snapshot: Snapshot, text: str) -> tuple[list[Resource], list[Object]]:
    """Return the resources that match the text, and for an address also the objects with it."""
    with contextlib.suppress(ValueError):
        return _at_address(snapshot, str(ip_address(text.strip("[]"))))
    if is_of_cloud(text) and not snapshot.has_cloud:
        raise Unreadable(f"What has {text}", OPENSTACK)
    if _MAC.fullmatch(text):
        ports = dict.fromkeys([*snapshot.ports, *snapshot.cloud.all(PORT)])
        return [port for port in ports if port.raw["mac_address"].lower() == text], []
    if match := _ID.fullmatch(text):
        return _with_id(snapshot, match[1]), []
    raise UsageError(
        f"{text[:80]!r} is no address, no id and no DNS name. Name an object with its kind, "
        "as in: show pod shop/web-0",
    )


def is_of_cloud(text: str) -> bool:
    """Return True for a MAC address, an id or a device's name."""
    return bool(_MAC.fullmatch(text) or _ID.fullmatch(text))


def _at_address(snapshot: Snapshot, address: str) -> tuple[list[Resource], list[Object]]:
    """Return what has the address. If nothing has it, return the subnet that it lies in."""
    objects = _objects_at(snapshot.cluster, address)
    if not snapshot.has_cloud:
        return [], objects
    cloud = snapshot.cloud
    candidates = dict.fromkeys(
        [*cloud.all(FLOATING_IP), *cloud.all(LOAD_BALANCER), *snapshot.ports, *cloud.all(PORT)]
    )
    resources = [resource for resource in candidates if address in resource.addresses]
    for router in cloud.all(ROUTER):
        if address in router.addresses:
            resources.append(router)
            objects += egress_ips.namespaces_on(snapshot, router)
    if resources or objects:
        return resources, objects
    subnets = snapshot.project_subnets()
    return [subnet for subnet in subnets if ip_address(address) in ip_network(subnet.ranges[0])], []


def _objects_at(cluster: ClusterView, address: str) -> list[Object]:
    objects: list[Object] = []
    for service in cluster.services.values():
        if address in (*service.addresses, *service.ingress, *service.external_ips):
            objects.append(service)
    for node in cluster.nodes.values():
        if address in (*node.addresses, *node.external_addresses):
            objects.append(node)
    if pod := cluster.pod_at.get(address):
        objects.append(pod)
    return objects


def _with_id(snapshot: Snapshot, prefix: str) -> list[Resource]:
    """Return the matches of the first kind that has any."""
    # Octavia and Barbican are asked last, since they may be down.
    for kind in sorted(RESOURCE_KINDS, key=lambda kind: kind in (LOAD_BALANCER, SECRET)):
        matches = [resource for resource in snapshot.cloud.all(kind) if _has_id(resource, prefix)]
        if matches:
            return matches
    return [port for port in snapshot.ports if _has_id(port, prefix)]


def _has_id(resource: Resource, prefix: str) -> bool:
    """Return True if the id of the resource, or of one of its children, has this prefix."""
    child_ids = (child["id"] for field in _CHILD_FIELDS for child in resource.raw.get(field) or ())
    return any(some_id.startswith(prefix) for some_id in (resource.id, *child_ids))
