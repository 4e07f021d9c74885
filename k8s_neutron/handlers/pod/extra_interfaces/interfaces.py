"""Keeps a port for each of a pod's extra interfaces on a Neutron network.

Until the pod runs, its extra interfaces follow their NetworkAttachmentDefinitions. But a port that
is in the VIF annotation stays, since the sandbox may exist already. Once the pod runs, its ports
are only repaired.
"""

import logging
from dataclasses import replace

from k8s_neutron.cloud.neutron import networks
from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.ports import Port, extra_port_name
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.interface_spec import with_routes_to_cluster, without_routes_to_cluster
from k8s_neutron.handlers.pod import spec
from k8s_neutron.handlers.pod.extra_interfaces.planner import ExtraInterfacePlanner
from k8s_neutron.handlers.pod.extra_interfaces.spec import ExtraInterfaceSpec, placement_on
from k8s_neutron.handlers.pod.port_repair import rebind_if_moved
from k8s_neutron.kube.pod import Pod, is_starting
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.vif.model import Extra, Interface, Vif

LOG = logging.getLogger(__name__)

_TAKEN_ERRORS = ("IpAddressAlreadyAllocated", "IpAddressInUse", "MacAddressInUse")


class ExtraInterfaces:
    """Creates, repairs and deletes the ports of a pod's extra interfaces."""

    def __init__(self, context: Context) -> None:
        self._ports = context.project.extra_ports
        self._pod_networks = context.pod_networks
        self._topology = context.topology
        self._offers = context.offers
        self._hosts = context.hosts
        self._owned = context.project.owned
        self._events = context.events
        self._share = context.extra_port_share
        self._planner = ExtraInterfacePlanner(context)

    def desired_vif(self, pod: Pod, primary: Interface, before: Vif | None) -> Vif:
        """Ensure the extra ports, and return all that the VIF annotation is to say.

        `before` is what the annotation says now.
        """
        vif = Vif(pod.uid, str(pod.node), (primary,))
        if not (pod.networks or (before and before.extras)):
            return vif
        ports = self._ports_of(pod, before)
        if before and not is_starting(pod):
            repaired = [self._repair(pod, annotated, ports) for annotated in before.interfaces[1:]]
            return replace(before, interfaces=(primary, *repaired))
        interfaces, extras = [], []
        for desired in self._planner.plan(pod):
            extra, interface = self._ensure(pod, desired, before, ports)
            extras.append(extra)
            if interface:
                interfaces.append(interface)
        has_routes = any(interface.without_default_routes.routes for interface in interfaces)
        if has_routes or any(extra.default_route is not None for extra in extras):
            primary = with_routes_to_cluster(primary, self._topology.latest)
        return replace(vif, interfaces=(primary, *interfaces), extras=tuple(extras))

    def has_duplicates(self, pod: Pod) -> bool:
        """Return True if one of the pod's extra interfaces has several ports."""
        names = [port.name for port in self._ports.cached(pod.identity)]
        return len(set(names)) < len(names)

    def clean_up(self, pod: Pod, vif: Vif) -> None:
        """Tag the extra ports that are in the VIF, and delete those that the pod cannot be using.

        A running pod loses only duplicates. It may be using a port whose definition has gone.
        """
        names = {
            interface.port: extra_port_name(pod.full_name, interface.name)
            for interface in vif.interfaces
        }
        for port in self._ports.cached(pod.identity):
            if port.id in names:
                self._ports.ensure_tags(port)
            elif is_starting(pod) or port.name in names.values():
                LOG.info("Deleting port %s, which %s does not need", port.id, pod.full_name)
                self._ports.delete(port)

    def _ports_of(self, pod: Pod, before: Vif | None) -> tuple[Port, ...]:
        """Return the pod's extra ports. Neutron is asked only if it may know better."""
        ports = self._ports.cached(pod.identity)
        interfaces = before.interfaces[1:] if before else ()
        if not interfaces and not self._ports.may_exist(pod.identity):
            return ()
        are_annotated = {port.id for port in ports} == {interface.port for interface in interfaces}
        awaits_report = any(interface.awaits_report for interface in interfaces)
        if are_annotated and not awaits_report and not is_starting(pod):
            return ports
        return self._ports.fetch(pod.identity)

    def _ensure(
        self, pod: Pod, desired: ExtraInterfaceSpec, before: Vif | None, ports: tuple[Port, ...]
    ) -> tuple[Extra, Interface | None]:
        """Return one extra interface for the annotation, with its port if it is on Neutron."""
        name = desired.extra.interface
        if before and (annotated := before.extra_interface(name)):
            for earlier in before.extras:
                if (earlier.interface, earlier.network) != (name, desired.extra.network):
                    continue
                has_port = any(port.id == annotated.port for port in ports)
                if has_port or self._placement_of(pod, annotated):
                    extra = desired.extra if desired.placement else earlier
                    return extra, self._repair(pod, annotated, ports)
        if desired.placement is None:
            return desired.extra, None
        port = _fitting_port(ports, extra_port_name(pod.full_name, name), desired.placement)
        if port is None and is_starting(pod):
            port = self._create(pod, name, desired.placement)
        if port is None:
            return replace(desired.extra, refusal=f"{name} has no port.", is_awaited=True), None
        return desired.extra, self._describe(pod, name, port)

    def _repair(self, pod: Pod, annotated: Interface, ports: tuple[Port, ...]) -> Interface:
        """Undo the drift of an annotated interface's port, and return the interface."""
        if pod.terminating:
            return annotated
        port = _annotated_port(ports, annotated) or self._restore(pod, annotated)
        if port is None:
            return annotated
        port = rebind_if_moved(self._ports, self._hosts, pod, port, annotated)
        if not (port.is_enabled and spec.matches_annotation(port, annotated)):
            cause = f"Someone has disabled the port {port.id} of {annotated.name}, or changed it."
            fix = "Undo that, or delete the pod."
            self._events.warn(pod.subject, Reason.PORT_LOST, f"{cause} {fix}")
        is_bound = not port.binding.is_missing and spec.has_annotated_vlan(port, annotated)
        if port.id != annotated.port or not (is_bound or pod.addresses):
            return self._describe(pod, annotated.name, port)
        return replace(annotated, active=port.active) if annotated.awaits_report else annotated

    def _restore(self, pod: Pod, annotated: Interface) -> Port | None:
        cause = f"Someone has deleted the Neutron port of {annotated.name}."
        try:
            placement = self._placement_of(pod, annotated)
            if placement is None:
                raise Problem(Reason.ADDRESS_UNAVAILABLE, "The subnet is no longer on offer.")
            port = self._create(pod, annotated.name, placement)
        except Problem as problem:
            if problem.reason != Reason.ADDRESS_UNAVAILABLE:
                raise
            self._events.warn(pod.subject, Reason.PORT_LOST, f"{cause} {problem} Delete the pod.")
            return None
        result = "The interface gets a new port with the same addresses."
        self._events.warn(pod.subject, Reason.PORT_RESTORED, f"{cause} {result}")
        return port

    def _placement_of(self, pod: Pod, annotated: Interface) -> Placement | None:
        """Return where the interface's port would be restored, if one offer has its addresses."""
        topology = self._topology.latest
        addresses = annotated.bare_addresses
        offers = [
            offer
            for offer in networks.merged(self._offers.named(pod.namespace).extra_subnets)
            if all(offer.network.has_address(address) for address in addresses)
        ]
        if len(offers) != 1:
            return None
        placement = placement_on(offers[0], topology)
        return replace(placement, addresses=addresses, mac=annotated.mac, vlan=annotated.vlan)

    def _create(self, pod: Pod, name: str, placement: Placement) -> Port:
        host = self._hosts.require(str(pod.node))
        for address in placement.addresses:
            if self._ports.port_id_at(placement.network_id, address):
                raise _taken(name, placement)
        port_name = extra_port_name(pod.full_name, name)
        if self._owned.project_of(pod.identity):
            # The operator's groups are another project's, so Neutron gives the default group.
            placement = replace(placement, group_ids=())
        needed = len(self._ports.cached(pod.identity)) + 1 if is_starting(pod) else 0
        try:
            with self._share.reserve(pod.identity, pod.namespace, needed):
                port = self._ports.create(pod.identity, port_name, host, placement)
        except CloudError as error:
            if error.kind not in _TAKEN_ERRORS:
                raise
            raise _taken(name, placement) from None
        LOG.info("%s gets the port %s for %s", pod.full_name, port.id, name)
        return port

    def _describe(self, pod: Pod, name: str, port: Port) -> Interface:
        """Bind the port if need be, and return it as an interface of this name."""
        node = str(pod.node)
        is_elsewhere = port.binding.host != self._hosts.host_of(node) and is_starting(pod)
        if port.binding.is_missing or is_elsewhere:
            port = self._ports.bind(port, self._hosts.require(node))
        interface = replace(self._pod_networks.describe(port), name=name)
        return without_routes_to_cluster(interface, self._topology.latest)


def _taken(name: str, placement: Placement) -> Problem:
    needed = " or ".join(filter(None, (*placement.addresses, placement.mac)))
    return Problem(Reason.ADDRESS_UNAVAILABLE, f"{name} needs {needed}, which another port has.")


def _annotated_port(ports: tuple[Port, ...], annotated: Interface) -> Port | None:
    """Return the port that the interface names, or else one that was restored in its place."""
    named = [port for port in ports if port.id == annotated.port]
    candidates = named or [port for port in ports if spec.matches_annotation(port, annotated)]
    return candidates[0] if candidates else None


def _fitting_port(ports: tuple[Port, ...], name: str, placement: Placement) -> Port | None:
    for port in ports:
        subnet_ids = {subnet_id for subnet_id, _ in port.addresses}
        addresses = {address for _, address in port.addresses}
        if (
            port.name == name
            and port.network_id == placement.network_id
            and placement.mac in ("", port.mac)
            and addresses >= set(placement.addresses)
            and (not placement.subnet_ids or subnet_ids <= set(placement.subnet_ids))
        ):
            return port
    return None
