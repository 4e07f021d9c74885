"""Keeps one load balancer for each Service that is to have one."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from k8s_neutron.cloud.neutron.floating_ip_model import FloatingIp
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.cloud.octavia.model import LoadBalancerSpec
from k8s_neutron.cloud.octavia.vip_ports import ServedByOther
from k8s_neutron.cloud.session import NotInCatalog
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.garbage_collector import SERVICE
from k8s_neutron.controller.load_balancer_resources import LoadBalancerResources
from k8s_neutron.controller.object_reconciler import ObjectReconciler
from k8s_neutron.handlers.network_policy.service_group_reconciler import ServiceGroupReconciler
from k8s_neutron.handlers.service import other_controllers
from k8s_neutron.handlers.service.backend_ports import BackendPorts
from k8s_neutron.handlers.service.backends import ServiceBackends
from k8s_neutron.handlers.service.external_access import ExternalAccess
from k8s_neutron.handlers.service.other_controllers import OtherControllers
from k8s_neutron.handlers.service.spec import demand
from k8s_neutron.handlers.service.spec.exposure import ExposureMode
from k8s_neutron.handlers.service.spec.limitations import limitation_without_load_balancer
from k8s_neutron.handlers.service.spec.load_balancer import Defaults
from k8s_neutron.handlers.service.spec.service import (
    ServiceSpec,
    load_balancer_with_warnings,
    service_spec,
    spec_without_load_balancer,
)
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.events import ObjectReference
from k8s_neutron.kube.service import Service, service_path
from k8s_neutron.runtime.errors import ErrorCollector, try_all
from k8s_neutron.runtime.memo import Memo
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem, Requeue

_SECONDS_FOR_FIRST_SLICE = 0.5  # With the endpoints known, one request creates everything.
_SECONDS_FOR_RANGES = 30  # A Service whose new source ranges take longer is closed meanwhile.
_SERVICE_NAME = re.compile(r"([a-z0-9][a-z0-9-]*)/([a-z0-9][a-z0-9-]*)")


class ServiceReconciler(ObjectReconciler[Service]):
    """Keeps a Service's load balancer, floating IP and security group."""

    kind = SERVICE

    def __init__(
        self,
        context: Context,
        backends: ServiceBackends,
        resources: LoadBalancerResources,
        service_groups: ServiceGroupReconciler,
    ) -> None:
        self._events = context.events
        self._unknown_keys = context.unknown_keys
        self._topology = context.topology
        self._settings = context.settings.services
        self._clock = context.clock
        self._projects = context.namespace_projects
        self._slices = backends.slices
        self._provider = backends.provider
        self._resources = resources
        self._load_balancers = resources.load_balancers
        self._syncers = resources.syncers
        self._service_groups = service_groups
        self._external_access = ExternalAccess(
            kube=context.kube,
            backends=BackendPorts(context.pods, context.project.pod_ports),
            resources=resources,
            service_groups=service_groups,
        )
        self._first_seen: dict[str, float] = {}  # By UID.
        self._others = OtherControllers(context.clock)
        self._load_balancer_specs = Memo(load_balancer_with_warnings)

    def recover(self, service: Service) -> None:
        """Have policies respect the source ranges of a Service that is exposed at the start."""
        if service.ingress and not other_controllers.seems_served_by_another(service):
            network = self._topology.latest.services
            desired = service_spec(
                service,
                self._provider,
                network,
                is_served_by_another=False,
                waits_for_another=False,
            )
            self._external_access.recover(desired, self._slices.of(service.full_name))

    def reconcile(self, service: Service) -> Outcome:
        self._unknown_keys.warn(service)
        if invalid := demand.annotation_problem(service):
            self._warn(service, invalid)
        steps = ErrorCollector()
        if demand.gets_load_balancer(service, self._settings):
            outcome = steps.take(partial(self._ensure, service, steps))
            if outcome is None and not self._load_balancers.is_absent(service.uid):
                # No pod's port can be deleted until the members are known.
                steps.take(self._syncers.syncer(service.uid).fetch_targets)
        else:
            if limitation := limitation_without_load_balancer(service):
                self._warn(service, limitation)
            desired = spec_without_load_balancer(service)
            steps.take(partial(self._external_access.withdraw, desired, ExposureMode.NONE))
            outcome = self._delete_load_balancer(service.uid, steps)
        for problem in steps.problems:
            # An absent API would give every Service an Event, although pods lose nothing.
            is_absent = isinstance(problem, Outage | NotInCatalog)
            if not is_absent or demand.asks_for_load_balancer(service):
                self._warn(service, problem)
        return steps.finish(outcome)

    def finalize(self, uid: str) -> Outcome:
        steps = ErrorCollector()
        steps.take(partial(self._external_access.release, uid))
        outcome = self._delete_load_balancer(uid, steps)
        for problem in steps.problems:
            if not isinstance(problem, Outage | NotInCatalog):
                self._events.warn(self._reference_to_deleted(uid), problem.reason, str(problem))
        return steps.finish(outcome)

    def resync(self) -> None:
        try_all([self._resources.resync, self._service_groups.resync])

    def owners(self) -> set[str]:
        return self._resources.owners().union(self._service_groups.owners())

    def may_own(self, uid: str) -> bool:
        return self._resources.may_have(uid) or self._service_groups.may_exist(uid)

    def resources(self, uid: str) -> Iterator[CloudResource]:
        cause = "its Service is gone"
        yield from self._resources.resources_of(uid, cause)
        for group_id in self._service_groups.cached_group_ids(uid):
            yield CloudResource("security_group", group_id, f"service/{uid}", cause, uid)

    def object_paths(self, uid: str) -> list[str]:
        return [service_path(namespace, name) for namespace, name in self._names(uid)]

    def hold(self, uid: str) -> None:
        self._resources.read_members(uid)

    def holds_namespace(self, service: Service, is_admitted: bool) -> str | None:
        """Name a Service that would lose its external address in a move to another project."""
        is_exposed = service.ingress and not self._load_balancers.is_absent(service.uid)
        has_address = is_exposed or self._resources.floating_ips.may_exist(service.uid)
        return f"the Service {service.name}" if has_address else None

    def _delete_load_balancer(self, uid: str, steps: ErrorCollector) -> Outcome:
        self._first_seen.pop(uid, None)
        self._load_balancer_specs.forget(uid)
        self._others.forget(uid)
        return steps.take(partial(self._syncers.release, uid))

    def _ensure(self, service: Service, steps: ErrorCollector) -> Outcome:
        """Converge a Service that needs a load balancer. A failed step does not stop the rest."""
        is_new = not self._resources.may_have(service.uid)
        if is_new and (requeue := self._projects.admit_by_name(service.namespace, service.uid)):
            return requeue
        topology = self._topology.latest
        slices = self._slices.of(service.full_name)
        self._first_seen.setdefault(service.uid, self._clock())
        is_served_by_another = self._is_served_by_another(service)
        self._others.note(service, is_served_by_another)
        if requeue := self._delay_if_new(service, slices):
            return requeue
        seconds_for_others = self._others.seconds_until_exposure(service)

        defaults = Defaults.read(self._settings)
        desired = service_spec(
            service,
            defaults.provider,
            topology.services,
            is_served_by_another=is_served_by_another,
            waits_for_another=seconds_for_others > 0,
        )

        # This comes first, so that a Service is closed even if it can have no load balancer.
        floating_ip = steps.take(partial(self._external_access.prepare, desired, slices))
        prepare_failed = steps.last_has_failed
        spec = self._load_balancer_spec(desired, slices, defaults, topology)
        if prepare_failed and desired.exposure.floating_ip is None:
            spec = replace(spec, keeps_allowed_cidrs=True)  # A floating IP may still lead there.
        outcome = steps.take(partial(self._ensure_load_balancer, service, spec))
        steps.take(partial(self._expose_if_safe, desired, floating_ip, spec, outcome))

        if outcome is None and seconds_for_others and not steps.problems:
            return Requeue("another controller may yet expose it", seconds_for_others, polls=False)
        return outcome

    def _is_served_by_another(self, service: Service) -> bool:
        seems_so = other_controllers.seems_served_by_another(service)
        return seems_so and not self._external_access.shows_own_floating_ip(service)

    def _delay_if_new(self, service: Service, slices: Sequence[EndpointSlice]) -> Requeue | None:
        if seconds := self._others.seconds_until_first_reconcile(service):
            return Requeue("another load balancer controller may take it", seconds, polls=False)
        seconds = self._first_seen[service.uid] + _SECONDS_FOR_FIRST_SLICE - self._clock()
        if not slices and seconds > 0:
            return Requeue("its endpoints may follow", seconds, polls=False)
        return None

    def _load_balancer_spec(
        self,
        desired: ServiceSpec,
        slices: Sequence[EndpointSlice],
        defaults: Defaults,
        topology: Topology,
    ) -> LoadBalancerSpec:
        """Return the load balancer's spec, and warn of all that the Service asks for in vain."""
        service, exposure = desired.service, desired.exposure
        inputs = service, slices, desired.annotations, exposure.source_ranges, defaults, topology
        spec, warnings = self._load_balancer_specs.call(service.uid, *inputs)
        for warning in warnings:
            self._warn(service, warning)
        if exposure.problem:
            self._warn(service, exposure.problem)
        return spec

    def _ensure_load_balancer(self, service: Service, spec: LoadBalancerSpec) -> Outcome:
        try:
            return self._syncers.syncer(service.uid).ensure(spec, partial(self._warn, service))
        except ServedByOther:
            if not service.is_api:
                raise
            return None  # An installer has given the API server's Service a load balancer.

    def _expose_if_safe(
        self,
        desired: ServiceSpec,
        floating_ip: FloatingIp | None,
        spec: LoadBalancerSpec,
        load_balancer_outcome: Outcome,
    ) -> None:
        """Expose a load balancer that is ready, or close one that admits too many sources."""
        uid = desired.service.uid
        syncer = self._syncers.syncer(uid)
        if syncer.known.admits_more(spec):
            is_overdue = syncer.poller.seconds_busy > _SECONDS_FOR_RANGES
            if load_balancer_outcome is None or is_overdue:
                self._external_access.withdraw(desired, ExposureMode.REFUSED)
            return
        load_balancer = syncer.ready_load_balancer(spec)
        if load_balancer is None:
            return
        if floating_ip:
            self._external_access.expose(desired, floating_ip, load_balancer)
        elif desired.exposure.mode is ExposureMode.INTERNAL:
            self._external_access.expose_internally(desired, load_balancer)

    def _warn(self, service: Service, problem: Problem) -> None:
        self._events.warn(service.subject, problem.reason, str(problem))

    def _reference_to_deleted(self, uid: str) -> ObjectReference:
        """Return a subject for Events in the namespace default, since the Service's may be gone."""
        names = [name for _, name in self._names(uid)]
        return ObjectReference("Service", names[0] if names else uid, uid)

    def _names(self, uid: str) -> list[tuple[str, str]]:
        """Return the namespace and name that each of the owner's load balancers is named after."""
        names = []
        for load_balancer in self._load_balancers.cached(uid):
            if match := _SERVICE_NAME.fullmatch(load_balancer.name):
                names.append((match[1], match[2]))
        return names
