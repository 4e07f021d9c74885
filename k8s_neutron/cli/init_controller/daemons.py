"""Keeps the order of an upgrade: a controller of a new image starts after all daemons have it."""

from k8s_neutron.kube import init_map
from k8s_neutron.kube.client import Json, Kube, find
from k8s_neutron.kube.cluster import NAMESPACE
from k8s_neutron.runtime.outcome import Outage

DAEMON_SET = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/k8s-neutron-daemon"


def require_upgraded(kube: Kube, image: str) -> None:
    """Raise an Outage while the DaemonSet rolls this image out, unless that has ended before.

    So one broken node holds back neither a first installation nor a pod that only restarts.
    """
    upgraded_to = init_map.read(kube).image
    if upgraded_to == image:
        return
    if upgraded_to:
        daemon_set = find(kube, DAEMON_SET)
        # Helm changes the DaemonSet first, so with another image this pod is the older one.
        if daemon_set is None or image not in _images(daemon_set):
            return
        _require_rolled_out(daemon_set)
    init_map.write_image(kube, image)


def _images(daemon_set: Json) -> list[str]:
    return [each["image"] for each in daemon_set["spec"]["template"]["spec"]["containers"]]


def _require_rolled_out(daemon_set: Json) -> None:
    status = daemon_set.get("status") or {}
    wanted = status.get("desiredNumberScheduled", 0)
    new, ready = status.get("updatedNumberScheduled", 0), status.get("numberAvailable", 0)
    if status.get("observedGeneration", 0) < daemon_set["metadata"]["generation"]:
        state = "Kubernetes has not begun to replace them"
    elif min(new, ready) < wanted:
        state = f"of {wanted}, {new} are new and {ready} are ready"
    else:
        return
    fix = f"If this lasts, see: kubectl -n {NAMESPACE} get pods -o wide"
    raise Outage("DaemonsOutdated", f"The daemons are upgraded first, and {state}. {fix}")
