"""Creates a namespace's router, connects a router to its subnets, and undoes both."""

from collections.abc import Callable
from functools import partial

from k8s_neutron.cloud.neutron.egress_routers import EgressRouter
from k8s_neutron.cloud.neutron.namespace_network_model import NamespaceNetwork
from k8s_neutron.cloud.neutron.networks import Subnet
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.config.namespaces import AUTO
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.egress_ip import spec
from k8s_neutron.handlers.egress_ip.spec import EgressState
from k8s_neutron.kube.namespace import EGRESS_IP_ANNOTATION, Namespace
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

_NO_FREE_ADDRESS = ("IpAddressGenerationFailure", "ExternalIpAddressExhausted")


class EgressRouterBuilder:
    """Changes the cloud for one namespace. Neutron is asked only if the caches show a need."""

    def __init__(self, context: Context, free_addresses: Callable[[str], object]) -> None:
        self._events = context.events
        self._topology = context.topology
        self._networks = context.project.networks
        self._routers = context.project.egress_routers
        self._free_addresses = free_addresses

    def state(self, uid: str) -> EgressState:
        return EgressState(self._networks.cached(uid), self._routers.visible_to(uid))

    def ensure(self, namespace: Namespace) -> None:
        """Connect the namespace to the router that it asks for, and to no other."""
        uid = namespace.uid
        router = self._router_for(namespace)
        if any(self._changes(network, router) for network in self.state(uid).networks[:1]):
            try:
                for network in self._networks.fetch(uid)[:1]:
                    self._connect(network, router)
            finally:
                self._networks.fetch(uid)
        for other in self.state(uid).own_routers:
            if other.id != router.id:
                self._routers.delete(other)
        if router.owner:
            self._routers.ensure_tags(router)

    def release(self, uid: str) -> None:
        """Take the namespace off any router but the cluster's, and delete its own router."""
        if self.state(uid).ports:
            for network in self._networks.fetch(uid):
                self._routers.disconnect(network.egress_ports)
            self._networks.fetch(uid)
        if self._routers.may_exist(uid):
            self._routers.fetch(uid)
            for router in self.state(uid).own_routers:
                self._routers.delete(router)

    def _router_for(self, namespace: Namespace) -> EgressRouter:
        uid, asked = namespace.uid, namespace.egress_ip
        router = self.state(uid).router_for(asked)
        if not (router and router.works and router in self.state(uid).connected_routers):
            self._routers.fetch(uid)
            router = self.state(uid).router_for(asked)
        if asked != AUTO:
            router = spec.require_usable(asked, router, str(self._topology.latest.router_id))
        if router is None or router.external_network_id is None:
            router = self._get_new_address(namespace, router)
        if router.owner:
            router = self._routers.undo_edits(router)
        if not router.works:
            fix = "Give the external network an IPv4 subnet, or the router SNAT."
            raise spec.unavailable(f"the router {router.id} has no outgoing IPv4 address. {fix}")
        return router

    def _get_new_address(self, namespace: Namespace, router: EgressRouter | None) -> EgressRouter:
        state = self.state(namespace.uid)
        unlisted = {port.router_id for port in state.ports if port.is_attached}
        unlisted -= {known.id for known in state.routers}
        if unlisted and self._has_ports_on(namespace.uid, unlisted):
            # Neutron deletes no router that has a port, so a new one would only lose the address.
            cause = f"Neutron does not list the router {min(unlisted)}, which serves the namespace."
            raise Problem(Reason.EGRESS_IP_UNAVAILABLE, f"{cause} Check the controller's roles.")
        network_id = self._external_network_id()
        try:
            if router is None:
                router = self._routers.create(namespace.uid, namespace.name, network_id)
            else:
                router = self._routers.set_gateway(router, network_id)
        except CloudError as error:
            if not error.kind.startswith(_NO_FREE_ADDRESS):
                raise
            cause = f"{EGRESS_IP_ANNOTATION}: the external network has no free address."
            fix = "Delete floating IPs or routers, or have the cloud's administrator add a subnet."
            raise Problem(Reason.EGRESS_IP_UNAVAILABLE, f"{cause} {fix}") from None
        if namespace.shown.egress_ip not in ("", router.address):
            message = f"The namespace's outgoing address is now {router.address}."
            fix = "Update the allowlists that have the former address."
            self._events.warn(namespace.subject, Reason.EGRESS_IP_CHANGED, f"{message} {fix}")
        return router

    def _has_ports_on(self, uid: str, router_ids: set[str]) -> bool:
        ports = (port for network in self._networks.fetch(uid) for port in network.egress_ports)
        return any(port.router_id in router_ids for port in ports)

    def _external_network_id(self) -> str:
        topology = self._topology.latest
        network_id = self._routers.external_network_of(str(topology.router_id))
        if network_id := network_id or topology.services.external_id:
            return network_id
        fix = "The operator can give it one: k8s-neutron bootstrap --external-network NAME"
        raise spec.unavailable(f"the cluster's router has no external network. {fix}")

    def _changes(self, network: NamespaceNetwork, router: EgressRouter) -> spec.PortChanges:
        return spec.port_changes(network, router.id, str(self._topology.latest.router_id))

    def _connect(self, network: NamespaceNetwork, router: EgressRouter) -> None:
        changes = self._changes(network, router)
        # The old ports go first, since a full subnet has no other address for the new ones.
        self._routers.disconnect(changes.to_remove)
        for port in changes.to_enable:
            self._routers.enable(port)
        try_all(partial(self._add_port, network, each, router) for each in changes.to_connect)

    def _add_port(self, network: NamespaceNetwork, subnet: Subnet, router: EgressRouter) -> None:
        try:
            self._routers.connect(router, network.id, subnet.id)
        except CloudError as error:
            if not error.kind.startswith(_NO_FREE_ADDRESS):
                raise
            self._free_addresses(network.id)
            cause = f"{EGRESS_IP_ANNOTATION}: the router needs an address on {subnet.cidr}"
            fix = "Delete one pod on that subnet."
            raise Problem(Reason.SUBNET_FULL, f"{cause}, which has no free one. {fix}") from None
