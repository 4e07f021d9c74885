"""Holds the cluster's one request for drops: writes it, renews it, and withdraws it."""

import contextlib
import logging
from collections.abc import Callable
from dataclasses import replace

from k8s_neutron.kube import drops_map
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.drops_map import (
    SECONDS_BETWEEN_RENEWALS,
    SECONDS_UNTIL_EXPIRY,
    DropsAnswer,
    DropsMap,
    DropsRequest,
)
from k8s_neutron.runtime.outcome import Outage, Problem

LOG = logging.getLogger(__name__)

_SECONDS_BETWEEN_READS = 1
_SECONDS_FOR_CONTROLLER = 120  # It changes up to a node's worth of ports, one after another.
_SEE_STATUS = "Check the controller and its log, and Neutron: k8s-neutron status"


class RequestHolder:
    """A context manager. If the process dies, the controller lets the request expire."""

    def __init__(
        self,
        kube: Kube,
        request: DropsRequest,
        clock: Callable[[], float],
        sleep: Callable[[float], object],
    ) -> None:
        self._kube = kube
        self._request = request
        self._clock = clock
        self._sleep = sleep
        self._answer: DropsAnswer | None = None
        self._read_at = self._renewed_at = clock()

    def __enter__(self) -> None:
        seen = drops_map.read(self._kube)
        while not seen.request and not drops_map.replace_request(self._kube, seen, self._request):
            seen = drops_map.read(self._kube)
        if seen.request:
            message = f"Another k8s-neutron drops shows {seen.request}, and only one can run."
            fix = f"End it. If it has died, wait for {SECONDS_UNTIL_EXPIRY} s."
            raise Problem("DropsInUse", f"{message} {fix}")

    def __exit__(self, *error: object) -> None:
        try:
            seen = drops_map.read(self._kube)
            while self._is_ours(seen) and not drops_map.replace_request(self._kube, seen, None):
                seen = drops_map.read(self._kube)
            if self._answer and self._request.has_own_log:
                self._await(lambda: not drops_map.read(self._kube).answer_to(self._request))
                LOG.info("The logging is off again.")
        except Problem as problem:
            LOG.warning("The logging is still on, until the controller ends it. %s", problem)

    def await_answer(self) -> DropsAnswer:
        self._await(self.keep)
        assert self._answer
        return self._answer

    def keep(self) -> DropsAnswer | None:
        """Renew the request if that is due, and return the latest answer. Raise a refusal."""
        now = self._clock()
        if now - self._read_at >= _SECONDS_BETWEEN_READS:
            self._read_at = now
            with contextlib.suppress(Outage):  # The request outlasts a few missed renewals.
                self._read_and_renew(now)
        if now - self._renewed_at >= SECONDS_UNTIL_EXPIRY:
            raise Problem("DropsEnded", "The request cannot be renewed. Check the API server.")
        return self._answer

    def _read_and_renew(self, now: float) -> None:
        seen = drops_map.read(self._kube)
        if not self._is_ours(seen):
            message = "The request has expired or was removed, so nothing is logged any more."
            raise Problem("DropsEnded", f"{message} Run the command again.")
        answer = seen.answer_to(self._request)
        if answer and answer.refusal:
            raise Problem("DropsRefused", answer.refusal)
        self._answer = answer or self._answer
        if now - self._renewed_at >= SECONDS_BETWEEN_RENEWALS:
            self._request = replace(self._request, renewals=self._request.renewals + 1)
            if drops_map.replace_request(self._kube, seen, self._request):
                self._renewed_at = now

    def _is_ours(self, seen: DropsMap) -> bool:
        return seen.request is not None and seen.request.id == self._request.id

    def _await(self, is_done: Callable[[], object]) -> None:
        end = self._clock() + _SECONDS_FOR_CONTROLLER
        while not is_done():
            if self._clock() >= end:
                message = f"The controller has not answered for {_SECONDS_FOR_CONTROLLER} s."
                raise Problem("NoAnswer", f"{message} {_SEE_STATUS}")
            self._sleep(_SECONDS_BETWEEN_READS / 2)
