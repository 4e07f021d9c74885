"""Reads the state of a run's pods, and says why one of them does not run."""

from dataclasses import dataclass

from k8s_neutron.cli.doctor.connectivity.namespace import ProbeNamespace
from k8s_neutron.kube.client import Json
from k8s_neutron.kube.informer import Kind, read_all
from k8s_neutron.kube.pod import Pod

# Waiting does not help with these reasons. After ErrImagePull, kubelet tries again at once.
_NO_IMAGE = "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"
_IMAGE_FIX = "Name a busybox image that the nodes have or can pull, with --image."


@dataclass(frozen=True)
class ProbePod:
    """A pod of a run, with what kubelet reports of its containers."""

    pod: Pod
    is_running: bool
    ready: frozenset[str]  # The names of containers.
    waiting_reason: str
    message: str  # The termination message, or why the pod waits or was rejected.

    @classmethod
    def parse(cls, raw: Json) -> "ProbePod":
        pod, status = Pod.parse(raw), raw.get("status") or {}
        containers = status.get("containerStatuses") or ()
        states = [container.get("state") or {} for container in containers]
        first = states[0] if states else {}
        waiting = first.get("waiting") or {}
        ended = first.get("terminated") or {}
        has_started = bool(states and pod.addresses) and all("running" in s for s in states)
        return cls(
            pod=pod,
            is_running=has_started and not pod.terminating,
            ready=frozenset(container["name"] for container in containers if container["ready"]),
            waiting_reason=waiting.get("reason", ""),
            message=ended.get("message") or status.get("message") or waiting.get("message") or "",
        )

    @property
    def is_over(self) -> bool:
        """True if the pod has ended, or will never start."""
        return self.pod.finished or self.waiting_reason in _NO_IMAGE


def read_pods(namespace: ProbeNamespace) -> dict[str, ProbePod]:
    kind = Kind(namespace.path("pods"), ProbePod.parse, lambda found: found.pod.name)
    return read_all(namespace.kube, kind)[0]


def why_not_running(namespace: ProbeNamespace, name: str, found: ProbePod | None) -> str:
    """Return sentences with the likely cause and the fix."""
    if found is None or found.pod.terminating:
        return f"Something has deleted the pod {name}. Run doctor again."
    subject = f"The pod {name} on {found.pod.node}"
    message = " ".join(found.message.split())[-400:].rstrip(".") or "no message"
    if found.waiting_reason in (*_NO_IMAGE, "ErrImagePull"):
        return f"{subject} gets no image: {message}. {_IMAGE_FIX}"
    if found.pod.finished and not found.pod.addresses and not found.pod.vif_annotation:
        return f"{subject} was rejected: {message}. Choose other nodes with --node."
    if found.pod.finished:
        return f"{subject} has ended: {message}. If the image is at fault, see --image."
    if found.is_running:
        return f"{subject} has not finished in time. Raise --timeout."
    if not found.pod.vif_annotation:
        cause = f"{subject} has got no Neutron port in time."
        fix = "Check that a controller runs and reaches Neutron: k8s-neutron doctor cloud cluster"
    else:
        cause = f"{subject} has a Neutron port, and has not started in time."
        fix = f"If the node is only slow, raise --timeout. Else run on {found.pod.node}: "
        fix += "k8s-neutron doctor node"
    return " ".join(filter(None, (cause, namespace.latest_warning(name), fix)))
