"""Tells a command's view of the cloud which tenant projects there are, and what belongs in each."""

from functools import cache

from k8s_neutron.cli.cluster_view import ClusterView
from k8s_neutron.cloud.tenant_projects import TenantProjects
from k8s_neutron.kube.project_records import ProjectRecords


def add_recorded(tenants: TenantProjects, records: ProjectRecords, cluster: ClusterView) -> None:
    """Add the projects that the controller has recorded."""

    @cache
    def project_by_owner() -> dict[str, str]:
        by_uid = dict(records.namespaces)
        by_name = {each.name: by_uid.get(uid, "") for uid, each in cluster.namespaces.items()}
        objects = {**cluster.pods, **{obj.uid: obj for obj in cluster.load_balanced()}}
        return by_uid | {key: by_name.get(obj.namespace, "") for key, obj in objects.items()}

    for project_id, name in records.names.items():
        tenants.add(tenants.open(project_id, name))
    tenants.locate = lambda owner: project_by_owner().get(owner, "")


def add_all_with_a_role(tenants: TenantProjects, own_id: str) -> None:
    """Add each project in which the user has a role, for a cluster whose records are gone."""
    for raw in tenants.with_a_role():
        if raw["id"] != own_id:
            tenants.add(tenants.open(raw["id"], raw["name"]))
