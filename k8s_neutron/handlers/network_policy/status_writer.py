"""Keeps the annotation that says whether a NetworkPolicy is in force."""

from collections.abc import Mapping

from k8s_neutron.kube import policy_status
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.conditions import UNDER_WAY, Readiness
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.policy_status import PolicyStatus
from k8s_neutron.runtime.queue import WorkQueue

Verdict = tuple[str, Readiness]  # The version of a policy, and how far that is in force.


class StatusWriter:
    """Has a queue and a watch of its own, so that an annotation neither delays nor recompiles.

    Its keys are the policies' UIDs.
    """

    def __init__(self, kube: Kube, statuses: Informer[PolicyStatus], queue: WorkQueue) -> None:
        self._kube = kube
        self._statuses = statuses
        self._queue = queue
        self._verdicts: Mapping[str, Verdict] | None = None
        self._inherited: dict[str, Verdict] = {}  # The verdicts at this controller's start.
        statuses.add_handler(queue.add)

    def show(self, verdicts: Mapping[str, Verdict]) -> None:
        """Take the verdicts on all policies."""
        if self._verdicts is None:
            self._inherited = {uid: each for uid, each in verdicts.items() if each[1] == UNDER_WAY}
        before, self._verdicts = self._verdicts or {}, verdicts
        for uid, verdict in verdicts.items():
            if before.get(uid) != verdict:
                self._queue.add(uid)

    def reconcile(self, uid: str) -> None:
        status, verdict = self._statuses.get(uid), (self._verdicts or {}).get(uid)
        if status is None or verdict is None or status.version != verdict[0]:
            return  # The watch or the next verdicts bring the key back.
        if status.readiness and verdict == self._inherited.get(uid):
            return  # The former leader's verdict stands until this one has its own.
        self._inherited.pop(uid, None)
        if (text := policy_status.text_for(*verdict)) != status.text:
            policy_status.write(self._kube, status, text)
