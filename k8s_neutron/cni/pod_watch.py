"""Finds the interfaces that the controller has signed for a pod on this node."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace

from k8s_neutron.cni.request import PodName
from k8s_neutron.kube.client import Kube, KubeError, find
from k8s_neutron.kube.cluster import PUBLIC_KEY_DATA, PUBLIC_KEYS
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.pod import VIF_ANNOTATION, Pod, pod_path, pods_by_name
from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.vif import annotation, signing
from k8s_neutron.vif.model import Vif

_SECONDS_BETWEEN_QUESTIONS = 2


class NodePods:
    def __init__(self, kube: Kube, node: str, on_change: Callable[[], object]) -> None:
        self.kube = kube
        self.node = node
        self.pods = Informer(kube, pods_by_name(node))
        self.keys = Informer(kube, PUBLIC_KEY_DATA)
        for informer in (self.pods, self.keys):
            informer.add_handler(lambda key: on_change())
        self.is_loaded = False

    def load(self) -> None:
        self.pods.load()
        self.keys.load()
        self.is_loaded = True

    def public_keys(self) -> signing.PublicKeys:
        return signing.decode_keys(self.keys.get(PUBLIC_KEYS) or {})

    def verified_vif(self, pod: Pod) -> Vif:
        """Return the VIF in the pod's annotation. Raise Untrusted unless it is signed for it."""
        return annotation.verify(pod.vif_annotation, self.public_keys(), pod.uid, self.node)

    def awaited_annotations(self) -> list[str]:
        """Of the pods for which an ADD may come. They are not verified."""
        pods = (pod for pod in self.pods.snapshot().values() if pod.needs_port)
        return [pod.vif_annotation for pod in pods if pod.vif_annotation and not pod.terminating]

    @property
    def last_error(self) -> str | None:
        return self.pods.last_error or self.keys.last_error


class PodWatch:
    """One ADD's view of its pod. The cache may lag, so a longer wait asks the API server too."""

    def __init__(
        self, source: NodePods, wanted: PodName, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._source = source
        self._wanted = wanted
        self._clock = clock
        self._asked: Pod | None = None
        # Without a UID, the cache's pod might be a predecessor.
        self._next_question = clock() + (_SECONDS_BETWEEN_QUESTIONS if wanted.uid else 0)

    def vif(self) -> Vif:
        """Raises Outage while there is hope, and another Problem once there is none."""
        cached = self._source.pods.get(str(self._wanted))
        with contextlib.suppress(Outage):
            if not _pending(vif := self._best_of(cached)):
                self._asked = None
                return vif
        if self._clock() >= self._next_question:
            self._ask()
        return self._best_of(cached, self._asked)

    def _best_of(self, *copies: Pod | None) -> Vif:
        waiting = (
            self._source.last_error or f"Kubernetes does not show {self._wanted} on this node."
        )
        found = []
        for pod in (copy for copy in copies if copy and self._is_wanted(copy)):
            try:
                found.append(self._vif_of(pod))
            except signing.Untrusted as flaw:
                waiting = (
                    f"The annotation {VIF_ANNOTATION} of {self._wanted} {flaw}. "
                    "See the pod's other Events, and check that k8s-neutron-controller runs."
                )
        if not found:
            raise Outage("NoPortYet", waiting)
        return min(found, key=_pending)

    def _vif_of(self, pod: Pod) -> Vif:
        if not pod.needs_port or pod.terminating:
            raise Problem("PodNeedsNoPort", f"{self._wanted} is ending, or on the host's network.")
        return self._source.verified_vif(pod)

    def _is_wanted(self, pod: Pod) -> bool:
        return self._wanted.uid is not None and self._wanted.uid in (pod.uid, pod.static_uid)

    def _ask(self) -> None:
        wanted, node = self._wanted, self._source.node
        try:
            raw = find(self._source.kube, pod_path(wanted.namespace, wanted.name))
        except (Outage, KubeError):
            return  # The cache will have to do.
        finally:
            self._next_question = self._clock() + _SECONDS_BETWEEN_QUESTIONS
        pod = self._asked = Pod.parse(raw) if raw else None
        if pod and wanted.uid is None:
            self._wanted = replace(wanted, uid=pod.static_uid or pod.uid)
        if pod is None or not self._is_wanted(pod):
            # Waiting for a mirror would be in vain: kubelet makes none while this ADD lasts.
            message = f"The pod {wanted} has been deleted, or is a static pod with no mirror yet."
            raise Problem("PodGone", message)
        if pod.node and pod.node != node:
            fix = "If that is this node, set [kubernetes] node_name for its daemon."
            raise Problem("WrongNode", f"{wanted} is on {pod.node}, but this is {node}. {fix}")


def _pending(vif: Vif) -> int:
    return sum(interface.awaits_report for interface in vif.interfaces)
