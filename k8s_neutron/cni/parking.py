"""Keeps the node's warm ports plugged, and removes those that no pod will take."""

import time
from collections.abc import Callable, Mapping
from functools import partial

from k8s_neutron.cni.attachments import Attachments
from k8s_neutron.cni.pod_watch import NodePods
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.node import NodeMap, node_map_name
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Outcome, Problem, Requeue
from k8s_neutron.runtime.periodic_task import PeriodicTask
from k8s_neutron.vif import annotation
from k8s_neutron.vif.model import short_id
from k8s_neutron.vif.signing import Untrusted

_SECONDS_FOR_ANNOTATION = 3  # A port's entry goes before its pod's annotation comes.
_COALESCING_SECONDS = 0.1


class Parking(PeriodicTask):
    """Parks the warm ports in the node's ConfigMap. After a failure, ADD plugs the port itself."""

    def __init__(
        self,
        maps: Informer[NodeMap],
        pods: NodePods,
        attachments: Attachments,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__("parking", "Warm ports are not all parked", _COALESCING_SECONDS)
        self._maps = maps
        self._pods = pods
        self._attachments = attachments
        self._clock = clock
        self._unwanted_since: dict[str, float] = {}  # The keys are short ids.
        self._finished: set[str] = set()  # A crash may have left any other port half plugged.
        maps.add_batch_handler(lambda keys: self.enqueue())

    def _reconcile(self) -> Outcome:
        offered = self._offered()
        self._finished &= self._attachments.parked_and_plugged()
        steps: list[Callable[[], None]]
        steps = [partial(self._attachments.unpark, short) for short in self._overdue(offered)]
        steps += [partial(self._park, port) for port in offered if port not in self._finished]
        try_all(step for step in steps if not self._is_stopping())
        if self._unwanted_since:
            return Requeue("a port that is not on offer may yet get a pod", 1, polls=False)
        return None

    def _offered(self) -> Mapping[str, str]:
        """Return the signed entries of the node's warm ports, by port."""
        node_map = self._maps.get(node_map_name(self._pods.node))
        return node_map.warm if node_map else {}

    def _overdue(self, offered: Mapping[str, str]) -> list[str]:
        """Note which parked ports are neither warm nor a pod's. Return those past their grace."""
        now, annotations = self._clock(), self._pods.awaited_annotations()
        unwanted = self._attachments.parked() - set(map(short_id, offered))
        self._unwanted_since = {
            short: self._unwanted_since.get(short, now)
            for short in unwanted
            if not any(short in text for text in annotations)
        }
        overdue_since = now - _SECONDS_FOR_ANNOTATION
        return [short for short, since in self._unwanted_since.items() if since <= overdue_since]

    def _park(self, port: str) -> None:
        if text := self._offered().get(port):
            keys, node = self._pods.public_keys(), self._pods.node
            try:
                entry = annotation.verify_warm(text, keys, node, port)
            except Untrusted as error:
                raise Problem("BadNodeMap", f"The entry of {port[:36]!r} {error}.") from None
            self._attachments.park(entry.interface)
            self._finished.add(port)
