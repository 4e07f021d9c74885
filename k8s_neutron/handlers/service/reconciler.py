"""Keeps one load balancer for each Service that has a cluster IP."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from k8s_neutron.cloud.neutron.service_security_groups import ServiceSecurityGroups
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.cloud.octavia import providers
from k8s_neutron.cloud.octavia.model import LoadBalancerSpec
from k8s_neutron.cloud.octavia.vip_ports import ServedByOther
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.garbage_collector import SERVICE
from k8s_neutron.controller.load_balancer_resources import LoadBalancerResources
from k8s_neutron.controller.object_reconciler import ObjectReconciler
from k8s_neutron.handlers.network_policy.service_gate import ServiceGate, published
from k8s_neutron.handlers.service import other_controllers
from k8s_neutron.handlers.service.backend_ports import BackendPorts
from k8s_neutron.handlers.service.backends import ServiceBackends
from k8s_neutron.handlers.service.external_access import Case, ExternalAccess
from k8s_neutron.handlers.service.other_controllers import OtherControllers
from k8s_neutron.handlers.service.spec import annotations
from k8s_neutron.handlers.service.spec.annotations import Annotations
from k8s_neutron.handlers.service.spec.exposure import (
    Exposure,
    ExposureMode,
    owns_status,
    plan_exposure,
)
from k8s_neutron.handlers.service.spec.load_balancer import (
    Defaults,
    plan_balancer,
    shortfalls,
    subnet_conflict,
)
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.events import ObjectReference
from k8s_neutron.kube.service import Service, service_path
from k8s_neutron.runtime.errors import ErrorCollector, try_all
from k8s_neutron.runtime.memo import Memo
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem, Requeue
from k8s_neutron.runtime.reasons import Reason

_SECONDS_FOR_FIRST_SLICE = 0.5  # With it, one call creates all.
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
        service_groups: ServiceSecurityGroups,
        gate: ServiceGate,
    ) -> None:
        self._events = context.events
        self._unknown_keys = context.unknown_keys
        self._topology = context.topology
        self._settings = context.settings.services
        self._clock = context.clock
        self._slices = backends.slices
        self._resources = resources
        self._load_balancers = resources.load_balancers
        self._syncers = resources.syncers
        self._service_groups = service_groups
        self._gate = gate
        self._external_access = ExternalAccess(
            kube=context.kube,
            backends=BackendPorts(context.pods, context.project.pod_ports),
            resources=resources,
            service_groups=service_groups,
        )
        self._group_owners: dict[str, str] = {}  # By security group, at the last resync.
        self._first_seen: dict[str, float] = {}
        self._others = OtherControllers(context.clock)
        self._plans = Memo(_plan)

    def reconcile(self, service: Service) -> Outcome:
        self._unknown_keys.warn(service)
        steps = ErrorCollector()
        if service.needs_load_balancer:
            outcome = steps.take(partial(self._serve, service, steps))
            if outcome is None and not self._load_balancers.is_absent(service.uid):
                # No pod's port can be deleted until the members are known.
                steps.take(self._syncers.syncer(service.uid).fetch_targets)
        else:
            steps.take(partial(self._withdraw, service))
            outcome = self._delete_load_balancer(service.uid, steps)
        for problem in steps.problems:
            self._warn(service, problem)
        return steps.finish(outcome)

    def finalize(self, uid: str) -> Outcome:
        steps = ErrorCollector()
        steps.take(partial(self._external_access.release, uid))
        outcome = self._delete_load_balancer(uid, steps)
        for problem in steps.problems:
            if not isinstance(problem, Outage):
                self._events.warn(self._departed(uid), problem.reason, str(problem))
        return steps.finish(outcome)

    def resync(self) -> None:
        try_all([self._resources.resync, self._resync_service_groups])

    def owners(self) -> set[str]:
        return self._resources.owners().union(self._service_groups.owners())

    def may_own(self, uid: str) -> bool:
        return self._resources.may_have(uid) or self._service_groups.may_exist(uid)

    def resources(self, uid: str) -> Iterator[CloudResource]:
        cause = "its Service is gone"
        yield from self._resources.resources_of(uid, cause)
        for group_id, owner in self._group_owners.items():
            if owner == uid:
                yield CloudResource("security_group", group_id, f"service/{uid}", cause, uid)

    def object_paths(self, uid: str) -> list[str]:
        return [service_path(namespace, name) for namespace, name in self._names(uid)]

    def hold(self, uid: str) -> None:
        self._resources.read_members(uid)

    def _resync_service_groups(self) -> None:
        self._group_owners = self._service_groups.resync()

    def _delete_load_balancer(self, uid: str, steps: ErrorCollector) -> Outcome:
        self._first_seen.pop(uid, None)
        self._plans.forget(uid)
        self._others.forget(uid)
        outcome = steps.take(partial(self._syncers.release, uid))
        if outcome is None and not steps.last_has_failed:
            self._gate.forget(uid)
        return outcome

    def _serve(self, service: Service, steps: ErrorCollector) -> Outcome:
        topology, slices = self._topology.latest, self._slices.of(service.full_name)
        first_seen = self._first_seen.setdefault(service.uid, self._clock())
        is_anothers = self._is_served_by_another(service)
        self._others.note(service, is_anothers)
        if left := self._others.seconds_until_first_pass(service):
            return Requeue("another load balancer controller may take it", left, polls=False)
        if not slices and (left := first_seen + _SECONDS_FOR_FIRST_SLICE - self._clock()) > 0:
            return Requeue("its endpoints may follow", left, polls=False)
        defaults = Defaults.read(self._settings)
        provider, network = defaults.provider, topology.services
        given = annotations.read(service.annotations, provider)
        seconds_for_others = self._others.seconds_until_exposure(service)
        if is_anothers or seconds_for_others:
            given = replace(given, ignored=[])  # The other controller may honour those.
            case = Case(service, given, owns_status=False)
            is_overdue = not (service.ingress or seconds_for_others)
            exposure = Exposure(
                ExposureMode.OTHERS, problem=_left_to_another(service) if is_overdue else None
            )
        else:
            case = Case(service, given, owns_status(service, given, network))
            exposure = plan_exposure(service, given, provider, network)
        address = steps.take(
            partial(self._external_access.prepare, case, exposure, slices, provider)
        )
        may_still_be_open = steps.last_has_failed and exposure.wish is None
        is_unknown = steps.last_has_failed and case.owns_status
        floating = [address.address] if address else published(service) if is_unknown else []

        facts = service, slices, given, exposure.sources, defaults, topology
        plan, flaws = self._plans.call(service.uid, *facts)
        plan = replace(plan, keeps_allowed_cidrs=may_still_be_open)
        for flaw in filter(None, (*flaws, exposure.problem)):
            self._warn(service, flaw)
        syncer = self._syncers.syncer(service.uid)
        outcome = steps.take(partial(self._ensure, service, floating, slices, plan))

        if syncer.admits_more(plan):
            if outcome is None or syncer.poller.seconds_busy > _SECONDS_FOR_RANGES:
                steps.take(partial(self._external_access.withdraw, case, ExposureMode.REFUSED))
        elif load_balancer := syncer.ready_load_balancer(plan):
            if address and not self._gate.holds_back(service.uid):
                steps.take(
                    partial(self._external_access.expose, case, address, load_balancer, provider)
                )
            elif exposure.way is ExposureMode.INTERNAL:
                steps.take(partial(self._external_access.expose_inside, case, load_balancer))
        if outcome is None and seconds_for_others and not steps.problems:
            return Requeue("another controller may yet expose it", seconds_for_others, polls=False)
        return outcome

    def _is_served_by_another(self, service: Service) -> bool:
        seems_so = other_controllers.seems_served_by_another(service)
        return seems_so and not self._external_access.shows_our_address(service)

    def _ensure(
        self,
        service: Service,
        floating: Sequence[str],
        slices: Sequence[EndpointSlice],
        plan: LoadBalancerSpec,
    ) -> Outcome:
        syncer = self._syncers.syncer(service.uid)
        admitted = self._gate.admit(service, floating, slices, plan, syncer.fetch_targets)
        is_at_rest = False
        try:
            outcome = self._keep(service, admitted)
            is_at_rest = outcome is None
            if self._gate.holds_back(service.uid):
                outcome = outcome or Requeue(
                    "policies first close the cluster IP to some pods", 0.5
                )
            return outcome
        finally:
            self._gate.report(service.uid, syncer.targets, is_at_rest)

    def _keep(self, service: Service, plan: LoadBalancerSpec) -> Outcome:
        try:
            return self._syncers.syncer(service.uid).ensure(plan, partial(self._warn, service))
        except ServedByOther:
            if not service.is_api:
                raise
            return None

    def _withdraw(self, service: Service) -> None:
        given = annotations.read(service.annotations, providers.AMPHORA)
        self._external_access.withdraw(Case(service, given, owns_status=False), ExposureMode.NONE)

    def _warn(self, service: Service, problem: Problem) -> None:
        self._events.warn(service.subject, problem.reason, str(problem))

    def _departed(self, uid: str) -> ObjectReference:
        """Its Events are in default, since its namespace may have gone too."""
        names = self._names(uid)
        return ObjectReference("Service", names[0][1] if names else uid, uid)

    def _names(self, uid: str) -> list[tuple[str, str]]:
        """Return the namespace and name that each of the owner's load balancers is named after."""
        matches = (
            _SERVICE_NAME.fullmatch(found.name) for found in self._load_balancers.cached(uid)
        )
        return [(match[1], match[2]) for match in matches if match]


def _left_to_another(service: Service) -> Problem:
    flaw = (
        f"It is left to another load balancer controller, since it has {service.other_controller}."
    )
    return Problem(Reason.NOT_EXPOSED, f"{flaw} If there is no such controller, remove that.")


def _plan(
    service: Service,
    slices: Sequence[EndpointSlice],
    given: Annotations,
    sources: Sequence[str],
    defaults: Defaults,
    topology: Topology,
) -> tuple[LoadBalancerSpec, list[Problem]]:
    """With the flaws that it has to live with."""
    plan, flaws = plan_balancer(service, slices, given, sources, defaults, topology), []
    if sentences := [*shortfalls(service, plan), *given.ignored]:
        flaws.append(Problem(Reason.FIELD_NOT_HONOURED, " ".join(sentences)))
    if conflict := subnet_conflict(service, topology):
        flaws.append(Problem(Reason.SERVICE_SUBNET_CONFLICT, conflict))
    return plan, flaws
