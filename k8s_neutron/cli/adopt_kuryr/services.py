"""Plans the adoption of the load balancers and floating IPs of Kuryr's Services."""

from collections.abc import Iterator
from functools import partial
from ipaddress import IPv4Address

from k8s_neutron.cli import load_balancer_steps
from k8s_neutron.cli.adopt_kuryr import marking
from k8s_neutron.cli.adopt_kuryr.records import full_name, text_at
from k8s_neutron.cli.cloud_view import CloudView, Resource
from k8s_neutron.cli.kinds import title_of
from k8s_neutron.cli.load_balancer_steps import Sleep
from k8s_neutron.cli.plan import ADOPT, DELETE, LEAVE, REFUSE, PlanStep
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.mark import SERVICE, Mark
from k8s_neutron.cloud.neutron.floating_ip_client import FloatingIpClient
from k8s_neutron.cloud.octavia.model import ERROR, LoadBalancer
from k8s_neutron.config.services import (
    EXTERNAL_OPTION,
    FLOATING_OPTION,
    PROVIDER_OPTION,
    SUBNET_OPTION,
    ServiceSettings,
)
from k8s_neutron.controller.cloud_resource import LOAD_BALANCER
from k8s_neutron.handlers.service.spec import annotations
from k8s_neutron.handlers.service.spec.exposure import Exposure, ExposureMode, choose_exposure
from k8s_neutron.handlers.service.spec.load_balancer import Defaults, load_balancer_spec
from k8s_neutron.kube.client import Json
from k8s_neutron.kube.service import Service
from k8s_neutron.runtime.outcome import Problem

_MADE_BY_KURYR = "kuryr_lb"  # Kuryr gives its floating IPs this description.


def plan(snapshot: Snapshot, records: list[Json], sleep: Sleep) -> Iterator[PlanStep]:
    cloud, recorded_ids = snapshot.cloud, set()
    services = {service.full_name: service for service in snapshot.cluster.services.values()}
    for record in records:
        load_balancer = cloud.get(LOAD_BALANCER, text_at(record, "status", "loadbalancer", "id"))
        if load_balancer and (load_balancer.mark or marking.is_unclaimed(cloud, load_balancer)):
            recorded_ids.add(load_balancer.id)
            service = services.get(full_name(record))
            yield from _plan_recorded(snapshot, record, service, load_balancer, sleep)

    service_at = {
        address: service for service in services.values() for address in service.addresses
    }
    for load_balancer in cloud.all(LOAD_BALANCER):
        if load_balancer.mark or load_balancer.id in recorded_ids or not load_balancer.addresses:
            continue
        if service := service_at.get(load_balancer.addresses[0]):
            note = f"The load balancer has no record, and goes on serving {title_of(service)}"
            yield PlanStep.on(LEAVE, load_balancer, note)


def _plan_recorded(
    snapshot: Snapshot, record: Json, service: Service | None, load_balancer: Resource, sleep: Sleep
) -> Iterator[PlanStep]:
    """Yield the steps for a recorded load balancer, which an earlier run may have marked."""
    is_adopted = load_balancer.mark is not None
    if load_balancer.name != full_name(record):
        message = f"This is not Kuryr's load balancer for service/{full_name(record)}."
        yield PlanStep.on(REFUSE, load_balancer, f"{message} Delete the Service, or the record.")
    elif not is_adopted and LoadBalancer.parse(load_balancer.raw).is_pending:
        message = f"Octavia lets nobody change a load balancer in {load_balancer.status}."
        fix = "Wait, or have the cloud's administrator set it to ERROR."
        yield PlanStep.on(REFUSE, load_balancer, f"{message} {fix}")
    elif service and service.is_proxied:
        yield from _plan_floating_ips(snapshot, service, load_balancer, record)
        if not is_adopted:
            yield _step_for_load_balancer(snapshot, service, load_balancer, sleep)
    elif service and not is_adopted:
        yield PlanStep.on(LEAVE, load_balancer, f"k8s-neutron does not serve {title_of(service)}")
    elif not is_adopted:
        yield from _plan_orphan(snapshot, load_balancer, record, sleep)


def _step_for_load_balancer(
    snapshot: Snapshot, service: Service, load_balancer: Resource, sleep: Sleep
) -> PlanStep:
    cloud = snapshot.cloud
    if cause := _why_replaced(snapshot, service, LoadBalancer.parse(load_balancer.raw)):
        return PlanStep.on(REFUSE, load_balancer, cause)
    if load_balancer.status == ERROR:  # Octavia lets nobody change such a load balancer.
        delete = partial(load_balancer_steps.delete, cloud, load_balancer.id, sleep)
        note = "The load balancer is in ERROR, and the controller makes another"
        return PlanStep.on(DELETE, load_balancer, note, delete)
    fields = {
        "description": str(Mark(cloud.owned.cluster, SERVICE, service.uid)),
        "tags": sorted(cloud.owned.tags | load_balancer.tags),
    }
    update = partial(load_balancer_steps.update, cloud, load_balancer.id, fields, sleep)
    return PlanStep.on(ADOPT, load_balancer, f"For {title_of(service)}", update)


def _why_replaced(snapshot: Snapshot, service: Service, load_balancer: LoadBalancer) -> str | None:
    """Say what to correct if the controller would replace the load balancer. Else return None."""
    if not snapshot.settings.services.subnets:
        return f"Set {SUBNET_OPTION} = {load_balancer.vips[0].subnet_id}"
    try:
        defaults = Defaults.read(snapshot.settings.services)
        requested = annotations.read(service.annotations, defaults.provider)
        spec = load_balancer_spec(service, (), requested, (), defaults, snapshot.topology)
    except Problem as problem:
        return str(problem)
    if load_balancer.provider != spec.provider.name:
        return f"Set {PROVIDER_OPTION} = {load_balancer.provider}"
    if not load_balancer.fits(spec):
        fix = f"Have {SUBNET_OPTION} name only the subnet that Kuryr has used."
        return f"The VIP is not what the controller would give {title_of(service)}. {fix}"
    return None


def _plan_floating_ips(
    snapshot: Snapshot, service: Service, load_balancer: Resource, record: Json
) -> Iterator[PlanStep]:
    settings, network = snapshot.settings.services, snapshot.topology.services
    title = title_of(service)
    for floating_ip in snapshot.floating_ips_of(load_balancer):
        address, is_kuryrs = floating_ip.addresses[0], _is_kuryrs(floating_ip, record)
        if floating_ip.mark or not (is_kuryrs or address in service.ingress):
            continue
        provider = Defaults.read(settings).provider
        requested = annotations.read(service.annotations, provider)
        cause = _why_lost(choose_exposure(service, requested, provider, network), address)
        external_id = floating_ip.raw["floating_network_id"]
        if external_id != network.external_id:
            yield PlanStep.on(REFUSE, floating_ip, f"Set {EXTERNAL_OPTION} = {external_id}")
        elif cause:
            yield PlanStep.on(REFUSE, floating_ip, f"{title} would lose this address: {cause}")
        elif is_kuryrs:
            remark = partial(_remark, snapshot.cloud, floating_ip.id, service.uid)
            yield PlanStep.on(ADOPT, floating_ip, f"For {title}", remark)
        elif _is_offered(settings, address, service.namespace):
            yield PlanStep.on(
                LEAVE, floating_ip, f"The address is yours, and stays lent to {title}"
            )
        else:
            fix = f"Add {service.namespace}:{address} to {FLOATING_OPTION}"
            yield PlanStep.on(REFUSE, floating_ip, f"The address is yours. {fix}")


def _remark(cloud: CloudView, floating_ip_id: str, service_uid: str) -> None:
    client = FloatingIpClient(cloud.owned)
    client.remark(client.get(floating_ip_id), SERVICE, service_uid)


def _is_offered(settings: ServiceSettings, address: str, namespace: str) -> bool:
    if namespaces := settings.namespaces_offered(address):
        return namespace in namespaces
    return any(IPv4Address(address) in cidr for cidr in settings.offered)


def _is_kuryrs(floating_ip: Resource, record: Json) -> bool:
    """Return True if Kuryr would delete the floating IP.

    A floating IP that the user has brought stays the user's, whoever first created it.
    """
    is_brought = text_at(record, "status", "service_pub_ip_info", "alloc_method") == "user"
    return floating_ip.raw.get("description") == _MADE_BY_KURYR and not is_brought


def _why_lost(exposure: Exposure, address: str) -> str | None:
    """Say why the controller would detach the address, by fields that Kuryr ignores."""
    if exposure.problem:
        return str(exposure.problem)
    if exposure.mode is not ExposureMode.FLOATING:
        return "Its type, class or annotations ask for none. Correct them, or detach the address."
    if exposure.floating_ip and exposure.floating_ip.address not in (None, address):
        return "Its loadBalancerIP is another. Correct that, or detach this address."
    return None


def _plan_orphan(
    snapshot: Snapshot, load_balancer: Resource, record: Json, sleep: Sleep
) -> Iterator[PlanStep]:
    """Yield the steps for a deleted Service that Kuryr had not cleaned up when it was stopped."""
    cloud = snapshot.cloud
    if snapshot.topology.services.subnet_of(load_balancer.addresses[0]) is None:
        note = f"The load balancer has no Service, and is not on {SUBNET_OPTION}"
        yield PlanStep.on(LEAVE, load_balancer, note)
        return
    for floating_ip in snapshot.floating_ips_of(load_balancer):
        if _is_kuryrs(floating_ip, record):
            release = partial(cloud.neutron.delete_if_exists, floating_ip.kind, floating_ip.id)
            yield PlanStep.on(DELETE, floating_ip, run=release)
    delete = partial(load_balancer_steps.delete, cloud, load_balancer.id, sleep)
    yield PlanStep.on(DELETE, load_balancer, "The load balancer's Service has gone", delete)
