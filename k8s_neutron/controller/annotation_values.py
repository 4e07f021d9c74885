"""Reads the values of a pod's annotations, and words the refusal of a malformed one. No I/O."""

from k8s_neutron.kube.pod import LONGEST_ANNOTATION, Pod
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason


class Refusal(Problem):
    """A pod or a namespace cannot have what an annotation asks for.

    No retry helps until the annotation, the operator's offer or the cloud has changed.
    """


def value_of(pod: Pod, key: str) -> str:
    """Return the annotation's value, or "" if the pod has none. Refuse one that is too long."""
    value = pod.annotations.get(key, "")
    if len(value) > LONGEST_ANNOTATION:
        raise invalid(pod, key, f"Shorten it to {LONGEST_ANNOTATION} characters.")
    return value


def is_switched_on(pod: Pod, key: str) -> bool:
    """Return True if the pod has the annotation, with any value but "false"."""
    return pod.annotations.get(key, "false").lower() != "false"


def invalid(pod: Pod, key: str, fix: str) -> Refusal:
    """Return the refusal of a malformed value. The fix says what to write instead."""
    value = pod.annotations.get(key, "")
    return Refusal(Reason.ANNOTATION_INVALID, f"{key}: {value[:60]!r} is not valid. {fix}")
