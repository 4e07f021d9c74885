"""Counts a namespace's kept ports against its quota of pods.

All namespaces share the project's quota of ports, and a ResourceQuota does not see a port whose
pod has gone. A namespace without a limit on pods has none on kept ports either, because it could
take as many ports with pods.
"""

from collections.abc import Callable, Sequence

from k8s_neutron.cloud.neutron.kept_ports import unneeded_since
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.controller.context import Context
from k8s_neutron.kube.namespace import read_namespace
from k8s_neutron.kube.resource_quota import read_pod_limit
from k8s_neutron.runtime.outcome import Outcome
from k8s_neutron.runtime.reasons import Reason


class KeptPortQuota:
    """Deletes the kept ports for which a namespace's ResourceQuota has no room."""

    def __init__(self, context: Context, delete_kept_port: Callable[[str], Outcome]) -> None:
        self._kube = context.kube
        self._events = context.events
        self._pods = context.pods
        self._projects = context.namespace_projects
        self._kept_ports = context.project.kept_ports
        self._delete_kept_port = delete_kept_port

    def reconcile(self, namespace: str) -> Outcome:
        if (limit := read_pod_limit(self._kube, namespace)) is None:
            return None
        pod_names = {
            pod.full_name
            for pod in self._pods.snapshot().values()
            if pod.namespace == namespace and pod.needs_port and not pod.terminating
        }
        without_pod = [
            port
            for port in self._kept_ports.all()
            if port.name.startswith(f"{namespace}/")
            and port.name not in pod_names
            and port.project == self._projects.named(namespace)
        ]
        outcome = None
        for port in ports_over_quota(without_pod, len(pod_names), limit):
            outcome = self._delete_kept_port(port.owner) or outcome
            if not self._kept_ports.cached(port.owner):
                self._warn(namespace, port, limit)
        return outcome

    def _warn(self, namespace_name: str, port: Port, limit: int) -> None:
        if namespace := read_namespace(self._kube, namespace_name):
            what = f"The port that was kept for the pod {port.name} has been deleted."
            cause = f"Kept ports count as pods, and this namespace's ResourceQuota allows {limit}."
            fix = "To keep more addresses, have the quota raised."
            self._events.warn(namespace.subject, Reason.KEPT_PORT_DELETED, f"{what} {cause} {fix}")


def ports_over_quota(kept: Sequence[Port], pod_count: int, limit: int) -> list[Port]:
    """Choose the kept ports to delete.

    Ports that no StatefulSet wants get only the room that is left, and the oldest go first. Wanted
    ones do not give way to pods: a replica must not lose its address because another pod took its
    place in the quota for a moment. They go only if they alone exceed the quota.
    """
    since = {port.id: unneeded_since(port.tags) for port in kept}
    unneeded = [port for port in kept if since[port.id] is not None]
    unneeded.sort(key=lambda port: (since[port.id], port.name))
    wanted = [port for port in kept if since[port.id] is None]
    wanted.sort(key=lambda port: (len(port.name), port.name))  # The lowest ordinals stay.
    excess = max(pod_count + len(kept) - limit, 0)
    return unneeded[:excess] + wanted[limit:]
