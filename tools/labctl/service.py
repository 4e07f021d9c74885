"""A program on a lab host, and how to tell that it serves."""

import urllib.error
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from . import hosts, process, rest
from .shell import LabError, Word, wait_for


@dataclass(frozen=True)
class Service:
    """A program that the lab runs on one of its hosts, with a check that it is ready."""

    name: str
    host: str
    argv: Sequence[Word]
    ready: Callable[[], object] = lambda: True
    env: Mapping[str, str] = field(default_factory=dict)

    def launch(self) -> None:
        if not process.pid(self.name):
            env = {**hosts.service_environment(), **self.env}
            process.spawn(self.name, [*hosts.enter(self.host), *self.argv], env)

    def await_ready(self) -> None:
        def serves() -> object:
            process.require_alive(self.name)
            return self.ready()

        wait_for(f"{self.name} (see: tools/lab logs {self.name})", serves)

    def start(self) -> None:
        self.launch()
        self.await_ready()

    def pid(self) -> int | None:
        return process.pid(self.name)

    def was_ended(self) -> bool:
        return process.was_ended(self.name)

    def stop(self) -> None:
        process.stop(self.name)

    def kill(self) -> None:
        process.kill(self.name)


def answers(url: str) -> Callable[[], bool]:
    def check() -> bool:
        try:
            rest.DIRECT.open(url, timeout=5).close()
        except (OSError, urllib.error.URLError):
            return False
        return True

    return check


def command_succeeds(host: str, *argv: Word) -> Callable[[], bool]:
    def check() -> bool:
        try:
            hosts.on(host, "timeout", "10", *argv)
        except LabError:
            return False
        return True

    return check
