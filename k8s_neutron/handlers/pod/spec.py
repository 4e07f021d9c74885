"""Decides which of its ports a pod is to use, and what has to happen to it first. No I/O."""

import enum
from dataclasses import dataclass

from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.kube.pod import Pod, is_starting
from k8s_neutron.vif.model import Interface


class Action(enum.Enum):
    """The next step towards a pod's first port."""

    AWAIT_KUBELET = enum.auto()  # Its sandbox may have a lost port's addresses, and be reported.
    ALLOCATE = enum.auto()
    RESTORE = enum.auto()  # Someone has deleted the port in its annotation.
    REPAIR = enum.auto()  # Use the port in its annotation, after undoing any edits to it.
    USE = enum.auto()
    NOTHING = enum.auto()  # The pod is ending, or runs on an address that is not ours.


@dataclass(frozen=True)
class PodSpec:
    """The next action for a pod, with the port that REPAIR and USE are about."""

    action: Action
    port: Port | None = None


def plan(
    pod: Pod, ports: tuple[Port, ...], announced: Interface | None, is_key_outdated: bool = False
) -> PodSpec:
    """Return the next action, given the first interface in the pod's signed annotation.

    A key may have been replaced because it has leaked. So an annotation with an outdated key is
    believed only as far as kubelet reports the same addresses.
    """
    port = choose(ports, announced, pod)
    is_owed = announced is not None and not pod.terminating
    if announced and is_key_outdated:
        if port is None and is_starting(pod):
            return PodSpec(Action.AWAIT_KUBELET)
        is_owed = is_owed and set(announced.bare_addresses) == set(pod.addresses)
    if port is None:
        if is_owed:
            return PodSpec(Action.RESTORE)
        return PodSpec(Action.ALLOCATE if is_starting(pod) else Action.NOTHING)
    if is_owed and announced and port.id == announced.port:
        return PodSpec(Action.REPAIR, port)
    return PodSpec(Action.USE, port)


def needs_binding(pod: Pod, port: Port, host: str) -> bool:
    """A port that is bound elsewhere moves only while the pod does not run on it."""
    return port.binding.is_missing or (port.binding.host != host and not pod.addresses)


def keeps_interface(pod: Pod, port: Port, announced: Interface) -> bool:
    """Return True if the annotation is to stay, since a sandbox may have been built from it."""
    if announced.port != port.id:
        return False
    return bool(pod.addresses) or is_reached_as_announced(port, announced)


def choose(ports: tuple[Port, ...], announced: Interface | None, pod: Pod) -> Port | None:
    """The port that the pod runs on, or else was promised, or else the oldest.

    After a promise, one with another MAC will not do: the sandbox may exist already.
    """

    def claim(port: Port) -> tuple[bool, bool, bool]:
        return runs_on(pod, port), announced is not None and port.id == announced.port, port.active

    def will_do(port: Port) -> bool:
        return announced is None or port.mac == announced.mac or any(claim(port)[:2])

    return max(filter(will_do, ports), key=claim, default=None)


def runs_on(pod: Pod, port: Port) -> bool:
    return any(address in pod.addresses for _, address in port.addresses)


def is_sound(pod: Pod, port: Port, announced: Interface) -> bool:
    is_live = port.is_enabled and not announced.awaits_report
    is_live = is_live and is_reached_as_announced(port, announced)
    return is_live and runs_on(pod, port) and is_as_announced(port, announced)


def is_as_announced(port: Port, announced: Interface) -> bool:
    return port.mac == announced.mac and has_addresses(port, announced)


def has_addresses(port: Port, announced: Interface) -> bool:
    return set(announced.bare_addresses) <= {address for _, address in port.addresses}


def is_reached_as_announced(port: Port, announced: Interface) -> bool:
    return (port.binding.vlan, port.binding.parent_mac) == (announced.vlan, announced.parent_mac)
