"""Whether Kuryr's controller runs. It would delete each resource whose record we remove."""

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
_LOOKS, _SECONDS_BETWEEN_LOOKS = 20, 0.5


def require_no_pod(kube: Kube) -> None:
    for pod in map(Pod.parse, list_raw(kube, "/api/v1/pods")):
        is_called = pod.name.startswith(_NAME) or _NAME in map(pod.labels.get, ("name", "app"))
        # Only on the host's network, so that no tenant's pod can hold up the takeover.
        if is_called and pod.host_network and not pod.finished:
            raise _runs(f"as the pod {pod.full_name}")


def require_silence(kube: Kube, sleep: Sleep) -> None:
    """It may run anywhere, and has no Lease. But it deletes a KuryrPort that has no pod.

    The decoy is new, since Kuryr may be minutes behind with an object that it knows.
    """
    try:
        kube.create(_PORTS, _DECOY)
    except KubeError as error:
        if error.status == 404:  # An earlier run has deleted the definition.
            return
        if error.status != 409:
            raise
    LOG.info("Listening for Kuryr's controller for %d s", _LOOKS * _SECONDS_BETWEEN_LOOKS)
    path = f"{_PORTS}/{_DECOY_NAME}"
    for _ in range(_LOOKS):
        sleep(_SECONDS_BETWEEN_LOOKS)
        if find(kube, path) is None:
            raise _runs("since it has just deleted a decoy")
    kube.delete(path)


def _runs(how: str) -> Problem:
    fix = "Stop it so that nothing starts it again, and run this again."
    return Problem("KuryrRuns", f"Kuryr's controller runs, {how}. {fix}")
