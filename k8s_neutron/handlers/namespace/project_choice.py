"""Finds the project that a Namespace's annotation names. No I/O.

The annotation is a tenant's text, so it is only ever compared with what Keystone has listed.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from k8s_neutron.config.namespaces import PROJECTS_OPTION
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

_MOST_LISTED = 10


class KeystoneProject(NamedTuple):
    """A project in Keystone, which ignores the case of its name."""

    id: str
    name: str

    def is_among(self, names_or_ids: Iterable[str]) -> bool:
        return any(text.lower() in (self.id.lower(), self.name.lower()) for text in names_or_ids)


def choose_project(
    annotation: str, offered: Collection[str], known: Iterable[KeystoneProject]
) -> KeystoneProject:
    """Return the project, given those in which the controller has a role, or raise a Problem."""
    named = [project for project in known if project.is_among([annotation])]
    allowed = [project for project in named if project.is_among(offered)]
    if len(allowed) == 1:
        return allowed[0]
    start = f"The namespace names the project {annotation[:80]!r},"
    if allowed:
        message = f"{start} and several projects are called that. Write the id."
        raise Problem(Reason.PROJECT_NOT_OFFERED, message)
    if annotation.lower() in map(str.lower, offered):
        fix = "Check that the project exists, and give the user its roles: see docs/projects.md."
        message = f"{start} in which the controller's user has no role. {fix}"
        raise Problem(Reason.PROJECT_UNAVAILABLE, message)
    choice = (
        f"Choose from: {', '.join(sorted(offered)[:_MOST_LISTED])}; or have" if offered else "Have"
    )
    fix = f"{choice} the operator offer it, in a grant or in {PROJECTS_OPTION}."
    message = f"{start} which is not on offer to this namespace. {fix}"
    raise Problem(Reason.PROJECT_NOT_OFFERED, message)
