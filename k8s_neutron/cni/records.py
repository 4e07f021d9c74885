"""The node's memory of its attachments, one file each. docs/formats.md defines them.

A record is written before the first device is made, so a crash leaves nothing unrecorded.
"""

import threading
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from k8s_neutron.cni.executable import attachment_id
from k8s_neutron.cni.folder import Folder, field_of
from k8s_neutron.vif.drivers.protocol import SandboxDevice
from k8s_neutron.vif.model import Interface


@dataclass(frozen=True)
class AttachmentRecord:
    """What the node knows of one sandbox's interface on a Neutron port."""

    container: str
    ifname: str
    network: str
    pod: str
    interface: Interface
    ready: bool = False  # Its ADD has succeeded.
    # While the pod is plugged again, its devices may still be named after this port.
    former_port: str | None = None
    netns: str | None = None  # Only an interface with no end on the node has this.

    @property
    def attachment(self) -> str:
        return attachment_id(self.container, self.ifname)

    @property
    def port(self) -> str:
        return self.interface.port

    @property
    def ports(self) -> set[str]:
        """The ports after which this attachment's devices may be named."""
        return {self.port, self.former_port or self.port}


class Records:
    """Keeps the attachments' records in memory, and writes each change to its file."""

    def __init__(self, directory: Path) -> None:
        self._folder = Folder(directory, _parse)
        self._lock = threading.Lock()
        self._records = {record.attachment: record for record in self._folder.all().values()}

    def remove_drafts(self) -> None:
        """Delete the drafts that a crash has left. Call this only while nobody writes."""
        self._folder.remove_drafts()

    def get(self, attachment: str) -> AttachmentRecord | None:
        return self._records.get(attachment)

    def is_unreadable(self, attachment: str) -> bool:
        """Return True if the attachment has a record that this release cannot read."""
        with self._lock:
            return attachment not in self._records and self._folder.has_file(attachment)

    def all(self) -> list[AttachmentRecord]:
        with self._lock:
            return list(self._records.values())

    def sandbox_devices(self) -> list[SandboxDevice]:
        """Return the interfaces that have no end on the node."""
        return [
            SandboxDevice(record.attachment, record.interface, record.netns)
            for record in self.all()
            if record.netns
        ]

    def put(self, record: AttachmentRecord) -> None:
        optional = {"former_port": record.former_port, "netns": record.netns}
        fields = {
            "container": record.container,
            "ifname": record.ifname,
            "network": record.network,
            "pod": record.pod,
            "ready": record.ready,
            "interfaces": [record.interface.to_json()],
            **{key: value for key, value in optional.items() if value},
        }
        with self._lock:
            self._folder.put(record.attachment, fields)
            self._records[record.attachment] = record

    def remove(self, attachment: str) -> None:
        with self._lock:
            self._folder.remove(attachment)
            self._records.pop(attachment, None)


def _parse(document: Any) -> AttachmentRecord:
    former, netns = document.get("former_port"), document.get("netns")
    return AttachmentRecord(
        container=field_of(document, "container", str),
        ifname=field_of(document, "ifname", str),
        network=field_of(document, "network", str),
        pod=field_of(document, "pod", str),
        interface=Interface.from_json(document["interfaces"][0]),
        ready=field_of(document, "ready", bool),
        former_port=str(uuid.UUID(str(former))) if former else None,
        netns=str(netns) if netns else None,
    )
