"""The parts that fulfil pods' wishes, put together, and the collection of what they leave."""

from collections.abc import Callable, Iterator

from k8s_neutron.cloud.neutron import qos
from k8s_neutron.cloud.neutron.kept_ports import key_for, key_of
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.pod_isolation import PodIsolation
from k8s_neutron.handlers.pod.annotations.bandwidth import Bandwidth
from k8s_neutron.handlers.pod.annotations.floating_ip import Floating
from k8s_neutron.handlers.pod.annotations.ip import Addresses
from k8s_neutron.handlers.pod.annotations.keep_address import KeptAddresses
from k8s_neutron.handlers.pod.annotations.kept_quota import KeptPortQuota
from k8s_neutron.handlers.pod.annotations.pod_annotations import PodAnnotations
from k8s_neutron.handlers.pod.port_allocator import PortAllocator
from k8s_neutron.kube.pod import split_name
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Outcome
from k8s_neutron.runtime.queue import WorkQueue

# The queue's other keys are those of kept ports.
_UNUSED_POLICIES, _UNUSED_FLOATING_IPS = "unused-qos-policies", "unused-floating-ips"
_QUOTA = "quota/"  # Followed by the name of a namespace.


class AnnotationReconciler(Reconciler):
    def __init__(
        self,
        context: Context,
        queue: WorkQueue,
        allocator: PortAllocator,
        isolation: PodIsolation,
        on_port_replaced: Callable[[], object],
    ) -> None:
        self._context, self._allocator = context, allocator
        settings = context.settings
        kube, events, clock, ports = (
            context.kube,
            context.events,
            context.clock,
            context.project.pod_ports,
        )
        given = settings.pods.annotations
        self._floating = Floating(
            kube, context.project.owned, allocator.topology, given, settings.services, clock
        )
        self._bandwidth = Bandwidth(
            qos.QosPolicies(context.project.owned),
            ports,
            events,
            clock,
            lambda: queue.add(_UNUSED_POLICIES),
        )
        self._keeping = KeptAddresses(
            kube=kube,
            events=events,
            pod_ports=ports,
            kept=context.project.kept_ports,
            allocator=allocator,
            floating=self._floating,
            memberships=context.pool_membership,
            gc=context.gc,
            seconds=given.keep_seconds,
            clock=clock,
            wall_clock=context.wall_clock,
            enqueue=queue.add,
            enqueue_quota=lambda namespace: queue.add(_QUOTA + namespace),
            on_handed_out=on_port_replaced,
        )
        self._quota = KeptPortQuota(
            kube, events, context.pods, context.project.kept_ports, self._keeping
        )
        self.annotations = PodAnnotations(
            events=events,
            ports=ports,
            allocator=allocator,
            isolation=isolation,
            addresses=Addresses(
                context.pods, ports, context.project.kept_ports, allocator, events, given
            ),
            keeping=self._keeping,
            floating=self._floating,
            bandwidth=self._bandwidth,
        )

    def reconcile(self, key: str) -> Outcome:
        if key == _UNUSED_FLOATING_IPS:
            self._floating.collect(self._ports())
        elif key == _UNUSED_POLICIES:
            self._bandwidth.collect(self._ports())
        elif key.startswith(_QUOTA):
            return self._quota.reconcile(key.removeprefix(_QUOTA))
        else:
            return self._keeping.reconcile(key)
        return None

    def resync_keys(self) -> list[str]:
        return [*self._context.project.kept_ports.owners(), _UNUSED_FLOATING_IPS, _UNUSED_POLICIES]

    def kept_ports_to_check(self, namespace_uid: str) -> list[str]:
        """A kept port's key does not tell its namespace, so all are checked when one ends."""
        namespace = self._context.namespaces.get(namespace_uid)
        is_ending = namespace is None or namespace.terminating
        return self._context.project.kept_ports.owners() if is_ending else []

    def resync(self) -> None:
        try_all([lambda: self._floating.list_cloud(self._ports()), self._bandwidth.list_cloud])

    def unneeded_resources(self) -> Iterator[CloudResource]:
        context, staying = self._context, []
        for port in self._ports():
            pod = context.pods.get(port.owner)
            if port in context.project.kept_ports.cached(port.owner) and self._is_homeless(port):
                yield CloudResource("port", port.id, port.name, "its namespace is gone")
            elif (pod and pod.needs_port) or key_of(port):
                staying.append(port)
        for each in self._floating.without_port(staying):
            yield CloudResource("floatingip", each.id, each.address, "its pod is gone")
        for policy in self._bandwidth.unused(staying):
            yield CloudResource(qos.KIND, policy.id, policy.name, "no pod needs it")

    def _is_homeless(self, port: Port) -> bool:
        if (name := split_name(port.name)) is None:
            return False
        namespace = self._allocator.namespace_named(name[0])
        return namespace is None or key_for(namespace.uid, name[1]) != port.owner

    def _ports(self) -> list[Port]:
        ports = self._context.project.pod_ports
        of_pods = (port for owner in ports.owners() for port in ports.cached(owner))
        return [*of_pods, *self._context.project.kept_ports.all()]
