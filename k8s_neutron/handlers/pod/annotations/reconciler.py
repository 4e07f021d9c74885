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
        state: Context,
        placer: PortAllocator,
        gate: PodIsolation,
        memberships: PoolMembership,
        settings: ControllerSettings,
        reopen_services: Callable[[], object],
    ) -> None:
        self._state, self._placer = state, placer
        self._queue = queue = state.queues["wish"]
        kube, events, clock, ports = state.kube, state.events, state.clock, state.pod_ports
        given = settings.pods.wishes
        self._floating = Floating(
            kube, state.owned, placer.topology, given, settings.services, clock
        )
        self._bandwidth = Bandwidth(
            qos.QosPolicies(state.owned), ports, events, clock, lambda: queue.add(_UNUSED)
        )
        self._keeping = KeptAddresses(
            kube=kube,
            events=events,
            pod_ports=ports,
            kept=state.kept_ports,
            placer=placer,
            floating=self._floating,
            memberships=memberships,
            collector=state.collector,
            seconds=given.keep_seconds,
            clock=clock,
            wall_clock=state.wall_clock,
            enqueue=queue.add,
            enqueue_quota=lambda namespace: queue.add(_QUOTA + namespace),
            on_handed_out=reopen_services,
        )
        self._quota = KeptPortQuota(kube, events, state.pods, state.kept_ports, self._keeping)
        self.keeper = PodAnnotations(
            events=events,
            ports=ports,
            placer=placer,
            gate=gate,
            addresses=Addresses(state.pods, ports, state.kept_ports, placer, events, given),
            keeping=self._keeping,
            floating=self._floating,
            bandwidth=self._bandwidth,
        )

    def request_resync(self) -> None:
        for key in (_RESYNC, *self._state.kept_ports.owners()):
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

    def leftovers(self) -> Iterator[CloudResource]:
        state, staying = self._state, []
        for port in self._ports():
            pod = state.pods.get(port.owner)
            if port in state.kept_ports.cached(port.owner) and self._is_homeless(port):
                yield CloudResource("port", port.id, port.name, "its namespace is gone")
            elif (pod and pod.needs_port) or key_of(port):
                staying.append(port)
        for each in self._floating.without_port(staying):
            yield CloudResource("floatingip", each.id, each.address, "its pod is gone")
        for policy in self._bandwidth.unused(staying):
            yield CloudResource(qos.KIND, policy.id, policy.name, "no pod needs it")

    def _repeat_unknown_keys(self) -> None:
        """Warn again of unknown keys, because the API server drops an Event after an hour."""
        state = self._state
        for cache in (state.pods, state.namespaces, state.nodes):
            for found in cache.snapshot().values():
                warn_of_unknown_keys(state.events, found)

    def _is_homeless(self, port: Port) -> bool:
        if (name := split_name(port.name)) is None:
            return False
        namespace = self._placer.namespace_named(name[0])
        return namespace is None or key_for(namespace.uid, name[1]) != port.owner

    def _ports(self) -> list[Port]:
        ports = self._state.pod_ports
        of_pods = (port for owner in ports.owners() for port in ports.cached(owner))
        return [*of_pods, *self._state.kept_ports.all()]
