"""What one resync of a large project costs the lab's real Neutron, with and without revision tags.

This module runs in the product's Python, since it lists the project with the controller's code.
"""

import statistics
import urllib.parse
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

from k8s_neutron.cloud.neutron import ports
from k8s_neutron.cloud.neutron.client import Neutron

from .. import database_rows
from ..rest import Json, neutron
from ..shell import step
from . import usage

_SIZES = ((7_000, 700), (70_000, 7_000))  # The ports and groups of 5,000 and of 50,000 pods.
_ROUNDS = 3


class _AsAdministrator:
    """Sends the controller's requests with the lab's own client."""

    def neutron(self, method: str, path: str, body: Json | None = None, **query: Any) -> Json:
        return neutron.call(method, f"{path}?{urllib.parse.urlencode(query, doseq=True)}", body)


def main() -> None:
    project = uuid.uuid4().hex
    network = neutron.create("network", name="bench-listing", project_id=project)["id"]
    try:
        fields = {"network_id": network, "cidr": database_rows.SUBNET, "enable_dhcp": False}
        subnet = neutron.create("subnet", ip_version=4, project_id=project, **fields)["id"]
        for port_count, group_count in _SIZES:
            step(f"Inserting {port_count} ports and {group_count} security groups")
            database_rows.delete_all()
            database_rows.insert_ports(port_count, project, network, subnet)
            database_rows.insert_groups(group_count, project)
            _measure(Neutron(_AsAdministrator(), project, "bench"), port_count, group_count)
    finally:
        database_rows.delete_all()
        neutron.call("DELETE", f"networks/{network}")
        for group in neutron.find("security_group", project_id=project):
            neutron.call("DELETE", f"security-groups/{group['id']}")


def _measure(client: Neutron, port_count: int, group_count: int) -> None:
    _report(f"{port_count} ports, listed whole", partial(ports.list_ports, client), 1)
    _report(f"{port_count} ports, with revision tags", partial(ports.list_ports, client), _ROUNDS)
    list_groups = partial(client.list_project, "security_group")
    _report(f"{group_count} groups, listed whole", list_groups, 1)
    _report(f"{group_count} groups, by id and revision", list_groups, _ROUNDS)


def _report(title: str, list_all: Callable[[], object], rounds: int) -> None:
    seconds = []
    for _ in range(rounds):
        with usage.cpu_of_block() as used:
            list_all()
        seconds.append(used[usage.NEUTRON])
    print(f"{title}: {statistics.median(seconds):.1f} s of Neutron's CPU time", flush=True)


if __name__ == "__main__":
    main()
