"""A Deployment's rolling restart, with Kubernetes' default surge and unavailability."""

import time

from .. import kube_api
from ..rest import Json
from ..shell import wait_for
from . import pods, usage

_NAME = "bench-rolling"
_SECONDS_BETWEEN_LOOKS = 0.5


class Deployment:
    """Creating it starts its pods, which the scheduler places."""

    def __init__(self, namespace: str, replicas: int, probe: str) -> None:
        self._namespace, self._replicas = namespace, replicas
        deployments = f"/apis/apps/v1/namespaces/{namespace}/deployments"
        self._path = f"{deployments}/{_NAME}"
        labels = {pods.LABEL: "", "app": _NAME}
        template = {"metadata": {"labels": labels}, "spec": pods.spec(pods.probing(probe))}
        spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
        kube_api.call("POST", deployments, {"metadata": {"name": _NAME}, "spec": spec})
        self._await_rollout()

    def restart(self) -> float:
        """Returns the seconds until the probe has succeeded in the last new pod."""
        began = time.time()
        metadata = {"labels": {"restarted": str(began)}}
        kube_api.call("PATCH", self._path, {"spec": {"template": {"metadata": metadata}}})
        with usage.cpu_reported():
            self._await_rollout()
        return max(self._answers(f"restarted={began}")) - began

    def delete(self) -> None:
        kube_api.call("DELETE", self._path)
        pods.delete_pods("rolling")

    def _answers(self, selector: str) -> list[float]:
        listed = kube_api.call("GET", f"namespaces/{self._namespace}/pods", labelSelector=selector)
        names = [pod["metadata"]["name"] for pod in (listed or {})["items"]]
        return [pods.answered(name, self._namespace) for name in names]

    def _await_rollout(self) -> None:
        def is_done() -> bool:
            found: Json = kube_api.call("GET", self._path) or {}
            status = found["status"]
            counts = {status.get(name) for name in ("replicas", "updatedReplicas", "readyReplicas")}
            is_current = status.get("observedGeneration") == found["metadata"]["generation"]
            return is_current and counts == {self._replicas}

        wait_for("the Deployment's pods", is_done, 600, _SECONDS_BETWEEN_LOOKS)
