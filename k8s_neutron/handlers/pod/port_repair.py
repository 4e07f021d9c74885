"""Gives a pod back the port that its VIF annotation describes, or says why that cannot be done."""

import logging
from collections.abc import Callable
from dataclasses import replace

from k8s_neutron.cloud.neutron.port_binder import is_trunk
from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port, PortSecurity
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.hosts import Hosts
from k8s_neutron.handlers.pod import spec
from k8s_neutron.handlers.pod.port_allocator import AddressTakenError, PortAllocator
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.outcome import Requeue
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.vif.model import Interface

LOG = logging.getLogger(__name__)

_CONFLICTS = (400, 404, 409)


class _UnavailableError(Exception):
    """The port cannot be restored, and no retry helps until something else has changed."""


class PortRepair:
    """Repairs the drift of a pod's first port."""

    def __init__(
        self, context: Context, allocator: PortAllocator, on_restored: Callable[[], object]
    ) -> None:
        self._ports = context.project.pod_ports
        self._events = context.events
        self._hosts = context.hosts
        self._allocator = allocator
        self._on_restored = on_restored

    def restore(
        self, pod: Pod, annotated: Interface, security: PortSecurity | None
    ) -> Port | Requeue | None:
        """Create a deleted port again, or return None if that cannot be done.

        The new port has the same addresses and MAC, so that nothing changes inside the pod.
        """
        try:
            port = self._create(pod, annotated, security)
        except _UnavailableError as error:
            if pod.addresses:
                cause = "The pod's Neutron port has been deleted, and cannot be made again."
                self._warn_port_lost(pod, f"{cause} {error}")
            return None
        if isinstance(port, Requeue):
            return port
        LOG.warning("%s had lost its port, and gets %s in its place", pod.full_name, port.id)
        cause = "Someone has deleted the pod's Neutron port."
        result = "The pod gets a new one with the same addresses."
        self._events.warn(pod.subject, Reason.PORT_RESTORED, f"{cause} {result}")
        self._warn_of_lost_vlan(pod, port, annotated)
        self._on_restored()
        return port

    def undo_edits(self, pod: Pod, port: Port, annotated: Interface) -> Port:
        """Put back the port's binding and addresses, and warn of the edits that have to stay."""
        port = rebind_if_moved(self._ports, self._hosts, pod, port, annotated)
        if not spec.has_annotated_addresses(port, annotated):
            fixed_ips = [{"ip_address": address} for address in annotated.bare_addresses]
            try:
                port = self._ports.change(port, fixed_ips=fixed_ips)
            except CloudError as error:
                if error.status not in _CONFLICTS:
                    raise
        if not spec.matches_annotation(port, annotated):
            cause = "Someone has changed the port's address or MAC, which cannot be put back."
            self._warn_port_lost(pod, cause)
        elif not port.is_enabled:
            # The port stays disabled: that is how a cloud's administrator cuts off a VM, too.
            cause = "Someone has disabled the pod's port."
            fix = f"If that was not meant: openstack port set --enable {port.id}"
            self._events.warn(pod.subject, Reason.PORT_DISABLED, f"{cause} {fix}")
        self._warn_of_lost_vlan(pod, port, annotated)
        return port

    def warn_if_foreign(self, pod: Pod, port: Port | None) -> None:
        """Warn a pod that runs on an address from another CNI plugin."""
        if pod.addresses and not (port and spec.runs_on(pod, port)):
            cause = f"The pod runs on {pod.addresses[0]}, which k8s-neutron has not given it."
            fix = f"Check its node's CNI files. {_how_to_replace(pod)}"
            self._events.warn(pod.subject, Reason.FOREIGN_ADDRESS, f"{cause} {fix}")

    def _create(
        self, pod: Pod, annotated: Interface, security: PortSecurity | None
    ) -> Port | Requeue:
        addresses = annotated.bare_addresses
        placement = self._allocator.placement_with_addresses(pod, addresses, security)
        if placement is None:
            raise _UnavailableError(f"No subnet that the pod may use has {addresses[0]} any more.")
        placement = replace(placement, addresses=addresses, mac=annotated.mac, vlan=annotated.vlan)
        try:
            return self._allocator.create_with_addresses(pod, placement)
        except AddressTakenError as error:
            raise _UnavailableError(error) from None
        except CloudError as error:
            if error.status in _CONFLICTS:
                raise _UnavailableError(error) from None
            raise

    def _warn_of_lost_vlan(self, pod: Pod, port: Port, annotated: Interface) -> None:
        if pod.addresses and port.binding.vlan != annotated.vlan:
            cause = "The port has lost its VLAN on the node's trunk, which cannot be put back."
            self._warn_port_lost(pod, cause)

    def _warn_port_lost(self, pod: Pod, cause: str) -> None:
        self._events.warn(pod.subject, Reason.PORT_LOST, f"{cause} {_how_to_replace(pod)}")


def rebind_if_moved(
    ports: OwnedPorts, hosts: Hosts, pod: Pod, port: Port, annotated: Interface
) -> Port:
    """Bind a running pod's port to its node again if someone has taken it away, and return it."""
    node = str(pod.node)
    host = hosts.host_of(node)
    if not pod.addresses or port.binding.host == host or not hosts.has_host(node):
        return port
    if is_trunk(host) != (annotated.vlan is not None):
        return port  # The node's label has changed, and the pod has not.
    if port.active and not is_trunk(host):
        return port  # The port works, so it is host_map that has changed.
    return ports.bind(port, host, annotated.vlan)


def _how_to_replace(pod: Pod) -> str:
    fix = "Move the pod's manifest away and back" if pod.static_uid else "Delete the pod"
    return f"{fix}, so that its replacement gets a port."
