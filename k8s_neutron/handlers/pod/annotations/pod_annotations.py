"""Takes a pod and its port through every annotation, at each step of their life."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port
from k8s_neutron.controller.annotation_values import Refusal
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.pod_isolation import PodIsolation
from k8s_neutron.handlers.pod.annotations.annotation import Annotation, PodCollaborators
from k8s_neutron.handlers.pod.port_allocator import PortAllocator
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Requeue
from k8s_neutron.runtime.queue import WorkQueue


class PodAnnotations:
    """All annotations as one, for the rest of the pod handler. Each method loops over them."""

    def __init__(
        self,
        classes: Iterable[type[Annotation]],
        context: Context,
        allocator: PortAllocator,
        isolation: PodIsolation,
        *,
        queue: WorkQueue,
        on_port_replaced: Callable[[], object],
    ) -> None:
        self._events = context.events
        self._pod_ports = context.project.pod_ports
        self._allocator = allocator
        collaborators = PodCollaborators(
            allocator, isolation, queue, self._delete_from, on_port_replaced
        )
        self.all = [annotation_class(context, collaborators) for annotation_class in classes]

    def requested_by(self, pod: Pod) -> list[Annotation]:
        if not pod.annotations:
            return []
        return [annotation for annotation in self.all if annotation.is_requested(pod)]

    def allow_warm_port(self, pod: Pod) -> bool:
        return all(annotation.allows_warm_port for annotation in self.requested_by(pod))

    def concerns(self, pod: Pod, port: Port) -> bool:
        """Return True if there is anything to apply or to remove."""
        # Each resync asks this about every pod, and a plain loop is quicker than any().
        for annotation in self.all:
            if annotation.is_applied(pod, port):
                return True
        return bool(pod.annotations and self.requested_by(pod))

    def validate(self, pod: Pod) -> None:
        for annotation in self.requested_by(pod):
            annotation.validate(pod)

    def useless_ports(self, pod: Pod, ports: Sequence[Port]) -> list[Port]:
        """Return the ports of a starting pod that an edit of its annotations has made useless."""
        requested = self.requested_by(pod)
        return [
            port
            for port in ports
            if not all(annotation.accepts_port(pod, port) for annotation in requested)
        ]

    def obtain_port(self, pod: Pod, placement: Placement) -> Port | Requeue:
        """Return the port that an annotation supplies, or else a new one."""
        requested = self.requested_by(pod)
        for annotation in requested:
            placement = annotation.adjust_placement(pod, placement)
        for annotation in requested:
            if port := annotation.obtain_port(pod, placement):
                return port
        return self._allocator.create(pod, placement)

    def ensure_before_start(self, pod: Pod, port: Port) -> None:
        """Apply the annotations of a new pod. The first Refusal is raised, and holds it back."""
        for annotation in self.all:
            _apply_or_remove(annotation, pod, port)

    def ensure_while_running(self, pod: Pod, port: Port) -> None:
        """Apply all annotations even if one fails, and write one Event for each reason."""
        messages: dict[str, list[str]] = {}

        def attempt(annotation: Annotation) -> None:
            try:
                _apply_or_remove(annotation, pod, port)
            except Refusal as refusal:
                messages.setdefault(refusal.reason, []).append(str(refusal))

        try:
            try_all(partial(attempt, annotation) for annotation in self.all)
        finally:
            for reason, sentences in messages.items():
                self._events.warn(pod.subject, reason, " ".join(sentences))

    def is_kept(self, port: Port) -> bool:
        """Return True if the port outlives its pod."""
        return any(annotation.keeps(port) for annotation in self.all)

    def keep_or_delete(self, port: Port) -> None:
        """Dispose of the port of a pod that has ended."""
        keeping = [annotation for annotation in self.all if annotation.keeps(port)]
        if not keeping:
            self.delete_port(port)
            return
        for annotation in self.all:
            annotation.before_keep(port)
        keeping[0].keep(port)

    def delete_port(self, port: Port) -> None:
        """Delete a pod's port, with all that the annotations have made for it."""
        self._delete_from(port, self._pod_ports)

    def _delete_from(self, port: Port, ports: OwnedPorts) -> None:
        for annotation in self.all:
            annotation.before_delete(port)
        ports.delete(port)
        for annotation in self.all:
            annotation.after_delete(port)


def _apply_or_remove(annotation: Annotation, pod: Pod, port: Port) -> None:
    if pod.annotations and annotation.is_requested(pod):
        annotation.apply(pod, port)
    elif annotation.is_applied(pod, port):
        annotation.remove(pod, port)
