"""The clouds that the lab can be. Other modules ask for a profile's fields, never for its name."""

from dataclasses import dataclass, replace

# The modules of tests/e2e that show pods, namespaces, Services and policies with packets.
_NETWORKING_TESTS = (
    "test_beside_a_vm",
    "test_cluster_services",
    "test_contract",
    "test_load_balancers",
    "test_namespaces",
    "test_packets",
    "test_pod_annotations",
    "test_pod_life",
    "test_policy_traffic",
    "test_service_exposure",
    "test_services",
    "test_services_for_vms",
)


@dataclass(frozen=True)
class Profile:
    """What one lab has that another may lack."""

    name: str
    summary: str
    # Names its virtual environment, and its pins in files/*-requirements.txt.
    openstack: str = "openstack-newest"
    has_tls: bool = True  # On every OpenStack API.
    has_neutron_server: bool = False  # Later releases have a WSGI application and separate workers.
    has_qos_policy: bool = False  # Our file for Neutron's policy.d, even while no test asks for it.
    has_need_to_frag: bool = True  # Neutron's routers tell senders the MTU, with no option set.
    has_broker: bool = False  # RabbitMQ.
    has_nova: bool = False  # With Placement, Glance and libvirt. It needs the broker.
    has_kubeadm: bool = False  # It makes the cluster, and Helm installs k8s-neutron.
    has_octavia: bool = True
    # With this, Neutron has ML2/OVS and its agents in place of OVN. They need the broker.
    agent_firewall: str | None = None
    has_distributed_routers: bool = False  # Of ML2/OVS.
    service_range: str = "10.96.0.0/16"  # For IPv4.
    tests: tuple[str, ...] = _NETWORKING_TESTS  # What a thorough run repeats on this profile.


DEFAULT = Profile("default", "OpenStack 2026.2 with TLS")
OLDEST = Profile(
    "oldest",
    "OpenStack 2024.2",
    openstack="openstack",
    has_tls=False,
    has_neutron_server=True,
    has_qos_policy=True,
    has_need_to_frag=False,
)
KUBEADM = Profile(
    "kubeadm",
    "OpenStack 2026.2, a cluster from kubeadm, and k8s-neutron from Helm",
    has_kubeadm=True,
    service_range="10.96.0.0/12",
    tests=(
        "test_cluster_services",
        "test_kubeadm",
        "test_namespaces",
        "test_node_access",
        "test_pod_life",
        "test_policy_traffic",
        "test_services",
    ),
)
NOVA = Profile(
    "nova",
    "OpenStack 2026.2, Nova and libvirt",
    has_broker=True,
    has_nova=True,
    tests=(
        "test_beside_a_vm",
        "test_cluster_services",
        "test_namespaces",
        "test_nova",
        "test_pod_life",
        "test_policy_traffic",
    ),
)
_AGENT_TESTS = ("test_cluster_services", "test_ovs_agent", "test_policy_tables")
OVS = Profile(
    "ovs",
    "OpenStack 2026.2 with ML2/OVS and no Octavia",
    has_broker=True,
    has_octavia=False,
    agent_firewall="openvswitch",
    tests=(*_AGENT_TESTS, "test_pod_life", "test_services", "test_without_octavia"),
)
OVS_HYBRID = replace(
    OVS,
    name="ovs-hybrid",
    summary="OpenStack 2026.2 with ML2/OVS, hybrid plug and no Octavia",
    agent_firewall="iptables_hybrid",
    tests=(*_AGENT_TESTS, "test_nodes", "test_warm"),
)
OVS_DVR = replace(
    OVS,
    name="ovs-dvr",
    summary="OpenStack 2026.2 with ML2/OVS, distributed routers and no Octavia",
    has_distributed_routers=True,
    tests=(*_AGENT_TESTS, "test_namespaces"),
)

BY_NAME = {
    profile.name: profile for profile in (DEFAULT, OLDEST, KUBEADM, NOVA, OVS, OVS_HYBRID, OVS_DVR)
}
