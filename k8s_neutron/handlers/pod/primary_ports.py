"""Carries out what spec.plan decides about a pod's first port, the one behind eth0."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from k8s_neutron.cloud.neutron.ports import Port, PortSecurity
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.pod_isolation import PodIsolation
from k8s_neutron.handlers.pod import spec
from k8s_neutron.handlers.pod.annotations.pod_annotations import PodAnnotations
from k8s_neutron.handlers.pod.port_allocator import PortAllocator
from k8s_neutron.handlers.pod.port_repair import PortRepair
from k8s_neutron.handlers.pod.spec import Action, PodSpec
from k8s_neutron.kube.pod import Pod, is_up_to_date
from k8s_neutron.runtime.outcome import Requeue
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.vif.model import Interface

LOG = logging.getLogger(__name__)


class PrimaryPorts:
    """Finds, allocates, repairs and discards pods' first ports, and tells the policies of each."""

    def __init__(
        self,
        context: Context,
        allocator: PortAllocator,
        isolation: PodIsolation,
        annotations: PodAnnotations,
        on_port_replaced: Callable[[], object],
    ) -> None:
        self._kube = context.kube
        self._events = context.events
        self._ports = context.project.pod_ports
        self._topology = context.topology
        self._starting_pods = context.starting_pods
        self._hosts = context.hosts
        self._allocator = allocator
        self._isolation = isolation
        self._annotations = annotations
        self._repair = PortRepair(context, allocator, on_port_replaced)

    def candidates(self, pod: Pod, annotated: Interface | None) -> tuple[Port, ...]:
        """Return the ports that belong to the pod. Neutron is asked only if it may know better."""
        ports = self._ports.cached(pod.identity)
        if annotated:
            has_only_annotated = [port.id for port in ports] == [annotated.port]
            is_cache_enough = has_only_annotated and not annotated.awaits_report
        else:
            has_only_warm = ports == (self._ports.promised(pod.identity),)
            is_cache_enough = has_only_warm or not self._ports.may_exist(pod.identity)
        if not is_cache_enough:
            ports = self._ports.fetch(pod.identity)
        if annotated and all(port.id != annotated.port for port in ports):
            return self._ports.reclaim(pod.identity, pod.full_name, annotated.port)
        return ports

    def carry_out(
        self, pod: Pod, desired: PodSpec, annotated: Interface | None
    ) -> Port | Requeue | None:
        """Take the planned action, and return the port that the pod then has."""
        if desired.action is Action.AWAIT_KUBELET:
            return Requeue("its sandbox may have the lost port's addresses, and be reported", 2)
        port = desired.port
        if desired.action is Action.REPAIR and port and annotated:
            port = self._repair.undo_edits(pod, port, annotated)
        self._isolation.observe_port(pod.identity, port)
        if desired.action is Action.RESTORE and annotated:
            return self._restore(pod, annotated)
        if desired.action is Action.ALLOCATE:
            return self.allocate(pod, may_create=True)
        if not pod.terminating:
            self._repair.warn_if_foreign(pod, port)
        return port

    def allocate(self, pod: Pod, *, may_create: bool) -> Port | Requeue:
        """Get a port for a new pod. Without may_create, this method never calls Neutron."""
        security = self._isolation.security_for_new_port(pod)
        if isinstance(security, Requeue):
            return security
        source = None if self._annotations.allow_warm_port(pod) else self._annotations.obtain_port
        port = self._allocator.allocate(pod, security, may_create=may_create, source=source)
        if isinstance(port, Port):
            self._starting_pods.note(pod.identity)
            # A new namespace counts as starting until its first pod has a port.
            self._starting_pods.end(pod.namespace)
            self._warn_of_host_ports(pod)
            self._observe_new_port(pod, port, security)
        return port

    def interface_of(
        self, pod: Pod, port: Port, annotated: Interface | None
    ) -> Interface | Requeue:
        """Bind the port if need be, and return the interface that the annotation is to have."""
        node = str(pod.node)
        if spec.needs_binding(pod, port, self._hosts.host_of(node)):
            vlan = annotated.vlan if annotated else None
            port = self._ports.bind(port, self._hosts.require(node), vlan)
        elif annotated and spec.keeps_interface(pod, port, annotated):
            return replace(annotated, active=port.active) if annotated.awaits_report else annotated
        return self._allocator.describe(pod, port)

    def start_over(self, pod: Pod, useless: Sequence[Port]) -> Requeue:
        """Delete the ports of a starting pod whose annotations now ask for another."""
        if not is_up_to_date(self._kube, pod):
            return Requeue("an earlier reconcile may have put the port into the VIF annotation")
        self._isolation.observe_port(pod.identity, None)
        return self.discard(pod, useless) or Requeue("it needs another port", 0.1)

    def discard(self, pod: Pod, ports: Sequence[Port]) -> Requeue | None:
        """Delete ports that the pod does not use, once no rule admits their addresses."""
        for port in ports:
            if self._isolation.revoke_addresses(port):
                return Requeue("a rule still admits the address of a port that it does not use", 2)
            LOG.info("Deleting port %s, which %s does not use", port.id, pod.full_name)
            self._annotations.delete_port(port)
        return None

    def _restore(self, pod: Pod, annotated: Interface) -> Port | Requeue | None:
        if not is_up_to_date(self._kube, pod):
            return Requeue("the port may have gone with its pod, which the watch has yet to show")
        security = self._isolation.security_for_new_port(pod)
        if isinstance(security, Requeue):
            return security
        port = self._repair.restore(pod, annotated, security)
        if isinstance(port, Port):
            self._observe_new_port(pod, port, security)
        return port

    def _observe_new_port(self, pod: Pod, port: Port, security: PortSecurity | None) -> None:
        is_stripped = security is not None and security.needs_security
        self._isolation.observe_port(pod.identity, port, is_stripped=is_stripped)

    def _warn_of_host_ports(self, pod: Pod) -> None:
        if pod.has_host_ports and self._topology.latest.nodes is None:
            cause = "The pod's hostPorts may not work, since nodes have no Neutron port."
            fix = "The operator can give them one: k8s-neutron bootstrap --router NAME"
            self._events.warn(pod.subject, Reason.HOST_PORT_UNREACHABLE, f"{cause} {fix}")
