"""Gives a pod back what its annotation promises, or tells it why that cannot be done."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from k8s_neutron.cloud.neutron.pod_ports import PodPorts
from k8s_neutron.cloud.neutron.port_binder import is_trunk
from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port, PortSecurity
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.controller.hosts import Hosts
from k8s_neutron.handlers.pod import spec
from k8s_neutron.handlers.pod.port_allocator import AddressTakenError, PortAllocator
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.outcome import Requeue
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.vif.model import Interface

LOG = logging.getLogger(__name__)

_CONFLICTS = (400, 404, 409)


class _UnavailableError(Exception):
    """No retry will help, until something else has changed."""


@dataclass
class PortRepair:
    ports: PodPorts
    allocator: PortAllocator
    events: EventRecorder
    hosts: Hosts
    on_restored: Callable[[], object]

    def restore(
        self, pod: Pod, announced: Interface, guards: PortSecurity | None
    ) -> Port | Requeue | None:
        """With the same addresses and MAC, so that nothing changes inside the pod."""
        try:
            port = self._create(pod, announced, guards)
        except _UnavailableError as cause:
            if pod.addresses:
                said = f"Its Neutron port has been deleted, and cannot be made again. {cause}"
                self.events.warn(pod.subject, Reason.PORT_LOST, f"{said} {_replacing(pod)}")
            return None
        if isinstance(port, Requeue):
            return port
        LOG.warning("%s had lost its port, and gets %s in its place", pod.full_name, port.id)
        said = "Someone has deleted its Neutron port. It gets a new one with the same addresses."
        self.events.warn(pod.subject, Reason.PORT_RESTORED, said)
        self._warn_of_lost_vlan(pod, port, announced)
        self.on_restored()
        return port

    def undo_edits(self, pod: Pod, port: Port, announced: Interface) -> Port:
        port = rebound(self.ports, self.hosts, pod, port, announced)
        if not spec.has_addresses(port, announced):
            asked = [{"ip_address": each} for each in announced.bare_addresses]
            try:
                port = self.ports.change(port, fixed_ips=asked)
            except CloudError as error:
                if error.status not in _CONFLICTS:
                    raise
        if not spec.is_as_announced(port, announced):
            said = "Someone has changed its port's address or MAC, which cannot be put back."
            self.events.warn(pod.subject, Reason.PORT_LOST, f"{said} {_replacing(pod)}")
        elif not port.is_enabled:  # That is how a cloud's administrator cuts off a VM, too.
            fix = f"If that was not meant: openstack port set --enable {port.id}"
            self.events.warn(
                pod.subject, Reason.PORT_DISABLED, f"Someone has disabled its port. {fix}"
            )
        self._warn_of_lost_vlan(pod, port, announced)
        return port

    def _warn_of_lost_vlan(self, pod: Pod, port: Port, announced: Interface) -> None:
        if pod.addresses and port.binding.vlan != announced.vlan:
            said = "Its port has lost its VLAN on the node's trunk, which cannot be put back."
            self.events.warn(pod.subject, Reason.PORT_LOST, f"{said} {_replacing(pod)}")

    def warn_if_foreign(self, pod: Pod, port: Port | None) -> None:
        if pod.addresses and not (port and spec.runs_on(pod, port)):
            cause = f"It runs on {pod.addresses[0]}, which no port of ours has."
            fix = f"Check its node's CNI files. {_replacing(pod)}"
            self.events.warn(pod.subject, Reason.FOREIGN_ADDRESS, f"{cause} {fix}")

    def _create(
        self, pod: Pod, announced: Interface, guards: PortSecurity | None
    ) -> Port | Requeue:
        addresses = announced.bare_addresses
        placement = self.allocator.placement_with_addresses(pod, addresses, guards)
        if placement is None:
            raise _UnavailableError(f"No subnet that it may use has {addresses[0]} any more.")
        placement = replace(placement, addresses=addresses, mac=announced.mac, vlan=announced.vlan)
        try:
            return self.allocator.create_with_addresses(pod, placement)
        except AddressTakenError as error:
            raise _UnavailableError(error) from None
        except CloudError as error:
            if error.status in _CONFLICTS:
                raise _UnavailableError(error) from None
            raise


def rebound(ports: OwnedPorts, hosts: Hosts, pod: Pod, port: Port, announced: Interface) -> Port:
    """A running pod's port, back on its node if someone has taken it away."""
    node = str(pod.node)
    host = hosts.host_of(node)
    if not pod.addresses or port.binding.host == host or not hosts.has_host(node):
        return port
    if is_trunk(host) != (announced.vlan is not None):
        return port  # The node's label has changed, and the pod has not.
    if port.active and not is_trunk(host):
        return port  # That shows a change of host_map.
    return ports.bind(port, host, announced.vlan)


def _replacing(pod: Pod) -> str:
    fix = "Move its manifest away and back" if pod.static_uid else "Delete the pod"
    return f"{fix}, so that its replacement gets a port."
