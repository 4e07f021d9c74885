"""A story told again and again, with another write failing each time."""

import itertools
from functools import partial

from k8s_neutron.runtime.outcome import Outage


class Crash(BaseException):
    pass


def each_write_fails(test, make_world, chapters):
    """A chapter gets the world, changes it, and returns the check for when it is at rest."""
    for fault in (partial(Outage, "Lost", "The reply is lost."), Crash):
        for turn in itertools.count():
            world, writes = make_world(), itertools.count()

            def after(method, path, writes=writes, turn=turn, fault=fault):
                if method != "GET" and "/events" not in path and next(writes) == turn:
                    raise fault()

            world.kube.after_write = after
            for api in (world.cloud, world.octavia, world.barbican):
                api.after_request = after
            with test.subTest(fault=fault, write=turn):
                for chapter in chapters:
                    check = chapter(world)
                    _come_to_rest(world)
                    check()
            if next(writes) <= turn:
                test.assertGreater(turn, len(chapters))
                break


def _come_to_rest(world):
    for seconds in (20, 30, 130, 10):
        for step in (world.resync, lambda seconds=seconds: _run(world, seconds)):
            try:
                step()
            except Crash:
                world.restart()
            except Outage:
                pass


def _run(world, seconds):
    world.run(min(seconds, 30))
    world.clock.now += max(seconds - 30, 0)
