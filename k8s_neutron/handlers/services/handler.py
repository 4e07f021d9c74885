"""Keeps one load balancer for each Service that has a cluster IP."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from k8s_neutron.cloud.balancers.fleet import Fleet
from k8s_neutron.cloud.balancers.inventory import Balancers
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
_SECONDS_FOR_RANGES = 30  # A Service whose new source ranges take longer is closed meanwhile.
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
        fleet: Fleet,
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
        self._fleet = fleet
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
                self._exposer.release(uid)
            with _noting(problems):
                outcome = self._fleet.release(uid)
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
        sources = exposure.sources
        if exposure.flaw:
            self._tell(service, Problem("BadSetting", exposure.flaw))
        elif exposure.floating is None:
            with _noting(problems):
                self._exposer.withdraw(service, exposure)
        if problems and defaults.provider.filters_sources:
            if not self._exposer.has_address(uid):
                return None  # It may have one all the same, and then its source ranges must stay.
            sources = tuple(topology.ranges)  # This closes the address that would not go.
        plan = plan_balancer(service, slices, given, sources, defaults, topology)
        self._warn(service, plan, given.ignored, exposure)
        if exposure.floating:
            with _noting(problems):
                self._exposer.prepare(service, slices, plan)
        is_prepared, outcome, keeper = not problems, None, self._fleet.keeper(uid)
        with _noting(problems):
            outcome = keeper.ensure(plan, partial(self._tell, service))
        with _noting(problems):
            if keeper.admits_more(plan):
                if outcome is None or keeper.pace.seconds_busy > _SECONDS_FOR_RANGES:
                    self._exposer.withdraw(service, Exposure(owns_status=True, keeps_address=True))
            elif is_prepared and (balancer := keeper.finished(plan)):
                self._exposer.expose(service, exposure, balancer, plan)
        return outcome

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
