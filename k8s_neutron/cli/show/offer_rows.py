"""Makes the rows that `show` prints for what is on offer to a namespace."""

from collections.abc import Iterable

from k8s_neutron.cli.report import Row
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron.networks import Selection
from k8s_neutron.config.shares import GRANT_FIELDS
from k8s_neutron.kube.namespace import Namespace


def of_namespace(snapshot: Snapshot, namespace: Namespace) -> list[Row]:
    """Return a row for each kind of offer, named as in a grant, and one for the grants."""
    offers = snapshot.offers_to(namespace)
    grants = snapshot.cluster.grants.selecting(namespace.name, namespace.labels)
    floating_groups = offers.floating_groups if offers.allows_pod_floating_ips else ()
    values: dict[str, Iterable[object]] = {
        "grants": [grant.name for grant in grants],
        "subnets": _names(offers.subnets),
        "extraSubnets": _names(offers.extra_subnets),
        "securityGroups": [group.name or group.id for group in offers.groups],
        "addresses": offers.ranges,
        "macAddresses": offers.mac_prefixes,
        "floatingIPs": offers.floating_ips,
        "podFloatingIPs": ["true"] if offers.allows_pod_floating_ips else [],
        "floatingSecurityGroups": [group.name or group.id for group in floating_groups],
        "projects": offers.projects,
        "egressIPs": offers.egress_ips,
        "bridges": offers.vlans,
        "shares": [f"{GRANT_FIELDS[resource]}={share}" for resource, share in offers.shares],
    }
    return [{"offer": key, "values": list(map(str, each))} for key, each in values.items() if each]


def _names(selections: Iterable[Selection]) -> list[str]:
    names = (subnet.name or subnet.id for selection in selections for subnet in selection.subnets)
    return list(dict.fromkeys(names))
