"""Applies and deletes the objects of the shipped manifests, with an administrator's account."""

import logging
from collections.abc import Iterator

import yaml

from k8s_neutron.cli.install.host import Host
from k8s_neutron.cli.report import printable
from k8s_neutron.kube.client import Json, KubeClient, KubeError, find
from k8s_neutron.runtime import shipped

LOG = logging.getLogger(__name__)

_MANIFESTS = ("rbac.yaml", "node-install.yaml", "network-grants.yaml")
_MANAGER = "k8s-neutron"
# What these managers have written came from a manifest or from Kubernetes, and is no edit.
_NOT_EDITORS = (
    _MANAGER,
    *("kubectl", "kubectl-client-side-apply", "kubectl-create", "before-first-apply"),
    *("kube-apiserver", "kube-controller-manager"),
)


def objects() -> Iterator[Json]:
    for name in _MANIFESTS:
        yield from filter(None, yaml.safe_load_all(shipped.read(name)))


def path_of(obj: Json) -> str:
    kind, version, metadata = obj["kind"].lower(), obj["apiVersion"], obj["metadata"]
    plural = f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"
    group = f"/apis/{version}" if "/" in version else f"/api/{version}"
    scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    return f"{group}{scope}/{plural}/{metadata['name']}"


def apply(host: Host, admin: KubeClient) -> None:
    """Create or update each object, but keep one that someone has edited."""
    query = {"fieldManager": _MANAGER, "force": "true"}
    if host.is_dry_run:
        query["dryRun"] = "All"
    for obj in objects():
        path, title = path_of(obj), f"the {obj['kind']} {obj['metadata']['name']}"
        try:
            present = find(admin, path)
            if present is None:
                if not host.is_dry_run:  # A dry run has not made the object's namespace.
                    admin.apply(path, obj, query)
                host.report("Created", "create", title)
            elif editor := _editor_of(present):
                message = "Kept %s, which %s has changed. Delete it to get the new one."
                LOG.warning(message, title, printable(editor))
            elif _content(admin.apply(path, obj, query)) != _content(present):
                host.report("Updated", "update", title)
        except KubeError as error:
            if error.status not in (404, 422) or not obj["kind"].startswith("ValidatingAdmission"):
                raise
            LOG.warning("Left out %s, which needs Kubernetes 1.31. %s", title, error)


def _editor_of(obj: Json) -> str | None:
    """Return who has changed the object's content. Many tools add labels, which do not count."""
    for entry in obj["metadata"].get("managedFields", ()):
        fields = entry.get("fieldsV1", {}).keys() - {"f:metadata", "f:status"}
        if fields and entry["manager"] not in _NOT_EDITORS:
            return str(entry["manager"])
    return None


def _content(obj: Json) -> Json:
    return {key: value for key, value in obj.items() if key not in ("metadata", "status")}
