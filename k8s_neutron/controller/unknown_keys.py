"""Tells the author of an object about keys with k8s-neutron's prefix that have no effect."""

from collections.abc import Iterable
from typing import Protocol

from k8s_neutron.kube.annotation_keys import KeyCatalog, PrefixedKeys, RealKey
from k8s_neutron.kube.events import EventRecorder, ObjectReference
from k8s_neutron.runtime.reasons import Reason


class _ParsedObject(Protocol):
    """A Pod, Namespace, Node, Service, Ingress or NetworkPolicy."""

    @property
    def prefixed_keys(self) -> PrefixedKeys: ...

    @property
    def subject(self) -> ObjectReference: ...


class UnknownKeyWarner:
    """Writes the Event AnnotationUnknown, for objects of every kind."""

    def __init__(self, events: EventRecorder, pod_keys: Iterable[RealKey]) -> None:
        self._events = events
        self._catalog = KeyCatalog(pod_keys)

    def has_unknown_keys(self, parsed: _ParsedObject) -> bool:
        return self._describe(parsed) is not None

    def warn(self, parsed: _ParsedObject) -> None:
        """Queue an Event if the object has unknown keys. Each resync repeats it."""
        if message := self._describe(parsed):
            self._events.warn(parsed.subject, Reason.ANNOTATION_UNKNOWN, message)

    def _describe(self, parsed: _ParsedObject) -> str | None:
        if not parsed.prefixed_keys:
            return None
        subject = parsed.subject
        return self._catalog.describe_unknown(subject.kind, subject.name, parsed.prefixed_keys)
