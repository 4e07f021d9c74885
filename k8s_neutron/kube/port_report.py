"""The Event by which a daemon tells the controller that ports have lost their binding.

docs/formats.md defines it. A node can name any port, so a report proves nothing: it only
says which ports are worth reading from Neutron.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from k8s_neutron.kube.client import Json, Kube
from k8s_neutron.kube.cluster import NAMESPACE
from k8s_neutron.kube.informer import Kind
from k8s_neutron.kube.node import node_map_name
from k8s_neutron.runtime.reasons import Reason

EVENTS = f"/api/v1/namespaces/{NAMESPACE}/events"
MOST_PORTS_IN_A_REPORT = 256

_REASON = Reason.PORT_UNBOUND.value
_ANNOTATION = "k8s-neutron.io/unbound-ports.v1"
_LONGEST_ENTRY = 80


class ReportedPort(NamedTuple):
    """A Neutron port, with the owner that its mark names: a pod's identity or a Node's UID."""

    owner: str
    port_id: str


@dataclass(frozen=True, slots=True)
class PortReport:
    """The ports in one report, as the controller reads them."""

    name: str
    ports: tuple[ReportedPort, ...]

    @classmethod
    def parse(cls, raw: Json) -> "PortReport":
        metadata = raw["metadata"]
        text = (metadata.get("annotations") or {}).get(_ANNOTATION, "")
        entries = text[: MOST_PORTS_IN_A_REPORT * _LONGEST_ENTRY].split()
        pairs = (entry.partition("/") for entry in entries[:MOST_PORTS_IN_A_REPORT])
        return cls(metadata["name"], tuple(ReportedPort(owner, port) for owner, _, port in pairs))


PORT_REPORTS = Kind(
    EVENTS, PortReport.parse, lambda report: report.name, {"fieldSelector": f"reason={_REASON}"}
)


def send(kube: Kube, node: str, ports: Sequence[ReportedPort]) -> None:
    kube.create(EVENTS, _event(node, ports))


def require_right_to_send(kube: Kube, node: str) -> None:
    """Raise what send would raise, without storing an Event."""
    kube.create(f"{EVENTS}?dryRun=All", _event(node, ()))


def _event(node: str, ports: Sequence[ReportedPort]) -> Json:
    entries = " ".join(f"{owner}/{port_id}" for owner, port_id in ports)
    metadata = {"name": f"unbound-{uuid.uuid4().hex}", "annotations": {_ANNOTATION: entries}}
    message = (
        f"{len(ports)} of the ports on {node} are not bound. "
        "The controller checks that Neutron still has them."
    )
    return daemon_event(node, metadata, Reason.PORT_UNBOUND, message)


def daemon_event(node: str, metadata: Json, reason: Reason, message: str) -> Json:
    """Return an Event that carries a report of this node's daemon."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "metadata": metadata,
        # An Event about the Node itself would have to be in the namespace default.
        "involvedObject": {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "namespace": NAMESPACE,
            "name": node_map_name(node),
        },
        "type": "Normal",
        "reason": reason.value,
        "message": message,
        "source": {"component": "k8s-neutron-daemon", "host": node},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
