"""Plans the removal of Kuryr's finalizers, annotations and custom resources from the cluster."""

from collections.abc import Iterator
from functools import partial

from k8s_neutron.cli.adopt_kuryr import records
from k8s_neutron.cli.adopt_kuryr.records import Records, full_name, list_raw
from k8s_neutron.cli.plan import CHANGE, DELETE, PlanStep
from k8s_neutron.kube.client import Json, Kube, KubeError, find

_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_FINALIZERS = ("kuryr.openstack.org/", "kuryrnetwork.finalizers.kuryr.openstack.org")
# Kuryr writes these itself. Annotations that users write, such as a Service's timeouts, stay.
_ANNOTATION_NAMES = (
    "vif pod-label pod-ip counter namespace-label lbaas-spec lbaas-state net-crd netpolicy-crd"
)
_ANNOTATIONS = (
    "KuryrTrigger",
    *(f"openstack.org/kuryr-{name}" for name in _ANNOTATION_NAMES.split()),
)
_COLLECTIONS = {
    "pod": ("/api/v1", "pods"),
    "service": ("/api/v1", "services"),
    "policy": ("/apis/networking.k8s.io/v1", "networkpolicies"),
    "namespace": ("/api/v1", "namespaces"),
}
_TRIES = 5


def plan(kube: Kube, live: Records) -> Iterator[PlanStep]:
    """Yield the steps. Deleting a definition also deletes its records that have no finalizer."""
    lists = {kind: list_raw(kube, "/".join(where)) for kind, where in _COLLECTIONS.items()}
    for kind, raws in lists.items():
        for raw in raws:
            if _metadata_patch(raw["metadata"]):
                strip = partial(_strip, kube, _path(*_COLLECTIONS[kind], raw))
                note = f"The {kind} loses Kuryr's finalizer and annotations"
                yield PlanStep(CHANGE, kind, raw["metadata"]["uid"], full_name(raw), note, strip)
    for kind, raws in live.items():
        name, remove = f"{kind}.openstack.org", partial(_remove, kube, kind, raws)
        yield PlanStep(DELETE, "definition", name, "", f"With its records: {len(raws)}", remove)


def _strip(kube: Kube, path: str) -> None:
    """Remove Kuryr's finalizers and annotations from one object.

    A patch replaces the whole list of finalizers, so it names the version that it is based on.
    """
    for tries_left in reversed(range(_TRIES)):
        raw = find(kube, path)
        if raw is None:
            return
        fields = _metadata_patch(raw["metadata"])
        if not fields:
            return
        try:
            version = {"resourceVersion": raw["metadata"]["resourceVersion"]}
            kube.patch(path, {"metadata": fields | version})
            return
        except KubeError as error:
            if error.status not in (404, 409) or not tries_left:
                raise


def _metadata_patch(metadata: Json) -> Json:
    """Return the patch that removes what Kuryr has written. It is empty if there is nothing."""
    patch: Json = {}
    finalizers = metadata.get("finalizers") or []
    others = [finalizer for finalizer in finalizers if not finalizer.startswith(_FINALIZERS)]
    if others != finalizers:
        patch["finalizers"] = others
    annotations = metadata.get("annotations") or {}
    if removed := {key: None for key in _ANNOTATIONS if key in annotations}:
        patch["annotations"] = removed
    return patch


def _remove(kube: Kube, kind: str, raws: list[Json]) -> None:
    for raw in raws:
        _strip(kube, _path(records.API, kind, raw))
    path = f"{_DEFINITIONS}/{kind}.openstack.org"
    if find(kube, path):
        kube.delete(path)


def _path(api: str, collection: str, raw: Json) -> str:
    metadata = raw["metadata"]
    scope = f"/namespaces/{metadata['namespace']}" if metadata.get("namespace") else ""
    return f"{api}{scope}/{collection}/{metadata['name']}"
