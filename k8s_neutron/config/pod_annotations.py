"""The section [pod_annotations], which says what pods may ask for by annotation."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from oslo_config import cfg

from k8s_neutron.config.address_offers import AddressOffers
from k8s_neutron.config.sections import (
    ANY_NAMESPACE,
    NAMESPACE_PATTERN,
    Config,
    Sections,
    invalid_value,
    list_option,
)

GROUPS_OPTION = "[pod_annotations] security_groups"
FLOATING_NAMESPACES_OPTION = "[pod_annotations] floating_ip_namespaces"
FLOATING_GROUPS_OPTION = "[pod_annotations] floating_security_groups"

OPTIONS: Sections = {
    "pod_annotations": [
        list_option(
            "addresses",
            "Addresses that pods may ask for on a network that is not their namespace's own, with "
            "k8s-neutron.io/ip or the ips of an extra interface. Each entry is NAMESPACE:RANGE, "
            "and * is any namespace, as in: shop:10.10.0.16/28, dns:10.10.0.53, shop:fd00::10/124",
        ),
        list_option(
            "mac_addresses",
            "MAC addresses that pods may ask for on an extra interface on Neutron. Each entry is "
            "NAMESPACE:PREFIX, and * is any namespace or address, as in: shop:02:00:00:aa, voip:*",
        ),
        list_option(
            "security_groups",
            "Groups that pods may join with k8s-neutron.io/security-groups, by name or id. "
            "NAMESPACE:GROUP offers one to a single namespace, as in: monitored, shop:db-clients",
        ),
        list_option(
            "floating_ip_namespaces",
            "Namespaces whose pods may have a k8s-neutron.io/floating-ip, or * for all.",
        ),
        list_option(
            "floating_security_groups",
            "Groups that such a pod joins. Their rules decide what the outside may reach.",
        ),
        cfg.IntOpt(
            "keep_address_seconds",
            default=3600,
            min=0,
            help="How long k8s-neutron.io/keep-address keeps a port that no StatefulSet needs.",
        ),
    ],
}


@dataclass(frozen=True)
class PodAnnotationSettings:
    """The operator's offers and limits for pods' annotations."""

    groups: Sequence[tuple[str, str]] = ()  # A namespace, and a group's name or id.
    floating_namespaces: Sequence[str] = ()
    floating_groups: Sequence[str] = ()
    keep_seconds: int = 3600
    address_offers: AddressOffers = field(default_factory=AddressOffers)

    @classmethod
    def read(cls, config: Config) -> "PodAnnotationSettings":
        options = config.options.pod_annotations
        return cls(
            groups=tuple(map(_group_offer, options.security_groups)),
            floating_namespaces=_floating_namespaces(options.floating_ip_namespaces),
            floating_groups=tuple(options.floating_security_groups),
            keep_seconds=options.keep_address_seconds,
            address_offers=AddressOffers.read(config),
        )

    def offers_floating_to(self, namespace: str) -> bool:
        return not {ANY_NAMESPACE, namespace}.isdisjoint(self.floating_namespaces)


def _floating_namespaces(entries: Sequence[str]) -> tuple[str, ...]:
    namespaces = tuple(word for entry in entries for word in entry.split())
    for namespace in namespaces:
        if not NAMESPACE_PATTERN.fullmatch(namespace):
            fix = "Write * for all, or namespaces, as in: edge, voip"
            raise invalid_value(FLOATING_NAMESPACES_OPTION, namespace, fix)
    return namespaces


def _group_offer(text: str) -> tuple[str, str]:
    if ":" not in text:
        return ANY_NAMESPACE, text
    namespace, _, group = (part.strip() for part in text.partition(":"))
    if not (NAMESPACE_PATTERN.fullmatch(namespace) and group):
        fix = (
            "Write GROUP or NAMESPACE:GROUP, as in: monitored, shop:db-clients, *:name:with:colons"
        )
        raise invalid_value(GROUPS_OPTION, text, fix)
    return namespace, group
