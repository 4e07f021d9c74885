"""Reads the text of a pod's annotations, and words the refusal of a malformed one. No I/O."""

import re

from k8s_neutron.kube import pod as keys
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

_LONGEST = 2048


_MOST_GROUPS = 16


class Refusal(Problem):
    """Of a wish. No retry helps until the annotation, the offer or the cloud has changed."""


def group_names(pod: Pod) -> tuple[str, ...]:
    parts = re.split(r"[,\n]", text_of(pod, keys.GROUPS_ANNOTATION))
    names = tuple(dict.fromkeys(filter(None, map(str.strip, parts))))
    if len(names) > _MOST_GROUPS or (keys.GROUPS_ANNOTATION in pod.annotations and not names):
        fix = f"Name from 1 to {_MOST_GROUPS} groups, with commas between them."
        raise invalid(pod, keys.GROUPS_ANNOTATION, fix)
    return names


def text_of(pod: Pod, key: str) -> str:
    if len(text := pod.annotations.get(key, "")) > _LONGEST:
        raise invalid(pod, key, f"Shorten it to {_LONGEST} characters.")
    return text


def invalid(pod: Pod, key: str, fix: str) -> Refusal:
    return Refusal(
        Reason.ANNOTATION_INVALID, f"{key}: {pod.annotations[key][:60]!r} will not do. {fix}"
    )
