"""Reads the use of Octavia's quotas. Octavia tells only the limits, so lists are counted."""

from collections.abc import Iterable
from functools import cache

from k8s_neutron.cloud.neutron.client import Quota
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.session import Json

# Each quota has the list that is counted, and the field whose items count instead of the list's.
_COUNTED = {
    "load_balancer": ("loadbalancers", None),
    "listener": ("listeners", None),
    "pool": ("pools", None),
    "member": ("pools", "members"),
    "l7policy": ("l7policies", None),
    "l7rule": ("l7policies", "rules"),
}


def read(
    octavia: Octavia, project_id: str, resources: Iterable[str] = _COUNTED
) -> dict[str, Quota]:
    """Return each quota that has a limit. Without limits, as by default, this is one request."""

    @cache
    def listed(path: str) -> list[Json]:
        return octavia.search(path, project_id=project_id)

    limits = octavia.send("GET", f"quotas/{project_id}")["quota"]
    quotas = {}
    for resource in resources:
        path, field = _COUNTED[resource]
        if (limit := limits.get(resource)) is not None and limit >= 0:
            used = sum(len(raw[field]) if field else 1 for raw in listed(path))
            quotas[resource.replace("_", "")] = Quota(used, limit)
    return quotas


def flag(resource: str) -> str:
    """Return the resource's flag of `openstack loadbalancer quota set`."""
    return f"--{resource.replace('_', '')}"
