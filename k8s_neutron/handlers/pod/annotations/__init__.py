"""What pods ask of Neutron by annotation."""

from collections.abc import Callable

from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.pod_isolation import PodIsolation
from k8s_neutron.handlers.pod.annotations.pod_annotations import PodAnnotations
from k8s_neutron.handlers.pod.annotations.reconciler import AnnotationReconciler
from k8s_neutron.handlers.pod.port_allocator import PortAllocator
from k8s_neutron.runtime.manager import Manager

_QUEUE = "wish"


def setup(
    manager: Manager,
    context: Context,
    allocator: PortAllocator,
    isolation: PodIsolation,
    on_port_replaced: Callable[[], object],
) -> PodAnnotations:
    queue = manager.queue(_QUEUE)
    reconciler = AnnotationReconciler(context, queue, allocator, isolation, on_port_replaced)
    controller = manager.add_controller(_QUEUE, reconciler, workers=1)
    controller.watch(context.namespaces, keys=reconciler.kept_ports_to_check)
    context.gc.add_unneeded(reconciler.unneeded_resources)
    return reconciler.annotations
