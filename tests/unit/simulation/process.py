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


class Crash(BaseException):
    pass


class _Wire:
    """In place of the HTTP clients, and like them it asks the Lease before each write."""

    def __init__(self, process, before_write):
        self._process, self._before_write, self._world = process, before_write, process.world

    def get(self, path, query=None):
        return self._send("kube", "GET", path, partial(self._world.kube.get, path, query))

    def create(self, path, body):
        return self._send("kube", "POST", path, partial(self._world.kube.create, path, clone(body)))

    def patch(self, path, body):
        return self._send("kube", "PATCH", path, partial(self._world.kube.patch, path, clone(body)))

    def watch(self, path, query, seconds):
        events = partial(list, self._world.kube.watch(path, query, seconds))
        return self._send("kube", "WATCH", path, events)

    def neutron(self, method, path, body=None, **query):
        call = partial(self._world.cloud.neutron, method, path, clone(body), **query)
        return self._send("neutron", method, path, call)

    def octavia(self, method, path, body=None, **query):
        call = partial(self._world.octavia.octavia, method, path, clone(body), **query)
        return self._send("octavia", method, path, call)

    def _send(self, api, method, path, call):
        if method not in ("GET", "WATCH"):
            self._before_write()
        return self._world.carry(self._process, api, method, path, call)


class Process:
    def __init__(self, world, name):
        self.world, self._name = world, name
        self.is_hung = False
        self.end(seconds_away=0)

    def end(self, seconds_away):
        self.lease = Lease(_Wire(self, lambda: None), self._name, self.world.clock)
        self.controller = None
        self._next_look = self.world.clock() + seconds_away

    def step(self):
        try:
            self._renew_lease()
            if self.lease.is_acquired and self.controller is None:
                self._start()
            if self.controller:
                self._watch()
                self._resync()
                self._work()
        except Crash:
            self.end(self.world.seconds_after_crash())
        except Fatal:
            self.end(seconds_away=3)

    def _renew_lease(self):
        if self.world.clock() >= self._next_look:
            with _retried_later():
                self.lease.renew_or_acquire()
            self._next_look = self.world.clock() + self.lease.pause

    def _start(self):
        wire, world = _Wire(self, self.lease.require), self.world
        apis = wire, Neutron(wire, PROJECT, "ours"), Octavia(wire, "ours")
        try:
            self.controller = ControllerApp(
                *apis, world.configuration, world.clock, wall_clock=world.clock
            )
        except Outage:
            return
        except Problem as refusal:
            raise Crash from refusal
        self._next_resync, self._watched = world.clock() + 30, {}

    def _watch(self):
        for number, cache in enumerate(self.controller.context.informers):
            news = self.world.news_of(cache.kind.path)
            if self._watched.get(number) != news and not self.world.lags():
                with _retried_later():
                    cache.catch_up()
                    self._watched[number] = news if cache._version else None

    def _resync(self):
        if self.world.clock() >= self._next_resync:
            self._next_resync = self.world.clock() + 5
            with _retried_later():
                self.controller.resync()
                self._next_resync = self.world.clock() + 30

    def _work(self):
        controller = self.controller
        for _ in range(1000):
            due = [
                (name, controller.manager.queue(name).poll())
                for name in controller.manager.controllers
            ]
            due = [each for each in due if each[1]]
            if not due:
                break
            self.world.chance.shuffle(due)
            for name, key in due:
                controller.manager.controllers[name].process(key)
        else:
            raise AssertionError("The handlers keep each other busy.")
        controller.context.events.close()
        controller.context.events.deliver()


@contextlib.contextmanager
def _retried_later():
    try:
        yield
    except Fatal:
        raise
    except Problem:
        pass
