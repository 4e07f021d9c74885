"""What the operator lets pods ask for by annotation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from k8s_neutron.config.address_offers import AddressOffers
from k8s_neutron.config.loader import Config
from k8s_neutron.runtime.outcome import BadSetting

GROUPS_OPTION = "[pod_annotations] security_groups"
FLOATING_NAMESPACES_OPTION = "[pod_annotations] floating_ip_namespaces"
FLOATING_GROUPS_OPTION = "[pod_annotations] floating_security_groups"
ANY_NAMESPACE = "*"
_NAMESPACE = re.compile(r"\*|[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


@dataclass(frozen=True)
class PodAnnotationSettings:
    groups: Sequence[tuple[str, str]] = ()  # A namespace, and a group's name or id.
    floating_namespaces: Sequence[str] = ()
    floating_groups: Sequence[str] = ()
    keep_seconds: int = 3600
    address_offers: AddressOffers = field(default_factory=AddressOffers)

    @classmethod
    def read(cls, config: Config) -> "PodAnnotationSettings":
        given = config.options.pod_annotations
        namespaces = tuple(word for each in given.floating_ip_namespaces for word in each.split())
        for each in namespaces:
            if not _NAMESPACE.fullmatch(each):
                fix = "Write * for all, or namespaces, as in: edge, voip"
                raise BadSetting(FLOATING_NAMESPACES_OPTION, f"{each[:60]!r} will not do. {fix}")
        return cls(
            groups=tuple(map(_offer, given.security_groups)),
            floating_namespaces=namespaces,
            floating_groups=tuple(given.floating_security_groups),
            keep_seconds=given.keep_address_seconds,
            address_offers=AddressOffers.read(config),
        )

    def offers_floating_to(self, namespace: str) -> bool:
        return not {ANY_NAMESPACE, namespace}.isdisjoint(self.floating_namespaces)


def _offer(text: str) -> tuple[str, str]:
    if ":" not in text:
        return ANY_NAMESPACE, text
    namespace, _, group = (part.strip() for part in text.partition(":"))
    if not (_NAMESPACE.fullmatch(namespace) and group):
        fix = (
            "Write GROUP or NAMESPACE:GROUP, as in: monitored, shop:db-clients, *:name:with:colons"
        )
        raise BadSetting(GROUPS_OPTION, f"{text[:60]!r} will not do. {fix}")
    return namespace, group
