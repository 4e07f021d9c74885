"""Whose each resource in the cloud is, read from its description."""

from tests.fakes.copies import clone
from tests.fakes.kube import CLUSTER
from tests.fakes.neutron import PROJECT
from tests.unit.harness.projects import TENANTS


def owned_resources(simulation, kind):
    return list(filter(is_owned, _all(simulation, kind)))


def by_owner(simulation, kind, extras=False):
    found = {}
    for resource in (
        candidate
        for candidate in owned_resources(simulation, kind)
        if ("purpose=extra" in candidate["description"]) == extras
    ):
        found.setdefault(resource["description"].partition(" owner=")[2], []).append(resource)
    return found


def foreign_resources(simulation):
    """Rules, subports and VIP ports belong to their parent."""
    kinds = sorted(simulation.cloud.store.keys() - {"security_group_rule"})
    found = (
        resource for kind in kinds for resource in _all(simulation, kind) if not is_owned(resource)
    )
    ignored = {"sub_ports": None, "revision_number": None}
    return clone([resource | ignored for resource in found if "-lb-" not in resource["name"]])


def addresses_of(port):
    return [fixed["ip_address"] for fixed in port["fixed_ips"]]


def is_whole(simulation, load_balancer):
    pools = simulation.octavia.parts("pools", load_balancer)
    parts = [load_balancer, *simulation.octavia.parts("listeners", load_balancer), *pools]
    parts += [member for pool in pools for member in pool["members"]]
    states = {(part["provisioning_status"], part.get("admin_state_up", True)) for part in parts}
    return (
        states == {("ACTIVE", True)}
        and load_balancer["vip_port_id"] in simulation.cloud.store["port"]
    )


def _all(simulation, kind):
    return (
        simulation.octavia.load_balancers if kind == "loadbalancer" else simulation.cloud.all(kind)
    )


def is_owned(resource):
    is_marked = resource["description"].startswith(f"k8s-neutron/1 cluster={CLUSTER} ")
    return is_marked and resource["project_id"] in (PROJECT, *TENANTS)
