"""The annotation k8s-neutron.io/security-groups, and the groups that come with a floating IP.

Only the network_policy handler writes a running pod's security groups. It learns the pod's choice
from controller/security_group_choice.py, which therefore holds the key and its parser.
"""

from k8s_neutron.cloud.neutron.offered_resources import OfferedGroup
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.config.pod_annotations import FLOATING_GROUPS_OPTION
from k8s_neutron.controller.annotation_values import Refusal
from k8s_neutron.controller.security_group_choice import (
    GROUPS_ANNOTATION,
    floating_ip_groups,
    group_listing,
    named_groups,
    wants_floating_ip,
)
from k8s_neutron.handlers.pod.annotations.annotation import Annotation
from k8s_neutron.handlers.pod.annotations.floating_ip import floating_ip_spec
from k8s_neutron.kube.network_policy import INGRESS
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.reasons import Reason


class SecurityGroupsAnnotation(Annotation):
    """Tells a pod why it cannot be in the security groups that it asks for."""

    keys = (GROUPS_ANNOTATION,)

    def is_requested(self, pod: Pod) -> bool:
        return GROUPS_ANNOTATION in pod.annotations or wants_floating_ip(pod)

    def validate(self, pod: Pod) -> None:
        named_groups(pod, self.collaborators.isolation.group_offers(pod))

    def apply(self, pod: Pod, port: Port) -> None:
        if not port.has_security and GROUPS_ANNOTATION not in pod.annotations:
            return  # A floating IP needs no group on a port that filters nothing.
        offers = self.collaborators.isolation.group_offers(pod)
        named = named_groups(pod, offers)
        if not port.has_security:
            cause = "Security groups need port security, which the pod's port lacks."
            fix = "Remove the annotation, or use a network that has port security."
            raise Refusal(Reason.NOT_OFFERED, f"{cause} {fix}")
        floating = floating_ip_groups(pod, offers)
        # A tenant project cannot have the operator's groups, so the pod names one of its own.
        if wants_floating_ip(pod) and not (named if port.project else floating):
            floating_ip_spec(pod, self.context)  # A refusal of the floating IP itself says more.
            cause = "No security group would let the outside reach the pod's floating IP."
            fix = f"The operator can set {FLOATING_GROUPS_OPTION}."
            if port.project:
                fix = f"Name a group of the namespace's project in {GROUPS_ANNOTATION}."
            raise Refusal(Reason.NOT_OFFERED, f"{cause} {fix}")
        self._warn_of_dropped_groups(pod, named, floating)

    def _warn_of_dropped_groups(
        self, pod: Pod, named: list[OfferedGroup], floating: list[OfferedGroup]
    ) -> None:
        isolated, dropped_ids = self.collaborators.isolation.dropped_groups(pod)
        # Under isolation for ingress, the policies are meant to replace the floating IP's groups.
        expected = named if INGRESS in isolated else named + floating
        dropped = [group for group in expected if group.id in dropped_ids]
        if dropped:
            directions = " and ".join(sorted(isolated))
            message = (
                f"A policy isolates the pod's {directions}, "
                f"so the pod is not in: {group_listing(dropped)}. The pod can stay only in "
                f"stateful security groups that have no rules for {directions}."
            )
            self.context.events.warn(pod.subject, Reason.GROUPS_DROPPED, message)
