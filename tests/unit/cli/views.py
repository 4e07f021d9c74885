"""What the operator's commands see of a harness."""

from k8s_neutron.cli import plan
from k8s_neutron.cli.cloud_view import CloudView
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.tenant_projects import TenantProjects
from tests.fakes.kube import CLUSTER
from tests.unit.harness.pods import report_address, vif_of


def snapshot_of(harness):
    neutron = harness.cloud.client
    tenants = TenantProjects(neutron, harness.logins)
    owned = OwnedResources(neutron, CLUSTER, harness.pod_settings.tags, tenants)
    cloud = CloudView(owned, harness.octavia.client, harness.barbican, needs_octavia=True)
    return Snapshot(harness.kube, lambda: cloud, harness.settings)


def plug_all(harness):
    """As the nodes do."""
    for pod in [body for path, body in harness.kube.objects.items() if "/pods/" in path]:
        if vif_of(harness, *(where := (pod["metadata"]["name"], pod["metadata"]["namespace"]))):
            report_address(harness, *where)
    for port in harness.cloud.ports:
        port["status"] = "ACTIVE"


def sleeper(harness):
    def sleep(seconds):
        harness.clock.now += seconds

    return sleep


def carry_out(steps):
    """One at a time, since the fakes have no locks."""
    for step in steps:
        plan.carry_out([step], is_best_effort=False)
