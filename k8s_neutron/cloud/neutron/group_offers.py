"""The security groups that the operator lets pods join."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.config import pod_annotations
from k8s_neutron.config.pod_annotations import PodAnnotationSettings
from k8s_neutron.config.sections import ANY_NAMESPACE
from k8s_neutron.runtime.outcome import BadSetting


class Offer(NamedTuple):
    """A security group that the pods of a namespace may join."""

    namespace: str
    id: str
    name: str

    def is_for(self, namespace: str) -> bool:
        return self.namespace in (ANY_NAMESPACE, namespace)


@dataclass(frozen=True)
class GroupOffers:
    """All security groups that the configuration offers to pods, as found in Neutron."""

    named: tuple[Offer, ...] = ()  # A pod may name these in an annotation.
    floating: tuple[Offer, ...] = ()  # These come with a floating IP.
    warnings: tuple[str, ...] = ()

    @property
    def ids(self) -> frozenset[str]:
        return frozenset(offer.id for offer in (*self.named, *self.floating))


def resolve(neutron: Neutron, settings: PodAnnotationSettings) -> GroupOffers:
    """Look up the offered groups. A missing one fails only the pods that ask for it."""
    named, named_warnings = _look_up(neutron, settings.groups, pod_annotations.GROUPS_OPTION)
    pairs = list(itertools.product(settings.floating_namespaces, settings.floating_groups))
    floating, floating_warnings = _look_up(neutron, pairs, pod_annotations.FLOATING_GROUPS_OPTION)
    return GroupOffers(named, floating, (*named_warnings, *floating_warnings))


def _look_up(
    neutron: Neutron, pairs: Collection[tuple[str, str]], option: str
) -> tuple[tuple[Offer, ...], list[str]]:
    """Return an offer for each pair of namespace and group, and a warning for each bad group."""
    groups, warnings = {}, []
    for name in dict.fromkeys(name for _, name in pairs):
        try:
            groups[name] = neutron.require("security_group", name, option)
        except BadSetting as error:
            warnings.append(f"Not offering one of {error}")
    offers = tuple(
        Offer(namespace, groups[name]["id"], groups[name]["name"])
        for namespace, name in pairs
        if name in groups
    )
    return offers, warnings
