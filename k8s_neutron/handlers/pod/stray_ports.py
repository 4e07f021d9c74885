"""Deletes the warm ports that may have served a pod, and so must not serve another."""

from collections.abc import Iterable

from k8s_neutron.cloud.neutron.pod_ports import PodPorts
from k8s_neutron.handlers.pod.reconciler import PodReconciler
from k8s_neutron.handlers.port_pool.strays import is_stray
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.outcome import Outcome


class StrayPortReconciler(Reconciler):
    """Treats a stray port as that of a deleted pod. No Kubernetes object has its key."""

    def __init__(self, ports: PodPorts, pods: PodReconciler) -> None:
        self._ports = ports
        self._pods = pods

    def reconcile(self, key: str) -> Outcome:
        return self._pods.finalize(key)

    def resync_keys(self) -> Iterable[str]:
        return filter(is_stray, self._ports.owners())
