"""Decides which router is to give a namespace its outgoing address, and what it lacks. No I/O."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from ipaddress import ip_network

from k8s_neutron.cloud.neutron.egress_routers import EgressRouter
from k8s_neutron.cloud.neutron.namespace_network_model import NamespaceNetwork
from k8s_neutron.cloud.neutron.networks import Subnet
from k8s_neutron.cloud.neutron.routers import RouterPort
from k8s_neutron.config.namespaces import AUTO, EGRESS_IPS_OPTION, is_egress_ip
from k8s_neutron.controller.annotation_values import Refusal
from k8s_neutron.kube.namespace import EGRESS_IP_ANNOTATION, ShownAddresses
from k8s_neutron.runtime.reasons import Reason

_MOST_LISTED = 5


@dataclass(frozen=True)
class EgressState:
    """What a namespace has in the cloud."""

    networks: Sequence[NamespaceNetwork]
    routers: Sequence[EgressRouter]  # Its own ones, and the project's that are no namespace's.

    @property
    def ports(self) -> list[RouterPort]:
        return [port for network in self.networks for port in network.egress_ports]

    @property
    def own_routers(self) -> list[EgressRouter]:
        return [router for router in self.routers if router.owner]

    @property
    def connected_routers(self) -> list[EgressRouter]:
        router_ids = {port.router_id for port in self.ports if port.is_attached}
        return [router for router in self.routers if router.id in router_ids]

    @property
    def shown(self) -> ShownAddresses:
        """The addresses for the Namespace's annotations."""
        cidrs = [ip_network(subnet.cidr) for network in self.networks for subnet in network.subnets]
        cidrs.sort(key=lambda cidr: (cidr.version, cidr))
        addresses = [str(router.address) for router in self.connected_routers if router.works]
        return ShownAddresses(",".join(sorted(addresses)), ",".join(map(str, cidrs)))

    def has(self, asked: str) -> bool:
        """Return True if the namespace has what it asks for already, and so needs no offer."""
        if asked == AUTO:
            return bool(self.own_routers)
        held = (*self.own_routers, *self.connected_routers)
        return any(router.address == asked for router in held)

    def router_for(self, asked: str) -> EgressRouter | None:
        """Return the router for this value. Among duplicates, the one in use wins."""
        if asked != AUTO:
            return next((router for router in self.routers if router.address == asked), None)
        in_use = (router for router in self.connected_routers if router.owner)
        return next(in_use, None) or next(iter(self.own_routers), None)


@dataclass(frozen=True)
class PortChanges:
    """The steps that leave one port of the chosen router on each IPv4 subnet of a network."""

    to_remove: Sequence[RouterPort] = ()
    to_enable: Sequence[RouterPort] = ()
    to_connect: Sequence[Subnet] = ()

    def __bool__(self) -> bool:
        return bool(self.to_remove or self.to_enable or self.to_connect)


def port_changes(network: NamespaceNetwork, router_id: str, cluster_router_id: str) -> PortChanges:
    """Return what is due. A subnet that the cluster's router has not taken gets no port."""
    subnets = [subnet for subnet in network.routed(cluster_router_id) if subnet.version == 4]
    serving = [port for port in network.egress_ports if port.serves(router_id)]
    served_ids = {subnet_id for port in serving for subnet_id, _ in port.addresses}
    return PortChanges(
        to_remove=[port for port in network.egress_ports if port not in serving],
        to_enable=[port for port in serving if not port.is_enabled],
        to_connect=[subnet for subnet in subnets if subnet.id not in served_ids],
    )


def require_permitted(asked: str, offered: Collection[str], state: EgressState) -> None:
    """Raise a Refusal unless the value is on offer, or the namespace has it already."""
    if not is_egress_ip(asked):
        message = f"{EGRESS_IP_ANNOTATION}: {asked[:60]!r} is not valid."
        raise Refusal(Reason.ANNOTATION_INVALID, f"{message} Write auto, or one IPv4 address.")
    if asked not in offered and not state.has(asked):
        listed = ", ".join(list(offered)[:_MOST_LISTED])
        choice = f"Choose from: {listed}; or have" if listed else "Have"
        message = f"{EGRESS_IP_ANNOTATION}: {asked} is not on offer to this namespace."
        fix = f"{choice} the operator add it to {EGRESS_IPS_OPTION}."
        raise Refusal(Reason.NOT_OFFERED, f"{message} {fix}")


def require_possible(has_own_network: bool, networks: Iterable[NamespaceNetwork]) -> None:
    """Raise a Refusal if no router could serve this namespace alone."""
    if not has_own_network:
        raise unavailable(
            "the namespace is on a shared or offered subnet, where every pod and VM could use its "
            "router. Give the namespace a network of its own, or remove the annotation."
        )
    for network in networks:
        if any(port.is_distributed and port.is_ours for port in network.router_ports):
            raise unavailable(
                "this cloud has distributed routers of ML2/OVS, and those cannot share a subnet. "
                "Remove the annotation, and give the pods floating IPs."
            )


def require_usable(asked: str, router: EgressRouter | None, cluster_router_id: str) -> EgressRouter:
    """Return the router that has an offered address, or raise a Refusal."""
    if router is None:
        raise unavailable(
            f"no router that the operator has made in the cluster's project has the address "
            f"{asked}. An administrator can make one: openstack router create --project PROJECT "
            f"--external-gateway NETWORK --fixed-ip ip-address={asked} NAME"
        )
    if router.id == cluster_router_id or (router.is_marked and not router.owner):
        fix = "Have the operator offer the address of another router."
        raise unavailable(f"{asked} is the address that a whole cluster shares. {fix}")
    if not router.has_snat:
        fix = f"An administrator can turn it on: openstack router set --enable-snat {router.id}"
        raise unavailable(f"the router with the address {asked} has SNAT off. {fix}")
    if not (router.is_enabled or router.owner):
        fix = f"The operator can enable it: openstack router set --enable {router.id}"
        raise unavailable(f"the router with the address {asked} is disabled. {fix}")
    return router


def unavailable(message: str) -> Refusal:
    return Refusal(Reason.EGRESS_IP_UNAVAILABLE, f"{EGRESS_IP_ANNOTATION}: {message}")
