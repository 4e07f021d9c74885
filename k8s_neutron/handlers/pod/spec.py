"""Decides which of its ports a pod is to use, and what has to happen to it first. No I/O.

Throughout the pod handler, `annotated` is an interface as the pod's VIF annotation describes it.
"""

import enum
from dataclasses import dataclass

from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.kube.pod import Pod, is_starting
from k8s_neutron.vif.model import Interface


class Action(enum.Enum):
    """The next step towards a pod's first port."""

    AWAIT_KUBELET = enum.auto()  # kubelet may yet report that the pod has a lost port's addresses.
    ALLOCATE = enum.auto()  # The pod needs a new port.
    RESTORE = enum.auto()  # Someone has deleted the annotated port.
    REPAIR = enum.auto()  # Use the annotated port, after undoing any edits to it.
    USE = enum.auto()  # Use the port as it is.
    NOTHING = enum.auto()  # The pod is ending, or has its address from another CNI plugin.


@dataclass(frozen=True)
class PodSpec:
    """The next action for a pod, with the port that REPAIR and USE are about."""

    action: Action
    port: Port | None = None


def plan(
    pod: Pod, ports: tuple[Port, ...], annotated: Interface | None, is_key_outdated: bool = False
) -> PodSpec:
    """Return the next action, given the pod's ports and its annotated first interface.

    A key may have been replaced because it has leaked. So an annotation with an outdated key is
    believed only as far as kubelet reports the same addresses.
    """
    port = _choose_port(pod, ports, annotated)
    is_believed = annotated is not None and not pod.terminating
    if annotated and is_key_outdated:
        if port is None and is_starting(pod):
            return PodSpec(Action.AWAIT_KUBELET)
        is_believed = is_believed and set(annotated.bare_addresses) == set(pod.addresses)
    if port is None:
        if is_believed:
            return PodSpec(Action.RESTORE)
        return PodSpec(Action.ALLOCATE if is_starting(pod) else Action.NOTHING)
    if is_believed and annotated and port.id == annotated.port:
        return PodSpec(Action.REPAIR, port)
    return PodSpec(Action.USE, port)


def is_new_to_pod(pod: Pod, port: Port, annotated: Interface | None) -> bool:
    """Return True if the pod's node has yet to learn of this port, and to plug it."""
    if annotated:
        return annotated.port != port.id
    return not pod.addresses


def needs_binding(pod: Pod, port: Port, host: str) -> bool:
    """Return True if the port is unbound, or is bound elsewhere and the pod does not run yet."""
    return port.binding.is_missing or (port.binding.host != host and not pod.addresses)


def keeps_interface(pod: Pod, port: Port, annotated: Interface) -> bool:
    """Return True if the annotation is to stay, since a sandbox may have been built from it."""
    if annotated.port != port.id:
        return False
    return bool(pod.addresses) or has_annotated_vlan(port, annotated)


def runs_on(pod: Pod, port: Port) -> bool:
    """Return True if kubelet reports one of the port's addresses for the pod."""
    return any(address in pod.addresses for _, address in port.addresses)


def is_healthy(pod: Pod, port: Port, annotated: Interface) -> bool:
    """Return True if the pod runs on the port, and the port needs no repair and no Event."""
    return (
        port.is_enabled
        and not annotated.awaits_report
        and runs_on(pod, port)
        and has_annotated_vlan(port, annotated)
        and matches_annotation(port, annotated)
    )


def matches_annotation(port: Port, annotated: Interface) -> bool:
    """Return True if the port has the annotated MAC and addresses."""
    return port.mac == annotated.mac and has_annotated_addresses(port, annotated)


def has_annotated_addresses(port: Port, annotated: Interface) -> bool:
    return set(annotated.bare_addresses) <= {address for _, address in port.addresses}


def has_annotated_vlan(port: Port, annotated: Interface) -> bool:
    """Return True if the port has the annotated VLAN on the annotated trunk, or both have none."""
    return (port.binding.vlan, port.binding.parent_mac) == (annotated.vlan, annotated.parent_mac)


def _choose_port(pod: Pod, ports: tuple[Port, ...], annotated: Interface | None) -> Port | None:
    """Prefer the port that the pod runs on, then the annotated one, an ACTIVE one, the oldest.

    Once there is an annotation, an unrelated port with another MAC is of no use, since the sandbox
    may exist already.
    """
    annotated_id = annotated.port if annotated else None

    def is_usable(port: Port) -> bool:
        if annotated is None:
            return True
        return port.mac == annotated.mac or port.id == annotated_id or runs_on(pod, port)

    def preference(port: Port) -> tuple[bool, bool, bool]:
        return runs_on(pod, port), port.id == annotated_id, port.active

    return max(filter(is_usable, ports), key=preference, default=None)
