"""The security groups that the operator lets pods join."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.config import pod_annotations
from k8s_neutron.config.pod_annotations import PodAnnotationSettings
from k8s_neutron.config.sections import ANY_NAMESPACE
from k8s_neutron.runtime.outcome import BadSetting


class Offer(NamedTuple):
    namespace: str
    id: str
    name: str

    def is_for(self, namespace: str) -> bool:
        return self.namespace in (ANY_NAMESPACE, namespace)


@dataclass(frozen=True)
class GroupOffers:
    named: tuple[Offer, ...] = ()
    floating: tuple[Offer, ...] = ()  # These come with a floating IP.
    warnings: tuple[str, ...] = ()

    @property
    def ids(self) -> frozenset[str]:
        return frozenset(offer.id for offer in (*self.named, *self.floating))


def resolve(neutron: Neutron, settings: PodAnnotationSettings) -> GroupOffers:
    """A group that is missing is the trouble of those pods alone that ask for it."""
    warnings = []

    def offers(pairs: Iterable[tuple[str, str]], option: str) -> tuple[Offer, ...]:
        pairs, raws = list(pairs), {}
        for name in dict.fromkeys(name for _, name in pairs):
            try:
                raws[name] = neutron.require("security_group", name, option)
            except BadSetting as flaw:
                warnings.append(f"Not offering one of {flaw}")
        found = ((namespace, raws[name]) for namespace, name in pairs if name in raws)
        return tuple(Offer(namespace, raw["id"], raw["name"]) for namespace, raw in found)

    named = offers(settings.groups, pod_annotations.GROUPS_OPTION)
    pairs = ((n, group) for n in settings.floating_namespaces for group in settings.floating_groups)
    floating = offers(pairs, pod_annotations.FLOATING_GROUPS_OPTION)
    return GroupOffers(named, floating, tuple(warnings))
