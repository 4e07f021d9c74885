"""A controller's process under its supervisor. Every call of it passes the simulation's faults."""

import contextlib
from functools import partial

from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.handlers.app import ControllerApp
from k8s_neutron.kube.lease import Lease
from k8s_neutron.runtime.outcome import Fatal, Outage, Problem
from tests.fakes.copies import clone
from tests.fakes.neutron import PROJECT
from tests.fakes.projects import FakeLogins
from tests.unit.harness.offline import build_offline_app, work_offline
from tests.unit.harness.workers import work_in_turn


class Crash(BaseException):
    pass


class _Wire:
    """In place of the HTTP clients, and like them it asks the Lease before each write."""

    def __init__(self, process, before_write):
        self._process, self._before_write, self._simulation = (
            process,
            before_write,
            process.simulation,
        )

    def get(self, path, query=None):
        return self._send("kube", "GET", path, partial(self._simulation.kube.get, path, query))

    def create(self, path, body):
        return self._send(
            "kube", "POST", path, partial(self._simulation.kube.create, path, clone(body))
        )

    def patch(self, path, body):
        return self._send(
            "kube", "PATCH", path, partial(self._simulation.kube.patch, path, clone(body))
        )

    def watch(self, path, query, seconds):
        events = partial(list, self._simulation.kube.watch(path, query, seconds))
        return self._send("kube", "WATCH", path, events)

    def neutron(self, method, path, body=None, **query):
        call = partial(self._simulation.cloud.neutron, method, path, clone(body), **query)
        return self._send("neutron", method, path, call)

    def octavia(self, method, path, body=None, **query):
        call = partial(self._simulation.octavia.octavia, method, path, clone(body), **query)
        return self._send("octavia", method, path, call)

    def _send(self, api, method, path, call):
        if method not in ("GET", "WATCH"):
            self._before_write()
        return self._simulation.carry(self._process, api, method, path, call)


class Process:
    def __init__(self, simulation, name):
        self.simulation, self._name = simulation, name
        self.is_hung = False
        self.end(seconds_away=0)

    def end(self, seconds_away):
        self.lease = Lease(_Wire(self, lambda: None), self._name, self.simulation.clock)
        self.controller = self._offline = None
        self._next_look = self.simulation.clock() + seconds_away

    def step(self):
        try:
            self._renew_lease()
            if self.lease.is_acquired and self.controller is None:
                self._start()
            if self.controller:
                self._watch()
                self._resync()
                work_in_turn(self.controller, self.simulation.chance.shuffle)
        except Crash:
            self.end(self.simulation.seconds_after_crash())
        except Fatal:
            self.end(seconds_away=3)

    def _renew_lease(self):
        if self.simulation.clock() >= self._next_look:
            with _retried_later():
                self.lease.renew_or_acquire()
            self._next_look = self.simulation.clock() + self.lease.pause

    def _start(self):
        wire, simulation = _Wire(self, self.lease.require), self.simulation
        apis = wire, Neutron(wire, PROJECT, "ours"), Octavia(wire, "ours")
        settings, clock = simulation.harness.settings, simulation.clock
        logins = FakeLogins(simulation.cloud, wire, wire)
        try:
            try:
                controller = ControllerApp(*apis, settings, clock, logins=logins, wall_clock=clock)
            except Outage:
                self._offline = self._offline or build_offline_app(wire, settings, clock)
                self._work_offline()
                return
            if self._offline:
                self._work_offline()  # Its workers go on during the first lists.
                controller.catch_up_with_offline_app()
            self.controller, self._offline = controller, None
        except Outage:
            return
        except Problem as refusal:
            raise Crash from refusal
        self._next_resync, self._watched = simulation.clock() + 30, {}

    def _work_offline(self):
        if self._offline:
            for informer in self._offline.informers:
                if not self.simulation.lags():
                    with _retried_later():
                        informer.catch_up()
            work_offline(self._offline)

    def _watch(self):
        for informer in self.controller.context.informers:
            news = self.simulation.news_of(informer.kind.path)
            if self._watched.get(informer) != news and not self.simulation.lags():
                with _retried_later():
                    informer.catch_up()
                    self._watched[informer] = news if informer._version else None

    def _resync(self):
        if self.simulation.clock() >= self._next_resync:
            self._next_resync = self.simulation.clock() + 5
            with _retried_later():
                self.controller.resync()
                self._next_resync = self.simulation.clock() + 30


@contextlib.contextmanager
def _retried_later():
    try:
        yield
    except Fatal:
        raise
    except Problem:
        pass
