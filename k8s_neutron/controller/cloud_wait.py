"""Takes the steps of a start that need the cloud, and knows whether the cloud holds them up."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from k8s_neutron.cloud.open_requests import OpenRequests
from k8s_neutron.runtime.outcome import Outage
from k8s_neutron.runtime.process import Process
from k8s_neutron.runtime.reasons import Reason

T = TypeVar("T")

_SECONDS_OF_PATIENCE = 3  # A cloud that hangs would fail a step only after [neutron] timeout.


class CloudWait:
    """Any thread may ask for the outage, while others take steps."""

    def __init__(self, process: Process, requests: OpenRequests) -> None:
        self._process = process
        self._requests = requests
        self._failure: Outage | None = None

    @property
    def outage(self) -> Outage | None:
        """The cloud's failure in the last step, or else a request of the cloud that is overdue."""
        if failure := self._failure:
            return failure
        if api := self._requests.api_silent_for(_SECONDS_OF_PATIENCE):
            message = f"{api} has left a request unanswered for over {_SECONDS_OF_PATIENCE} s."
            return Outage(f"{api}Unavailable", message)
        return None

    def take(self, step: Callable[[], T]) -> T:
        """Repeat the step for as long as it raises an Outage."""
        return self._process.retry_until_ready(partial(self._attempt, step))

    def _attempt(self, step: Callable[[], T]) -> T:
        try:
            result = step()
        except Outage as outage:
            if outage.reason != Reason.KUBERNETES_UNAVAILABLE:
                self._failure = outage
            raise
        self._failure = None
        return result
