"""The shape that every pod annotation has."""

# ruff: noqa: B027 (The empty methods are defaults, which a subclass need not override.)

import abc
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.project import Project
from k8s_neutron.handlers.network_policy.pod_isolation import PodIsolation
from k8s_neutron.handlers.pod.port_allocator import PortAllocator
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.outcome import Outcome, Requeue
from k8s_neutron.runtime.queue import WorkQueue


@dataclass(frozen=True)
class PodCollaborators:
    """The parts of the pod handler that an annotation may use, beside the Context."""

    allocator: PortAllocator
    isolation: PodIsolation
    queue: WorkQueue
    # Deletes a port from its cache and from Neutron, and lets every annotation clean up.
    delete_port: Callable[[Port, OwnedPorts], None]
    # Call this when a pod has got the port of an earlier pod.
    on_port_replaced: Callable[[], object]


class Annotation(abc.ABC):
    """One feature that a pod can ask for. A subclass needs only `keys` and `apply`.

    A method rejects what the pod asks for by raising a Refusal, which becomes an Event. A pod that
    has yet to start then waits, and a running pod goes on. A port is always the pod's first port.
    """

    keys: tuple[str, ...]  # The keys that users write.
    written_keys: tuple[str, ...] = ()  # The keys that the controller writes.
    allows_warm_port = False  # With True, `validate` and `apply` must send no request.

    def __init__(self, context: Context, collaborators: PodCollaborators) -> None:
        self.context = context
        self.collaborators = collaborators

    def is_requested(self, pod: Pod) -> bool:
        """Return True if the pod asks for this feature."""
        return any(key in pod.annotations for key in self.keys)

    # These methods are called for a starting pod that asks for the feature.

    def validate(self, pod: Pod) -> None:
        """Raise a Refusal before anything is created for a pod that could not start."""

    def accepts_port(self, pod: Pod, port: Port) -> bool:
        """Return False if an edit has made the port useless, so that the pod needs another."""
        return True

    def adjust_placement(self, pod: Pod, placement: Placement) -> Placement:
        """Return the placement that the pod's port is to have."""
        return placement

    def obtain_port(self, pod: Pod, placement: Placement) -> Port | Requeue | None:
        """Return a port for the pod, or None to leave that to others."""
        return None

    # These methods are called for a pod that has a port.

    @abc.abstractmethod
    def apply(self, pod: Pod, port: Port) -> None:
        """Give the pod what it asks for. Each resync calls this, and a repeat writes nothing."""

    def is_applied(self, pod: Pod, port: Port) -> bool:
        """Return True if there is something to remove. This must be quick and send no request."""
        return False

    def remove(self, pod: Pod, port: Port) -> None:
        """Undo `apply` for a pod that has ceased to ask for the feature."""

    # These methods are called for every port that its pod has left.

    def keeps(self, port: Port) -> bool:
        """Return True if the port is to outlive its pod."""
        return False

    def before_keep(self, port: Port) -> None:
        """Take from the port what its next pod must not inherit."""

    def keep(self, port: Port) -> None:
        """Take over a port for which `keeps` has returned True."""

    def before_delete(self, port: Port) -> None:
        """Release what belongs to a port that is about to be deleted."""

    def after_delete(self, port: Port) -> None:
        """Release what the deleted port has used."""

    # These methods are for a feature that has cloud resources of its own.

    def resync(self) -> None:
        """List the feature's cloud resources again. Write nothing."""

    def resync_keys(self) -> Iterable[str]:
        """Return the keys with which `reconcile` is to be called after a resync."""
        return ()

    def reconcile(self, key: str) -> Outcome:
        """Do the work for which no pod waits, such as deleting unused resources."""
        return None

    def unneeded_resources(self, staying: Sequence[Port]) -> Iterable[CloudResource]:
        """Describe what `reconcile` would delete if only these ports were left, for `gc`."""
        return ()

    def enqueue(self, key: str) -> None:
        """Have `reconcile` called with this key."""
        self.collaborators.queue.add(self.queue_prefix + key)

    @property
    def queue_prefix(self) -> str:
        """Return what tells this annotation's keys from the others on their shared queue."""
        return f"{type(self).__name__}/"


def pod_and_kept_ports(project: Project) -> list[Port]:
    """Return every cached port to which an annotation may have been applied."""
    pod_ports = project.pod_ports
    of_pods = [port for owner in pod_ports.owners() for port in pod_ports.cached(owner)]
    return [*of_pods, *project.kept_ports.all()]
