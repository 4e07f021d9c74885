"""Reads the project's use of each quota that a cluster draws on."""

import contextlib
from typing import NamedTuple

from k8s_neutron.cli.cloud_view import CloudView
from k8s_neutron.cloud.neutron.client import USED_QUOTAS, quota_command
from k8s_neutron.cloud.octavia import quotas as octavia_quotas
from k8s_neutron.runtime.outcome import Problem


class Usage(NamedTuple):
    """The project's use of one quota."""

    resource: str
    used: int
    limit: int
    command: str  # This command raises the limit.


def read(cloud: CloudView, tenant: str = "") -> list[Usage]:
    """Return the use of each quota that has a limit."""
    neutron = cloud.owned.neutron_in(tenant)
    project, quotas = neutron.project_name, neutron.quotas()
    usages = [
        Usage(resource, *quotas[resource], quota_command(resource, project))
        for resource in USED_QUOTAS
        if resource in quotas
    ]
    with contextlib.suppress(Problem):  # The cloud may have no Octavia, or hide its quotas.
        for resource, quota in octavia_quotas.read(
            cloud.octavia_in(tenant), neutron.project_id
        ).items():
            flag = octavia_quotas.flag(resource)
            command = f"openstack loadbalancer quota set {flag} N {project}"
            usages.append(Usage(resource, *quota, command))
    return usages
