"""The section [namespaces], which says what a namespace may ask for by annotation."""

from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address

from k8s_neutron.config.sections import (
    NAMESPACE_PATTERN,
    Config,
    Sections,
    invalid_value,
    list_option,
)

PROJECTS_OPTION = "[namespaces] projects"
EGRESS_IPS_OPTION = "[namespaces] egress_ips"
AUTO = "auto"  # In place of an outgoing address, this lets Neutron choose one.

OPTIONS: Sections = {
    "namespaces": [
        list_option(
            "projects",
            "Keystone projects that namespaces may name with k8s-neutron.io/project. Each entry is "
            "NAMESPACE:PROJECT, with the project's name or id, as in: shop:retail, lab:research",
        ),
        list_option(
            "egress_ips",
            "Outgoing addresses that namespaces may ask for with k8s-neutron.io/egress-ip. Each "
            "entry is NAMESPACE:auto or NAMESPACE:ADDRESS, and the namespace * stands for all, as "
            "in: *:auto, shop:203.0.113.7",
        ),
    ],
}


@dataclass(frozen=True)
class NamespaceSettings:
    """The operator's offers to namespaces. Each is a namespace, or * for all, and a value."""

    projects: Sequence[tuple[str, str]] = ()
    egress_ips: Sequence[tuple[str, str]] = ()

    @classmethod
    def read(cls, config: Config) -> "NamespaceSettings":
        options = config.options.namespaces
        return cls(
            projects=tuple(map(_project_offer, options.projects)),
            egress_ips=tuple(map(_egress_ip_offer, options.egress_ips)),
        )


def is_egress_ip(text: str) -> bool:
    """Return True for auto, and for an IPv4 address in its usual form."""
    try:
        return text == AUTO or bool(IPv4Address(text))
    except ValueError:
        return False


def _project_offer(entry: str) -> tuple[str, str]:
    namespace, _, project = (part.strip() for part in entry.partition(":"))
    if not (NAMESPACE_PATTERN.fullmatch(namespace) and project):
        fix = "Write NAMESPACE:PROJECT, as in: shop:retail, lab:research"
        raise invalid_value(PROJECTS_OPTION, entry, fix)
    return namespace, project


def _egress_ip_offer(entry: str) -> tuple[str, str]:
    namespace, _, value = (part.strip() for part in entry.partition(":"))
    if not (NAMESPACE_PATTERN.fullmatch(namespace) and is_egress_ip(value)):
        fix = "Write NAMESPACE:auto or NAMESPACE:IPV4_ADDRESS, as in: *:auto, shop:203.0.113.7"
        raise invalid_value(EGRESS_IPS_OPTION, entry, fix)
    return namespace, value
