"""What can happen to a call. Each of these gets the world, the process, the API and the call."""

import contextlib

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.kube.client import KubeError
from k8s_neutron.runtime.outcome import Outage, Problem
from tests.unit.simulation.process import Crash


def lost(world, process, api, call):
    """As are 429, 5xx, a refused connection and a deadline that has passed."""
    raise Outage("Lost", f"The call to {api} is lost.")


def lost_reply(world, process, api, call):
    with contextlib.suppress(Problem):
        call()
    lost(world, process, api, call)


def crash_before(world, process, api, call):
    raise Crash


def crash_after(world, process, api, call):
    with contextlib.suppress(Problem):
        call()
    raise Crash


def conflict(world, process, api, call):
    raise KubeError(409, "conflict") if api == "kube" else CloudError(409, "Conflict", "conflict")


def refusal(status):
    """As from a server that has yet to read its roles, or from a proxy in front of it."""

    def refuse(world, process, api, call):
        raise KubeError(status, "refused") if api == "kube" else CloudError(status, "", "refused")

    return refuse


def late(world, process, api, call):
    """It arrives after its sender has given up on it."""
    world.under_way.append((world.clock() + world.chance.randint(1, 20), call))
    lost(world, process, api, call)


def outage(world, process, api, call):
    world.down_until[api] = world.clock() + world.chance.randint(3, 25)
    lost(world, process, api, call)


def hang(world, process, api, call):
    """For so long that the standby takes over, and then the call gets through after all."""
    world.is_overlapping = process.is_hung = True
    try:
        world.run(world.chance.randint(5, 20))
    finally:
        process.is_hung = False
    return call()


# After these, a write may undo a later one.
REORDERING = (late, hang)
ORDERLY = (lost, lost_reply, lost_reply, crash_before, crash_after, crash_after, conflict, outage)
