"""Tells the author of an object about keys with our prefix that have no effect."""

from k8s_neutron.kube.annotation_keys import describe_unknown_keys
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.ingress import Ingress
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.service import Service
from k8s_neutron.runtime.reasons import Reason


def warn_of_unknown_keys(
    events: EventRecorder, found: Pod | Namespace | Node | Service | Ingress
) -> None:
    """Queue an Event if the object has unknown keys. Each resync repeats it."""
    if found.unknown_keys:
        events.warn(
            found.subject, Reason.ANNOTATION_UNKNOWN, describe_unknown_keys(found.unknown_keys)
        )
