"""Traffic between the two nodes: of pods, through a Service, and of VMs' ports on the same OVS."""

import contextlib
from pathlib import Path

from .. import switch, vm
from ..chaos import netns
from ..layout import NODES
from . import pods, services, traffic
from .traffic import Way

_CLIENT, _SERVER = "bench-client", "bench-server"


def measure() -> None:
    """All four ends are on one network. A VM is a bare namespace, so no emulator slows it."""
    with contextlib.ExitStack() as undo:
        vms = []
        for name, node in zip((_CLIENT, _SERVER), NODES, strict=True):
            pods.create(name, node, pods.IDLE, "default")
            undo.callback(vm.delete, name)
            port, path = vm.start_without_guest(name, "pod-net", node)
            vms.append((Path(path), vm.first_address(port)))
        server = pods.await_running([_CLIENT, _SERVER], "default")[1]
        services.label([_SERVER], name=_SERVER)
        cluster_ip = services.add_traffic_service(_SERVER)
        pods.await_rest()
        ends = netns.of_pod(_CLIENT), netns.of_pod(_SERVER)
        with switch.with_flow_cache():
            traffic.compare(
                {
                    "VM to VM": Way(vms[0][0], *vms[1]),
                    "pod to VM": Way(ends[0], *vms[1]),
                    "pod to pod": Way(*ends, server["status"]["podIP"]),
                    "pod to pod, through a Service": Way(*ends, cluster_ip),
                }
            )
