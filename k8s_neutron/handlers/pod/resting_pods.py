"""Lets a resync skip the pods for which nothing has changed.

Reconciling every pod would be most of the cost of a resync.
"""

from typing import NamedTuple

from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.pod_isolation import PodIsolation
from k8s_neutron.handlers.pod.annotations.pod_annotations import PodAnnotations
from k8s_neutron.kube.pod import Pod
from k8s_neutron.vif.model import Vif


class _Inputs(NamedTuple):
    """All that a reconcile has read."""

    pod: Pod
    port: Port
    extra_ports: tuple[Port, ...]
    key_id: str


class RestingPods:
    """Remembers the inputs of each reconcile that had nothing to do and no Event to write."""

    def __init__(
        self, context: Context, isolation: PodIsolation, annotations: PodAnnotations
    ) -> None:
        self._pods = context.pods
        self._key = context.key
        self._unknown_keys = context.unknown_keys
        self._ports = context.project.pod_ports
        self._extra_ports = context.project.extra_ports
        self._isolation = isolation
        self._annotations = annotations
        self._inputs: dict[str, _Inputs] = {}  # By identity.

    def record(self, pod: Pod, port: Port, vif: Vif, key_id: str) -> None:
        """Let a pod with a healthy first port rest, unless something else needs each resync."""
        extra_ports = self._extra_ports.cached(pod.identity)
        has_all_ports = len(extra_ports) == len(vif.interfaces) - 1
        if has_all_ports and not self._unknown_keys.has_unknown_keys(pod):
            self._inputs[pod.identity] = _Inputs(pod, port, extra_ports, key_id)

    def forget(self, identity: str) -> None:
        self._inputs.pop(identity, None)

    def is_at_rest(self, identity: str) -> bool:
        """Return True if the pod and its ports are unchanged since they were recorded."""
        inputs = self._inputs.get(identity)
        if inputs is None:
            return False
        pod, port, extra_ports, key_id = inputs
        # Tuples compare their items by identity first, which is much quicker than == on each.
        now = (
            self._pods.get(identity),
            self._ports.cached(identity),
            self._extra_ports.cached(identity),
            self._key.id,
        )
        if now != (pod, (port,), extra_ports, key_id):
            return False
        return not self._annotations.concerns(pod, port) and self._isolation.is_port_observed(port)
