"""The ConfigMap that records which namespaces have their resources in which tenant project.

Neither a tenant nor a member of a project can write it. docs/formats.md defines its entries.
"""

import base64
import json
from collections.abc import Mapping
from typing import NamedTuple

from k8s_neutron.kube.client import Kube, find
from k8s_neutron.kube.cluster import CONFIG_MAPS, NAMESPACE, SECRETS, put_config_map
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

NAME = "k8s-neutron-projects"
CREDENTIAL_KEYS = "application_credential_id", "application_credential_secret"

_PROJECT, _NAMESPACE = "project.v1.", "namespace.v1."


class ProjectRecords(NamedTuple):
    """The tenant projects that may hold resources of the cluster, and their namespaces."""

    names: Mapping[str, str]  # By the project's id.
    namespaces: Mapping[str, str]  # The project's id by the Namespace's UID.

    def entries(self) -> dict[str, str]:
        projects = {_PROJECT + key: {"name": name} for key, name in self.names.items()}
        namespaces = {_NAMESPACE + uid: {"project": key} for uid, key in self.namespaces.items()}
        entries = (projects | namespaces).items()
        return {key: json.dumps({"version": 1, **fields}) for key, fields in entries}


def read(kube: Kube) -> ProjectRecords:
    """Return the records. One that cannot be read raises, since its resources would seem lost."""
    data = (find(kube, f"{CONFIG_MAPS}/{NAME}") or {}).get("data") or {}

    def field_by_key(prefix: str, field: str) -> dict[str, str]:
        keys = (key for key in data if key.startswith(prefix))
        return {key.removeprefix(prefix): _field(key, data[key], field) for key in keys}

    namespaces = field_by_key(_NAMESPACE, "project")
    unnamed = {project: project for project in namespaces.values()}
    return ProjectRecords(unnamed | field_by_key(_PROJECT, "name"), namespaces)


def write(kube: Kube, before: ProjectRecords, after: ProjectRecords) -> None:
    """Store the difference, if there is one."""
    old, new = before.entries(), after.entries()
    changes = {key: new.get(key) for key in old | new if old.get(key) != new.get(key)}
    if changes:
        put_config_map(kube, {"name": NAME}, changes)


def credential_secret_name(project_id: str) -> str:
    return f"k8s-neutron-project-{project_id.lower()}"


def read_credential(kube: Kube, project_id: str) -> tuple[str, str] | None:
    """Return the id and secret of a project's application credential, if its Secret has both."""
    data = (find(kube, f"{SECRETS}/{credential_secret_name(project_id)}") or {}).get("data") or {}
    first, second = (base64.b64decode(data.get(key, "")) for key in CREDENTIAL_KEYS)
    credential_id, secret = (raw.decode("utf-8-sig", "replace").strip() for raw in (first, second))
    return (credential_id, secret) if credential_id and secret else None


def _field(key: str, text: str, field: str) -> str:
    try:
        return str(json.loads(text)[field])
    except (LookupError, TypeError, ValueError, RecursionError):
        fix = f"Remove that entry: kubectl -n {NAMESPACE} edit configmap {NAME}"
        cause = f"The entry {key} of the ConfigMap {NAME} is malformed."
        raise Problem(Reason.PROJECT_UNAVAILABLE, f"{cause} {fix}") from None
