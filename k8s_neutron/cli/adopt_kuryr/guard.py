"""Makes sure that Kuryr's controller has stopped.

Kuryr's controller would delete each resource whose record the takeover removes.
"""

import logging

from k8s_neutron.cli.adopt_kuryr.records import API, PORTS, list_raw
from k8s_neutron.cli.load_balancer_steps import Sleep
from k8s_neutron.kube.client import Kube, KubeError, find
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.outcome import Problem

LOG = logging.getLogger(__name__)

_NAME = "kuryr-controller"
_PORTS, _DECOY_NAME = f"{API}/namespaces/kube-system/{PORTS}", "k8s-neutron-decoy"
_DECOY = {
    "apiVersion": "openstack.org/v1",
    "kind": "KuryrPort",
    "metadata": {"name": _DECOY_NAME},
    "spec": {"podUid": "none", "podNodeName": "none"},
    "status": {"vifs": {}},
}
_POLLS, _POLL_SECONDS = 20, 0.5


def require_no_pod(kube: Kube) -> None:
    """Raise a Problem if a pod runs Kuryr's controller."""
    for pod in map(Pod.parse, list_raw(kube, "/api/v1/pods")):
        labels = pod.labels.get("name"), pod.labels.get("app")
        has_name = pod.name.startswith(_NAME) or _NAME in labels
        # Only pods on the host's network count, so that no tenant can hold up the takeover.
        if has_name and pod.host_network and not pod.finished:
            raise _kuryr_is_running(f"as the pod {pod.full_name}")


def require_silence(kube: Kube, sleep: Sleep) -> None:
    """Raise a Problem if Kuryr's controller deletes a decoy, which is a KuryrPort without a pod.

    That controller may run anywhere, and has no Lease. The decoy is new, since Kuryr may be
    minutes behind with an object that it knows.
    """
    try:
        kube.create(_PORTS, _DECOY)
    except KubeError as error:
        if error.status == 404:  # An earlier run has deleted the definition.
            return
        if error.status != 409:
            raise
    LOG.info("Listening for Kuryr's controller for %d s", _POLLS * _POLL_SECONDS)
    path = f"{_PORTS}/{_DECOY_NAME}"
    for _ in range(_POLLS):
        sleep(_POLL_SECONDS)
        if find(kube, path) is None:
            raise _kuryr_is_running("since it has just deleted a decoy")
    kube.delete(path)


def _kuryr_is_running(how: str) -> Problem:
    fix = "Stop it so that nothing starts it again, and run this again."
    return Problem("KuryrRuns", f"Kuryr's controller runs, {how}. {fix}")
