"""The namespace that holds all that one run creates, so that one deletion removes it all.

docs/formats.md defines its mark. Only a namespace with that mark is ever deleted.
"""

import logging
import re
import secrets
from datetime import datetime

from k8s_neutron.cli.doctor.connectivity.timer import RunTimer
from k8s_neutron.cli.doctor.findings import FAIL, OK, WARN, Finding, Findings
from k8s_neutron.kube.client import Json, Kube, KubeError, find
from k8s_neutron.kube.informer import Kind, read_all
from k8s_neutron.runtime.outcome import Problem

LOG = logging.getLogger(__name__)

PREFIX = "k8s-neutron-doctor-"
MARK_LABEL = "doctor.k8s-neutron.io/run.v1"
LIFETIME_ANNOTATION = "doctor.k8s-neutron.io/seconds.v1"

_NAMESPACES = "/api/v1/namespaces"
_MARKED: Kind[Json] = Kind(
    _NAMESPACES,
    lambda raw: raw["metadata"],
    lambda metadata: metadata["name"],
    {"labelSelector": MARK_LABEL},
)
_API_OF = {"networkpolicies": "/apis/networking.k8s.io/v1/namespaces"}
_CLEANUP_SECONDS = 60
_KEPT_SECONDS = 3600


class ProbeNamespace:
    """A new namespace with a random name, and the objects in it."""

    def __init__(self, kube: Kube, timer: RunTimer, is_kept: bool) -> None:
        self.kube = kube
        self.name = PREFIX + secrets.token_hex(4)
        self.is_kept = is_kept
        # After this time, kubelet ends the pods, and any other run may delete the namespace.
        self.lifetime = timer.seconds + (_KEPT_SECONDS if is_kept else _CLEANUP_SECONDS)
        self.may_exist = False
        self._timer = timer

    def create(self) -> None:
        """Create the namespace, and delete those that earlier runs have left."""
        metadata = {
            "name": self.name,
            "labels": {MARK_LABEL: self.name, "pod-security.kubernetes.io/enforce": "restricted"},
            "annotations": {LIFETIME_ANNOTATION: str(self.lifetime)},
        }
        self.may_exist = True  # The request can take effect although its answer is lost.
        try:
            created = self.kube.create(_NAMESPACES, {"metadata": metadata})
        except KubeError:
            self.may_exist = False
            raise
        LOG.info("Starting pods in the namespace %s.", self.name)
        # The API server's clock judges, since this host's may differ.
        self._delete_expired(now=_created_at(created["metadata"]))

    def path(self, collection: str) -> str:
        return f"{_API_OF.get(collection, _NAMESPACES)}/{self.name}/{collection}"

    def add(self, collection: str, body: Json) -> Json:
        return self.kube.create(self.path(collection), body)

    def has_account(self) -> bool:
        """Return True once the default ServiceAccount exists. Until then, pods are refused."""
        return find(self.kube, f"{self.path('serviceaccounts')}/default") is not None

    def latest_warning(self, name: str) -> str:
        """Return the latest Warning Event on an object here. One of k8s-neutron's comes first."""

        def rank(event: Json) -> tuple[bool, str]:
            is_ours = event.get("reportingComponent") == "k8s-neutron"
            return is_ours, event.get("lastTimestamp") or ""

        query = {"fieldSelector": f"involvedObject.name={name}"}
        kind: Kind[Json] = Kind(self.path("events"), dict, lambda e: e["metadata"]["name"], query)
        events = read_all(self.kube, kind)[0].values()
        warnings = [event for event in events if event.get("type") == "Warning"]
        if not warnings:
            return ""
        latest = max(warnings, key=rank)
        return f"{latest.get('reason')}: {latest.get('message', '').strip().rstrip('.')[:600]}."

    def trace_hint(self, pod: str, destination: str, *flags: str) -> str:
        """Return the sentence with the trace command. trace needs pods that still exist."""
        command = " ".join(("k8s-neutron trace", f"pod/{pod}", destination, *flags))
        if self.is_kept:
            return f"Run: {command} -n {self.name}"
        return f"Run doctor again with --keep, and then: {command} -n NAMESPACE"

    def clean_up(self) -> Findings:
        command = f"kubectl delete namespace {self.name}"
        if self.is_kept:
            yield Finding(WARN, f"The pods run on for an hour. When you are done, run: {command}")
            return
        try:
            self._delete(self.name)
        except Problem as problem:
            yield Finding(FAIL, f"{problem} The namespace is left. Run: {command}")
            return
        path = f"{_NAMESPACES}/{self.name}"
        if not self._timer.wait_seconds(lambda: not find(self.kube, path), _CLEANUP_SECONDS):
            fix = f"See what holds it up: kubectl describe namespace {self.name}"
            yield Finding(WARN, f"Kubernetes is still deleting the namespace. {fix}")
        yield Finding(OK, f"The namespace {self.name} is gone.")

    def abandon(self) -> None:
        """Have the namespace deleted, without waiting, for a run that ends early."""
        if not self.may_exist:
            return
        try:
            self._delete(self.name)
            LOG.info("Kubernetes is deleting the namespace %s.", self.name)
        except Problem as problem:
            LOG.warning("%s Run: kubectl delete namespace %s", problem, self.name)

    def _delete_expired(self, now: float) -> None:
        for name, metadata in read_all(self.kube, _MARKED)[0].items():
            lifetime = _lifetime(metadata)
            if lifetime is None or name == self.name or metadata.get("deletionTimestamp"):
                continue
            left = _created_at(metadata) + lifetime - now
            if left >= 0:
                LOG.info("Another run may use the namespace %s for %d s more.", name, left)
                continue
            LOG.info("Deleting the namespace %s, which an earlier run has left.", name)
            try:
                self._delete(name)
            except Problem as problem:
                LOG.warning("%s", problem)

    def _delete(self, name: str) -> None:
        try:
            self.kube.delete(f"{_NAMESPACES}/{name}")
        except KubeError as error:
            if error.status not in (404, 409):  # It has gone, or is going.
                raise


def _lifetime(metadata: Json) -> int | None:
    """Return None unless a run has created this namespace. A copy of one has another name."""
    name, text = metadata["name"], (metadata.get("annotations") or {}).get(LIFETIME_ANNOTATION, "")
    is_marked = name.startswith(PREFIX) and metadata["labels"][MARK_LABEL] == name
    return int(text) if is_marked and re.fullmatch("[0-9]{1,9}", text) else None


def _created_at(metadata: Json) -> float:
    return datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()
