"""Keeps one load balancer for each Service that has a cluster IP."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from k8s_neutron.cloud.balancers.inventory import Balancers
from k8s_neutron.cloud.balancers.keeper import Keeper
from k8s_neutron.cloud.balancers.model import Plan
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.handlers.current_topology import CurrentTopology
from k8s_neutron.handlers.services import annotations, balancer_plan
from k8s_neutron.handlers.services.balancer_plan import Defaults, plan_balancer
from k8s_neutron.handlers.services.exposer import Exposer
from k8s_neutron.handlers.services.exposure_plan import Exposure, plan_exposure
from k8s_neutron.kube.cache import Cache
from k8s_neutron.kube.client import Kube, find
from k8s_neutron.kube.endpoints import Slice
from k8s_neutron.kube.events import Events
from k8s_neutron.kube.grouped import Grouped
from k8s_neutron.kube.service import Service, service_path
from k8s_neutron.runtime.outcome import Outcome, Problem, Wait

_SECONDS_FOR_FIRST_SLICE = 0.5  # With it, one call creates all.
_SERVICE_NAME = re.compile(r"([a-z0-9][a-z0-9-]*)/([a-z0-9][a-z0-9-]*)")


class ServiceHandler:
    def __init__(
        self,
        *,
        kube: Kube,
        services: Cache[Service],
        slices: Grouped[Slice],
        events: Events,
        topology: CurrentTopology,
        balancers: Balancers,
        keeper: Keeper,
        exposer: Exposer,
        settings: ServiceSettings,
        clock: Callable[[], float],
    ) -> None:
        self._kube = kube
        self._services = services
        self._slices = slices
        self._events = events
        self._topology = topology
        self._balancers = balancers
        self._keeper = keeper
        self._exposer = exposer
        self._settings = settings
        self._clock = clock
        self._first_seen: dict[str, float] = {}

    def reconcile(self, uid: str) -> Outcome:
        service = self._services.get(uid)
        if service is None and self._is_alive(uid):
            return Wait("the Service exists, which the watch has yet to tell")
        problems: list[Problem] = []
        outcome = None
        if service and service.needs_balancer:
            with _noting(problems):
                outcome = self._serve(service, problems)
        else:
            self._first_seen.pop(uid, None)
            with _noting(problems):
                self._exposer.withdraw(uid)
            with _noting(problems):
                outcome = self._keeper.release(uid)
        for problem in problems:
            self._tell(service, problem)
        # While the load balancer changes, it is not left waiting by a fault beside it.
        if problems and outcome is None:
            raise problems[0]
        return outcome

    def _serve(self, service: Service, problems: list[Problem]) -> Outcome:
        uid, topology = service.uid, self._topology.now
        slices = self._slices.of(service.full_name)
        age = self._clock() - self._first_seen.setdefault(uid, self._clock())
        if not slices and age < _SECONDS_FOR_FIRST_SLICE:
            return Wait("its endpoints may follow", _SECONDS_FOR_FIRST_SLICE - age, polls=False)
        defaults = Defaults.read(self._settings)
        given = annotations.read(service.annotations, defaults.provider)
        exposure = plan_exposure(service, given, defaults.provider, topology.services)
        if exposure.floating is None:
            with _noting(problems):
                self._withdraw(service, exposure)
        plan = plan_balancer(service, slices, given, exposure.sources, defaults, topology)
        self._warn(service, plan, given.ignored, exposure)
        if problems and defaults.provider.filters_sources:
            return None  # Its source ranges stay for as long as its floating IP may.
        if exposure.floating:
            with _noting(problems):
                self._exposer.prepare(service, slices, plan)
        is_prepared, outcome = not problems, None
        with _noting(problems):
            outcome = self._keeper.ensure(uid, plan, partial(self._tell, service))
        with _noting(problems):
            if balancer := self._keeper.exposable(uid, plan):
                if is_prepared and (exposure.floating or exposure.is_internal):
                    self._exposer.expose(service, exposure, balancer, plan)
            elif exposure.sources and outcome is None:
                self._exposer.withdraw(uid, for_now=True)  # They could not be put in force.
                self._exposer.clear_status(service)
        return outcome

    def _withdraw(self, service: Service, exposure: Exposure) -> None:
        self._exposer.withdraw(service.uid, for_now=exposure.keeps_address)
        if exposure.owns_status and not exposure.is_internal:
            self._exposer.clear_status(service)

    def _warn(self, service: Service, plan: Plan, ignored: list[str], exposure: Exposure) -> None:
        if sentences := [*balancer_plan.shortfalls(service, plan), *ignored]:
            self._tell(service, Problem("FieldNotHonoured", " ".join(sentences)))
        if conflict := balancer_plan.subnet_conflict(service, self._topology.now):
            self._tell(service, Problem("ServiceSubnetConflict", conflict))
        if exposure.refusal:
            self._tell(service, Problem("NotExposed", exposure.refusal))

    def _tell(self, service: Service | None, problem: Problem) -> None:
        if service:
            self._events.warn(service.subject, problem.reason, str(problem))

    def _is_alive(self, uid: str) -> bool:
        """Our cache may lag behind the controller that made the load balancer."""
        for balancer in self._balancers.remembered(uid):
            name = _SERVICE_NAME.fullmatch(balancer.name)
            raw = find(self._kube, service_path(*name.groups())) if name else None
            if raw is not None and raw["metadata"]["uid"] == uid:
                return True
        return False


@contextmanager
def _noting(problems: list[Problem]) -> Iterator[None]:
    try:
        yield
    except Problem as problem:
        problems.append(problem)
