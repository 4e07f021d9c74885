"""The load balancers and floating IPs of Kuryr's Services."""

from collections.abc import Iterator
from functools import partial
from ipaddress import IPv4Address

from k8s_neutron.cli import load_balancer_steps
from k8s_neutron.cli.adopt_kuryr import stamp
from k8s_neutron.cli.adopt_kuryr.records import full_name, text_at
from k8s_neutron.cli.cloud_view import Resource
from k8s_neutron.cli.kinds import title_of
from k8s_neutron.cli.load_balancer_steps import Sleep
from k8s_neutron.cli.plan import ADOPT, DELETE, LEAVE, REFUSE, PlanStep
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.mark import SERVICE, Mark
from k8s_neutron.cloud.octavia.model import ERROR, LoadBalancer
from k8s_neutron.config.services import (
    EXTERNAL_OPTION,
    FLOATING_OPTION,
    PROVIDER_OPTION,
    SUBNET_OPTION,
)
from k8s_neutron.controller.cloud_resource import LOAD_BALANCER
from k8s_neutron.handlers.service.spec import annotations
from k8s_neutron.handlers.service.spec.exposure import Exposure, ExposureMode, choose_exposure
from k8s_neutron.handlers.service.spec.load_balancer import Defaults, load_balancer_spec
from k8s_neutron.kube.client import Json
from k8s_neutron.kube.service import Service
from k8s_neutron.runtime.outcome import Problem

_MADE_BY_KURYR = "kuryr_lb"  # A floating IP's description.


def plan(snapshot: Snapshot, records: list[Json], sleep: Sleep) -> Iterator[PlanStep]:
    cloud, recorded = snapshot.cloud, set()
    services = {each.full_name: each for each in snapshot.cluster.services.values()}
    for record in records:
        found = cloud.get(LOAD_BALANCER, text_at(record, "status", "loadbalancer", "id"))
        if found is None or not (found.mark or stamp.is_unclaimed(cloud, found)):
            continue
        recorded.add(found.id)
        service = services.get(full_name(record))
        if found.name != full_name(record):
            flaw = f"It is not Kuryr's for service/{full_name(record)}."
            yield PlanStep.on(REFUSE, found, f"{flaw} Delete the Service, or the record.")
        elif not found.mark and LoadBalancer.parse(found.raw).is_pending:
            fix = "Wait, or have the cloud's administrator set it to ERROR."
            yield PlanStep.on(
                REFUSE, found, f"Octavia lets nobody change it in {found.status}. {fix}"
            )
        elif service and service.needs_load_balancer:
            yield from _floating_ips(snapshot, service, found, record)
            yield from () if found.mark else [_balancer(snapshot, service, found, sleep)]
        elif service and not found.mark:
            yield PlanStep.on(LEAVE, found, f"We do not serve {title_of(service)}")
        elif not found.mark:
            yield from _orphan(snapshot, found, record, sleep)
    holders = {address: each for each in services.values() for address in each.addresses}
    for other in (e for e in cloud.all(LOAD_BALANCER) if not e.mark and e.id not in recorded):
        for service in filter(None, map(holders.get, other.addresses[:1])):
            note = f"It has no record, and goes on serving {title_of(service)}"
            yield PlanStep.on(LEAVE, other, note)


def _balancer(snapshot: Snapshot, service: Service, found: Resource, sleep: Sleep) -> PlanStep:
    cloud = snapshot.cloud
    if flaw := _misfit(snapshot, service, LoadBalancer.parse(found.raw)):
        return PlanStep.on(REFUSE, found, flaw)
    if found.status == ERROR:  # Octavia lets nobody change it.
        delete = partial(load_balancer_steps.delete, cloud, found.id, sleep)
        return PlanStep.on(
            DELETE, found, "It is in ERROR, and the controller makes another", delete
        )
    fields = {
        "description": str(Mark(cloud.owned.cluster, SERVICE, service.uid)),
        "tags": sorted(cloud.owned.tags.union(found.raw.get("tags") or ())),
    }
    update = partial(load_balancer_steps.update, cloud, found.id, fields, sleep)
    return PlanStep.on(ADOPT, found, f"For {title_of(service)}", update)


def _misfit(snapshot: Snapshot, service: Service, load_balancer: LoadBalancer) -> str | None:
    """Why the controller would replace it."""
    if not snapshot.settings.services.subnets:
        return f"Set {SUBNET_OPTION} = {load_balancer.vips[0].subnet_id}"
    try:
        defaults = Defaults.read(snapshot.settings.services)
        given = annotations.read(service.annotations, defaults.provider)
        wanted = load_balancer_spec(service, (), given, (), defaults, snapshot.topology)
    except Problem as problem:
        return str(problem)
    if load_balancer.provider != wanted.provider.name:
        return f"Set {PROVIDER_OPTION} = {load_balancer.provider}"
    if not load_balancer.fits(wanted):
        fix = f"Have {SUBNET_OPTION} name only the subnet that Kuryr has used."
        return f"Its VIP is not what the controller would give {title_of(service)}. {fix}"
    return None


def _floating_ips(
    snapshot: Snapshot, service: Service, load_balancer: Resource, record: Json
) -> Iterator[PlanStep]:
    cloud, network = snapshot.cloud, snapshot.topology.services
    for found in snapshot.floating_ips_on(load_balancer.raw["vip_port_id"]):
        address, is_kuryrs = found.addresses[0], _is_kuryrs(found, record)
        if found.mark or not (is_kuryrs or address in service.ingress):
            continue
        provider = Defaults.read(snapshot.settings.services).provider
        given = annotations.read(service.annotations, provider)
        refusal = _loss(choose_exposure(service, given, provider, network), address)
        settings = snapshot.settings.services
        is_offered = any(IPv4Address(address) in each for each in settings.offered)
        if namespaces := settings.namespaces_offered(address):
            is_offered = service.namespace in namespaces
        if found.raw["floating_network_id"] != network.external_id:
            yield PlanStep.on(
                REFUSE, found, f"Set {EXTERNAL_OPTION} = {found.raw['floating_network_id']}"
            )
        elif refusal:
            yield PlanStep.on(REFUSE, found, f"{title_of(service)} would lose it: {refusal}")
        elif is_kuryrs:
            # Without the port, some releases of Neutron take an update for a detachment.
            attached = {"port_id": found.raw["port_id"]}
            yield stamp.step(cloud, found, SERVICE, service.uid, title_of(service), **attached)
        elif is_offered:
            yield PlanStep.on(LEAVE, found, f"It is yours, and stays lent to {title_of(service)}")
        else:
            yield PlanStep.on(
                REFUSE,
                found,
                f"It is yours. Add {service.namespace}:{address} to {FLOATING_OPTION}",
            )


def _is_kuryrs(floating: Resource, record: Json) -> bool:
    """One that the user has brought is never ours to delete, whoever has first made it."""
    is_brought = text_at(record, "status", "service_pub_ip_info", "alloc_method") == "user"
    return floating.raw.get("description") == _MADE_BY_KURYR and not is_brought


def _loss(exposure: Exposure, address: str) -> str | None:
    """Kuryr ignores these fields, and the controller would follow them."""
    if exposure.problem:
        return str(exposure.problem)
    if exposure.mode is not ExposureMode.FLOATING:
        return "Its type, class or annotations ask for none. Correct them, or detach it."
    if exposure.floating_ip and exposure.floating_ip.address not in (None, address):
        return "Its loadBalancerIP is another. Correct that, or detach this one."
    return None


def _orphan(snapshot: Snapshot, found: Resource, record: Json, sleep: Sleep) -> Iterator[PlanStep]:
    """Kuryr was stopped before it had cleaned up after a Service."""
    cloud = snapshot.cloud
    if snapshot.topology.services.subnet_of(found.addresses[0]) is None:
        yield PlanStep.on(LEAVE, found, f"It has no Service, and is not on {SUBNET_OPTION}")
        return
    for each in snapshot.floating_ips_on(found.raw["vip_port_id"]):
        if _is_kuryrs(each, record):
            yield PlanStep.on(
                DELETE, each, run=partial(cloud.neutron.delete_if_exists, each.kind, each.id)
            )
    delete = partial(load_balancer_steps.delete, cloud, found.id, sleep)
    yield PlanStep.on(DELETE, found, "Its Service has gone", delete)
