"""Creates, changes and deletes pods, Services, policies and namespaces, at random."""

import contextlib
import itertools
import random
from collections import Counter
from contextlib import AbstractContextManager

from .. import kube_api
from ..layout import NODES
from ..rest import Json
from ..shell import LabError
from . import stage
from .repeating import repeating

_SECONDS_BETWEEN_CHANGES = 1.5
_MOST = {"pods": 8, "services": 3, "networkpolicies": 3, "namespaces": 2}
_CHURNED = "churned"  # A label of pods. Other objects have it in their names.
# A stranger may get the address that a friend has had, so each of them knocks too.
_KNOCKING = (
    'trap "exit 0" TERM; for n in $(seq 3600); do echo $HOSTNAME | nc -w 1 $SERVER_SERVICE_HOST '
    f"{stage.FOR_STRANGERS}; sleep 1; done"
)


class Churn:
    """Changes the cluster at random, and records any address that two pods have at once."""

    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._names = (f"{_CHURNED}-{number}" for number in itertools.count())
        self.changes = 0
        self.duplicates: set[str] = set()

    def running(self) -> AbstractContextManager[None]:
        return repeating(self._change, _SECONDS_BETWEEN_CHANGES)

    def _change(self) -> None:
        changes = [self._pod] * 6 + [self._relabel] * 2 + [self._service, self._policy] * 2
        with contextlib.suppress(LabError):  # The API server may be down, or a namespace ending.
            self._chance.choice([*changes, self._namespace])()
            self.changes += 1

    def _pod(self) -> None:
        everything = stage.items("pods")
        self._note_duplicates(everything)
        if self._deletes("pods", everything, "pods"):
            return
        chance, namespace = self._chance, self._a_namespace()
        role = chance.choice((stage.FRIEND, stage.FRIEND, stage.STRANGER))
        knocks = role == stage.STRANGER and namespace == stage.NAMESPACE
        labels = {_CHURNED: chance.choice("ab"), "role": role}
        script = _KNOCKING if knocks else stage.IDLE
        stage.add_pod(namespace, next(self._names), chance.choice(NODES), labels, script)

    def _relabel(self) -> None:
        for pod in self._one_of(stage.items("pods", _CHURNED)):
            labels = {_CHURNED: self._chance.choice("ab")}
            if pod["metadata"]["labels"]["role"] != stage.STRANGER:
                labels["role"] = self._chance.choice((stage.FRIEND, "none"))
            kube_api.call("PATCH", _path("pods", pod), {"metadata": {"labels": labels}})

    def _service(self) -> None:
        if not self._deletes("services", stage.items("services"), "services"):
            selector = {_CHURNED: self._chance.choice("ab")}
            kind = self._chance.choice(("ClusterIP", "LoadBalancer"))
            stage.add_service(
                self._a_namespace(), next(self._names), selector, [("TCP", 80)], type=kind
            )

    def _policy(self) -> None:
        everything = stage.items("/apis/networking.k8s.io/v1/networkpolicies")
        if not self._deletes("networkpolicies", everything, stage.POLICIES):
            selected, peers = ({"matchLabels": {_CHURNED: self._chance.choice("ab")}} for _ in "12")
            spec = {"podSelector": selected, "ingress": [{"from": [{"podSelector": peers}]}]}
            body = {"metadata": {"name": next(self._names)}, "spec": spec}
            kube_api.call("POST", stage.POLICIES.format(self._a_namespace()), body)

    def _namespace(self) -> None:
        if not self._deletes("namespaces", stage.items("namespaces"), "namespaces"):
            stage.add_namespace(next(self._names))

    def _deletes(self, kind: str, everything: list[Json], collection: str) -> bool:
        """The more there are, the likelier. Tells whether it has."""
        ours = [item for item in everything if item["metadata"]["name"].startswith(_CHURNED)]
        if self._chance.random() >= (len(ours) / _MOST[kind]) ** 2:
            return False
        for item in self._one_of(ours):
            kube_api.call("DELETE", _path(collection, item))
        return True

    def _a_namespace(self) -> str:
        listed = self._one_of(stage.items("namespaces", stage.LABEL))
        return self._chance.choice(
            [stage.NAMESPACE, *(item["metadata"]["name"] for item in listed)]
        )

    def _one_of(self, objects: list[Json]) -> list[Json]:
        living = [item for item in objects if not item["metadata"].get("deletionTimestamp")]
        return self._chance.sample(living, min(1, len(living)))

    def _note_duplicates(self, pods: list[Json]) -> None:
        running = (pod for pod in pods if pod["status"].get("phase") == "Running")
        on_ports = (pod for pod in running if not pod["spec"].get("hostNetwork"))
        counts = Counter(
            entry["ip"] for pod in on_ports for entry in pod["status"].get("podIPs", ())
        )
        self.duplicates |= {
            f"two pods have had {address}" for address in counts if counts[address] > 1
        }


def _path(collection: str, found: Json) -> str:
    namespace, name = found["metadata"].get("namespace"), found["metadata"]["name"]
    if namespace and "{}" not in collection:
        collection = f"namespaces/{{}}/{collection}"
    return f"{collection.format(namespace)}/{name}"
