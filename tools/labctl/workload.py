"""A service of the lab that runs in pods.

Its pods select a label of their nodes, so that the lab can stop them, one node at a time.
"""

import contextlib
import os
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from . import cgroups, kube_api
from .rest import Json
from .service import Service
from .shell import wait_for


@dataclass(frozen=True, kw_only=True)
class Workload(Service):
    """The pods of a DaemonSet or Deployment on some nodes, with one pod on each."""

    argv: Sequence[str] = ()
    namespace: str
    selector: str
    nodes: Sequence[str]
    before_launch: Callable[[], object] = lambda: None

    @property
    def node_selector(self) -> dict[str, str]:
        return {f"lab.k8s-neutron.io/{self.selector.partition('=')[2]}": "runs"}

    def pods(self) -> list[Json]:
        listed = kube_api.call("GET", self._path, labelSelector=self.selector) or {}
        return [pod for pod in listed["items"] if pod["spec"].get("nodeName") in self.nodes]

    def pid(self) -> int | None:
        """That of one pod, if all run. A container that kubelet has restarted has died."""
        pids = [
            min(members)
            for pod in self.pods()
            if not _has_died(pod) and (members := _processes(pod))
        ]
        return pids[0] if len(pids) == len(self.nodes) else None

    def was_ended(self) -> bool:
        return not self.pods()

    def label_nodes(self) -> None:
        self._set_labels(self.node_selector)

    def launch(self) -> None:
        if not self.pid():
            self.before_launch()
            for pod in filter(_has_died, self.pods()):
                self._delete(pod)
            self.label_nodes()

    def await_ready(self) -> None:
        what = f"{self.name} (see: tools/lab logs {self.name})"
        wait_for(what, lambda: self.ready() and self.pid())

    def stop(self) -> None:
        self._remove_pods()
        wait_for(f"the pods of {self.name} to go", self.was_ended)

    def kill(self) -> None:
        # Frozen first, so that they neither see kubelet's SIGTERM nor are restarted.
        pids = [pid for pod in self.pods() for pid in _processes(pod)]
        _signal(pids, signal.SIGSTOP)
        self._remove_pods()
        _signal(pids, signal.SIGKILL)
        wait_for(f"the pods of {self.name} to go", self.was_ended)

    @property
    def _path(self) -> str:
        return f"namespaces/{self.namespace}/pods"

    def _remove_pods(self) -> None:
        self._set_labels(dict.fromkeys(self.node_selector))
        for pod in self.pods():
            self._delete(pod)

    def _delete(self, pod: Json) -> None:
        kube_api.call("DELETE", f"{self._path}/{pod['metadata']['name']}")

    def _set_labels(self, labels: Json) -> None:
        for node in self.nodes:
            kube_api.call("PATCH", f"nodes/{node}", {"metadata": {"labels": labels}})


def _container(pod: Json) -> Json:
    status: Json = next(iter(pod["status"].get("containerStatuses", ())), {})
    return status


def _has_died(pod: Json) -> bool:
    return bool(_container(pod).get("restartCount"))


def _processes(pod: Json) -> set[int]:
    container = _container(pod).get("containerID", "").partition("://")[2]
    if not container:
        return set()
    quality = pod["status"]["qosClass"].lower().replace("guaranteed", "")
    group = f"pods-{pod['spec']['nodeName']}/kubepods/{quality}/pod{pod['metadata']['uid']}"
    return cgroups.members(f"{group}/{container}")


def _signal(pids: Sequence[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
