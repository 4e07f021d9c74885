"""Works out what the operator offers to one namespace. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from ipaddress import IPv4Address, IPv4Network
from typing import Any, TypeVar

from k8s_neutron.cloud.neutron.networks import Selection
from k8s_neutron.cloud.neutron.offered_resources import GrantedNames, OfferedGroup, OfferedResources
from k8s_neutron.config.address_offers import ANY_MAC, Range
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.sections import ANY_NAMESPACE
from k8s_neutron.config.shares import Share
from k8s_neutron.kube.grant import GrantSpec
from k8s_neutron.kube.grant_record import GrantRecord

T = TypeVar("T")


@dataclass(frozen=True)
class NamespaceOffers:
    """All that one namespace may ask for. Offers add up with the operator |."""

    projects: tuple[str, ...] = ()  # Names or ids, as the operator has written them.
    egress_ips: tuple[str, ...] = ()  # Addresses, and auto for one that Neutron chooses.
    subnets: tuple[Selection, ...] = ()
    extra_subnets: tuple[Selection, ...] = ()  # For extra interfaces.
    groups: tuple[OfferedGroup, ...] = ()  # A pod may name these in an annotation.
    allows_pod_floating_ips: bool = False
    floating_groups: tuple[OfferedGroup, ...] = ()  # These come with a pod's floating IP.
    floating_ips: tuple[IPv4Network, ...] = ()  # Not those that are open to every namespace.
    ranges: tuple[Range, ...] = ()
    mac_prefixes: tuple[str, ...] = ()
    vlans: tuple[str, ...] = ()  # Each is BRIDGE:VLANS. A node's file may offer more.
    shares: tuple[tuple[str, Share], ...] = ()  # Those that grants set, each with its resource.

    def __or__(self, other: "NamespaceOffers") -> "NamespaceOffers":
        sums: dict[str, Any] = {}
        for field in fields(self):
            ours, theirs = getattr(self, field.name), getattr(other, field.name)
            is_flag = isinstance(ours, bool)
            sums[field.name] = ours or theirs if is_flag else tuple(dict.fromkeys(ours + theirs))
        return NamespaceOffers(**sums)

    def has_mac(self, mac: str) -> bool:
        return any(prefix == ANY_MAC or mac.startswith(prefix) for prefix in self.mac_prefixes)

    def has_floating_ip(self, address: str) -> bool:
        return is_in_any(address, self.floating_ips)


def offers_to(
    name: str, grants: Iterable[GrantSpec], settings: ControllerSettings, found: OfferedResources
) -> NamespaceOffers:
    """Return the sum of what the configuration and these grants offer to a namespace."""
    offers = from_file(name, settings, found)
    for grant in grants:
        offers |= _from_grant(grant, found)
    return offers


def names_to_look_up(record: GrantRecord) -> GrantedNames:
    names = record.names
    return GrantedNames(names.subnets, names.extra_subnets, names.groups)


def from_file(name: str, settings: ControllerSettings, found: OfferedResources) -> NamespaceOffers:
    """Return what the configuration offers to the namespace of this name."""

    def ours(offers: Sequence[tuple[str, T]]) -> tuple[T, ...]:
        return tuple(value for namespace, value in offers if namespace in (ANY_NAMESPACE, name))

    annotations = settings.pods.annotations
    return NamespaceOffers(
        projects=ours(settings.namespaces.projects),
        egress_ips=ours(settings.namespaces.egress_ips),
        subnets=_known(settings.topology.offered, found.subnets),
        extra_subnets=_known(settings.pods.extra_interfaces.subnets, found.extra_subnets),
        groups=_known(ours(annotations.groups), found.groups),
        allows_pod_floating_ips=annotations.offers_floating_to(name),
        floating_groups=_known(annotations.floating_groups, found.groups),
        floating_ips=ours(settings.services.offered_to),
        ranges=ours(annotations.address_offers.ranges),
        mac_prefixes=ours(annotations.address_offers.mac_prefixes),
    )


def is_in_any(address: str, ranges: Iterable[IPv4Network]) -> bool:
    parsed = IPv4Address(address)
    return any(parsed in addresses for addresses in ranges)


def _from_grant(grant: GrantSpec, found: OfferedResources) -> NamespaceOffers:
    return NamespaceOffers(
        projects=grant.projects,
        egress_ips=grant.egress_ips,
        subnets=_known(grant.subnets, found.subnets),
        extra_subnets=_known(grant.extra_subnets, found.extra_subnets),
        groups=_known(grant.groups, found.groups),
        allows_pod_floating_ips=grant.allows_pod_floating_ips,
        floating_groups=_known(grant.floating_groups, found.groups),
        floating_ips=grant.floating_ips,
        ranges=grant.ranges,
        mac_prefixes=grant.mac_prefixes,
        vlans=grant.vlans,
        shares=grant.shares,
    )


def _known(names: Iterable[str], found: Mapping[str, T]) -> tuple[T, ...]:
    return tuple(found[name] for name in names if name in found)
