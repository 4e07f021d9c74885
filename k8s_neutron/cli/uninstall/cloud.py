"""Removes what has the cluster's mark. What someone else still uses stays, with what it needs."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from k8s_neutron.cli import load_balancer_steps
from k8s_neutron.cli.bootstrap.services import SERVICES
from k8s_neutron.cli.cloud_view import (
    FLOATING_IP,
    NETWORK,
    PORT,
    QOS,
    ROUTER,
    SUBNET,
    SUBNET_POOL,
    CloudView,
    Resource,
)
from k8s_neutron.cli.load_balancer_steps import Sleep
from k8s_neutron.cli.plan import DELETE, LEAVE, PlanStep
from k8s_neutron.cli.report import counted, some
from k8s_neutron.cloud.neutron import floating_ip_tags, networks, ports, routers
from k8s_neutron.cloud.neutron.namespace_networks import NEUTRONS_OWN
from k8s_neutron.cloud.neutron.policy_groups import ADDRESS_GROUP, GROUP
from k8s_neutron.cloud.neutron.port_binder import SUBPORT_OWNER
from k8s_neutron.cloud.neutron.routers import RouterPort
from k8s_neutron.cloud.octavia.model import ACTIVE
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.topology import ROUTER_OPTION
from k8s_neutron.controller.cloud_resource import LOAD_BALANCER, SECRET
from k8s_neutron.runtime.outcome import BadSetting, Problem

_PORTS = ports.POD, ports.EXTRA, ports.WARM, ports.KEPT, ports.NODE
_OF_AN_AMPHORA = "octavia-lb-vrrp-"


def plan(cloud: CloudView, settings: ControllerSettings, sleep: Sleep) -> list[PlanStep]:
    return list(_Removal(cloud, settings, sleep).steps())


def require_dead(cloud: CloudView) -> None:
    """For a cluster that is known only by its id, which may be that of a living neighbour."""
    live = (each for each in cloud.marked(PORT, *_PORTS) if each.status == ACTIVE)
    if names := [each.title for each in live]:
        flaw = f"That cluster seems to live: {some(names, 3)} of its ports are ACTIVE."
        fix = "Leave out --cluster-id, or first run k8s-neutron uninstall --node on its nodes."
        raise Problem("ClusterLives", f"{flaw} {fix}")


class _Removal:
    def __init__(self, cloud: CloudView, settings: ControllerSettings, sleep: Sleep) -> None:
        self._cloud = cloud
        self._settings = settings
        self._sleep = sleep
        self._going: set[str] = set()  # Ids, with those of what goes along.

    def steps(self) -> Iterator[PlanStep]:
        cloud = self._cloud
        for each in cloud.marked(FLOATING_IP):
            # One that waits for a lost Service goes, since nothing would delete it later.
            expiry = floating_ip_tags.read_expiry(frozenset(each.raw.get("tags") or ()))
            if each.purpose == ports.KEPT and expiry is None:
                yield PlanStep.on(LEAVE, each, "It was to outlive its Service")
            else:
                yield self._unless_used(each, ())
        yield from map(self._balancer, cloud.marked(LOAD_BALANCER))
        for each in cloud.marked(SECRET):
            yield PlanStep.on(DELETE, each, run=partial(cloud.certificates.delete, each.id))
        yield from self._ports()
        holders = [*cloud.all(PORT), *cloud.all(NETWORK), *cloud.all(FLOATING_IP)]
        yield from self._networks()
        for each in cloud.marked(QOS):
            yield self._unless_used(each, _with(holders, "qos_policy_id", each.id))
        yield from self._groups()
        for each in cloud.marked(ROUTER):
            interfaces = {e.id for e in self._interfaces(cloud.search(PORT, device_id=each.id))}
            users = filter(None, (cloud.get(PORT, one) for one in sorted(interfaces)))
            yield self._unless_used(each, users)
        for each in cloud.marked(SUBNET_POOL):
            yield self._unless_used(each, _with(cloud.all(SUBNET), "subnetpool_id", each.id))

    def _unless_used(self, found: Resource, users: Iterable[Resource]) -> PlanStep:
        if staying := self._staying(users):
            return PlanStep.on(LEAVE, found, f"In use by {staying}")
        self._going.add(found.id)
        delete = partial(self._cloud.neutron.delete_if_exists, found.kind, found.id)
        return PlanStep.on(DELETE, found, run=delete)

    def _staying(self, users: Iterable[Resource]) -> str:
        return some([f"{e.kind} {e.title}" for e in users if e.id not in self._going], 3)

    def _balancer(self, found: Resource) -> PlanStep:
        self._going |= {e.id for e in self._cloud.all(PORT) if e.name.endswith(found.id)}
        self._going.add(found.raw["vip_port_id"])
        delete = partial(load_balancer_steps.delete, self._cloud, found.id, self._sleep)
        return PlanStep.on(DELETE, found, run=delete)

    def _ports(self) -> Iterator[PlanStep]:
        cloud = self._cloud
        marked = cloud.marked(PORT, *_PORTS)
        doomed = [e for e in marked if ports.owner_of(cloud.owned, e.raw, str(e.purpose))]
        if any(each.raw["device_owner"] == SUBPORT_OWNER for each in doomed):
            cloud.trunks.resync()
        known = {each.id for each in cloud.all(LOAD_BALANCER)}
        for home in cloud.marked(NETWORK, SERVICES):
            network = networks.read_network(cloud.neutron, home.id)
            leaked = load_balancer_steps.vip_ports(cloud).find_leaked(network, known, ())
            doomed += filter(None, (cloud.get(PORT, each["id"]) for each in leaked))
        for port in doomed:
            self._going.add(port.id)
            yield PlanStep.on(DELETE, port, run=partial(cloud.binder.delete_if_exists, port.id))
        for port in (each for each in marked if each.id not in self._going):
            yield PlanStep.on(LEAVE, port, f"{port.raw['device_owner']} has taken it over")

    def _networks(self) -> Iterator[PlanStep]:
        """One that stays keeps its router interface, since a VM there may need it."""
        cloud, own = self._cloud, self._cloud.marked(NETWORK)
        ids = [each.id for each in own]
        on_them, subnets = cloud.on_networks(PORT, ids), cloud.on_networks(SUBNET, ids)
        everywhere = list(dict.fromkeys([*on_them, *cloud.all(PORT)]))
        interfaces = self._removable(self._interfaces(everywhere), set(ids))
        along = {each.id for each in interfaces} | {each.id for each in subnets if each.mark}
        along |= {each.id for each in on_them if _goes_by_itself(each)}
        steps = []
        for network in own:
            parts = _with([*on_them, *subnets], "network_id", network.id)
            steps.append(self._unless_used(network, (e for e in parts if e.id not in along)))
            self._going |= {each.id for each in parts if network.id in self._going}
        for each in interfaces:
            if each.network_id in self._going or each.network_id not in ids:
                yield self._interface(each)
        for step in steps:
            count = len(_with(subnets, "network_id", step.id))
            yield step if step.note else replace(step, note=f"With {counted(count, 'subnet')}")

    def _interface(self, found: RouterPort) -> PlanStep:
        named = "router_interface", found.id, ", ".join(address for _, address in found.addresses)
        if found.network_id not in self._going and self._is_gateway(found):
            near = self._cloud.on_networks(PORT, [found.network_id])
            if vms := self._staying(e for e in near if _is_vm_on(e, found.network_id)):
                return PlanStep(LEAVE, *named, f"It is the gateway of {vms}")
        self._going.add(found.id)
        return PlanStep(DELETE, *named, run=partial(routers.disconnect, self._cloud.owned, found))

    def _is_gateway(self, found: RouterPort) -> bool:
        subnets = ((self._cloud.get(SUBNET, key), address) for key, address in found.addresses)
        return any(subnet and subnet.raw["gateway_ip"] == address for subnet, address in subnets)

    def _interfaces(self, among: Iterable[Resource]) -> list[RouterPort]:
        return routers.router_ports(self._cloud.owned, (each.raw for each in among))

    def _removable(self, interfaces: list[RouterPort], own: set[str]) -> list[RouterPort]:
        """Neutron makes some for us without a mark: on our networks, and on offers of others."""
        neutron, layout = self._cloud.neutron, self._settings.topology
        ours = {each.id for each in self._cloud.marked(ROUTER)}
        named = neutron.named(ROUTER, layout.router, ROUTER_OPTION) if layout.router else None
        configured, offered = ours | {named["id"]} if named else ours, set()
        for name in (*layout.offered, *self._settings.pods.subnets):
            with contextlib.suppress(BadSetting):
                subnets = networks.select(neutron, [name]).subnets
                offered |= {each.id for each in subnets if each.project_id != neutron.project_id}
        return [
            each
            for each in interfaces
            if each.is_ours
            or (each.network_id in own and each.router_id in configured)
            or (each.router_id in ours and dict(each.addresses).keys() <= offered)
        ]

    def _groups(self) -> Iterator[PlanStep]:
        """Deleting a group would also delete others' rules that name it."""
        cloud = self._cloud
        members: dict[str, list[Resource]] = {}
        for port in (each for each in cloud.all(PORT) if each.id not in self._going):
            for group_id in port.group_ids:
                members.setdefault(group_id, []).append(port)
        for kind, field in ((GROUP, "remote_group_id"), (ADDRESS_GROUP, "remote_address_group_id")):
            namers: dict[str, dict[Resource, None]] = {}
            for group in (
                each for each in cloud.all(GROUP) if kind == ADDRESS_GROUP or not each.mark
            ):
                for rule in group.raw["security_group_rules"]:
                    namers.setdefault(rule.get(field), {})[group] = None
            for each in cloud.marked(kind):
                yield self._unless_used(each, (*members.get(each.id, ()), *namers.get(each.id, ())))


def _with(resources: Iterable[Resource], field: str, value: str) -> list[Resource]:
    return [each for each in resources if each.raw.get(field) == value]


def _goes_by_itself(port: Resource) -> bool:
    """An amphora goes with its load balancer, whose own port decides."""
    return port.raw["device_owner"] in NEUTRONS_OWN or port.name.startswith(_OF_AN_AMPHORA)


def _is_vm_on(port: Resource, network_id: str) -> bool:
    return port.is_of_instance and port.raw["network_id"] == network_id
