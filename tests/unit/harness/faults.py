"""A story told again and again, with another write failing each time."""

import itertools
from functools import partial

from k8s_neutron.runtime.outcome import Outage


class Crash(BaseException):
    pass


def each_write_fails(test, make_harness, chapters):
    """A chapter gets the harness, changes it, and returns the check for when it is at rest."""
    for fault in (partial(Outage, "Lost", "The reply is lost."), Crash):
        for turn in itertools.count():
            harness, writes = make_harness(), itertools.count()

            def after(method, path, writes=writes, turn=turn, fault=fault):
                if method != "GET" and "/events" not in path and next(writes) == turn:
                    raise fault()

            harness.kube.after_write = after
            for api in (harness.cloud, harness.octavia, harness.barbican):
                api.after_request = after
            with test.subTest(fault=fault, write=turn):
                for chapter in chapters:
                    check = chapter(harness)
                    _come_to_rest(harness)
                    check()
            if next(writes) <= turn:
                test.assertGreater(turn, len(chapters))
                break


def _come_to_rest(harness):
    for seconds in (20, 30, 130, 10):
        for step in (harness.resync, lambda seconds=seconds: _run(harness, seconds)):
            try:
                step()
            except Crash:
                harness.restart()
            except Outage:
                pass


def _run(harness, seconds):
    harness.run(min(seconds, 30))
    harness.clock.now += max(seconds - 30, 0)
