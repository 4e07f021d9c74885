"""Finds a pod its first port: a warm port, or else a new one once its network is ready."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from k8s_neutron.cloud.neutron.networks import Network, Placement
from k8s_neutron.cloud.neutron.ports import QUOTA_EXCEEDED, Port, PortSecurity, SubnetFull
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.pod_networks import with_security
from k8s_neutron.handlers.port_pool.allocator import PortPoolAllocator
from k8s_neutron.handlers.port_pool.spec import project_scope
from k8s_neutron.kube.namespace import read_namespace
from k8s_neutron.kube.pod import Pod, is_starting
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.outcome import Problem, Requeue
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.vif.model import Interface

LOG = logging.getLogger(__name__)

# The namespace's handler enqueues the pods that wait for it. This is only a safety net.
_SECONDS_UNTIL_RECHECK = 10

PortSource = Callable[[Pod, Placement], Port | Requeue]


class AddressTakenError(Exception):
    """Another port has an address that a pod needs."""

    def __init__(self, address: str, port_id: str) -> None:
        super().__init__(f"The port {port_id} has {address} now.")
        self.address = address
        self.port_id = port_id


class WaitsForNamespace(Problem):
    """The failure of a namespace's network, as its pods see it. The namespace's handler retries."""

    def __init__(self, last_error: Problem) -> None:
        super().__init__(last_error.reason, str(last_error))
        self.requeue = Requeue(str(last_error), _SECONDS_UNTIL_RECHECK, polls=False)


class PortAllocator:
    """Gives a pod its first port, and describes a port for the VIF annotation.

    A pod's namespace is read from the API server. The informer might show an earlier namespace of
    the same name, or miss a new annotation.
    """

    def __init__(self, context: Context, warm_ports: PortPoolAllocator) -> None:
        self._kube = context.kube
        self._topology = context.topology
        self._pod_networks = context.pod_networks
        self._networks = context.project.networks
        self._ports = context.project.pod_ports
        self._network_waiters = context.network_waiters
        self._egress_gateways = context.egress_gateways
        self._hosts = context.hosts
        self._projects = context.namespace_projects
        self._warm_ports = warm_ports
        self._share = context.pod_port_share

    def allocate(
        self,
        pod: Pod,
        security: PortSecurity | None,
        *,
        may_create: bool,
        source: PortSource | None = None,
    ) -> Port | Requeue:
        """Return a port for a new pod. Without may_create, this method never calls Neutron.

        `security` replaces the operator's security groups. With a `source`, the port comes from
        that function, and is never a warm one.
        """
        namespace = read_namespace(self._kube, pod.namespace)
        if namespace is None:
            return Requeue("the namespace is gone, which the pods' watch has yet to show")
        if requeue := self._projects.admit(namespace, pod.identity):
            return requeue
        has_own_network = self._pod_networks.has_own_network(namespace)
        if has_own_network:
            self._network_waiters.add(pod.identity, namespace.uid)
        placement = self._pod_networks.default_placement(namespace)
        if placement is None:
            return self._await_network(namespace.uid)
        if not self._egress_gateways.is_ready_for_new_pods(namespace):
            return self._await_egress(namespace.uid)
        if placement.project and security is None:
            return Requeue("the namespace has just moved, and the pod needs other groups", 1)
        placement = with_security(placement, security)
        if source is None:
            with self._share.reserve(pod.identity, pod.namespace):
                warm_port = self._warm_ports.take(pod, placement)
            if warm_port:
                _count(warm_port, pod, "warm")
                return warm_port
        if not may_create:
            return Requeue("there is no warm port for it")
        if has_own_network and self._network_waiters.is_full(namespace.uid):
            return self._await_network(namespace.uid)
        try:
            port = source(pod, placement) if source else self.create(pod, placement)
        except SubnetFull:
            frees_addresses = self._warm_ports.shrink_by_half(placement.network_id)
            if not has_own_network:
                raise
            if frees_addresses:
                return Requeue("warm ports have the last addresses", 1, polls=False)
            self._network_waiters.mark_full(namespace.uid)
            return self._await_network(namespace.uid)
        if isinstance(port, Port):
            _count(port, pod, "cold")
        return port

    def placement_with_addresses(
        self, pod: Pod, addresses: Sequence[str], security: PortSecurity | None
    ) -> Placement | None:
        """Return the pod's network that has these addresses, or None if there is none."""
        namespace = read_namespace(self._kube, pod.namespace)
        if namespace is None:
            return None
        placement = self._pod_networks.placement_with_addresses(namespace, addresses)
        return with_security(placement, security) if placement else None

    def create(self, pod: Pod, placement: Placement) -> Port:
        """Create the pod's port, bound to its node."""
        host = self._hosts.require(str(pod.node))
        needed = 1 if is_starting(pod) else 0  # A running pod's lost port is restored in any case.
        try:
            with self._share.reserve(pod.identity, pod.namespace, needed):
                return self._ports.create(pod.identity, pod.full_name, host, placement)
        except CloudError as refusal:
            self._topology.refresh_if_outdated(refusal)
            raise
        except Problem as problem:
            if problem.reason == QUOTA_EXCEEDED:
                self._warm_ports.shrink_by_half(project_scope(placement.project))
            raise

    def create_with_addresses(
        self, pod: Pod, placement: Placement, other_subnet_ids: Sequence[str] = ()
    ) -> Port | Requeue:
        """Create the pod's port with the placement's addresses, or raise AddressTakenError.

        A warm port gives way. The port also gets an address on the first of the other subnets
        that has room, which is how a dual-stack pod gets the family that it has not named.
        """
        for address in placement.addresses:
            if port_id := self._ports.port_id_at(placement.network_id, address):
                if not self._warm_ports.evict(port_id):
                    raise AddressTakenError(address, port_id)
                return Requeue("a warm port has the address, and is about to go", 1)
        for subnet_id in other_subnet_ids[:-1]:
            try:
                return self.create(pod, replace(placement, other_subnet_ids=(subnet_id,)))
            except SubnetFull:
                continue
        return self.create(pod, replace(placement, other_subnet_ids=tuple(other_subnet_ids[-1:])))

    def describe(self, pod: Pod, port: Port) -> Interface | Requeue:
        """Return the port as an interface of the VIF annotation, once its subnets are routed."""
        network = self._pod_networks.network_of(port)
        interface = self._pod_networks.describe(port, network)
        return self._await_router(pod, port, network) or interface

    def _await_router(self, pod: Pod, port: Port, network: Network) -> Requeue | None:
        """Wait for the router, since Neutron gives out a new subnet's addresses without it."""
        namespace_uid = self._pod_networks.owner_of(network)
        if namespace_uid is None or self._topology.latest.router_id is None:
            return None
        self._network_waiters.add(pod.identity, namespace_uid)
        unrouted_ids = self._pod_networks.unrouted_subnet_ids(port, network)
        for subnet in network.subnets:
            if subnet.id in unrouted_ids and not self._networks.reader.owner_of(subnet):
                message = (
                    f"The pod's address is on {subnet.cidr}, which someone has added to the "
                    "namespace's network. Add that subnet to the router, or delete it and this pod."
                )
                raise Problem(Reason.SUBNET_NOT_ROUTED, message)
        return self._await_network(namespace_uid) if unrouted_ids else None

    def _await_egress(self, namespace_uid: str) -> Requeue:
        if obstacle := self._egress_gateways.obstacle(namespace_uid):
            raise WaitsForNamespace(obstacle)
        self._network_waiters.prioritize(namespace_uid)
        cause = "the namespace's outgoing address is not ready"
        return Requeue(cause, _SECONDS_UNTIL_RECHECK, polls=False)

    def _await_network(self, namespace_uid: str) -> Requeue:
        if last_error := self._network_waiters.last_error(namespace_uid):
            raise WaitsForNamespace(last_error)
        self._network_waiters.prioritize(namespace_uid)
        return Requeue("the namespace's network is not ready", _SECONDS_UNTIL_RECHECK, polls=False)


def _count(port: Port, pod: Pod, source: str) -> None:
    LOG.info("%s gets the %s port %s", pod.full_name, source, port.id)
    metrics.POD_PORTS.labels(source).inc()
