"""What the operator of the lab's cloud has made before k8s-neutron arrives."""

from ipaddress import ip_interface, ip_network

from .layout import NEUTRON, OCTAVIA, OUTSIDE_ADDRESSES, PASSWORD, POD_NETWORK_RANGES, PROFILE
from .rest import keystone, neutron

PROJECT = "k8s"
CONTROLLER_USER = "k8s-neutron"
MEMBER_USER = "k8s-member"  # Of the same project, and with no role but a tenant's.
POD_NETWORK = "pod-net"
VM_GROUP = "vms"

_QUOTAS = "network subnet port router floatingip security_group security_group_rule".split()


def project_id(name: str) -> str:
    return str(keystone.find("project", name=name)[0]["id"])


def register(name: str, kind: str, url: str) -> str:
    """In the catalog. Returns the service's id."""
    service: str = keystone.create("service", name=name, type=kind)["id"]
    for side in ("public", "internal"):
        fields = {"service_id": service, "interface": side, "region_id": "RegionOne", "url": url}
        keystone.create("endpoint", **fields)
    return service


def seed_identity() -> None:
    register("neutron", "network", NEUTRON)
    roles = ["member"]
    if PROFILE.has_octavia:
        register("octavia", "load-balancer", OCTAVIA)
        roles.append(keystone.create("role", name="load-balancer_member")["name"])
    # "service" is what lets a non-admin bind a port to a host.
    ours, demo = (
        keystone.create("project", name=name, domain_id="default") for name in (PROJECT, "demo")
    )
    add_user(ours["id"], CONTROLLER_USER, "service", *roles)
    add_user(ours["id"], MEMBER_USER, *roles)
    add_user(demo["id"], "demo", *roles)


def add_user(project: str, user_name: str, *roles: str) -> None:
    user = keystone.create("user", name=user_name, password=PASSWORD, domain_id="default")["id"]
    for name in roles:
        role = keystone.find("role", name=name)[0]["id"]
        keystone.call("PUT", f"projects/{project}/users/{user}/roles/{role}")


def seed_networks() -> None:
    # The other projects keep Neutron's default quotas.
    neutron.call("PUT", f"quotas/{project_id('admin')}", {"quota": dict.fromkeys(_QUOTAS, -1)})
    flat = {"provider:network_type": "flat", "provider:physical_network": "public"}
    public = neutron.create("network", name="public", **{"router:external": True}, **flat)
    for outside in map(ip_interface, OUTSIDE_ADDRESSES):
        neutron.create(
            "subnet",
            name=f"public-v{outside.version}",
            network_id=public["id"],
            ip_version=outside.version,
            cidr=str(outside.network),
            gateway_ip=str(outside.ip),
            # The end of the range is left for the address that is offered as an external IP.
            allocation_pools=[{"start": str(outside.ip + 1), "end": str(outside.ip + 240)}],
            enable_dhcp=False,
        )

    project = project_id(PROJECT)
    network = neutron.create("network", name=POD_NETWORK, project_id=project)
    for name, cidr in zip(("pod-subnet", "pod-subnet-v6"), POD_NETWORK_RANGES, strict=True):
        neutron.create(
            "subnet",
            name=name,
            project_id=project,
            network_id=network["id"],
            ip_version=ip_network(cidr).version,
            cidr=cidr,
            gateway_ip=str(ip_network(cidr)[1]),
            enable_dhcp=False,
        )
    group = neutron.create("security_group", name=VM_GROUP, project_id=project)
    for family in ("IPv4", "IPv6"):
        neutron.create(
            "security_group_rule",
            security_group_id=group["id"],
            project_id=project,
            direction="ingress",
            ethertype=family,
        )
