"""Puts back a mark that a member of a tenant project has changed or removed.

Without its mark, a network would keep its part of the subnet pool for ever, and a load balancer
its cluster IP. Other namespaces need both.
"""

import logging
from collections.abc import Callable, Sequence

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.session import Json
from k8s_neutron.runtime.outcome import Problem

LOG = logging.getLogger(__name__)


class MarkRepair:
    """Remembers the first mark that this process has seen on each resource of one kind."""

    def __init__(self, owned: OwnedResources, purpose: str) -> None:
        self._owned = owned
        self._purpose = purpose
        self._descriptions: dict[str, dict[str, str]] = {}  # By project and by the resource's id.

    def note(self, raw: Json) -> None:
        if raw["project_id"] in self._owned.tenants and self._owned.owner_of(raw, self._purpose):
            known = self._descriptions.setdefault(raw["project_id"], {})
            known.setdefault(raw["id"], raw["description"])

    def repaired(
        self,
        project: str,
        list_all: Callable[[], Sequence[Json]],
        write: Callable[[str, str], object],
    ) -> list[Json]:
        """List the project, and return each resource with its proper mark.

        write takes a resource's id and description. After a refusal, the next listing tries again.
        """
        if not project:
            return list(list_all())
        known = self._descriptions.setdefault(project, {})
        known_before = set(known.copy())
        raws = []
        for raw in list_all():
            self.note(raw)
            description = known.get(raw["id"]) or raw["description"]
            if description != raw["description"]:
                LOG.warning("Someone has changed the mark of %s, which is put back", raw["id"])
                try:
                    write(raw["id"], description)
                except Problem as refusal:
                    LOG.warning("The mark of %s cannot be put back yet: %s", raw["id"], refusal)
            raws.append(raw | {"description": description})
        for gone in known_before - {raw["id"] for raw in raws}:
            del known[gone]
        return raws
