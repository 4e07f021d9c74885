"""Gives a pod back what its annotation promises, after someone has deleted or changed its port."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from ipaddress import ip_interface

from k8s_neutron.cloud.pod_ports import PodPorts
from k8s_neutron.cloud.ports import Grouping, Port
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.config.settings import HostMap
from k8s_neutron.handlers.placement import Placer
from k8s_neutron.handlers.warm.stock import Stock
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif.model import Interface

LOG = logging.getLogger(__name__)

_CONFLICTS = (400, 404, 409)


class PortLost(Problem):
    """No retry will help, until something else has changed."""

    def __init__(self, cause: str) -> None:
        super().__init__("PortLost", cause)


@dataclass
class PortRepair:
    ports: PodPorts
    placer: Placer
    stock: Stock | None
    host_map: HostMap
    on_restored: Callable[[], object]

    def restore(self, pod: Pod, announced: Interface, guards: Grouping | None) -> Port:
        """With the same addresses and MAC, so that nothing changes inside the pod."""
        addresses = _addresses(announced)
        placement = self.placer.placement_at(pod, addresses, guards)
        if placement is None:
            raise PortLost(f"No subnet that it may use has {addresses[0]} any more.")
        for address in addresses:
            holder = self.ports.holder_of(placement.network_id, address)
            if holder and not (self.stock and self.stock.evict(holder)):
                raise PortLost(f"The port {holder} has {address} now.")
        placement = replace(placement, addresses=addresses, mac=announced.mac)
        host = self.host_map.host_of(str(pod.node))
        try:
            port = self.ports.create(pod.identity, pod.full_name, host, placement)
        except CloudError as error:
            if error.status in _CONFLICTS:
                raise PortLost(str(error)) from None
            raise
        LOG.warning("%s had lost its port, and gets %s in its place", pod.full_name, port.id)
        self.on_restored()
        return port

    def undo_edits(self, pod: Pod, port: Port, announced: Interface) -> Port:
        """A port that is ACTIVE on another host than ours shows a change of host_map."""
        host, addresses = self.host_map.host_of(str(pod.node)), _addresses(announced)
        if pod.addresses and port.binding.host != host and not port.active:
            port = self.ports.bind(port, host)
        if _has_all(port, addresses):
            return port
        try:
            port = self.ports.change(port, fixed_ips=[{"ip_address": each} for each in addresses])
        except CloudError as error:
            if error.status not in _CONFLICTS:
                raise
            LOG.warning("%s cannot have its address back: %s", pod.full_name, error)
        return port


def is_as_announced(port: Port, announced: Interface) -> bool:
    return port.mac == announced.mac and _has_all(port, _addresses(announced))


def _has_all(port: Port, addresses: tuple[str, ...]) -> bool:
    return set(addresses) <= {address for _, address in port.addresses}


def _addresses(interface: Interface) -> tuple[str, ...]:
    return tuple(str(ip_interface(each).ip) for each in interface.addresses)
