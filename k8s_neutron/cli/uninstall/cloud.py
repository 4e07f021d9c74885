"""Plans the removal of the resources that have the cluster's mark.

A resource that someone else still uses stays, and so does everything that it needs.
"""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from k8s_neutron.cli import load_balancer_steps
from k8s_neutron.cli.bootstrap.services import SERVICES
from k8s_neutron.cli.cloud_view import (
    DROP_LOG,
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
from k8s_neutron.cloud.mark import PEER_GROUP
from k8s_neutron.cloud.neutron import floating_ip_tags, networks, peer_groups, ports, routers
from k8s_neutron.cloud.neutron.namespace_network_model import NEUTRONS_OWN
from k8s_neutron.cloud.neutron.policy_groups import ADDRESS_GROUP, GROUP
from k8s_neutron.cloud.neutron.port_binder import SUBPORT_OWNER
from k8s_neutron.cloud.neutron.routers import RouterPort
from k8s_neutron.cloud.octavia.model import ACTIVE
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.topology import ROUTER_OPTION
from k8s_neutron.controller.cloud_resource import LOAD_BALANCER, SECRET
from k8s_neutron.runtime.outcome import BadSetting, Problem

_PORT_PURPOSES = ports.POD, ports.EXTRA, ports.WARM, ports.KEPT, ports.NODE
_AMPHORA_PORT_PREFIX = "octavia-lb-vrrp-"


def plan(cloud: CloudView, settings: ControllerSettings, sleep: Sleep) -> list[PlanStep]:
    return list(_RemovalPlanner(cloud, settings, sleep).steps())


def require_dead(cloud: CloudView) -> None:
    """Raise a Problem if the cluster has ACTIVE ports: the id may be that of a live neighbour."""
    names = [port.title for port in cloud.marked(PORT, *_PORT_PURPOSES) if port.status == ACTIVE]
    if names:
        message = f"That cluster seems to live: {some(names, 3)} of its ports are ACTIVE."
        fix = "Leave out --cluster-id, or first run k8s-neutron uninstall --node on its nodes."
        raise Problem("ClusterLives", f"{message} {fix}")


class _RemovalPlanner:
    """Plans each kind after the kinds that can use it, and so knows which of its users stay."""

    def __init__(self, cloud: CloudView, settings: ControllerSettings, sleep: Sleep) -> None:
        self._cloud = cloud
        self._settings = settings
        self._sleep = sleep
        # The steps so far delete these resources, directly or along with another resource.
        self._deleted_ids: set[str] = set()

    def steps(self) -> Iterator[PlanStep]:
        cloud = self._cloud
        yield from map(self._floating_ip, cloud.marked(FLOATING_IP))
        yield from map(self._load_balancer, cloud.marked(LOAD_BALANCER))
        for secret in cloud.marked(SECRET):
            delete = partial(cloud.certificates.delete, secret.owner, secret.id)
            yield PlanStep.on(DELETE, secret, run=delete)
        yield from self._ports()
        qos_users = [*cloud.all(PORT), *cloud.all(NETWORK), *cloud.all(FLOATING_IP)]
        yield from self._networks()
        for policy in cloud.marked(QOS):
            yield self._delete_unless_used(policy, _having(qos_users, "qos_policy_id", policy.id))
        yield from self._groups()
        for log in cloud.marked(
            DROP_LOG
        ):  # The safe way is that Neutron deletes it with its group.
            yield self._delete_unless_used(log, cloud.get_many(GROUP, [log.raw["resource_id"]]))
        for router in cloud.marked(ROUTER):
            interfaces = self._router_interfaces(cloud.search(PORT, device_id=router.id))
            port_ids = sorted({interface.id for interface in interfaces})
            yield self._delete_unless_used(router, cloud.get_many(PORT, port_ids))
        for pool in cloud.marked(SUBNET_POOL):
            subnets = _having(cloud.all(SUBNET), "subnetpool_id", pool.id)
            yield self._delete_unless_used(pool, subnets)
        for tenant in cloud.owned.tenants:
            if tenant.failure:
                note = f"Some of its resources may stay, and cannot be listed. {tenant.failure}"
                yield PlanStep(LEAVE, "project", tenant.id, tenant.name, note)

    def _delete_unless_used(self, resource: Resource, users: Iterable[Resource]) -> PlanStep:
        if staying := self._describe_staying(users):
            return PlanStep.on(LEAVE, resource, f"In use by {staying}")
        self._deleted_ids.add(resource.id)
        neutron = self._cloud.owned.neutron_in(resource.project)
        delete = partial(neutron.delete_if_exists, resource.kind, resource.id)
        return PlanStep.on(DELETE, resource, run=delete)

    def _describe_staying(self, users: Iterable[Resource]) -> str:
        """Name those of the users that no step deletes. Return "" if there are none."""
        staying = (user for user in users if user.id not in self._deleted_ids)
        return some([f"{user.kind} {user.title}" for user in staying], 3)

    def _floating_ip(self, floating_ip: Resource) -> PlanStep:
        # A floating IP with an expiry is deleted now, since nothing would delete it later.
        expiry = floating_ip_tags.read_expiry(floating_ip.tags)
        if floating_ip.purpose == ports.KEPT and expiry is None:
            return PlanStep.on(LEAVE, floating_ip, "The address was kept to outlive its Service")
        return self._delete_unless_used(floating_ip, ())

    def _load_balancer(self, load_balancer: Resource) -> PlanStep:
        for port in self._cloud.all(PORT):
            if port.name.endswith(load_balancer.id):
                self._deleted_ids.add(port.id)
        self._deleted_ids.add(load_balancer.raw["vip_port_id"])
        delete = partial(
            load_balancer_steps.delete,
            self._cloud,
            load_balancer.id,
            self._sleep,
            load_balancer.project,
        )
        return PlanStep.on(DELETE, load_balancer, run=delete)

    def _ports(self) -> Iterator[PlanStep]:
        cloud = self._cloud
        marked = cloud.marked(PORT, *_PORT_PURPOSES)
        own = [port for port in marked if ports.owner_of(cloud.owned, port.raw, str(port.purpose))]
        if any(port.raw["device_owner"] == SUBPORT_OWNER for port in own):
            cloud.trunks.resync()
        for port in (*own, *self._leaked_vip_ports()):
            self._deleted_ids.add(port.id)
            yield PlanStep.on(DELETE, port, run=partial(cloud.binder.delete_if_exists, port.id))
        for port in marked:
            if port.id not in self._deleted_ids:
                yield PlanStep.on(LEAVE, port, f"{port.raw['device_owner']} has taken it over")

    def _leaked_vip_ports(self) -> list[Resource]:
        cloud = self._cloud
        existing_ids = {load_balancer.id for load_balancer in cloud.all(LOAD_BALANCER)}
        leaked = []
        for marked in cloud.marked(NETWORK, SERVICES):
            network = networks.read_network(cloud.neutron, marked.id)
            raws = load_balancer_steps.vip_ports(cloud).find_leaked(network, existing_ids, ())
            leaked += cloud.get_many(PORT, (raw["id"] for raw in raws))
        return leaked

    def _networks(self) -> Iterator[PlanStep]:
        """Yield the steps for router interfaces, and then those for networks.

        A network that stays keeps its router interface, since a VM there may need it.
        """
        cloud, own_networks = self._cloud, self._cloud.marked(NETWORK)
        own_ids = {network.id for network in own_networks}
        ports_on_them = cloud.on_networks(PORT, own_ids)
        subnets = cloud.on_networks(SUBNET, own_ids)
        all_ports = list(dict.fromkeys([*ports_on_them, *cloud.all(PORT)]))
        interfaces = self._removable(self._router_interfaces(all_ports), own_ids)

        # These ports and subnets do not keep their network from being deleted.
        harmless_ids = {interface.id for interface in interfaces}
        harmless_ids |= {subnet.id for subnet in subnets if subnet.mark}
        harmless_ids |= {port.id for port in ports_on_them if _goes_by_itself(port)}
        network_steps = []
        for network in own_networks:
            parts = _having([*ports_on_them, *subnets], "network_id", network.id)
            users = [part for part in parts if part.id not in harmless_ids]
            network_steps.append(self._delete_unless_used(network, users))
            if network.id in self._deleted_ids:
                self._deleted_ids |= {part.id for part in parts}

        for interface in interfaces:
            stays = (
                interface.network_id in own_ids and interface.network_id not in self._deleted_ids
            )
            if interface.is_egress or not stays:
                yield self._interface(interface)
        for step in network_steps:
            count = len(_having(subnets, "network_id", step.id))
            yield step if step.note else replace(step, note=f"With {counted(count, 'subnet')}")

    def _interface(self, interface: RouterPort) -> PlanStep:
        kind, name = "router_interface", ", ".join(address for _, address in interface.addresses)
        network_id = interface.network_id
        if network_id not in self._deleted_ids and self._is_gateway(interface):
            neighbours = self._cloud.on_networks(PORT, [network_id])
            vms = self._describe_staying(port for port in neighbours if _is_vm_on(port, network_id))
            if vms:
                note = f"The interface is the gateway of {vms}"
                return PlanStep(LEAVE, kind, interface.id, name, note)
        self._deleted_ids.add(interface.id)
        disconnect = partial(routers.disconnect, self._cloud.owned, interface)
        return PlanStep(DELETE, kind, interface.id, name, run=disconnect)

    def _is_gateway(self, interface: RouterPort) -> bool:
        for subnet_id, address in interface.addresses:
            subnet = self._cloud.get(SUBNET, subnet_id)
            if subnet and subnet.raw["gateway_ip"] == address:
                return True
        return False

    def _router_interfaces(self, among: Iterable[Resource]) -> list[RouterPort]:
        return routers.router_ports(self._cloud.owned, (port.raw for port in among))

    def _removable(
        self, interfaces: list[RouterPort], own_network_ids: set[str]
    ) -> list[RouterPort]:
        """Return those of the router interfaces that are the cluster's.

        Neutron creates some of them without a mark: on the cluster's networks, and on the offered
        subnets of other projects.
        """
        neutron, router_name = self._cloud.neutron, self._settings.topology.router
        own_router_ids = {router.id for router in self._cloud.marked(ROUTER)}
        router_ids = set(own_router_ids)
        if router_name and (configured := neutron.named(ROUTER, router_name, ROUTER_OPTION)):
            router_ids.add(configured["id"])
        foreign_subnet_ids = self._offered_subnets_of_other_projects()

        def is_removable(interface: RouterPort) -> bool:
            if interface.is_ours or interface.is_egress:
                return True
            if interface.network_id in own_network_ids and interface.router_id in router_ids:
                return True
            subnet_ids = {subnet_id for subnet_id, _ in interface.addresses}
            return interface.router_id in own_router_ids and subnet_ids <= foreign_subnet_ids

        return [interface for interface in interfaces if is_removable(interface)]

    def _offered_subnets_of_other_projects(self) -> set[str]:
        neutron, ids = self._cloud.neutron, set()
        for name in (*self._settings.topology.offered, *self._settings.pods.subnets):
            with contextlib.suppress(BadSetting):
                subnets = networks.select(neutron, [name]).subnets
                ids |= {subnet.id for subnet in subnets if subnet.project_id != neutron.project_id}
        return ids

    def _groups(self) -> Iterator[PlanStep]:
        """Yield the steps for security groups, and then those for address groups.

        A group stays if someone else's rule names it, since Neutron would delete that rule too.
        """
        cloud = self._cloud
        members: dict[str, list[Resource]] = {}
        for port in cloud.all(PORT):
            if port.id not in self._deleted_ids:
                for group_id in port.group_ids:
                    members.setdefault(group_id, []).append(port)

        unmarked = [group for group in cloud.all(GROUP) if not group.mark]
        referrers = _by_remote(unmarked, "remote_group_id")
        for group in cloud.marked(GROUP):
            users = *members.get(group.id, ()), *referrers.get(group.id, ())
            neutron = cloud.owned.neutron_in(group.project)
            if group.purpose == PEER_GROUP and peer_groups.is_shared(neutron, group.id):
                yield PlanStep.on(LEAVE, group, "It is shared, so another project may name it")
            else:
                yield self._delete_unless_used(group, users)

        referrers = _by_remote(cloud.all(GROUP), "remote_address_group_id")
        for address_group in cloud.marked(ADDRESS_GROUP):
            yield self._delete_unless_used(address_group, referrers.get(address_group.id, ()))


def _having(resources: Iterable[Resource], field: str, value: str) -> list[Resource]:
    return [resource for resource in resources if resource.raw.get(field) == value]


def _by_remote(groups: Iterable[Resource], field: str) -> dict[str, list[Resource]]:
    """Return the security groups by each id that one of their rules has in this field."""
    by_remote: dict[str, list[Resource]] = {}
    for group in groups:
        for remote_id in {rule.get(field) for rule in group.raw["security_group_rules"]}:
            by_remote.setdefault(remote_id, []).append(group)
    return by_remote


def _goes_by_itself(port: Resource) -> bool:
    """Return True for Neutron's own ports, and for an amphora's.

    An amphora goes with its load balancer, whose VIP port decides whether the network stays.
    """
    return port.raw["device_owner"] in NEUTRONS_OWN or port.name.startswith(_AMPHORA_PORT_PREFIX)


def _is_vm_on(port: Resource, network_id: str) -> bool:
    return port.is_of_instance and port.network_id == network_id
