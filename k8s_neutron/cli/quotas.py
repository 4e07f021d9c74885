"""How much the project has left of each quota that a cluster draws on."""

import contextlib
from typing import NamedTuple

from k8s_neutron.cli.cloud_view import CloudView
from k8s_neutron.cloud.neutron.client import quota_command
from k8s_neutron.controller.cloud_resource import LOAD_BALANCER
from k8s_neutron.runtime.outcome import Problem

_OF_NEUTRON = "port network subnet router floatingip security_group security_group_rule".split()


class Usage(NamedTuple):
    resource: str
    used: int
    limit: int
    command: str  # It raises the limit.


def read(cloud: CloudView) -> list[Usage]:
    """Of those that have a limit."""
    project, told = cloud.neutron.project_name, cloud.neutron.quotas()
    found = [Usage(e, *told[e], quota_command(e, project)) for e in _OF_NEUTRON if e in told]
    with contextlib.suppress(Problem):  # The cloud may have no Octavia, or keep its quotas.
        quota = cloud.octavia.send("GET", f"quotas/{cloud.neutron.project_id}")["quota"]
        if (limit := quota.get("load_balancer")) is not None and limit >= 0:
            command = f"openstack loadbalancer quota set --loadbalancer N {project}"
            found.append(Usage(LOAD_BALANCER, len(cloud.all(LOAD_BALANCER)), limit, command))
    return found
