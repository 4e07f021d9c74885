"""Removes Kuryr's finalizers, annotations and custom resources from the cluster."""

from collections.abc import Iterator
from functools import partial

from k8s_neutron.cli.adopt_kuryr import records
from k8s_neutron.cli.adopt_kuryr.records import Records, full_name, list_raw
from k8s_neutron.cli.plan import CHANGE, DELETE, PlanStep
from k8s_neutron.kube.client import Json, Kube, KubeError, find

_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_FINALIZERS = ("kuryr.openstack.org/", "kuryrnetwork.finalizers.kuryr.openstack.org")
# Not those that users write, such as a Service's timeouts.
_NOTES = "vif pod-label pod-ip counter namespace-label lbaas-spec lbaas-state net-crd netpolicy-crd"
_ANNOTATIONS = ("KuryrTrigger", *(f"openstack.org/kuryr-{each}" for each in _NOTES.split()))
_PARENTS = {
    "pod": ("/api/v1", "pods"),
    "service": ("/api/v1", "services"),
    "policy": ("/apis/networking.k8s.io/v1", "networkpolicies"),
    "namespace": ("/api/v1", "namespaces"),
}
_TRIES = 5


def plan(kube: Kube, live: Records) -> Iterator[PlanStep]:
    """Deleting a definition takes its records along, once they have no finalizer."""
    lists = {kind: list_raw(kube, "/".join(where)) for kind, where in _PARENTS.items()}
    for kind, raws in lists.items():
        for raw in (each for each in raws if _without_kuryr(each["metadata"])):
            strip = partial(_strip, kube, _path(*_PARENTS[kind], raw))
            note = "It loses Kuryr's finalizer and notes"
            yield PlanStep(CHANGE, kind, raw["metadata"]["uid"], full_name(raw), note, strip)
    for kind, raws in live.items():
        name, remove = f"{kind}.openstack.org", partial(_remove, kube, kind, raws)
        yield PlanStep(DELETE, "definition", name, "", f"With its records: {len(raws)}", remove)


def _strip(kube: Kube, path: str) -> None:
    """A patch replaces the whole list of finalizers, so it names the version that it has read."""
    for tries_left in reversed(range(_TRIES)):
        if (raw := find(kube, path)) is None or not (fields := _without_kuryr(raw["metadata"])):
            return
        try:
            version = {"resourceVersion": raw["metadata"]["resourceVersion"]}
            kube.patch(path, {"metadata": fields | version})
            return
        except KubeError as error:
            if error.status not in (404, 409) or not tries_left:
                raise


def _without_kuryr(metadata: Json) -> Json:
    finalizers = metadata.get("finalizers") or []
    others = [each for each in finalizers if not each.startswith(_FINALIZERS)]
    notes = {key: None for key in _ANNOTATIONS if key in (metadata.get("annotations") or {})}
    change: Json = {"finalizers": others} if others != finalizers else {}
    return change | ({"annotations": notes} if notes else {})


def _remove(kube: Kube, kind: str, raws: list[Json]) -> None:
    for raw in raws:
        _strip(kube, _path(records.API, kind, raw))
    if find(kube, path := f"{_DEFINITIONS}/{kind}.openstack.org"):
        kube.delete(path)


def _path(api: str, collection: str, raw: Json) -> str:
    metadata = raw["metadata"]
    home = f"/namespaces/{metadata['namespace']}" if metadata.get("namespace") else ""
    return f"{api}{home}/{collection}/{metadata['name']}"
