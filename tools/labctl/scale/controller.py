"""The controller's process: its configuration, and how to tell from outside what it is doing."""

import re
import time
from pathlib import Path

from ..rest import DIRECT
from ..shell import run, write
from .cloud import client, server
from .control_plane import Cluster
from .programs import Program

_HEALTH = "http://127.0.0.1:8082"
_POOLS = ("10.128.0.0/10", "fd00:244::/48")
_SECONDS_OF_CALM = 1
_SECONDS_TO_START = 1200
_RESYNC_SIGN = "GET Neutron routers"  # Among a resync's first requests.
_SECONDS_OF_SIGNS = 20  # One resync repeats that request within this time.
_SETTINGS = f"""
[DEFAULT]
http_address = 127.0.0.1
[neutron]
auth_type = v3password
auth_url = {server.URL}/v3
username = controller
password = unchecked
project_name = scale
[neutron_defaults]
use_address_groups = true
"""


def configure(cluster: Cluster, binary: Path, folder: Path) -> Path:
    """Through the bootstrap command that lies beside the binary."""
    config, text = folder / "k8s-neutron.conf", cluster.admit_controller() + _SETTINGS
    write(config, text)
    flags = [f"--config-file={config}", *(f"--pool={pool}" for pool in _POOLS)]
    write(config, text + run(binary.with_name("k8s-neutron"), "bootstrap", *flags, env={}))
    return config


def await_ready(controller: Program) -> None:
    controller.wait_until("/ready", lambda: _get("ready"), _SECONDS_TO_START)


def await_rest(controller: Program, timeout: float) -> float:
    """Returns since when, on the monotonic clock, the queues are empty and no reconcile ends."""
    reconciles, since = -1.0, 0.0

    def is_at_rest() -> bool:
        nonlocal reconciles, since
        time.sleep(_SECONDS_OF_CALM)  # More frequent metrics would add much to the CPU time.
        metrics = _get("metrics")
        before, reconciles = reconciles, _total(metrics, "reconciles_total")
        if reconciles != before or _total(metrics, "queue_depth"):
            since = time.monotonic()
        return time.monotonic() - since >= _SECONDS_OF_CALM

    controller.wait_until("the queues to drain", is_at_rest, timeout)
    return since


def await_resync(controller: Program) -> tuple[float, float]:
    """Returns the monotonic clock and the CPU time, from just before the next resync began."""
    time.sleep(_SECONDS_OF_SIGNS)
    resyncs, moment = client.tally()[_RESYNC_SIGN], (time.monotonic(), controller.cpu_seconds())

    def has_begun() -> bool:
        nonlocal moment
        now = time.monotonic(), controller.cpu_seconds()
        if client.tally()[_RESYNC_SIGN] > resyncs:
            return True
        moment = now
        return False

    controller.wait_until("a resync", has_begun, _SECONDS_TO_START)
    return moment


def _get(path: str) -> str:
    with DIRECT.open(f"{_HEALTH}/{path}", timeout=60) as reply:
        return str(reply.read().decode())


def _total(metrics: str, name: str) -> float:
    return sum(map(float, re.findall(rf"^k8s_neutron_{name}{{.*}} (\S+)$", metrics, re.MULTILINE)))
