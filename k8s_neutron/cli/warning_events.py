"""The Warning Events that the commands read."""

from typing import NamedTuple

from k8s_neutron.kube.client import Json
from k8s_neutron.kube.informer import Kind

SANDBOX_FAILED = "FailedCreatePodSandBox"  # kubelet reports a failed CNI ADD with this reason.


class WarningEvent(NamedTuple):
    """A Kubernetes Event of the type Warning. Such Events sort by their time."""

    time: str
    key: str
    object_uid: str
    reason: str
    message: str
    is_from_k8s_neutron: bool

    @classmethod
    def parse(cls, raw: Json) -> "WarningEvent":
        metadata = raw["metadata"]
        return cls(
            time=raw.get("lastTimestamp") or raw.get("eventTime") or "",
            key=f"{metadata.get('namespace')}/{metadata['name']}",
            object_uid=raw["involvedObject"].get("uid") or "",
            reason=raw.get("reason") or "",
            message=raw.get("message") or "",
            is_from_k8s_neutron=(raw.get("source") or {}).get("component") == "k8s-neutron",
        )

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


WARNINGS = Kind(
    "/api/v1/events", WarningEvent.parse, lambda event: event.key, {"fieldSelector": "type=Warning"}
)
