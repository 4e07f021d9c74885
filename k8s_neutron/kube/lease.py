"""The Lease that lets one controller write at a time.

Each side measures time by its own clock, from when it saw the Lease change, so clocks may differ.
"""

import threading
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from k8s_neutron.kube.client import Json, Kube, KubeError, find
from k8s_neutron.kube.cluster import NAMESPACE
from k8s_neutron.runtime import backoff, shipped
from k8s_neutron.runtime.outcome import Fatal, Outage, Problem
from k8s_neutron.runtime.reasons import Reason

LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
NAME = "k8s-neutron-controller"
SECONDS_FOR_ANSWER = 3
WAITING_ANNOTATION = "k8s-neutron.io/waiting-for-cloud.v1"
BREAK_ANNOTATION = "k8s-neutron.io/break-since.v1"

_DURATION = 12
_SECONDS_OF_WRITING = 8  # After a renewal. The rest is for requests that are under way.
_SECONDS_BETWEEN_RENEWALS = 2
_SECONDS_BETWEEN_POLLS = 0.5
_SECONDS_OF_HEAD_START = 2  # What others get of a controller that gives way.
_SECONDS_OF_A_TURN = 120
_SECONDS_OF_A_BREAK = 600


class Lease:
    """Acquires and renews the Lease, and knows until when this controller may write."""

    def __init__(
        self, kube: Kube, identity: str, clock: Callable[[], float], name: str = NAME
    ) -> None:
        """The identity must be one that no other running process has."""
        self._kube = kube
        self._name = name
        self._identity = identity
        self._clock = clock
        self._lock = threading.Lock()
        self._term: int | None = None  # The Lease's count of transitions when this took it.
        self._writes_until = float("-inf")
        self._is_over = False
        self._requested_pause = 0.0
        self._unchanged: tuple[str, float] | None = None  # Its version, and since when.
        self.holder = ""  # The last holder that was seen.
        # While this is set, the Lease is taken late and released in turns, so that others get it.
        self.gives_way = False
        self.waits_for_cloud = False  # The Lease shows this, for k8s-neutron status.
        self._acquired_at = float("-inf")
        self._break_since: str | None = None

    @property
    def is_acquired(self) -> bool:
        """Return True once this process has taken the Lease, even while renewals fail."""
        return self._term is not None

    @property
    def has_other_holder(self) -> bool:
        return self.holder not in ("", self._identity)

    @property
    def follows_break(self) -> bool:
        """Return True if the Lease has gone unrenewed for long, and no leader has started since.

        A restore of etcd looks like that, after which the cluster may have forgotten pods.
        """
        return self._break_since is not None

    def end_break(self) -> None:
        """Record that this leader has compared the cluster with the cloud."""
        self._break_since = None

    @property
    def pause(self) -> float:
        """Return the seconds until renew_or_acquire is due again."""
        has_time = self._writes_until - self._clock() > _SECONDS_OF_WRITING / 2
        usual = _SECONDS_BETWEEN_RENEWALS if has_time else _SECONDS_BETWEEN_POLLS
        return max(usual, self._requested_pause)

    @property
    def allows_writing(self) -> bool:
        return self._clock() < self._writes_until

    def require(self) -> None:
        """Raise an Outage unless this controller may write. Each write calls this first."""
        if not self.allows_writing:
            message = "The controller writes nothing until it has renewed its Lease."
            raise Outage(Reason.KUBERNETES_UNAVAILABLE, f"{message} Check the API server.")

    def renew_or_acquire(self) -> None:
        """Renew the Lease, or take it if free. Raise Fatal if another has taken it over."""
        with self._lock:
            if self._is_over:
                return
            self._requested_pause = 0
            try:
                self._renew_or_acquire()
            except Problem as problem:
                self._requested_pause = backoff.requested_by(problem)
                self._unchanged = None  # The holder may be just as unable to reach it.
                status = problem.status if isinstance(problem, KubeError) else 0
                if status == 404:
                    raise KubeError(404, f"{problem} {shipped.apply_advice()}.") from None
                if status != 409:  # Another has been quicker, and the next read shows who.
                    raise

    def give_up(self) -> None:
        """Release the Lease for good, so that a standby need not wait."""
        self._is_over, self._writes_until = True, float("-inf")
        with self._lock:
            self._writes_until = float("-inf")
            found = self._read() if self._term is not None else None
            if found and found["spec"].get("holderIdentity") == self._identity:
                self._write(found, {"holderIdentity": ""})

    def _renew_or_acquire(self) -> None:
        began, found = self._clock(), self._read()
        spec = found["spec"] if found else {}
        holder, term = spec.get("holderIdentity") or "", spec.get("leaseTransitions") or 0
        if self._term is not None:
            is_kept = (holder, term) == (self._identity, self._term)
            if not is_kept and (found or not self.allows_writing):
                raise self._step_down(holder)
            if self.gives_way and found and began - self._acquired_at >= _SECONDS_OF_A_TURN:
                self._term, self._writes_until = None, float("-inf")
                self._write(found, {"holderIdentity": ""})
                return
            term, extra = self._term, {}
        elif self._is_free(found, holder):
            term, extra = term + bool(found), {"acquireTime": _now()}
            self._acquired_at = began
            self._break_since = _start_of_break(found) if self._name == NAME else None
        else:
            self.holder = holder or self.holder
            return
        self._write(
            found,
            {
                "holderIdentity": self._identity,
                "leaseDurationSeconds": _DURATION,
                "leaseTransitions": term,
                "renewTime": _now(),
                **extra,
            },
            {
                WAITING_ANNOTATION: self._identity if self.waits_for_cloud else None,
                BREAK_ANNOTATION: self._break_since,
            },
        )
        self._term, self.holder = term, self._identity
        self._writes_until = began + _SECONDS_OF_WRITING

    def _is_free(self, found: Json | None, holder: str) -> bool:
        """Return True if the Lease may be taken.

        A Lease that someone has deleted is not free at once, since its holder is about to restore
        it.
        """
        last_holder = holder if found else self.holder
        if holder == self._identity or not (last_holder or self.gives_way):
            return True
        version = found["metadata"]["resourceVersion"] if found else ""
        if self._unchanged is None or self._unchanged[0] != version:
            self._unchanged = version, self._clock()
        duration = (found["spec"].get("leaseDurationSeconds") if found else 0) or _DURATION
        wait = (duration if last_holder else 0) + (_SECONDS_OF_HEAD_START if self.gives_way else 0)
        return self._clock() - self._unchanged[1] >= wait

    def _step_down(self, holder: str) -> Fatal:
        """Stop writing for good, since this process's caches of the cloud are out of date."""
        self._is_over, self._writes_until = True, float("-inf")
        message = f"{holder[:100] or 'Another controller'} has had the Lease since this one."
        return Fatal("LeaseLost", f"{message} Start this controller again, as a standby.")

    def _read(self) -> Json | None:
        found = find(self._kube, f"{LEASES}/{self._name}")
        return found and {"spec": {}, **found}

    def _write(
        self, found: Json | None, spec: Json, annotations: Mapping[str, str | None] | None = None
    ) -> None:
        """Write the Lease. An annotation with the value None is removed."""
        if found:
            metadata = {"resourceVersion": found["metadata"]["resourceVersion"]}
            present = _annotations(found)
            if any(present.get(key) != value for key, value in (annotations or {}).items()):
                metadata["annotations"] = annotations
            self._kube.patch(f"{LEASES}/{self._name}", {"metadata": metadata, "spec": spec})
        else:
            self._kube.create(LEASES, {"metadata": {"name": self._name}, "spec": spec})


def _annotations(found: Json) -> Mapping[str, str]:
    return found["metadata"].get("annotations") or {}


def _start_of_break(found: Json | None) -> str | None:
    """Return the last renewal before a break. Only this compares the clocks of two machines."""
    if found is None:
        return None
    if earlier := _annotations(found).get(BREAK_ANNOTATION):
        return earlier
    if renewed := found["spec"].get("renewTime"):
        age = datetime.now(UTC) - datetime.fromisoformat(renewed)
        return str(renewed) if age.total_seconds() > _SECONDS_OF_A_BREAK else None
    return None


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
