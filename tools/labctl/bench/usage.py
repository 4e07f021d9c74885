"""What the lab's processes have used so far: CPU time, and requests to an API."""

import contextlib
import os
import re
import time
from collections import Counter
from collections.abc import Iterator

from .. import cgroups
from ..layout import ADDRESS, NODES
from ..rest import DIRECT
from ..shell import step
from . import pods

NEUTRON = "Neutron and its database"

_METRICS_PORTS = {"ctl": 9654, **dict.fromkeys(NODES, 9655)}
_PARTS = {
    NEUTRON: ["neutron", "neutron-periodic", "neutron-maintenance", "mariadb", "keystone"],
    "Octavia": ["octavia-api", "octavia-agent"],
    "OVN and OVS": [
        *("ovn-nb", "ovn-sb", "northd"),
        *(f"{name}-{node}" for name in ("ovsdb", "vswitchd", "ovn-controller") for node in NODES),
    ],
    "daemons": [f"daemon-{node}" for node in NODES],
    "controller": ["controller"],
}


def cpu_seconds(*services: str) -> float:
    """Of the services' present processes, from the clocks that clock_getcpuclockid(3) names."""
    seconds = 0.0
    for pid in (pid for service in services for pid in cgroups.members(service)):
        with contextlib.suppress(OSError):
            seconds += time.clock_gettime(~pid << 3 | 2)
    return seconds


def cpu_by_part() -> dict[str, float]:
    """Kubernetes is the machine's remaining time, since runc and the plugins are short-lived."""
    parts = {title: cpu_seconds(*services) for title, services in _PARTS.items()}
    busy_seconds = pods.ticks()[0] / os.sysconf("SC_CLK_TCK")
    return parts | {"Kubernetes and the rest": busy_seconds - sum(parts.values())}


@contextlib.contextmanager
def cpu_of_block() -> Iterator[dict[str, float]]:
    """Yields an empty mapping, which has each part's seconds after the block."""
    before, used = cpu_by_part(), dict[str, float]()
    yield used
    used.update({title: seconds - before[title] for title, seconds in cpu_by_part().items()})


@contextlib.contextmanager
def cpu_reported() -> Iterator[None]:
    with cpu_of_block() as used:
        yield
    step("CPU seconds: " + ", ".join(f"{title} {seconds:.1f}" for title, seconds in used.items()))


def requests(api: str, host: str = "ctl") -> Counter[str]:
    """By method, those of the controller or of a node's daemon, as its metrics count them."""
    with DIRECT.open(f"http://{ADDRESS[host]}:{_METRICS_PORTS[host]}/metrics") as reply:
        text = reply.read().decode()
    counts: Counter[str] = Counter()
    for line in re.findall(rf'^k8s_neutron_api_requests_total\{{api="{api}".*', text, re.M):
        counts[re.findall(r'method="(\w+)"', line)[0]] += round(float(line.split()[-1]))
    return counts
