"""Whether a controller is at work, as its Lease shows."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from k8s_neutron.kube import lease
from k8s_neutron.kube.client import Json, Kube, find
from k8s_neutron.runtime.outcome import Problem

_LOOKS, _SECONDS_BETWEEN_LOOKS = 10, 0.5  # Time for two renewals.


def live_leader(kube: Kube, sleep: Callable[[float], object] = time.sleep) -> str | None:
    """Clocks may differ, so a Lease that looks old is watched for a while."""
    first = latest = _read(kube)
    for _ in range(_LOOKS):
        if not latest.get("holderIdentity"):
            break
        if latest != first or _looks_fresh(latest):
            return str(latest["holderIdentity"])
        sleep(_SECONDS_BETWEEN_LOOKS)
        latest = _read(kube)
    return None


def require_none(kube: Kube, sleep: Callable[[float], object]) -> None:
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
