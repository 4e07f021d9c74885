"""Finds the interfaces that the controller has signed for a pod on this node."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace

from k8s_neutron.cni.request import PodName
from k8s_neutron.kube.client import Kube, KubeError
from k8s_neutron.kube.cluster import PUBLIC_KEY_DATA, PUBLIC_KEYS
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.pod import VIF_ANNOTATION, Pod, find_on_node, pods_by_name
from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.vif import annotation, signing
from k8s_neutron.vif.model import Vif

_SECONDS_BETWEEN_GETS = 2


class NodePods:
    """The informers of this node's pods, and of the keys that verify their annotations."""

    def __init__(
        self, kube: Kube, as_kubelet: Kube, node: str, on_change: Callable[[], object]
    ) -> None:
        self.as_kubelet = as_kubelet
        self.node = node
        self.pods = Informer(as_kubelet, pods_by_name(node))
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
        """Return the unverified VIF annotations of the pods for which an ADD may come."""
        pods = (pod for pod in self.pods.snapshot().values() if pod.needs_port)
        return [pod.vif_annotation for pod in pods if pod.vif_annotation and not pod.terminating]

    @property
    def last_error(self) -> str | None:
        return self.pods.last_error or self.keys.last_error


class PodWatch:
    """One ADD's view of its pod. The informer may lag, so a longer wait asks the API server too."""

    def __init__(
        self, pods: NodePods, name: PodName, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._pods = pods
        self._name = name
        self._clock = clock
        self._fetched: Pod | None = None
        # Without a UID, the informer's pod might be a predecessor.
        self._next_get = clock() + (_SECONDS_BETWEEN_GETS if name.uid else 0)

    def vif(self) -> Vif:
        """Return the pod's VIF. Raise an Outage while it may yet come, or else another Problem."""
        cached = self._pods.pods.get(str(self._name))
        with contextlib.suppress(Outage):
            vif = self._best_of(cached)
            if not _unreported_ports(vif):
                self._fetched = None
                return vif
        if self._clock() >= self._next_get:
            self._fetch()
        return self._best_of(cached, self._fetched)

    def _best_of(self, *copies: Pod | None) -> Vif:
        """Return the VIF of the copy of the pod that has the fewest ports still to turn ACTIVE."""
        waiting = self._pods.last_error or f"Kubernetes does not show {self._name} on this node."
        found = []
        for pod in copies:
            if pod is None or not self._is_wanted(pod):
                continue
            try:
                found.append(self._vif_of(pod))
            except signing.Untrusted as error:
                waiting = (
                    f"The annotation {VIF_ANNOTATION} of {self._name} {error}. "
                    "See the pod's other Events, and check that k8s-neutron-controller runs."
                )
        if not found:
            raise Outage("NoPortYet", waiting)
        return min(found, key=_unreported_ports)

    def _vif_of(self, pod: Pod) -> Vif:
        if not pod.needs_port or pod.terminating:
            raise Problem("PodNeedsNoPort", f"{self._name} is ending, or on the host's network.")
        return self._pods.verified_vif(pod)

    def _is_wanted(self, pod: Pod) -> bool:
        return self._name.uid is not None and self._name.uid in (pod.uid, pod.static_uid)

    def _fetch(self) -> None:
        """Get the pod from the API server. Raise if it has gone, or is on another node."""
        name, node = self._name, self._pods.node
        try:
            pod = find_on_node(self._pods.as_kubelet, node, name.namespace, name.name)
        except (Outage, KubeError):
            return  # The informer will have to do.
        finally:
            self._next_get = self._clock() + _SECONDS_BETWEEN_GETS
        self._fetched = pod
        if pod and name.uid is None:
            self._name = replace(name, uid=pod.static_uid or pod.uid)
        if pod is None or not self._is_wanted(pod):
            # Waiting for a mirror would be in vain: kubelet makes none while this ADD lasts.
            raise Problem(
                "PodGone",
                f"The pod {name} has been deleted, or is a static pod with no mirror yet. "
                f"If this node's name is not {node}, set [kubernetes] node_name for its daemon.",
            )


def _unreported_ports(vif: Vif) -> int:
    return sum(interface.awaits_report for interface in vif.interfaces)
