"""Decides which of the offered security groups a pod joins. No I/O.

Both the pod handler and the network_policy handler need this decision. A tenant's text is only
compared with the offers, and is never sent to Neutron.
"""

import contextlib
import re
from collections.abc import Iterable, Sequence

from k8s_neutron.cloud.neutron.offered_resources import OfferedGroup
from k8s_neutron.config.pod_annotations import GROUPS_OPTION
from k8s_neutron.controller.annotation_values import Refusal, invalid, is_switched_on, value_of
from k8s_neutron.controller.namespace_offers import NamespaceOffers
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.reasons import Reason

GROUPS_ANNOTATION = "k8s-neutron.io/security-groups"
FLOATING_ANNOTATION = "k8s-neutron.io/floating-ip"

_MOST_GROUPS = 16
_MOST_LISTED = 10


def group_names(pod: Pod) -> tuple[str, ...]:
    """Return the names and ids in the pod's annotation, without duplicates."""
    if GROUPS_ANNOTATION not in pod.annotations:
        return ()
    parts = [part.strip() for part in re.split(r"[,\n]", value_of(pod, GROUPS_ANNOTATION))]
    names = tuple(dict.fromkeys(part for part in parts if part))
    if not 1 <= len(names) <= _MOST_GROUPS:
        fix = f"Name from 1 to {_MOST_GROUPS} security groups, with commas between them."
        raise invalid(pod, GROUPS_ANNOTATION, fix)
    return names


def wants_floating_ip(pod: Pod) -> bool:
    return is_switched_on(pod, FLOATING_ANNOTATION)


def named_groups(pod: Pod, offers: NamespaceOffers) -> list[OfferedGroup]:
    """Return the groups that the pod names, or raise a Refusal if one is not on offer to it."""
    return [find_offer(GROUPS_ANNOTATION, name, offers.groups) for name in group_names(pod)]


def floating_ip_groups(pod: Pod, offers: NamespaceOffers) -> list[OfferedGroup]:
    """Return the groups that the pod joins because it asks for a floating IP."""
    has_floating_ip = wants_floating_ip(pod) and offers.allows_pod_floating_ips
    return list(offers.floating_groups) if has_floating_ip else []


def chosen_group_ids(pod: Pod, offers: NamespaceOffers) -> frozenset[str]:
    """Return all groups that the pod may join. One wrong name does not cost it the others."""
    groups = floating_ip_groups(pod, offers)
    try:
        names = group_names(pod)
    except Refusal:
        names = ()
    for name in names:
        with contextlib.suppress(Refusal):
            groups.append(find_offer(GROUPS_ANNOTATION, name, offers.groups))
    return frozenset(group.id for group in groups)


def group_listing(offers: Iterable[OfferedGroup]) -> str:
    """Return the first few names of the groups, for a message."""
    return ", ".join(sorted({offer.name or offer.id for offer in offers})[:_MOST_LISTED])


def find_offer(annotation: str, name: str, offered: Sequence[OfferedGroup]) -> OfferedGroup:
    """Return the group with this name or id, or raise a Refusal that blames the annotation."""
    matches = {
        offer.id: offer for offer in offered if name.lower() == offer.id or name == offer.name
    }
    start = f"{annotation} names {name[:80]!r},"
    if len(matches) > 1:
        message = f"{start} and several security groups on offer are called that. Write the id."
        raise Refusal(Reason.NOT_OFFERED, message)
    if not matches:
        choice = f"Choose from: {group_listing(offered)}; or have" if offered else "Have"
        fix = f"{choice} the operator add it to {GROUPS_OPTION}, or to a NetworkGrant."
        raise Refusal(Reason.NOT_OFFERED, f"{start} which is not on offer to this namespace. {fix}")
    return matches.popitem()[1]
