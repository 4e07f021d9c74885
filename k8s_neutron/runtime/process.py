"""The life of a long-running process: its threads, signals, and what it tells systemd."""

import itertools
import logging
import os
import queue
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from k8s_neutron.runtime import backoff
from k8s_neutron.runtime.outcome import Outage

LOG = logging.getLogger(__name__)
T = TypeVar("T")

_SECONDS_TO_FINISH = 10.0


class Process:
    """Runs the threads of the controller or the daemon, and stops them in order."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._obstacle: str | None = "Starting."
        self._status = "Starting."
        self._degraded: str | None = None
        # Unlike an Event, a SimpleQueue is safe to use from a signal handler.
        self._endings: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
        self._on_stop: list[Callable[[], object]] = []
        self._after_stop: list[Callable[[], object]] = []
        self._checks: list[Callable[[], str | None]] = []
        self._awaited: list[threading.Thread] = []

    def run(self, start: Callable[["Process"], object]) -> None:
        """Call start in a thread, and return after SIGTERM or SIGINT.

        If a thread fails, stop the process and raise that failure.
        """
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.finish())

        def begin() -> None:
            start(self)
            if not self.stopping.is_set():
                self.report_ready("Running")
                LOG.info("Started")

        self.spawn("start", begin)
        failure = self._endings.get()
        self._stop()
        if failure:
            raise failure
        LOG.info("Stopped")

    def finish(self) -> None:
        """Stop the process, as SIGTERM does."""
        self._endings.put(None)

    def report_ready(self, status: str) -> None:
        self._obstacle = None
        self._status = status
        notify_systemd(f"READY=1\nSTATUS={self._degraded or status}")

    def report_obstacle(self, obstacle: str) -> None:
        """Tell systemd and /ready why the process cannot work yet."""
        self._obstacle = self._status = obstacle
        notify_systemd(f"STATUS={self._degraded or obstacle}")

    def report_degraded(self, state: str | None) -> None:
        """Say that the process does only a part of its work, or with None that this is over.

        /ready fails meanwhile. For systemd the start is done, or it would kill the process.
        """
        if state != self._degraded:
            self._degraded = state
            notify_systemd(f"READY=1\nSTATUS={state}" if state else f"STATUS={self._status}")

    def readiness(self) -> str | None:
        """Return why the process cannot do its work, or None if it can."""
        if self._degraded and not self.stopping.is_set():
            return self._degraded
        if self._obstacle:
            return self._obstacle
        for check in self._checks:
            if obstacle := check():
                return obstacle
        return None

    def ready_while(self, check: Callable[[], str | None]) -> None:
        """Add a check to /ready. The check returns an obstacle, or None."""
        self._checks.append(check)

    def spawn(self, name: str, job: Callable[[], object], *, awaited: bool = False) -> None:
        """Run a job in a thread. Its failure ends the process.

        An awaited job gets time to finish at a stop.
        """

        def guarded() -> None:
            try:
                job()
            except Exception as error:
                self._endings.put(error)

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        if awaited:
            self._awaited.append(thread)

    def on_stop(self, action: Callable[[], object]) -> None:
        """Run the action when the stop begins. The action that was added last runs first."""
        self._on_stop.append(action)

    def after_stop(self, action: Callable[[], object]) -> None:
        """Run the action once the awaited threads have had their time to finish."""
        self._after_stop.append(action)

    def retry_until_ready(self, step: Callable[[], T]) -> T:
        """Take a step of the start, and repeat it for as long as it raises an Outage."""
        failures = itertools.count(1)
        while True:
            try:
                return step()
            except Outage as outage:
                if self._obstacle != str(outage):
                    LOG.warning("Waiting to start: %s", outage)
                    self.report_obstacle(str(outage))
                if self.stopping.wait(backoff.after_failure(next(failures), outage, longest=3)):
                    raise

    def _stop(self) -> None:
        self._obstacle = "Stopping."
        self.stopping.set()
        notify_systemd("STOPPING=1")
        for action in reversed(self._on_stop):
            action()
        deadline = time.monotonic() + _SECONDS_TO_FINISH
        for thread in self._awaited:
            thread.join(max(0, deadline - time.monotonic()))
        for action in self._after_stop:
            action()


def notify_systemd(state: str) -> None:
    """Send a state as sd_notify does, if systemd has started this process."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        path = "\0" + address[1:] if address.startswith("@") else address  # @ means abstract.
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
            connection.settimeout(1)
            try:
                connection.sendto(state.encode(), path)
            except OSError as error:
                LOG.warning("Cannot notify systemd at %s: %s", address, error)
