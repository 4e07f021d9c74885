"""Runs the annotations' resyncs and clean-ups, on a queue for which no pod waits."""

from collections.abc import Iterator

from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.pod.annotations.annotation import pod_and_kept_ports
from k8s_neutron.handlers.pod.annotations.pod_annotations import PodAnnotations
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Outcome


class AnnotationReconciler(Reconciler):
    """Hands each key to the annotation whose prefix the key has."""

    def __init__(self, context: Context, annotations: PodAnnotations) -> None:
        self._pods = context.pods
        self._project = context.project
        self._annotations = annotations

    def reconcile(self, key: str) -> Outcome:
        for annotation in self._annotations.all:
            if key.startswith(annotation.queue_prefix):
                return annotation.reconcile(key.removeprefix(annotation.queue_prefix))
        raise KeyError(key)

    def resync(self) -> None:
        try_all(annotation.resync for annotation in self._annotations.all)

    def resync_keys(self) -> list[str]:
        return [
            annotation.queue_prefix + key
            for annotation in self._annotations.all
            for key in annotation.resync_keys()
        ]

    def unneeded_resources(self) -> Iterator[CloudResource]:
        """Describe all that the annotations would delete, for k8s-neutron gc."""
        staying = [port for port in pod_and_kept_ports(self._project) if self._stays(port)]
        for annotation in self._annotations.all:
            unneeded = list(annotation.unneeded_resources(staying))
            yield from unneeded
            # A port that one annotation deletes takes the later annotations' resources with it.
            unneeded_ids = {resource.id for resource in unneeded}
            staying = [port for port in staying if port.id not in unneeded_ids]

    def _stays(self, port: Port) -> bool:
        pod = self._pods.get(port.owner)
        return (pod is not None and pod.needs_port) or self._annotations.is_kept(port)
