"""What the operator's commands see of a world."""

from k8s_neutron.cli import plan
from k8s_neutron.cli.cloud_view import CloudView
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.mark import OwnedResources
from tests.fakes.kube import CLUSTER


def snapshot_of(world):
    owned = OwnedResources(world.cloud.client, CLUSTER, world.settings.tags)
    cloud = CloudView(owned, world.octavia.client, world.barbican, needs_octavia=True)
    return Snapshot(world.kube, lambda: cloud, world.configuration)


def plug_all(world):
    """As the nodes do."""
    for pod in [each for path, each in world.kube.objects.items() if "/pods/" in path]:
        if world.announced(*(where := (pod["metadata"]["name"], pod["metadata"]["namespace"]))):
            world.report_address(*where)
    for port in world.cloud.ports:
        port["status"] = "ACTIVE"


def sleeper(world):
    def sleep(seconds):
        world.clock.now += seconds

    return sleep


def carry_out(steps):
    """One at a time, since the fakes have no locks."""
    for each in steps:
        plan.carry_out([each], is_best_effort=False)
