"""The annotation k8s-neutron.io/peer-group.

The peer_group handler creates the groups, and the network_policy handler puts them on the port.
"""

from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.controller.annotation_values import Refusal
from k8s_neutron.controller.peer_group_choice import PEER_GROUP_ANNOTATION, peer_group_names
from k8s_neutron.handlers.pod.annotations.annotation import Annotation
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.reasons import Reason


class PeerGroupAnnotation(Annotation):
    """Tells a pod why it cannot be in the peer groups that it asks for."""

    keys = (PEER_GROUP_ANNOTATION,)
    allows_warm_port = True  # Pools differ by security groups.

    def validate(self, pod: Pod) -> None:
        failures = self.context.peer_group_failures.get(pod.namespace, {})
        for name in peer_group_names(pod):
            if failure := failures.get(name):
                raise Refusal(failure.reason, f"The peer group {name} is not ready. {failure}")

    def apply(self, pod: Pod, port: Port) -> None:
        self.validate(pod)
        if not port.has_security:
            cause = "A peer group needs port security, which the pod's port lacks."
            fix = "Remove the annotation, or use a network that has port security."
            raise Refusal(Reason.NOT_OFFERED, f"{cause} {fix}")
