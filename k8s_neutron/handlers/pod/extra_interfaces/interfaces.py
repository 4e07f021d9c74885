"""Keeps a port for each of a pod's extra interfaces on a Neutron network.

Until the pod runs, its extras follow their definitions, but a port that has been announced stays:
the sandbox may exist already. After that, nothing changes but what is repaired.
"""

import logging
from dataclasses import dataclass, replace

from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.ports import OwnedPorts, Port, extra_port_name
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.controller.hosts import Hosts
from k8s_neutron.controller.interface_spec import with_routes_to_cluster, without_routes_to_cluster
from k8s_neutron.controller.pod_networks import PodNetworks
from k8s_neutron.handlers.pod import spec
from k8s_neutron.handlers.pod.extra_interfaces.planner import ExtraPlanner
from k8s_neutron.handlers.pod.extra_interfaces.spec import ExtraInterfaceSpec, placement_on
from k8s_neutron.handlers.pod.port_repair import rebound
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.pod import Pod, is_starting
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.vif.model import Extra, Interface, Vif

LOG = logging.getLogger(__name__)

_TAKEN = ("IpAddressAlreadyAllocated", "IpAddressInUse", "MacAddressInUse")


@dataclass
class ExtraInterfaces:
    ports: OwnedPorts
    planner: ExtraPlanner
    pod_networks: PodNetworks
    topology: CurrentTopology
    hosts: Hosts
    events: EventRecorder

    def complete(self, pod: Pod, primary: Interface, announced: Vif | None) -> Vif:
        """All that is to be announced."""
        vif = Vif(pod.uid, str(pod.node), (primary,))
        if not (pod.networks or (announced and announced.extras)):
            return vif
        ports = self._ports_of(pod, announced)
        if announced and not is_starting(pod):
            kept = (self._keep(pod, each, ports) for each in announced.interfaces[1:])
            return replace(announced, interfaces=(primary, *kept))
        interfaces, extras = [], []
        for plan in self.planner.plans(pod):
            extra, interface = self._settle(pod, plan, announced, ports)
            extras.append(extra)
            interfaces += [interface] if interface else []
        has_routes = any(each.without_default_routes.routes for each in interfaces)
        if has_routes or any(each.default_route is not None for each in extras):
            primary = with_routes_to_cluster(primary, self.topology.latest)
        return replace(vif, interfaces=(primary, *interfaces), extras=tuple(extras))

    def has_duplicates(self, pod: Pod) -> bool:
        names = [each.name for each in self.ports.cached(pod.identity)]
        return len(set(names)) < len(names)

    def tidy(self, pod: Pod, announced: Vif) -> None:
        """A running pod's port that is not announced may be one whose definition has gone."""
        names = {
            each.port: extra_port_name(pod.full_name, each.name) for each in announced.interfaces
        }
        for port in self.ports.cached(pod.identity):
            if port.id in names:
                self.ports.ensure_tags(port)
            elif is_starting(pod) or port.name in names.values():
                LOG.info("Deleting port %s, which %s does not need", port.id, pod.full_name)
                self.ports.delete(port)

    def _ports_of(self, pod: Pod, announced: Vif | None) -> tuple[Port, ...]:
        """Asks Neutron only if it may know better."""
        ports, interfaces = (
            self.ports.cached(pod.identity),
            announced.interfaces[1:] if announced else (),
        )
        if not interfaces and not self.ports.may_exist(pod.identity):
            return ()
        is_settled = {each.id for each in ports} == {each.port for each in interfaces}
        is_known = (
            is_settled and not is_starting(pod) and not any(e.awaits_report for e in interfaces)
        )
        return ports if is_known else self.ports.fetch(pod.identity)

    def _settle(
        self, pod: Pod, plan: ExtraInterfaceSpec, announced: Vif | None, ports: tuple[Port, ...]
    ) -> tuple[Extra, Interface | None]:
        name = plan.extra.interface
        for before in announced.extras if announced else ():
            interface = announced.extra_interface(name) if announced else None
            if interface and (before.interface, before.network) == (name, plan.extra.network):
                is_there = any(each.id == interface.port for each in ports)
                if is_there or self._placement_at(interface):
                    extra = plan.extra if plan.placement else before
                    return extra, self._keep(pod, interface, ports)
        if plan.placement is None:
            return plan.extra, None
        wanted = extra_port_name(pod.full_name, name)
        port = next((e for e in ports if e.name == wanted and _fits(e, plan.placement)), None)
        if port is None and is_starting(pod):
            port = self._create(pod, name, plan.placement)
        if port is None:
            return replace(plan.extra, refusal=f"{name} has no port.", is_awaited=True), None
        return plan.extra, self._describe(pod, name, port)

    def _keep(self, pod: Pod, announced: Interface, ports: tuple[Port, ...]) -> Interface:
        if pod.terminating:
            return announced
        fitting = (each for each in ports if spec.is_as_announced(each, announced))
        port = next((e for e in ports if e.id == announced.port), None) or next(fitting, None)
        if (port := port or self._restore(pod, announced)) is None:
            return announced
        port = rebound(self.ports, self.hosts, pod, port, announced)
        if not (port.is_enabled and spec.is_as_announced(port, announced)):
            said = f"Someone has disabled the port {port.id} of {announced.name}, or changed it."
            self.events.warn(pod.subject, Reason.PORT_LOST, f"{said} Undo that, or delete the pod.")
        is_placed = not port.binding.is_missing and spec.is_reached_as_announced(port, announced)
        if port.id != announced.port or not (is_placed or pod.addresses):
            return self._describe(pod, announced.name, port)
        return replace(announced, active=port.active) if announced.awaits_report else announced

    def _restore(self, pod: Pod, announced: Interface) -> Port | None:
        said = f"Someone has deleted the Neutron port of {announced.name}."
        try:
            if (placement := self._placement_at(announced)) is None:
                raise Problem(Reason.ADDRESS_UNAVAILABLE, "Its subnet is no longer on offer.")
            port = self._create(pod, announced.name, placement)
        except Problem as problem:
            if problem.reason != Reason.ADDRESS_UNAVAILABLE:
                raise
            self.events.warn(pod.subject, Reason.PORT_LOST, f"{said} {problem} Delete the pod.")
            return None
        self.events.warn(
            pod.subject, Reason.PORT_RESTORED, f"{said} It gets one with the same addresses."
        )
        return port

    def _placement_at(self, interface: Interface) -> Placement | None:
        topology, addresses = self.topology.latest, interface.bare_addresses
        found = [
            each for each in topology.attachable if all(map(each.network.has_address, addresses))
        ]
        if len(found) != 1:
            return None
        placement = placement_on(found[0], topology)
        return replace(placement, addresses=addresses, mac=interface.mac, vlan=interface.vlan)

    def _create(self, pod: Pod, name: str, placement: Placement) -> Port:
        host = self.hosts.require(str(pod.node))
        for address in placement.addresses:
            if self.ports.port_id_at(placement.network_id, address):
                raise _taken(name, placement)
        try:
            port = self.ports.create(
                pod.identity, extra_port_name(pod.full_name, name), host, placement
            )
        except CloudError as error:
            if error.kind not in _TAKEN:
                raise
            raise _taken(name, placement) from None
        LOG.info("%s gets the port %s for %s", pod.full_name, port.id, name)
        return port

    def _describe(self, pod: Pod, name: str, port: Port) -> Interface:
        node = str(pod.node)
        is_elsewhere = port.binding.host != self.hosts.host_of(node) and is_starting(pod)
        if port.binding.is_missing or is_elsewhere:
            port = self.ports.bind(port, self.hosts.require(node))
        described = replace(self.pod_networks.describe(port), name=name)
        return without_routes_to_cluster(described, self.topology.latest)


def _taken(name: str, placement: Placement) -> Problem:
    asked = " or ".join(filter(None, (*placement.addresses, placement.mac)))
    return Problem(Reason.ADDRESS_UNAVAILABLE, f"{name} needs {asked}, which another port has.")


def _fits(port: Port, placement: Placement) -> bool:
    subnets, addresses = ({each[part] for each in port.addresses} for part in (0, 1))
    return (
        port.network_id == placement.network_id
        and placement.mac in ("", port.mac)
        and addresses >= set(placement.addresses)
        and (not placement.subnet_ids or subnets <= set(placement.subnet_ids))
    )
