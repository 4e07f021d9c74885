"""Plans the Services' subnets, and chooses their Octavia provider."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from ipaddress import ip_network

from k8s_neutron.cli.bootstrap import checks
from k8s_neutron.cli.bootstrap.checks import ClusterFacts
from k8s_neutron.cli.bootstrap.plan import BootstrapPlan
from k8s_neutron.cli.bootstrap.ranges import ServiceSubnet
from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import service_network
from k8s_neutron.cloud.neutron.networks import Selection
from k8s_neutron.cloud.octavia import providers
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.config.topology import SERVICE_OPTION
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)

SERVICES = "services"  # This is a purpose in marks.

_EXPOSED = "[octavia_defaults] load_balancers_for = exposed"


@dataclass(frozen=True)
class ServicePlan:
    """The provider and the subnets that the Services' load balancers are to use."""

    provider: str
    existing: Selection | None = None  # The operator's subnets stay as they are.
    new: Sequence[ServiceSubnet] = ()


def make(
    owned: OwnedResources,
    plan: BootstrapPlan,
    facts: ClusterFacts,
    settings: ServiceSettings,
    list_providers: Callable[[], Sequence[str]],
) -> ServicePlan:
    named = service_network.resolve(owned.neutron, settings)
    if named.error:
        raise Problem(Reason.BAD_SETTING, named.error)
    for conflict in service_network.conflicts(named.subnets, facts.service_ranges):
        LOG.warning("%s", conflict)
    provider = _provider(settings, list_providers)
    if named.selection and not all(owned.mark_of(subnet.ownership) for subnet in named.subnets):
        return ServicePlan(provider, named.selection)
    return ServicePlan(provider, new=_new_subnets(owned, plan, facts))


def _provider(settings: ServiceSettings, list_providers: Callable[[], Sequence[str]]) -> str:
    if settings.provider or settings.subnets:
        # The provider in force stays, since a change would replace every load balancer.
        return settings.provider or "amphora"
    present = list_providers()
    provider = providers.preferred(present)
    if provider is None:
        message = f"Octavia has neither the provider ovn nor amphora, only: {', '.join(present)}."
        raise Problem(Reason.BAD_SETTING, message)
    if providers.named(provider).is_proxy and not settings.is_for_exposed_only:
        LOG.warning("With %s, every Service costs a VM. To avoid that, set %s.", provider, _EXPOSED)
    return provider


def _new_subnets(
    owned: OwnedResources, plan: BootstrapPlan, facts: ClusterFacts
) -> list[ServiceSubnet]:
    assert plan.nodes  # The nodes have each family that pods have.
    present = {subnet["ip_version"] for subnet in owned.fetch("subnet", SERVICES)}
    new = []
    for version in sorted({cidr.version for cidr in plan.nodes.ranges} - present):
        ranges = [cidr for cidr in map(ip_network, facts.service_ranges) if cidr.version == version]
        if not ranges:
            continue
        subnet = ServiceSubnet.around(ranges)
        if holder := checks.holder_of(owned, plan, facts, subnet.range):
            message = f"their subnet, {subnet.range}, overlaps {holder}."
            fix = "Name one as service_subnet: see docs/load-balancers.md"
            raise Problem(Reason.BAD_SETTING, f"{message} {fix}")
        new.append(subnet)
    if not new and not present:
        message = f"no Service range has the pods' family. Set {SERVICE_OPTION}."
        raise Problem(Reason.BAD_SETTING, message)
    return new
