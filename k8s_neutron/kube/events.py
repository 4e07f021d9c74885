"""Warning Events on users' objects. Writing one never holds up a reconciler."""

import hashlib
import logging
import queue
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from k8s_neutron.kube.client import Json, Kube, KubeError
from k8s_neutron.runtime.outcome import Problem

LOG = logging.getLogger(__name__)

_REPEAT_SECONDS = 1800  # The API server drops an Event after an hour.
_MOST_EVENTS = 10_000
_LONGEST_MESSAGE = 1000


@dataclass(frozen=True)
class ObjectReference:
    """The object that an Event is about. Without a namespace, the Event goes to default."""

    kind: str
    name: str
    uid: str
    namespace: str | None = None
    api: str = "v1"


class EventRecorder:
    """Queues Events for one thread to write, and drops those that would repeat a recent one."""

    def __init__(self, kube: Kube, clock: Callable[[], float] = time.monotonic) -> None:
        self._kube = kube
        self._clock = clock
        self._lock = threading.Lock()
        self._last_sent: OrderedDict[str, tuple[str, float]] = OrderedDict()
        self._outbox: queue.SimpleQueue[Json | None] = queue.SimpleQueue()

    def warn(self, subject: ObjectReference, reason: str, message: str) -> None:
        """Queue an Event. An object has one Event for each reason, with the latest message."""
        name = _event_name(subject, reason)
        with self._lock:
            last_message, when = self._last_sent.get(name, (None, 0.0))
            is_fresh = last_message == message and self._clock() - when < _REPEAT_SECONDS
            if is_fresh or self._outbox.qsize() >= _MOST_EVENTS:
                return
            self._last_sent[name] = (message, self._clock())
            self._last_sent.move_to_end(name)
            if len(self._last_sent) > _MOST_EVENTS:
                self._last_sent.popitem(last=False)
        self._outbox.put(_event(name, subject, reason, message[:_LONGEST_MESSAGE]))

    def deliver(self) -> None:
        """Write Events until close() is called and all earlier ones are written."""
        while (event := self._outbox.get()) is not None:
            try:
                self._write(event)
            except Problem as problem:
                LOG.warning("Cannot write the Event %s: %s", event["metadata"]["name"], problem)
                with self._lock:
                    self._last_sent.pop(event["metadata"]["name"], None)

    def close(self) -> None:
        self._outbox.put(None)

    def _write(self, event: Json) -> None:
        path = f"/api/v1/namespaces/{event['metadata']['namespace']}/events"
        try:
            self._kube.create(path, event)
        except KubeError as error:
            if error.status != 409:
                raise
            latest = {field: event[field] for field in ("message", "lastTimestamp")}
            self._kube.patch(f"{path}/{event['metadata']['name']}", latest)


def _event_name(subject: ObjectReference, reason: str) -> str:
    digest = hashlib.sha256(f"{subject.uid}/{subject.namespace}/{reason}".encode()).hexdigest()
    return f"{subject.name[:200].rstrip('.-')}.{digest[:16]}"


def _event(name: str, subject: ObjectReference, reason: str, message: str) -> Json:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "metadata": {"name": name, "namespace": subject.namespace or "default"},
        "involvedObject": {
            "apiVersion": subject.api,
            "kind": subject.kind,
            "namespace": subject.namespace or "",
            "name": subject.name,
            "uid": subject.uid,
        },
        "type": "Warning",
        "reason": str(reason),
        "message": message,
        "source": {"component": "k8s-neutron"},
        "reportingComponent": "k8s-neutron",
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
