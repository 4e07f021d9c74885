"""What the cloud, the cluster and the settings have for each feature of a harness."""

from ipaddress import ip_network

from k8s_neutron.config.address_offers import AddressOffers
from k8s_neutron.config.pod_annotations import PodAnnotationSettings
from k8s_neutron.config.port_pool import PortPoolSettings
from k8s_neutron.config.topology import TopologySettings
from tests.unit.harness.ingresses import INGRESS_CONTROLLER, put_ingress_class
from tests.unit.harness.pod_annotations import KEEP_SECONDS, add_groups_to_offer
from tests.unit.harness.security_groups import EGRESS, add_group, add_rule
from tests.unit.harness.services import add_service

POOL_SETTINGS = PortPoolSettings(
    min_size=3, max_size=32, total=100, idle_seconds=600, spare_networks=1
)


def add_router(cloud):
    """Add a router with the subnets of pods and nodes. Return its id and the two subnet pools."""
    router = cloud.add("router", name="router")["id"]
    pool = cloud.add("subnetpool", name="v4", prefixes=["10.1.0.0/24"], default_prefixlen=29)
    pool_v6 = cloud.add("subnetpool", name="v6", prefixes=["fd01::/56"], default_prefixlen=64)
    cloud.add("security_group", name="nodes")
    nodes = cloud.add("network", name="nodes", mtu=1442)["id"]
    for cidr in ("10.2.0.0/24", "fd02::/64"):
        subnet = cloud.add("subnet", network_id=nodes, cidr=cidr)
        cloud.add_router_interface(router, subnet_id=subnet["id"])
    cloud.add_router_interface(router, subnet_id=cloud.subnet["id"])
    return router, pool, pool_v6


def routed_topology():
    return TopologySettings(
        per_namespace=True,
        router="router",
        pools=["v4", "v6"],
        offered=["pods"],
        node_subnets=["nodes"],
        node_groups=["nodes"],
        service_ranges=["10.96.0.0/16"],
    )


def add_public_network(cloud):
    return cloud.add("network", name="public", **{"router:external": True})["id"]


def add_service_network(cloud, router):
    """Add the network of the cluster IPs. Return its id and its subnets."""
    network, subnets = cloud.add("network", name="services")["id"], []
    for cidr, gateway, first, last in (
        ("10.96.0.0/15", "10.97.255.254", "10.97.0.1", "10.97.0.99"),
        ("fd96::/111", "fd96::1:fffe", "fd96::1:1", "fd96::1:99"),
    ):
        own = {"gateway_ip": gateway, "allocation_pools": [{"start": first, "end": last}]}
        subnets.append(cloud.add("subnet", network_id=network, cidr=cidr, **own))
        cloud.add_router_interface(router, subnet_id=subnets[-1]["id"])
    return network, subnets


def add_operator_groups(harness, rules_by_name):
    """Add the security groups that every pod gets. Return their ids by name."""
    harness.cloud.first_rules = [{"direction": EGRESS, "ethertype": f"IPv{n}"} for n in (4, 6)]
    groups = {name: add_group(harness, name) for name in rules_by_name}
    for name, rules in rules_by_name.items():
        for rule in rules:
            remote = groups.get(rule.get("remote_group_id"))
            add_rule(harness, groups[name], **rule | {"remote_group_id": remote})
    return groups


def add_ingress_class_and_backends(harness):
    put_ingress_class(harness, "k8s-neutron", INGRESS_CONTROLLER)
    for number, name in enumerate("abc", start=7):
        add_service(harness, name, [f"10.0.0.{number}"], addresses=["None"])


def add_offered_groups(harness):
    """Add the groups that annotation_settings() names, but "missing". Return their ids by name."""
    return add_groups_to_offer(harness) | {"private": add_group(harness, "private")}


def annotation_settings():
    groups = [("*", "label"), ("default", "open"), ("other", "private"), ("*", "missing")]
    addresses = AddressOffers([("default", ip_network("10.0.0.0/16"))])
    return PodAnnotationSettings(groups, ["default"], ["public"], KEEP_SECONDS, addresses)
