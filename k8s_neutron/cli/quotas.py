"""Reads the project's use of each quota that a cluster draws on."""

import contextlib
from typing import NamedTuple

from k8s_neutron.cli.cloud_view import CloudView
from k8s_neutron.cloud.neutron.client import quota_command
from k8s_neutron.controller.cloud_resource import LOAD_BALANCER
from k8s_neutron.runtime.outcome import Problem

_OF_NEUTRON = "port network subnet router floatingip security_group security_group_rule".split()


class Usage(NamedTuple):
    """The project's use of one quota."""

    resource: str
    used: int
    limit: int
    command: str  # This command raises the limit.


def read(cloud: CloudView) -> list[Usage]:
    """Return the use of each quota that has a limit."""
    project, quotas = cloud.neutron.project_name, cloud.neutron.quotas()
    usages = [
        Usage(resource, *quotas[resource], quota_command(resource, project))
        for resource in _OF_NEUTRON
        if resource in quotas
    ]
    with contextlib.suppress(Problem):  # The cloud may have no Octavia, or hide its quotas.
        quota = cloud.octavia.send("GET", f"quotas/{cloud.neutron.project_id}")["quota"]
        limit = quota.get("load_balancer")
        if limit is not None and limit >= 0:
            command = f"openstack loadbalancer quota set --loadbalancer N {project}"
            usages.append(Usage(LOAD_BALANCER, len(cloud.all(LOAD_BALANCER)), limit, command))
    return usages
