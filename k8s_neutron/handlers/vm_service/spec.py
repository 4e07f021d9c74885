"""Decides which ports a Service of VMs may have, and makes its EndpointSlices of them. No I/O."""

from collections.abc import Container, Iterable, Sequence
from ipaddress import ip_address
from typing import NamedTuple

from k8s_neutron.cloud.neutron.offered_resources import OfferedGroup
from k8s_neutron.cloud.neutron.vm_ports import PortQuery, VmPort
from k8s_neutron.controller.annotation_values import Refusal
from k8s_neutron.controller.security_group_choice import find_offer
from k8s_neutron.kube.annotation_keys import BACKEND_GROUP_KEY, BACKEND_TAG_KEY
from k8s_neutron.kube.endpoints import Endpoint
from k8s_neutron.kube.service import MOST_PORTS, Service, ServicePort
from k8s_neutron.kube.vm_slices import VmSlice, slice_name
from k8s_neutron.runtime.addresses import family_of, unicast_addresses
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

_MOST_ENDPOINTS = 1000  # Kubernetes takes no more in a slice.
_LONGEST_TAG = 255


class KnownNetworks(NamedTuple):
    """Where a port's address is the one that pods reach by it.

    Anyone can give a port any address on a network of their own, such as that of a stranger's pod.
    """

    subnet_ids: Container[str]  # The cluster's subnets, and those on its project's routers.
    project_id: str  # The cluster's project, whose members are trusted.

    def addresses_of(self, port: VmPort) -> tuple[str, ...]:
        return unicast_addresses(
            address
            for subnet_id, address in port.addresses
            if port.project_id == self.project_id or subnet_id in self.subnet_ids
        )


class VmBackends(NamedTuple):
    """A Service's slices, with the Events for what they lack."""

    slices: list[VmSlice]
    warnings: list[Problem]


def queries_for(service: Service, offered: Sequence[OfferedGroup], project: str) -> list[PortQuery]:
    """Return the queries whose ports are the Service's backends, or raise a Refusal.

    Anyone can tag a port. So a tag only chooses among the members of offered groups, and among
    the ports of the namespace's tenant project.
    """
    tag = service.backend_tag
    if service.type == "ExternalName" or service.is_api:
        cause = "This Service cannot have VMs as backends."
        raise Refusal(Reason.ANNOTATION_INVALID, f"{cause} Annotate one of the type ClusterIP.")
    if "," in tag or len(tag) > _LONGEST_TAG or not tag.isprintable():
        fix = f"Write one tag of up to {_LONGEST_TAG} characters, without a comma."
        raise Refusal(
            Reason.ANNOTATION_INVALID, f"{BACKEND_TAG_KEY}: {tag[:60]!r} is not valid. {fix}"
        )
    if service.backend_group:
        group = find_offer(BACKEND_GROUP_KEY, service.backend_group, offered)
        return [PortQuery(group_ids=frozenset({group.id}), tag=tag)]
    queries = [PortQuery(tag=tag, project_id=project)] if project else []
    if group_ids := frozenset(group.id for group in offered if not group.project):
        queries.append(PortQuery(group_ids=group_ids, tag=tag))
    if not queries:
        raise Refusal(
            Reason.NOT_OFFERED,
            f"{BACKEND_TAG_KEY} chooses among the members of offered security groups, and this "
            "namespace has none. Have the operator add the VMs' group to a NetworkGrant.",
        )
    return queries


def backends(service: Service, ports: Iterable[VmPort], known: KnownNetworks) -> VmBackends:
    """Return a slice for each IP family that has endpoints. A port is one endpoint in each."""
    families = set(map(family_of, service.addresses)) or {4, 6}
    is_ready: dict[str, bool] = {}
    unknown = []
    for port in ports:
        if not (addresses := known.addresses_of(port)) and port.addresses:
            unknown.append(port.id)
        for address in {family_of(each): each for each in reversed(addresses)}.values():
            is_ready[address] = is_ready.get(address) or port.is_up

    targets, warnings = _targets(service)
    if unknown:
        warnings.append(_on_unknown_subnets(unknown))
    slices = []
    for family in sorted(families):
        addresses = tuple(sorted((a for a in is_ready if family_of(a) == family), key=ip_address))
        if len(addresses) > _MOST_ENDPOINTS:
            message = f"The Service has only the first {_MOST_ENDPOINTS} of its VMs. Split it."
            warnings.append(Problem(Reason.TOO_MANY_ENDPOINTS, message))
        if endpoints := tuple(
            Endpoint(each, is_ready[each]) for each in addresses[:_MOST_ENDPOINTS]
        ):
            slices.append(VmSlice(slice_name(service, family), targets, endpoints))
    return VmBackends(slices, warnings)


def _targets(service: Service) -> tuple[tuple[ServicePort, ...], list[Problem]]:
    targets = []
    warnings: list[Problem] = []
    for port in service.ports[:MOST_PORTS]:
        if isinstance(port.target, int):
            targets.append(ServicePort(port.name, port.protocol, port.target))
        elif not warnings:
            cause = f"Port {port.number} does not lead to the VMs, which have no names for ports."
            warnings.append(
                Problem(Reason.FIELD_NOT_HONOURED, f"{cause} Make targetPort a number.")
            )
    return tuple(targets), warnings


def _on_unknown_subnets(port_ids: Sequence[str]) -> Problem:
    others = f" and {len(port_ids) - 1} more" if port_ids[1:] else ""
    return Problem(
        Reason.SUBNET_NOT_ROUTED,
        f"The Service leaves out the port {min(port_ids)}{others}, on a subnet that the cluster "
        "does not route to. Have the operator grant that subnet, or add it to the router.",
    )
