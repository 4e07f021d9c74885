"""Whether and where a Service of the type LoadBalancer is to be reached from outside."""

import enum
import re
from dataclasses import dataclass
from ipaddress import IPv4Address, ip_network

from k8s_neutron.cloud.neutron.floating_ip_model import FloatingIpSpec
from k8s_neutron.cloud.neutron.service_network import ServiceNetwork
from k8s_neutron.cloud.octavia.providers import Provider
from k8s_neutron.config.services import EXTERNAL_OPTION, EXTERNAL_SUBNET_OPTION
from k8s_neutron.handlers.service.spec.annotations import INTERNAL, PREFIX, Annotations
from k8s_neutron.kube.service import Service
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

OUR_CLASS = "k8s-neutron.io/octavia"

_MOST_RANGES = 100
_ID = re.compile(r"[0-9a-f-]{36}")


class ExposureMode(enum.Enum):
    NONE = enum.auto()  # It has another type or class.
    OTHERS = enum.auto()  # Another controller exposes it, or may be about to.
    INTERNAL = enum.auto()
    FLOATING = enum.auto()
    REFUSED = enum.auto()  # It gets the same address back, once the refusal ends.
    UNDECIDED = enum.auto()  # The configuration is wrong, and it stays as it is.


@dataclass(frozen=True)
class Exposure:
    way: ExposureMode
    sources: tuple[str, ...] = ()  # None of them: anyone.
    wish: FloatingIpSpec | None = None
    problem: Problem | None = None


class _RefusalError(Exception):
    pass


def plan_exposure(
    service: Service, annotations: Annotations, provider: Provider, network: ServiceNetwork
) -> Exposure:
    if service.type != "LoadBalancer" or service.load_balancer_class not in (None, OUR_CLASS):
        return Exposure(ExposureMode.NONE)
    sources: tuple[str, ...] = ()
    try:
        sources = _sources(service, annotations, provider)
        if annotations.obstacle:
            raise _RefusalError(annotations.obstacle)
        if annotations.is_internal:
            if service.load_balancer_ip not in ("", *service.addresses):
                fix = "Set clusterIP instead."
                raise _RefusalError(
                    f"loadBalancerIP: an internal Service has its cluster IP. {fix}"
                )
            return Exposure(ExposureMode.INTERNAL, sources)
        if flaw := network.error or network.external_error:
            return Exposure(
                ExposureMode.UNDECIDED, sources, problem=Problem(Reason.BAD_SETTING, flaw)
            )
        return Exposure(ExposureMode.FLOATING, sources, _wish(service, annotations, network))
    except _RefusalError as refusal:
        return Exposure(
            ExposureMode.REFUSED, sources, problem=Problem(Reason.NOT_EXPOSED, str(refusal))
        )


def owns_status(service: Service, annotations: Annotations, network: ServiceNetwork) -> bool:
    """With no external network, another controller may be meant to expose it."""
    if service.type != "LoadBalancer" or service.load_balancer_class:
        return service.load_balancer_class == OUR_CLASS
    return bool(network.external_id or network.external_error or annotations.is_internal)


def _sources(service: Service, annotations: Annotations, provider: Provider) -> tuple[str, ...]:
    field = "loadBalancerSourceRanges"
    texts = service.source_ranges or annotations.source_ranges
    if len(texts) > _MOST_RANGES:
        raise _RefusalError(f"{field} has over {_MOST_RANGES} ranges. Merge some.")
    try:
        ranges = {str(ip_network(each.strip(), strict=False)) for each in texts}
    except ValueError:
        raise _RefusalError(f"{field} has what is no range. Write like 192.0.2.0/24") from None
    if "0.0.0.0/0" in ranges:
        return ()
    if ranges and not provider.filters_sources:
        fix = "Remove the field, or have the operator use the provider amphora."
        raise _RefusalError(f"The provider {provider.name} cannot enforce {field}. {fix}")
    return tuple(sorted(ranges))


def _wish(service: Service, annotations: Annotations, network: ServiceNetwork) -> FloatingIpSpec:
    if network.external_id is None:
        fix = "The operator can name an external network there."
        raise _RefusalError(f"{EXTERNAL_OPTION} is not set. {fix}")
    if not any(family_of(each) == 4 and network.subnet_of(each) for each in service.addresses):
        fix = f"Add IPv4 to ipFamilies, or set the annotation {INTERNAL} to true."
        raise _RefusalError(f"Floating IPs are for IPv4 alone. {fix}")
    if annotations.floating_network not in (None, network.external_id):
        fix = f"Remove it, or write {network.external_id}"
        raise _RefusalError(f"{PREFIX}floating-network-id names no network on offer. {fix}")
    subnet = annotations.floating_subnet
    if subnet and (not _ID.fullmatch(subnet) or network.external_subnet_id not in (None, subnet)):
        fix = f"Remove it, or ask the operator about {EXTERNAL_SUBNET_OPTION}."
        raise _RefusalError(f"{PREFIX}floating-subnet-id names no subnet on offer. {fix}")
    try:
        address = str(IPv4Address(service.load_balancer_ip)) if service.load_balancer_ip else None
    except ValueError:
        raise _RefusalError("loadBalancerIP is no IPv4 address. Correct or remove it.") from None
    subnet = subnet or network.external_subnet_id
    return FloatingIpSpec(network.external_id, subnet, address)
