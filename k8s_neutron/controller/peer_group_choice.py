"""Reads which peer groups a pod asks for. No I/O.

The pod names a group only within its own namespace, so it can never get another namespace's.
"""

import re

from k8s_neutron.controller.annotation_values import invalid, value_of
from k8s_neutron.kube.namespace import NAME
from k8s_neutron.kube.pod import Pod

PEER_GROUP_ANNOTATION = "k8s-neutron.io/peer-group"

_MOST_ON_A_POD = 5


def peer_group_names(pod: Pod) -> list[str]:
    """Return the names in the pod's annotation, or raise a Refusal."""
    parts = (part.strip() for part in re.split(r"[,\n]", value_of(pod, PEER_GROUP_ANNOTATION)))
    names = sorted({part for part in parts if part})
    if len(names) > _MOST_ON_A_POD or not all(map(NAME.fullmatch, names)):
        fix = (
            f"Write up to {_MOST_ON_A_POD} names with commas between them, each of up to 63 "
            "lower-case letters, digits and inner dashes."
        )
        raise invalid(pod, PEER_GROUP_ANNOTATION, fix)
    return names
