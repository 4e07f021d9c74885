"""Looks up the subnets and security groups that the operator offers to some namespace."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeVar

from k8s_neutron.cloud.neutron import networks
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.networks import Selection
from k8s_neutron.config import extra_interfaces, pod_annotations
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.config.topology import OFFER_OPTION, TopologySettings
from k8s_neutron.runtime.outcome import BadSetting

T = TypeVar("T")

_GRANTS = "the grants"


class OfferedGroup(NamedTuple):
    """A security group that pods may join."""

    id: str
    name: str
    project: str = ""  # The tenant project whose own group this is.


class GrantedNames(NamedTuple):
    """The names and ids that are to be looked up beside those of the configuration."""

    subnets: frozenset[str] = frozenset()
    extra_subnets: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()


@dataclass(frozen=True)
class OfferedResources:
    """What Neutron has for each name or id. This does not say who may use it."""

    subnets: Mapping[str, Selection] = field(default_factory=dict)
    extra_subnets: Mapping[str, Selection] = field(default_factory=dict)
    groups: Mapping[str, OfferedGroup] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @property
    def group_ids(self) -> frozenset[str]:
        return frozenset(group.id for group in self.groups.values())


def resolve(
    neutron: Neutron,
    pods: PodSettings,
    layout: TopologySettings,
    pod_group_ids: Sequence[str],
    granted: GrantedNames,
) -> OfferedResources:
    """Look up each name. A missing one fails only the pods that ask for it."""
    warnings = []

    def look_up(
        find: Callable[[str, str], T], names_by_option: Mapping[str, Iterable[str]]
    ) -> dict[str, T]:
        found = {}
        for option, names in names_by_option.items():
            for name in dict.fromkeys(name for name in names if name not in found):
                try:
                    found[name] = find(name, option)
                except BadSetting as error:
                    warnings.append(f"Not offering one of {error}")
        return found

    annotations = pods.annotations
    subnets = {OFFER_OPTION: layout.offered, _GRANTS: sorted(granted.subnets)}
    extra_subnets = {
        extra_interfaces.SUBNETS_OPTION: pods.extra_interfaces.subnets,
        _GRANTS: sorted(granted.extra_subnets),
    }
    groups = {
        pod_annotations.GROUPS_OPTION: [name for _, name in annotations.groups],
        pod_annotations.FLOATING_GROUPS_OPTION: annotations.floating_groups,
        _GRANTS: sorted(granted.groups),
    }
    return OfferedResources(
        look_up(partial(find_subnet, neutron, pod_group_ids), subnets),
        look_up(partial(find_extra_subnet, neutron), extra_subnets),
        look_up(partial(find_group, neutron), groups),
        tuple(warnings),
    )


def find_subnet(
    neutron: Neutron, pod_group_ids: Sequence[str], name: str, option: str
) -> Selection:
    selection = networks.select(neutron, [name], option)
    selection.placement(pod_group_ids, option)  # This raises if the network cannot have groups.
    return selection


def find_extra_subnet(neutron: Neutron, name: str, option: str) -> Selection:
    return networks.select(neutron, [name], option)


def find_group(neutron: Neutron, name: str, option: str) -> OfferedGroup:
    raw = neutron.require("security_group", name, option)
    return OfferedGroup(raw["id"], raw["name"])
