"""Finds the ports that this cluster has not created, in all projects that its login can see.

They are called VM ports, after most of them. The others are those of bare metal, of routers, of
load balancers and of other clusters' pods.
"""

from typing import NamedTuple

from k8s_neutron.cloud.mark import MARK_FIELDS, OwnedResources
from k8s_neutron.cloud.neutron import ports
from k8s_neutron.cloud.neutron.client import is_enabled
from k8s_neutron.cloud.session import Json

_FIELDS = [
    *MARK_FIELDS,
    *"name fixed_ips status admin_state_up device_owner security_groups tags".split(),
]
_OUR_PURPOSES = ports.POD, ports.WARM, ports.KEPT, ports.EXTRA, ports.NODE
_IDS_IN_A_REQUEST = 50  # A longer URL may be refused.


class PortQuery(NamedTuple):
    """Asks for the ports that meet each condition that is set. With none, it finds nothing."""

    group_ids: frozenset[str] = frozenset()  # The port is in one of these security groups.
    subnet_ids: frozenset[str] = frozenset()  # Only its addresses on these subnets count.
    tag: str = ""  # It has no comma, which Neutron would take for "and".
    project_id: str = ""


class VmPort(NamedTuple):
    """A port that this cluster has not created."""

    id: str
    addresses: tuple[tuple[str, str], ...]  # Subnet id and address.
    is_up: bool
    device_owner: str = ""
    name: str = ""
    project_id: str = ""


def find(owned: OwnedResources, query: PortQuery) -> tuple[VmPort, ...]:
    """Ask Neutron for the ports, and return them sorted by id.

    Neutron itself leaves out those with this cluster's tag, which may be thousands. So the owner
    of a VM can hide its port, and an answer is fit only for allowing traffic to what it has.
    """
    if not any(query):
        return ()
    common = {"not-tags": owned.cluster_tag, "tags": query.tag, "project_id": query.project_id}
    found = {}
    for group_ids in _batches(query.group_ids):
        for subnet_ids in _batches(query.subnet_ids):
            fixed_ips = [f"subnet_id={subnet_id}" for subnet_id in subnet_ids]
            filters: Json = {**common, "security_groups": group_ids, "fixed_ips": fixed_ips}
            filters = {name: value for name, value in filters.items() if value}
            for raw in owned.neutron.search("port", fields=_FIELDS, **filters):
                is_ours = any(ports.owner_of(owned, raw, purpose) for purpose in _OUR_PURPOSES)
                if _matches(raw, query) and not is_ours:
                    found[raw["id"]] = _parse(raw, query)
    return tuple(sorted(found.values()))


def _batches(ids: frozenset[str]) -> list[list[str]]:
    """Split the ids among requests. No ids make one request, without that filter."""
    ordered = sorted(ids)
    starts = range(0, len(ordered) or 1, _IDS_IN_A_REQUEST)
    return [ordered[start : start + _IDS_IN_A_REQUEST] for start in starts]


def _matches(raw: Json, query: PortQuery) -> bool:
    """Check an answer, since Neutron may ignore a filter. It may also hide a port's tags."""
    subnet_ids = (fixed["subnet_id"] for fixed in raw["fixed_ips"])
    return (
        (not query.group_ids or not query.group_ids.isdisjoint(raw.get("security_groups") or ()))
        and (not query.subnet_ids or not query.subnet_ids.isdisjoint(subnet_ids))
        and (not query.tag or query.tag in raw.get("tags", [query.tag]))
        and query.project_id in ("", raw["project_id"])
    )


def _parse(raw: Json, query: PortQuery) -> VmPort:
    addresses = sorted(
        (fixed["subnet_id"], fixed["ip_address"])
        for fixed in raw["fixed_ips"]
        if not query.subnet_ids or fixed["subnet_id"] in query.subnet_ids
    )
    is_up = raw["status"] == "ACTIVE" and is_enabled(raw)
    return VmPort(
        raw["id"], tuple(addresses), is_up, raw["device_owner"], raw["name"], raw["project_id"]
    )
