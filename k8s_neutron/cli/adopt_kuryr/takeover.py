"""Puts the steps of a takeover in order.

Kuryr's records are deleted last, so an interrupted takeover can begin again.
"""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from k8s_neutron.cli.adopt_kuryr import cleanup, networks, pods, records, services
from k8s_neutron.cli.cloud_view import FLOATING_IP, NETWORK, PORT, SUBNET
from k8s_neutron.cli.load_balancer_steps import Sleep
from k8s_neutron.cli.plan import DELETE, PlanStep
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron.policy_groups import GROUP
from k8s_neutron.controller.cloud_resource import LOAD_BALANCER

_ORDER = SUBNET, NETWORK, GROUP, PORT, FLOATING_IP, LOAD_BALANCER


def plan(snapshot: Snapshot, file: Path, sleep: Sleep, may_narrow: bool = False) -> list[PlanStep]:
    kube = snapshot.cluster.kube
    live, cluster = records.read(kube), snapshot.cloud.owned.cluster
    in_cluster = list(cleanup.plan(kube, live))
    if not live:
        return [*pods.refuse_unrecorded(snapshot, ()), *in_cluster]
    known = records.with_saved(live, file, cluster)
    in_cloud = [
        *networks.plan_networks(snapshot, known[records.NETWORKS]),
        *networks.plan_groups(snapshot, known[records.POLICIES], may_narrow),
        *pods.plan(snapshot, known),
        *services.plan(snapshot, known[records.LOAD_BALANCERS], sleep),
    ]
    note = f"Kuryr's {sum(map(len, known.values()))} records"
    save = PlanStep(
        "save", "file", str(file), "", note, partial(records.save, known, file, cluster)
    )
    return [save, *_in_order(in_cloud), *pods.refuse_unrecorded(snapshot, in_cloud), *in_cluster]


def _in_order(steps: Iterable[PlanStep]) -> list[PlanStep]:
    return sorted(
        steps, key=lambda step: (_ORDER.index(step.kind), step.action == DELETE, step.action)
    )
