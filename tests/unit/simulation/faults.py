"""What can happen to a call. Each fault gets the simulation, the process, API and call."""

import contextlib

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.kube.client import KubeError
from k8s_neutron.runtime.outcome import Outage, Problem
from tests.unit.simulation.process import Crash


def lost(simulation, process, api, call):
    """As are 429, 5xx, a refused connection and a deadline that has passed."""
    raise Outage("Lost", f"The call to {api} is lost.")


def lost_reply(simulation, process, api, call):
    with contextlib.suppress(Problem):
        call()
    lost(simulation, process, api, call)


def crash_before(simulation, process, api, call):
    raise Crash


def crash_after(simulation, process, api, call):
    with contextlib.suppress(Problem):
        call()
    raise Crash


def conflict(simulation, process, api, call):
    raise KubeError(409, "conflict") if api == "kube" else CloudError(409, "Conflict", "conflict")


def refusal(status):
    """As from a server that has yet to read its roles, or from a proxy in front of it."""

    def refuse(simulation, process, api, call):
        raise KubeError(status, "refused") if api == "kube" else CloudError(status, "", "refused")

    return refuse


def unseen(simulation, process, api, call):
    """As from a Neutron that has yet to load its policy: a list is empty, and all else is gone."""
    answer = call()
    if not any(isinstance(value, list) for value in answer.values()):
        raise CloudError(404, "NotFound", "not found")
    return {key: [] for key in answer}


def late(simulation, process, api, call):
    """It arrives after its sender has given up on it."""
    simulation.under_way.append((simulation.clock() + simulation.chance.randint(1, 20), call))
    lost(simulation, process, api, call)


def outage(simulation, process, api, call):
    simulation.down_until[api] = simulation.clock() + simulation.chance.randint(3, 25)
    lost(simulation, process, api, call)


def hang(simulation, process, api, call):
    """For so long that the standby takes over, and then the call gets through after all."""
    simulation.is_overlapping = process.is_hung = True
    try:
        simulation.run(simulation.chance.randint(5, 20))
    finally:
        process.is_hung = False
    return call()


# After these, a write may undo a later one.
REORDERING = (late, hang)
ORDERLY = (lost, lost_reply, lost_reply, crash_before, crash_after, crash_after, conflict, outage)
