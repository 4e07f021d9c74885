"""Computes the quotas that a cluster of a given size needs. No I/O.

The counts follow from what the handlers create. The shapes of a typical Service, Ingress and
NetworkPolicy are assumptions, which docs/limits.md states.
"""

import math
from dataclasses import dataclass

from k8s_neutron.config.controller import POLICY_QUOTA_PERCENT
from k8s_neutron.config.port_pool import QUIET_SHARE_OF_QUOTA, default_total
from k8s_neutron.config.topology import SPARE_NETWORKS

_LARGEST_QUOTA = 2_000_000_000  # Octavia takes no more, and Neutron little more.

_SYSTEM_NAMESPACES = 5  # Kubernetes has four, and k8s-neutron has one.
_SYSTEM_SERVICES = 2  # The API server and DNS.
_PODS_IN_A_SUBNET = 250
_SETS_OF_OPEN_PORTS, _OPEN_PORTS_IN_A_SET = 4, 8
_PORTS_OF_A_SERVICE = _PORTS_OF_A_POLICY = 2
_BACKENDS_OF_AN_INGRESS, _PATHS_OF_AN_INGRESS = 5, 10
_SHARED_POLICY_GROUPS = 5  # default-ingress, default-egress, isolated, and two of isolated-peers.
# Egress to a port of any address must leave out the Service range. The rest of the address space
# is one CIDR for each bit in the range's prefix, here of a /16 and a /112.
_RULES_TO_EVERYWHERE = {4: 16, 6: 112}


@dataclass(frozen=True)
class ClusterSize:
    """How much a cluster is to hold, and the choices that change what that costs."""

    nodes: int
    namespaces: int
    pods: int
    services: int
    exposed_services: int  # Those among the Services that have the type LoadBalancer.
    ingresses: int
    policies: int
    is_dual_stack: bool = False
    has_address_groups: bool = False
    egress_ips: int = 0  # The namespaces that have an outgoing address of their own.

    @property
    def families(self) -> tuple[int, ...]:
        return (4, 6) if self.is_dual_stack else (4,)


def with_room(needs: dict[str, int]) -> dict[str, int]:
    """Return quotas of which these needs take so little that no warning comes."""
    return {
        name: min(math.ceil(need / QUIET_SHARE_OF_QUOTA), _LARGEST_QUOTA)
        for name, need in needs.items()
    }


def neutron_needs(size: ClusterSize, provider: str | None) -> dict[str, int]:
    """Return the use of each quota. The provider is Octavia's for Services, if there is one."""
    families = len(size.families)
    # bootstrap creates a network for the nodes, and one for the Services.
    networks = size.namespaces + _SYSTEM_NAMESPACES + SPARE_NETWORKS + 2
    further_subnets = size.pods // _PODS_IN_A_SUBNET
    # Beside the router's interface, a network may get a port for metadata or for distributed SNAT.
    ports = 2 * networks + further_subnets + size.pods + default_total(size.nodes)
    ports += 2 * size.nodes  # A node that is a VM also has its trunk's parent port.
    if size.egress_ips:  # A router has a gateway port, and a port on each IPv4 subnet.
        ports += 2 * size.egress_ips + further_subnets
    if provider:
        with_amphorae = 3  # The VIP, and a port for each of two amphorae.
        ports += (size.services + _SYSTEM_SERVICES) * (1 if provider == "ovn" else with_amphorae)
        ports += size.ingresses * with_amphorae
    groups, rules = _security_group_needs(size, size.exposed_services if provider == "ovn" else 0)
    return {
        "network": networks,
        "subnet": families * networks + further_subnets,
        "subnetpool": families,
        "router": 1 + size.egress_ips,
        "port": ports,
        "floatingip": size.exposed_services + size.ingresses if provider else 0,
        "security_group": groups,
        "security_group_rule": rules,
    }


def octavia_needs(size: ClusterSize) -> dict[str, int]:
    services = size.services + _SYSTEM_SERVICES
    # With the provider ovn, each exposed Service also has a drain listener and its pool.
    listeners = services * _PORTS_OF_A_SERVICE + size.exposed_services
    backends = size.ingresses * _BACKENDS_OF_AN_INGRESS
    endpoints_of_a_service = max(1, math.ceil(size.pods / services))
    l7_policies = size.ingresses * 2 * _PATHS_OF_AN_INGRESS  # With TLS, there are two listeners.
    return {
        "load_balancer": services + size.ingresses,
        "listener": listeners + 2 * size.ingresses,
        "pool": listeners + backends,
        "member": (listeners + backends) * endpoints_of_a_service * len(size.families),
        "l7policy": l7_policies,
        "l7rule": 2 * l7_policies,  # One is for the host, and one for the path.
    }


def rules_of_a_policy(size: ClusterSize) -> int:
    """Count a policy that admits its namespace's pods, and lets one port out to everywhere."""
    families = len(size.families)
    if size.has_address_groups:
        return (_PORTS_OF_A_POLICY + 1) * families
    peers = math.ceil(size.pods / size.namespaces)
    to_everywhere = sum(_RULES_TO_EVERYWHERE[family] for family in size.families)
    return _PORTS_OF_A_POLICY * peers * families + to_everywhere


def _security_group_needs(size: ClusterSize, service_groups: int) -> tuple[int, int]:
    families = len(size.families)
    # Neutron gives each new group 2 rules. The pods' group admits pods, nodes and Services.
    default_rules, nodes_rules, pods_rules, new_group_rules = 4, 2, 2 + 3 * families, 2
    # A change of a node's open ports creates the new group before it deletes the old one.
    open_port_groups = min(size.nodes, _SETS_OF_OPEN_PORTS) + 1
    groups = 3 + open_port_groups
    rules = default_rules + nodes_rules + pods_rules + new_group_rules
    rules += open_port_groups * _OPEN_PORTS_IN_A_SET * families
    if size.policies:
        groups += _SHARED_POLICY_GROUPS + size.nodes  # Each node has a group for kubelet's probes.
        rules += pods_rules + size.nodes * families

    def with_tenants(fixed: int, of_tenants: int) -> int:
        """A namespace gets only a share of the quota, which matters if there are few."""
        for_the_share = math.ceil(of_tenants / size.namespaces * 100 / POLICY_QUOTA_PERCENT)
        return max(fixed + of_tenants, for_the_share)

    tenant_rules = size.policies * rules_of_a_policy(size) + service_groups * _PORTS_OF_A_SERVICE
    return with_tenants(groups, size.policies + service_groups), with_tenants(rules, tenant_rules)
