"""Finds a new pod its port: a warm one, or else a new one once its place is ready."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from k8s_neutron.cloud.neutron import routers
from k8s_neutron.cloud.neutron.networks import Network, Placement
from k8s_neutron.cloud.neutron.ports import (
    QUOTA_EXCEEDED,
    Port,
    PortSecurity,
    SubnetFull,
)
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.port_pool.allocator import PortPoolAllocator
from k8s_neutron.kube.namespace import Namespace, read_namespace
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.outcome import Problem, Requeue
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.vif.model import Interface

LOG = logging.getLogger(__name__)

_SECONDS_UNCALLED = 10

Source = Callable[[Pod, Placement], Port | Requeue]


class PortAllocator:
    """Gives a pod its first port, and describes a port for the VIF annotation."""

    def __init__(self, context: Context, warm_ports: PortPoolAllocator) -> None:
        self.kube = context.kube
        self.topology = context.topology
        self.pod_networks = context.pod_networks
        self.networks = context.project.networks
        self.ports = context.project.pod_ports
        self.network_waiters = context.network_waiters
        self.hosts = context.hosts
        self.warm_ports = warm_ports

    def port_for(
        self, pod: Pod, guards: PortSecurity | None, may_create: bool, source: Source | None = None
    ) -> Port | Requeue:
        """guards replace the operator's groups. A source takes the place of the warm ports."""
        namespace = self.namespace_named(pod.namespace)
        if namespace is None:
            return Requeue("the namespace is gone, which the pods' watch has yet to tell")
        if is_own := self.pod_networks.has_own_network(namespace):
            self.network_waiters.add(pod.identity, namespace.uid)
        if (plain := self.pod_networks.default_placement(namespace)) is None:
            return self._wait_for(namespace.uid)
        placement = _guarded(plain, guards)
        if not source and (port := self.warm_ports.take(pod, placement)):
            return _counted(port, pod, "warm")
        if not may_create:
            return Requeue("there is no warm port for it")
        if is_own and self.network_waiters.is_full(namespace.uid):
            return self._wait_for(namespace.uid)
        try:
            made = (source or self.create)(pod, placement)
            return _counted(made, pod, "cold") if isinstance(made, Port) else made
        except SubnetFull:
            is_relieved = self.warm_ports.shrink_by_half(placement.network_id)
            if not is_own:
                raise
            if is_relieved:
                return Requeue("warm ports have the last addresses", 1, polls=False)
            self.network_waiters.mark_full(namespace.uid)
            return self._wait_for(namespace.uid)

    def placement_at(
        self, pod: Pod, addresses: Sequence[str], guards: PortSecurity | None
    ) -> Placement | None:
        """For a port with these addresses. None if the pod's network cannot be told."""
        namespace = self.namespace_named(pod.namespace)
        plain = (
            self.pod_networks.placement_with_addresses(namespace, addresses) if namespace else None
        )
        return _guarded(plain, guards) if plain else None

    def describe(self, pod: Pod, port: Port) -> Interface | Requeue:
        network = self.pod_networks.network_of(port)
        interface = self.pod_networks.describe(port, network)
        return self._await_router(pod, port, network) or interface

    def _await_router(self, pod: Pod, port: Port, network: Network) -> Requeue | None:
        """Neutron gives out a new subnet's addresses before the router has it."""
        owner, router_id = self.pod_networks.owner_of(network), self.topology.latest.router_id
        if owner is None or router_id is None:
            return None
        self.network_waiters.add(pod.identity, owner)
        ports = (one for each in self.networks.cached(owner) for one in each.router_ports)
        unrouted = dict(port.addresses).keys() - routers.addresses_of(ports, router_id).keys()
        for subnet in network.subnets:
            if subnet.id in unrouted and not self.networks.owner_of(subnet):
                flaw = f"Its address is on {subnet.cidr}, which someone has added to our network."
                fix = "Add that subnet to the router, or delete it and this pod."
                raise Problem(Reason.SUBNET_NOT_ROUTED, f"{flaw} {fix}")
        return self._wait_for(owner) if unrouted else None

    def namespace_named(self, name: str) -> Namespace | None:
        """Never from the cache: that might show a namesake, or miss a new annotation."""
        return read_namespace(self.kube, name)

    def create(self, pod: Pod, placement: Placement) -> Port:
        host = self.hosts.require(str(pod.node))
        try:
            return self.ports.create(pod.identity, pod.full_name, host, placement)
        except CloudError as refusal:
            self.topology.refresh_if_outdated(refusal)
            raise
        except Problem as problem:
            if problem.reason == QUOTA_EXCEEDED:
                self.warm_ports.shrink_by_half()
            raise

    def _wait_for(self, namespace: str) -> Requeue:
        if last_error := self.network_waiters.last_error(namespace):
            raise WaitsForNamespace(last_error)
        self.network_waiters.prioritize(namespace)
        return Requeue("the namespace's network is not ready", _SECONDS_UNCALLED, polls=False)


class WaitsForNamespace(Problem):
    """The namespace's trouble is the pod's too. Its handler does the retrying."""

    def __init__(self, last_error: Problem) -> None:
        super().__init__(last_error.reason, str(last_error))
        self.wait = Requeue(str(last_error), _SECONDS_UNCALLED, polls=False)


def _guarded(plain: Placement, guards: PortSecurity | None) -> Placement:
    if guards is None or (plain.lacks_security and not guards.needs_security):
        return plain
    group_ids = tuple(sorted(guards.group_ids))
    return replace(plain, group_ids=group_ids, is_isolated=guards.needs_security)


def _counted(port: Port, pod: Pod, source: str) -> Port:
    LOG.info("%s gets the %s port %s", pod.full_name, source, port.id)
    metrics.POD_PORTS.labels(source).inc()
    return port
