"""Makes the rows of `status` on tenant projects."""

from collections.abc import Iterator

from k8s_neutron.cli import quotas
from k8s_neutron.cli.cloud_view import PORT
from k8s_neutron.cli.report import Row
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron.policy_groups import GROUP


def tenant_projects(snapshot: Snapshot) -> Iterator[Row]:
    """Yield each project with its namespaces, its fullest quota, and why it cannot be read."""
    cloud, project_by_uid = snapshot.cloud, snapshot.project_records.namespaces
    if not cloud.owned.tenants:
        return
    cloud.all(GROUP)  # Only this listing needs each project's login.
    for tenant in sorted(cloud.owned.tenants, key=lambda tenant: tenant.name):
        namespaces = snapshot.cluster.namespaces.items()
        usages = quotas.read(cloud, tenant.id)
        fullest = max(usages, key=lambda usage: usage.used / (usage.limit or 1), default=None)
        yield {
            "name": tenant.name,
            "id": tenant.id,
            "namespaces": sorted(
                each.name for uid, each in namespaces if project_by_uid.get(uid) == tenant.id
            ),
            "ports": sum(port.project == tenant.id for port in cloud.marked(PORT)),
            "fullest_quota": fullest and f"{fullest.resource} {fullest.used} of {fullest.limit}",
            "problem": tenant.failure,
        }
