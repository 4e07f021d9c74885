"""Which of its ports is a pod's own, and whether that is as the pod needs it. No I/O."""

from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.kube.pod import Pod
from k8s_neutron.vif.model import Interface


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
