"""An informer for a custom resource whose definition, or the right to it, may come later."""

import logging
import threading
from typing import TypeVar

from k8s_neutron.kube.client import Kube, KubeError
from k8s_neutron.kube.informer import Informer, Kind
from k8s_neutron.runtime.outcome import Problem

LOG = logging.getLogger(__name__)
T = TypeVar("T")

_SECONDS_BETWEEN_LISTS = 5


class OptionalInformer(Informer[T]):
    """Has no objects while the kind does not exist. Any other failure changes nothing.

    No failure stops the start, or makes the process unready.
    """

    def __init__(self, kube: Kube, kind: Kind[T]) -> None:
        super().__init__(kube, kind)
        self.is_known = False  # The API server has told which objects there are.
        self.failure: Problem | None = None

    def load(self) -> None:
        try:
            super().load()
        except Problem as problem:
            self._note_failure(problem)
        else:
            self.failure = None
            self._become_known()

    def catch_up(self) -> None:
        if self._version is None:
            self.load()
        try:
            if not self.failure:
                super().catch_up()
        except Problem as problem:
            self._note_failure(problem)

    def _pause(self, stopping: threading.Event, seconds: float) -> None:
        stopping.wait(_SECONDS_BETWEEN_LISTS if self.failure else seconds)

    def _note_failure(self, problem: Problem) -> None:
        if self.failure is None:
            LOG.info("Waiting for %s, which the rest can do without: %s", self.kind.path, problem)
        self.failure, self._version, self.last_error = problem, None, None
        if isinstance(problem, KubeError) and problem.status == 404:
            gone, self._objects = list(self._objects), {}
            self._become_known()
            if gone:
                self._notify(gone)

    def _become_known(self) -> None:
        """Tell the batch handlers of the first answer, even if that has no object."""
        if not self.is_known:
            self.is_known = True
            self._notify([])
