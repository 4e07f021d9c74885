"""Which of the offered security groups a pod joins. Its text is only compared with the offers."""

import contextlib
from collections.abc import Iterable, Iterator

from k8s_neutron.cloud.neutron.group_offers import GroupOffers, Offer
from k8s_neutron.config.pod_annotations import GROUPS_OPTION
from k8s_neutron.controller.annotation_values import Refusal, group_names
from k8s_neutron.kube.pod import FLOATING_ANNOTATION, GROUPS_ANNOTATION, Pod
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

_LISTED = 10


def named(pod: Pod, offers: GroupOffers) -> list[Offer]:
    return [_called(name, pod, offers) for name in group_names(pod)]


def for_floating(pod: Pod, offers: GroupOffers) -> list[Offer]:
    is_asked = FLOATING_ANNOTATION in pod.annotations
    return [each for each in offers.floating if is_asked and each.is_for(pod.namespace)]


def chosen(pod: Pod, offers: GroupOffers) -> frozenset[str]:
    """A running pod does not lose its other groups to one name that is wrong."""

    def granted() -> Iterator[Offer]:
        yield from for_floating(pod, offers)
        with contextlib.suppress(Problem):
            for name in group_names(pod):
                with contextlib.suppress(Problem):
                    yield _called(name, pod, offers)

    return frozenset(each.id for each in granted())


def listing(offers: Iterable[Offer]) -> str:
    return ", ".join(sorted({each.name or each.id for each in offers})[:_LISTED])


def _called(name: str, pod: Pod, offers: GroupOffers) -> Offer:
    open_to_it = [each for each in offers.named if each.is_for(pod.namespace)]
    found = {each.id: each for each in open_to_it if name.lower() == each.id or name == each.name}
    start = f"{GROUPS_ANNOTATION} names {name[:80]!r},"
    if len(found) > 1:
        raise Refusal(
            Reason.NOT_OFFERED, f"{start} and several on offer are called that. Write the id."
        )
    if not found:
        choice = f"Choose from: {listing(open_to_it)}; or have" if open_to_it else "Have"
        fix = f"{choice} the operator add it to {GROUPS_OPTION}."
        raise Refusal(Reason.NOT_OFFERED, f"{start} which is not on offer to this namespace. {fix}")
    return found.popitem()[1]
