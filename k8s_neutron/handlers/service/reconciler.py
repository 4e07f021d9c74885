"""Keeps one load balancer for each Service that has a cluster IP."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.cloud.octavia import providers
from k8s_neutron.cloud.octavia.load_balancers import LoadBalancerCache
from k8s_neutron.cloud.octavia.model import LoadBalancerSpec
from k8s_neutron.cloud.octavia.syncers import LoadBalancerSyncers
from k8s_neutron.cloud.octavia.vip_ports import ServedByOther
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.handlers.network_policy.service_gate import ServiceGate, published
from k8s_neutron.handlers.service import other_controllers
from k8s_neutron.handlers.service.external_access import Case, ExternalAccess
from k8s_neutron.handlers.service.other_controllers import OtherControllers
from k8s_neutron.handlers.service.spec import annotations, load_balancer
from k8s_neutron.handlers.service.spec.annotations import Annotations
from k8s_neutron.handlers.service.spec.exposure import (
    Exposure,
    ExposureMode,
    owns_status,
    plan_exposure,
)
from k8s_neutron.handlers.service.spec.load_balancer import Defaults, plan_balancer
from k8s_neutron.kube.annotation_keys import describe_unknown_keys
from k8s_neutron.kube.client import Kube, find
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.events import EventRecorder, ObjectReference
from k8s_neutron.kube.indexed_informer import IndexedInformer
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.service import Service, service_path
from k8s_neutron.runtime.errors import ErrorCollector
from k8s_neutron.runtime.memo import Memo
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem, Requeue

_SECONDS_FOR_FIRST_SLICE = 0.5  # With it, one call creates all.
_SECONDS_FOR_RANGES = 30  # A Service whose new source ranges take longer is closed meanwhile.
_SERVICE_NAME = re.compile(r"([a-z0-9][a-z0-9-]*)/([a-z0-9][a-z0-9-]*)")


class ServiceReconciler:
    def __init__(
        self,
        *,
        kube: Kube,
        services: Informer[Service],
        slices: IndexedInformer[EndpointSlice],
        events: EventRecorder,
        topology: CurrentTopology,
        load_balancers: LoadBalancerCache,
        syncers: LoadBalancerSyncers,
        external_access: ExternalAccess,
        permit: Callable[[str], Requeue | None],
        gate: ServiceGate,
        settings: ServiceSettings,
        clock: Callable[[], float],
    ) -> None:
        self._kube = kube
        self._services = services
        self._slices = slices
        self._events = events
        self._topology = topology
        self._load_balancers = load_balancers
        self._syncers = syncers
        self._external_access = external_access
        self._permit = permit
        self._gate = gate
        self._settings = settings
        self._clock = clock
        self._first_seen: dict[str, float] = {}
        self._others = OtherControllers(clock)
        self._plans = Memo(_plan)

    def reconcile(self, uid: str) -> Outcome:
        service = self._services.get(uid)
        if service is None and (wait := self._permit(uid)):
            if self._load_balancers.cached(uid):
                self._syncers.syncer(uid).survey()  # Until then, no pod's port can go.
            return wait
        if service is None and self._is_alive(uid):
            return Requeue("the Service exists, which the watch has yet to tell")
        if service and service.unknown_keys:
            message = describe_unknown_keys(service.unknown_keys)
            self._events.warn(service.subject, "AnnotationUnknown", message)
        steps, outcome = ErrorCollector(), None
        if service and service.needs_balancer:
            outcome = steps.take(partial(self._serve, service, steps))
            if not self._load_balancers.is_absent(uid) and outcome is None:
                steps.take(self._syncers.syncer(uid).survey)  # Until then, no pod's port can go.
        else:
            self._first_seen.pop(uid, None)
            self._plans.forget(uid)
            self._others.forget(uid)
            steps.take(partial(self._release_exposure, uid, service))
            outcome = steps.take(partial(self._syncers.release, uid))
            if outcome is None and not steps.last_has_failed:
                self._gate.forget(uid)
        for problem in steps.problems:
            if service:
                self._warn(service, problem)
            elif not isinstance(problem, Outage):
                self._events.warn(self._departed(uid), problem.reason, str(problem))
        # While the load balancer changes, it is not left waiting by a fault beside it.
        if steps.problems and outcome is None:
            raise steps.problems[0]
        return outcome

    def _serve(self, service: Service, steps: ErrorCollector) -> Outcome:
        topology, slices = self._topology.now, self._slices.of(service.full_name)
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
        plan = replace(plan, keeps_sources=may_still_be_open)
        for flaw in filter(None, (*flaws, exposure.problem)):
            self._warn(service, flaw)
        syncer = self._syncers.syncer(service.uid)
        outcome = steps.take(partial(self._ensure, service, floating, slices, plan))

        if syncer.admits_more(plan):
            if outcome is None or syncer.pace.seconds_busy > _SECONDS_FOR_RANGES:
                steps.take(partial(self._external_access.withdraw, case, ExposureMode.REFUSED))
        elif load_balancer := syncer.finished(plan):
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
        admitted = self._gate.admit(service, floating, slices, plan, syncer.survey)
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

    def _release_exposure(self, uid: str, service: Service | None) -> None:
        if service is None:
            self._external_access.release(uid)
        else:
            given = annotations.read(service.annotations, providers.AMPHORA)
            self._external_access.withdraw(
                Case(service, given, owns_status=False), ExposureMode.NONE
            )

    def _warn(self, service: Service, problem: Problem) -> None:
        self._events.warn(service.subject, problem.reason, str(problem))

    def _departed(self, uid: str) -> ObjectReference:
        """Its Events are in default, since its namespace may have gone too."""
        names = (_SERVICE_NAME.fullmatch(each.name) for each in self._load_balancers.cached(uid))
        return ObjectReference("Service", next((each[2] for each in names if each), uid), uid)

    def _is_alive(self, uid: str) -> bool:
        """Our cache may lag behind the controller that made the load balancer."""
        for load_balancer in self._load_balancers.cached(uid):
            name = _SERVICE_NAME.fullmatch(load_balancer.name)
            raw = find(self._kube, service_path(*name.groups())) if name else None
            if raw is not None and raw["metadata"]["uid"] == uid:
                return True
        return False


def _left_to_another(service: Service) -> Problem:
    flaw = (
        f"It is left to another load balancer controller, since it has {service.other_controller}."
    )
    return Problem("NotExposed", f"{flaw} If there is no such controller, remove that.")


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
    if sentences := [*load_balancer.shortfalls(service, plan), *given.ignored]:
        flaws.append(Problem("FieldNotHonoured", " ".join(sentences)))
    if conflict := load_balancer.subnet_conflict(service, topology):
        flaws.append(Problem("ServiceSubnetConflict", conflict))
    return plan, flaws
