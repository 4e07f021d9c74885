"""Whether Kuryr's controller runs. It would delete each resource whose record we remove."""

import logging

from k8s_neutron.kube.client import Json, Kube, find
from k8s_neutron.kube.pod import Pod
from k8s_neutron.ops.balancer_steps import Sleep
from k8s_neutron.ops.kuryr import traces
from k8s_neutron.ops.kuryr.records import list_raw
from k8s_neutron.runtime.outcome import Problem

LOG = logging.getLogger(__name__)

_NAME = "kuryr-controller"
_FINALIZER = "kuryr.openstack.org/pod-finalizer"
_LOOKS, _SECONDS_BETWEEN_LOOKS = 20, 0.5


def require_no_pod(kube: Kube) -> None:
    for pod in map(Pod.parse, list_raw(kube, "/api/v1/pods")):
        is_called = pod.name.startswith(_NAME) or _NAME in map(pod.labels.get, ("name", "app"))
        # Only on the host's network, so that no tenant's pod can hold up the takeover.
        if is_called and pod.host_network and not pod.finished:
            raise _runs(f"as the pod {pod.full_name}")


def require_silence(kube: Kube, sleep: Sleep) -> None:
    """It may run anywhere, and has no Lease. But it puts back a finalizer that a pod has lost."""
    marked = (each for each in list_raw(kube, "/api/v1/pods") if _has_finalizer(each))
    running = (each for each in map(Pod.parse, marked) if each.needs_port and not each.terminating)
    if (pod := next(running, None)) is None:
        return
    LOG.info("Listening for Kuryr's controller for %d s", _LOOKS * _SECONDS_BETWEEN_LOOKS)
    traces.rewrite(kube, pod.path, lambda old: {"finalizers": _others(old)})
    try:
        for _ in range(_LOOKS):
            sleep(_SECONDS_BETWEEN_LOOKS)
            if _has_finalizer(find(kube, pod.path) or {"metadata": {}}):
                raise _runs(f"and has just written to the pod {pod.full_name}")
    finally:  # So that a run which stops here leaves the cluster as Kuryr had it.
        traces.rewrite(kube, pod.path, _restored)


def _has_finalizer(raw: Json) -> bool:
    return _FINALIZER in (raw["metadata"].get("finalizers") or ())


def _others(metadata: Json) -> list[str]:
    return [each for each in metadata.get("finalizers") or () if each != _FINALIZER]


def _restored(metadata: Json) -> Json:
    is_ending = metadata.get("deletionTimestamp")  # Then it takes no new finalizer.
    return {} if is_ending else {"finalizers": [*_others(metadata), _FINALIZER]}


def _runs(how: str) -> Problem:
    fix = "Stop it so that nothing starts it again, and run this again."
    return Problem("KuryrRuns", f"Kuryr's controller runs, {how}. {fix}")
