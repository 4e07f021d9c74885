"""The node's memory of its attachments, one file each. docs/formats.md defines them.

A record is written before the first device is made, so a crash leaves nothing unrecorded.
"""

import json
import logging
import threading
import uuid
from dataclasses import dataclass
from pathlib import Path

from k8s_neutron.cni.executable import attachment_id
from k8s_neutron.vif.model import Interface

LOG = logging.getLogger(__name__)

_VERSION = 1


@dataclass(frozen=True)
class Record:
    container: str
    ifname: str
    network: str
    pod: str
    interface: Interface
    ready: bool = False  # Its ADD has succeeded.
    # While it is plugged again: the port that its devices may still be named after.
    former_port: str | None = None

    @property
    def attachment(self) -> str:
        return attachment_id(self.container, self.ifname)

    @property
    def port(self) -> str:
        return self.interface.port

    @property
    def ports(self) -> set[str]:
        return {self.port, self.former_port or self.port}


class Records:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = threading.Lock()
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for unfinished in directory.glob("*.new"):
            unfinished.unlink()
        found = filter(None, map(_read, directory.glob("*.json")))
        self._records = {record.attachment: record for record in found}

    def get(self, attachment: str) -> Record | None:
        return self._records.get(attachment)

    def all(self) -> list[Record]:
        with self._lock:
            return list(self._records.values())

    def put(self, record: Record) -> None:
        document = {
            "version": _VERSION,
            "container": record.container,
            "ifname": record.ifname,
            "network": record.network,
            "pod": record.pod,
            "ready": record.ready,
            "interfaces": [record.interface.to_json()],
            **({"former_port": record.former_port} if record.former_port else {}),
        }
        # No fsync: after a power cut the sandboxes are gone too, and OVS rows carry their own mark.
        draft = self._directory / f"{record.attachment}.new"
        with self._lock:
            draft.write_text(json.dumps(document, indent=1))
            draft.replace(draft.with_suffix(".json"))
            self._records[record.attachment] = record

    def remove(self, attachment: str) -> None:
        with self._lock:
            (self._directory / f"{attachment}.json").unlink(missing_ok=True)
            self._records.pop(attachment, None)


def _read(file: Path) -> Record | None:
    try:
        document = json.loads(file.read_bytes())
        if document["version"] != _VERSION:
            LOG.warning("Leaving %s alone: a newer release has written it", file)
            return None
        former = document.get("former_port")
        return Record(
            container=str(document["container"]),
            ifname=str(document["ifname"]),
            network=str(document["network"]),
            pod=str(document["pod"]),
            interface=Interface.from_json(document["interfaces"][0]),
            ready=document["ready"] is True,
            former_port=str(uuid.UUID(str(former))) if former else None,
        )
    except (ValueError, LookupError, TypeError):
        LOG.warning("Removing the damaged %s. The mark on its OVS row stands in for it", file)
        file.unlink()
        return None
