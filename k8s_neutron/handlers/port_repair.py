"""Gives a pod back what its annotation promises, or tells it why that cannot be done."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from k8s_neutron.cloud.pod_ports import PodPorts
from k8s_neutron.cloud.ports import Grouping, Port
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.config.settings import HostMap
from k8s_neutron.handlers import port_choice
from k8s_neutron.handlers.placement import Placer
from k8s_neutron.kube.events import Events
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.outcome import Wait
from k8s_neutron.vif.model import Interface

LOG = logging.getLogger(__name__)

_CONFLICTS = (400, 404, 409)


class _UnavailableError(Exception):
    """No retry will help, until something else has changed."""


@dataclass
class PortRepair:
    ports: PodPorts
    placer: Placer
    events: Events
    host_map: HostMap
    on_restored: Callable[[], object]

    def restore(
        self, pod: Pod, announced: Interface, guards: Grouping | None
    ) -> Port | Wait | None:
        """With the same addresses and MAC, so that nothing changes inside the pod."""
        try:
            port = self._create(pod, announced, guards)
        except _UnavailableError as cause:
            if pod.addresses:
                said = f"Its Neutron port has been deleted, and cannot be made again. {cause}"
                self.events.warn(pod.subject, "PortLost", f"{said} {_replacing(pod)}")
            return None
        if isinstance(port, Wait):
            return port
        LOG.warning("%s had lost its port, and gets %s in its place", pod.full_name, port.id)
        said = "Someone has deleted its Neutron port. It gets a new one with the same addresses."
        self.events.warn(pod.subject, "PortRestored", said)
        self.on_restored()
        return port

    def undo_edits(self, pod: Pod, port: Port, announced: Interface) -> Port:
        """A port that is ACTIVE on another host than ours shows a change of host_map."""
        host = self.host_map.host_of(str(pod.node))
        if pod.addresses and port.binding.host != host and not port.active:
            port = self.ports.bind(port, host)
        if not port_choice.has_addresses(port, announced):
            asked = [{"ip_address": each} for each in port_choice.addresses_of(announced)]
            try:
                port = self.ports.change(port, fixed_ips=asked)
            except CloudError as error:
                if error.status not in _CONFLICTS:
                    raise
        if not port_choice.is_as_announced(port, announced):
            said = "Someone has changed its port's address or MAC, which cannot be put back."
            self.events.warn(pod.subject, "PortLost", f"{said} {_replacing(pod)}")
        elif not port.is_enabled:  # That is how a cloud's administrator cuts off a VM, too.
            fix = f"If that was not meant: openstack port set --enable {port.id}"
            self.events.warn(pod.subject, "PortDisabled", f"Someone has disabled its port. {fix}")
        return port

    def warn_if_foreign(self, pod: Pod, port: Port | None) -> None:
        if pod.addresses and not (port and port_choice.runs_on(pod, port)):
            cause = f"It runs on {pod.addresses[0]}, which no port of ours has."
            fix = f"Check its node's CNI files. {_replacing(pod)}"
            self.events.warn(pod.subject, "ForeignAddress", f"{cause} {fix}")

    def _create(self, pod: Pod, announced: Interface, guards: Grouping | None) -> Port | Wait:
        addresses, stock = port_choice.addresses_of(announced), self.placer.stock
        placement = self.placer.placement_at(pod, addresses, guards)
        if placement is None:
            raise _UnavailableError(f"No subnet that it may use has {addresses[0]} any more.")
        for address in addresses:
            holder = self.ports.holder_of(placement.network_id, address)
            if holder and stock and stock.evict(holder):
                return Wait("a warm port has the address, and is about to go", 2)
            if holder:
                raise _UnavailableError(f"The port {holder} has {address} now.")
        placement = replace(placement, addresses=addresses, mac=announced.mac)
        host = self.host_map.host_of(str(pod.node))
        try:
            return self.ports.create(pod.identity, pod.full_name, host, placement)
        except CloudError as error:
            if error.status in _CONFLICTS:
                raise _UnavailableError(error) from None
            raise


def _replacing(pod: Pod) -> str:
    fix = "Move its manifest away and back" if pod.static_uid else "Delete the pod"
    return f"{fix}, so that its replacement gets a port."
