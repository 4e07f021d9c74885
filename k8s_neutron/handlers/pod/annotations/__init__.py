"""What pods ask of Neutron by annotation. Each annotation is one module, listed in ANNOTATIONS."""

from collections.abc import Callable

from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.pod_isolation import PodIsolation
from k8s_neutron.handlers.pod.annotations.annotation import Annotation
from k8s_neutron.handlers.pod.annotations.bandwidth import BandwidthAnnotation
from k8s_neutron.handlers.pod.annotations.floating_ip import FloatingIpAnnotation
from k8s_neutron.handlers.pod.annotations.ip import IpAnnotation
from k8s_neutron.handlers.pod.annotations.keep_address import KeepAddressAnnotation
from k8s_neutron.handlers.pod.annotations.peer_group import PeerGroupAnnotation
from k8s_neutron.handlers.pod.annotations.pod_annotations import PodAnnotations
from k8s_neutron.handlers.pod.annotations.reconciler import AnnotationReconciler
from k8s_neutron.handlers.pod.annotations.security_groups import SecurityGroupsAnnotation
from k8s_neutron.handlers.pod.port_allocator import PortAllocator
from k8s_neutron.kube.annotation_keys import RealKey
from k8s_neutron.runtime.manager import Manager

# Each step runs in this order. A kept port is preferred to a new port with the given address,
# and a floating IP exposes the pod only after all else is in place.
ANNOTATIONS: tuple[type[Annotation], ...] = (
    SecurityGroupsAnnotation,
    PeerGroupAnnotation,
    KeepAddressAnnotation,
    IpAnnotation,
    BandwidthAnnotation,
    FloatingIpAnnotation,
)

_QUEUE = "wish"


def real_keys() -> list[RealKey]:
    """Return the keys that have a meaning on a pod, for the warning of unknown keys."""
    keys = []
    for annotation in ANNOTATIONS:
        keys += [RealKey(key, "Pod") for key in annotation.keys]
        keys += [RealKey(key, "Pod", is_for_users=False) for key in annotation.written_keys]
    return keys


def setup(
    manager: Manager,
    context: Context,
    allocator: PortAllocator,
    isolation: PodIsolation,
    on_port_replaced: Callable[[], object],
) -> PodAnnotations:
    annotations = PodAnnotations(
        ANNOTATIONS,
        context,
        allocator,
        isolation,
        queue=manager.queue(_QUEUE),
        on_port_replaced=on_port_replaced,
    )
    reconciler = AnnotationReconciler(context, annotations)
    manager.add_controller(_QUEUE, reconciler, workers=1)
    context.gc.add_unneeded(reconciler.unneeded_resources)
    return annotations
