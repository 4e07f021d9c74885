"""The section [namespaces], which says what a namespace may ask for by annotation."""

from collections.abc import Sequence
from dataclasses import dataclass

from k8s_neutron.config.sections import (
    NAMESPACE_PATTERN,
    Config,
    Sections,
    invalid_value,
    list_option,
)

PROJECTS_OPTION = "[namespaces] projects"

OPTIONS: Sections = {
    "namespaces": [
        list_option(
            "projects",
            "Keystone projects that namespaces may name with k8s-neutron.io/project. Each entry is "
            "NAMESPACE:PROJECT, with the project's name or id, as in: shop:retail, lab:research",
        ),
    ],
}


@dataclass(frozen=True)
class NamespaceSettings:
    """The operator's offers to namespaces. Each is a namespace, or * for all, and a value."""

    projects: Sequence[tuple[str, str]] = ()

    @classmethod
    def read(cls, config: Config) -> "NamespaceSettings":
        return cls(projects=tuple(map(_project_offer, config.options.namespaces.projects)))


def _project_offer(entry: str) -> tuple[str, str]:
    namespace, _, project = (part.strip() for part in entry.partition(":"))
    if not (NAMESPACE_PATTERN.fullmatch(namespace) and project):
        fix = "Write NAMESPACE:PROJECT, as in: shop:retail, lab:research"
        raise invalid_value(PROJECTS_OPTION, entry, fix)
    return namespace, project
