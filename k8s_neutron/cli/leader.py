"""Finds out from the Lease whether a controller is running."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from k8s_neutron.kube import lease
from k8s_neutron.kube.client import Json, Kube, find
from k8s_neutron.runtime.outcome import Problem

_POLLS, _POLL_SECONDS = 10, 0.5  # A leader renews its Lease twice in this time.


def live_leader(kube: Kube, sleep: Callable[[float], object] = time.sleep) -> str | None:
    """Return the leader's name. Clocks may differ, so a Lease that looks old is polled a while."""
    first = latest = _read(kube)
    for _ in range(_POLLS):
        if not latest.get("holderIdentity"):
            break
        if latest != first or _looks_fresh(latest):
            return str(latest["holderIdentity"])
        sleep(_POLL_SECONDS)
        latest = _read(kube)
    return None


def is_waiting_for_cloud(kube: Kube, leader: str) -> bool:
    """Return True if the leader says in the Lease that its start waits for the cloud."""
    found = find(kube, f"{lease.LEASES}/{lease.NAME}")
    annotations = (found["metadata"].get("annotations") if found else None) or {}
    return bool(annotations.get(lease.WAITING_ANNOTATION) == leader)


def require_none(kube: Kube, sleep: Callable[[float], object]) -> None:
    """Raise a Problem if a controller is running."""
    if leader := live_leader(kube, sleep):
        fix = "Stop every k8s-neutron-controller, and run this again."
        raise Problem("ControllerRuns", f"The controller {leader[:100]} is at work. {fix}")


def _read(kube: Kube) -> Json:
    return (find(kube, f"{lease.LEASES}/{lease.NAME}") or {}).get("spec") or {}


def _looks_fresh(spec: Json) -> bool:
    if not spec.get("renewTime"):
        return False
    age = datetime.now(UTC) - datetime.fromisoformat(spec["renewTime"])
    return abs(age.total_seconds()) < float(spec.get("leaseDurationSeconds") or 0)
