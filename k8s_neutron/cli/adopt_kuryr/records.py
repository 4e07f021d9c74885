"""Reads Kuryr's records (its custom resources), and saves them in a file that outlives them.

docs/formats.md defines the file. Whoever may write a record can name any resource in it, so the
takeover confirms each record in the cloud.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from k8s_neutron.kube.client import Json, Kube, KubeError
from k8s_neutron.kube.informer import Kind, read_all
from k8s_neutron.runtime.outcome import BadSetting, Problem

API = "/apis/openstack.org/v1"
PORTS, NETWORKS = "kuryrports", "kuryrnetworks"
LOAD_BALANCERS, POLICIES = "kuryrloadbalancers", "kuryrnetworkpolicies"
KINDS = PORTS, NETWORKS, LOAD_BALANCERS, POLICIES
_VERSION = 1

Records = dict[str, list[Json]]  # By kind. A kind whose definition has gone is left out.


def read(kube: Kube) -> Records:
    records = {}
    for kind in KINDS:
        try:
            records[kind] = list_raw(kube, f"{API}/{kind}")
        except KubeError as error:
            if error.status == 403:
                fix = "Name the kubeconfig of the cluster's administrator."
                raise BadSetting(
                    "--kubeconfig", f"this account may not list {kind}. {fix}"
                ) from None
            if error.status != 404:
                raise
    return records


def list_raw(kube: Kube, path: str) -> list[Json]:
    return list(read_all(kube, Kind(path, lambda raw: raw, full_name))[0].values())


def full_name(raw: Json) -> str:
    return "/".join(filter(None, (raw["metadata"].get("namespace"), raw["metadata"]["name"])))


def text_at(raw: Any, *path: str) -> str:
    """Return the string at this path, or "" if it is missing, as in an unfinished record."""
    for key in path:
        raw = raw.get(key) if isinstance(raw, dict) else None
    return raw if isinstance(raw, str) else ""


def ports_of(record: Json) -> Iterator[tuple[str, bool]]:
    """Yield each port id of a KuryrPort, with True for that of the pod's first interface."""
    for entry in ((record.get("status") or {}).get("vifs") or {}).values():
        if port_id := text_at(entry, "vif", "versioned_object.data", "id"):
            yield port_id, bool(entry.get("default"))


def with_saved(live: Records, file: Path, cluster: str) -> Records:
    """Return the live records and the saved ones, since an earlier run may have deleted some."""
    try:
        saved = json.loads(file.read_bytes())
        if (saved["version"], saved["cluster"]) != (_VERSION, cluster):
            raise ValueError
        merged = {}
        for kind in KINDS:
            by_name = {full_name(record): record for record in (*saved[kind], *live.get(kind, ()))}
            merged[kind] = list(by_name.values())
        return merged
    except FileNotFoundError:
        return {kind: live.get(kind, []) for kind in KINDS}
    except OSError as error:
        raise BadSetting("--save", f"cannot read {file}: {error.strerror}. Name another.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        message = f"{file} holds something other than this cluster's records."
        raise BadSetting("--save", f"{message} Name another file.") from None


def save(records: Records, file: Path, cluster: str) -> None:
    """Write the file atomically, so that it is whole on the disk before anything changes."""
    draft = file.with_name(f".{file.name}.new")
    try:
        draft.unlink(missing_ok=True)
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as stream:
            json.dump({"version": _VERSION, "cluster": cluster, **records}, stream, indent=1)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    except OSError as error:
        fix = "Name another place with --save."
        raise Problem("CannotSave", f"Cannot write {file}: {error.strerror}. {fix}") from None
