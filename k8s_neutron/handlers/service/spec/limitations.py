"""Finds what a Service asks for in vain, and words that for its Events. No I/O."""

from collections import Counter
from collections.abc import Iterator, Sequence

from k8s_neutron.cloud.neutron.service_network import LAYOUT_FIX
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.cloud.octavia.model import LoadBalancerSpec
from k8s_neutron.cloud.octavia.providers import Provider
from k8s_neutron.config.services import COMMIT_ALL_OPTION, SUBNET_OPTION
from k8s_neutron.handlers.service.spec.annotations import Annotations
from k8s_neutron.handlers.service.spec.load_balancer import gateway_conflict
from k8s_neutron.kube.endpoint_choice import MOST_MEMBERS, MOST_MEMBERS_IN_ALL
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.service import DEFAULT_AFFINITY_SECONDS, MOST_PORTS, Service
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

MOST_OPENED_TARGETS = 512  # Each is a rule in the security group of an exposed Service.


def find_limitations(
    service: Service,
    slices: Sequence[EndpointSlice],
    annotations: Annotations,
    spec: LoadBalancerSpec,
    topology: Topology,
) -> list[Problem]:
    """Return the warnings for a Service that gets this load balancer all the same."""
    problems = []
    losses = [
        *_unsupported_fields(service, spec.provider),
        *_unserved_addresses(service, spec),
        *_endpoints_beyond_gateway(service, slices, topology),
    ]
    sentences = [*_exceeded_limits(service, spec), *annotations.ignored]
    if losses:
        sentences += ["This affects VMs and outside clients, and not pods:", *losses]
    if sentences:
        problems.append(Problem(Reason.FIELD_NOT_HONOURED, " ".join(sentences)))
    if conflict := _subnet_conflict(service, topology):
        problems.append(Problem(Reason.SERVICE_SUBNET_CONFLICT, conflict))
    return problems


def limitation_without_load_balancer(service: Service) -> Problem | None:
    """Return the warning for a Service that only pods and nodes serve."""
    sentences = list(_too_many_ports(service))
    if service.is_local_outside:
        sentences.append(_hidden_client("the node"))
    if not (sentences and service.is_proxied):
        return None
    return Problem(Reason.FIELD_NOT_HONOURED, " ".join(sentences))


def _hidden_client(proxy: str) -> str:
    return f"externalTrafficPolicy: backends see the address of {proxy}, and not the client's."


def _too_many_ports(service: Service) -> Iterator[str]:
    if len(service.ports) > MOST_PORTS:
        yield f"ports: only the first {MOST_PORTS} are served."


def _unsupported_fields(service: Service, provider: Provider) -> Iterator[str]:
    if service.affinity_seconds is not None:
        protocols = {port.protocol for port in service.ports}
        if lacking := sorted(protocols - set(provider.affinity_protocols)):
            yield f"sessionAffinity: {provider.name} has none for {', '.join(lacking)}."
        elif "TCP" in protocols and service.affinity_seconds != DEFAULT_AFFINITY_SECONDS:
            yield "sessionAffinityConfig: TCP clients stay with their pod without a time limit."
    if service.is_local_outside and (provider.is_proxy or service.type == "NodePort"):
        proxy = "the node" if service.type == "NodePort" else f"the provider {provider.name}"
        yield _hidden_client(proxy)
    if service.external_ips:
        yield "externalIPs: the cloud does not serve these addresses. Use the type LoadBalancer."


def _exceeded_limits(service: Service, spec: LoadBalancerSpec) -> Iterator[str]:
    yield from _too_many_ports(service)
    if _has_full_pool(spec):
        yield f"endpoints: each port uses no more than {MOST_MEMBERS} of an IP family."
    if spec.omits_members:
        limit = f"all ports together use no more than {MOST_MEMBERS_IN_ALL} of an IP family"
        yield f"endpoints: {limit}, so each port has an equal share. Split the Service."
    if service.type == "LoadBalancer" and not spec.provider.is_proxy:
        targets = {
            (listener.protocol, member.port)
            for listener in spec.listeners
            for member in listener.members
        }
        if len(targets) > MOST_OPENED_TARGETS:
            yield f"targetPort: only {MOST_OPENED_TARGETS} numbers are opened to the outside."


def _has_full_pool(spec: LoadBalancerSpec) -> bool:
    for listener in spec.listeners:
        count_by_family = Counter(family_of(member.address) for member in listener.members)
        if MOST_MEMBERS in count_by_family.values():
            return True
    return False


def _unserved_addresses(service: Service, spec: LoadBalancerSpec) -> Iterator[str]:
    for address in set(service.addresses) - {vip.address for vip in spec.vips}:
        cause = f"{SUBNET_OPTION} has no subnet on which that address can be a VIP"
        yield f"clusterIPs: {address} is not served, since {cause}."


def _endpoints_beyond_gateway(
    service: Service, slices: Sequence[EndpointSlice], topology: Topology
) -> Iterator[str]:
    if service.is_api:
        return  # Its endpoints are there in most clusters, and its clients are pods.
    addresses = (endpoint.address for listed in slices for endpoint in listed.endpoints)
    if not all(map(topology.member_reach.includes, addresses)):
        yield (
            "endpoints: the load balancer leaves out those beyond the router's gateway, such as "
            f"a Node's address. The operator can change that with {COMMIT_ALL_OPTION}."
        )


def _subnet_conflict(service: Service, topology: Topology) -> str | None:
    """Return a message on the first fault in the layout of the cluster IPs' subnets."""
    for address in service.addresses:
        if conflict := gateway_conflict(address, topology.services):
            return conflict
        subnet = topology.services.subnet_of(address)
        if subnet and subnet.can_allocate(address):
            return (
                f"{SUBNET_OPTION}: {address} is in the allocation pool of {subnet.cidr}, so "
                f"Neutron may take the addresses of later Services. {LAYOUT_FIX}"
            )
        if subnet and not topology.is_routed(subnet):
            return (
                f"{SUBNET_OPTION}: {subnet.cidr} is not on the pods' router. Connect the subnet: "
                f"openstack router add subnet {topology.router_id} {subnet.id}"
            )
    return None
