"""The parts that fulfil pods' wishes, put together, and the collection of what they leave."""

from collections.abc import Callable, Iterator

from k8s_neutron.cloud.neutron import qos
from k8s_neutron.cloud.neutron.kept_ports import key_for, key_of
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.unknown_keys import warn_of_unknown_keys
from k8s_neutron.handlers.network_policy.pod_isolation import PodIsolation
from k8s_neutron.handlers.pod.annotations.bandwidth import Bandwidth
from k8s_neutron.handlers.pod.annotations.floating_ip import Floating
from k8s_neutron.handlers.pod.annotations.ip import Addresses
from k8s_neutron.handlers.pod.annotations.keep_address import KeptAddresses
from k8s_neutron.handlers.pod.annotations.kept_quota import KeptPortQuota
from k8s_neutron.handlers.pod.annotations.pod_annotations import PodAnnotations
from k8s_neutron.handlers.pod.port_allocator import PortAllocator
from k8s_neutron.handlers.pod.port_release import PoolMembership
from k8s_neutron.kube.pod import split_name
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Outcome

# The queue's other keys are those of kept ports.
_RESYNC, _UNUSED = "sweep", "unused"
_QUOTA = "quota/"  # Followed by the name of a namespace.


class AnnotationReconciler:
    def __init__(
        self,
        context: Context,
        allocator: PortAllocator,
        isolation: PodIsolation,
        memberships: PoolMembership,
        settings: ControllerSettings,
        reopen_services: Callable[[], object],
    ) -> None:
        self._context, self._allocator = context, allocator
        self._queue = queue = context.queues["wish"]
        kube, events, clock, ports = context.kube, context.events, context.clock, context.pod_ports
        given = settings.pods.wishes
        self._floating = Floating(
            kube, context.owned, allocator.topology, given, settings.services, clock
        )
        self._bandwidth = Bandwidth(
            qos.QosPolicies(context.owned), ports, events, clock, lambda: queue.add(_UNUSED)
        )
        self._keeping = KeptAddresses(
            kube=kube,
            events=events,
            pod_ports=ports,
            kept=context.kept_ports,
            allocator=allocator,
            floating=self._floating,
            memberships=memberships,
            gc=context.gc,
            seconds=given.keep_seconds,
            clock=clock,
            wall_clock=context.wall_clock,
            enqueue=queue.add,
            enqueue_quota=lambda namespace: queue.add(_QUOTA + namespace),
            on_handed_out=reopen_services,
        )
        self._quota = KeptPortQuota(kube, events, context.pods, context.kept_ports, self._keeping)
        self.keeper = PodAnnotations(
            events=events,
            ports=ports,
            allocator=allocator,
            isolation=isolation,
            addresses=Addresses(context.pods, ports, context.kept_ports, allocator, events, given),
            keeping=self._keeping,
            floating=self._floating,
            bandwidth=self._bandwidth,
        )

    def request_resync(self) -> None:
        for key in (_RESYNC, *self._context.kept_ports.owners()):
            self._queue.add(key)

    def reconcile(self, key: str) -> Outcome:
        if key == _RESYNC:
            self._queue.add(_UNUSED, 1)
            self._repeat_unknown_keys()
            self.list_cloud()
            self._floating.collect(self._ports())
        elif key == _UNUSED:
            self._bandwidth.collect(self._ports())
        elif key.startswith(_QUOTA):
            return self._quota.reconcile(key.removeprefix(_QUOTA))
        else:
            return self._keeping.reconcile(key)
        return None

    def list_cloud(self) -> None:
        try_all([lambda: self._floating.list_cloud(self._ports()), self._bandwidth.list_cloud])

    def unneeded_resources(self) -> Iterator[CloudResource]:
        context, staying = self._context, []
        for port in self._ports():
            pod = context.pods.get(port.owner)
            if port in context.kept_ports.cached(port.owner) and self._is_homeless(port):
                yield CloudResource("port", port.id, port.name, "its namespace is gone")
            elif (pod and pod.needs_port) or key_of(port):
                staying.append(port)
        for each in self._floating.without_port(staying):
            yield CloudResource("floatingip", each.id, each.address, "its pod is gone")
        for policy in self._bandwidth.unused(staying):
            yield CloudResource(qos.KIND, policy.id, policy.name, "no pod needs it")

    def _repeat_unknown_keys(self) -> None:
        """Warn again of unknown keys, because the API server drops an Event after an hour."""
        context = self._context
        for cache in (context.pods, context.namespaces, context.nodes):
            for found in cache.snapshot().values():
                warn_of_unknown_keys(context.events, found)

    def _is_homeless(self, port: Port) -> bool:
        if (name := split_name(port.name)) is None:
            return False
        namespace = self._allocator.namespace_named(name[0])
        return namespace is None or key_for(namespace.uid, name[1]) != port.owner

    def _ports(self) -> list[Port]:
        ports = self._context.pod_ports
        of_pods = (port for owner in ports.owners() for port in ports.cached(owner))
        return [*of_pods, *self._context.kept_ports.all()]
