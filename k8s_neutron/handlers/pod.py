"""Keeps one port, and the annotation that describes it, for each pod that needs one."""

import logging
from dataclasses import replace

from k8s_neutron.cloud import networks
from k8s_neutron.cloud.neutron import Neutron
from k8s_neutron.cloud.ports import OwnedPorts, Port
from k8s_neutron.config.settings import PodSettings
from k8s_neutron.handlers.current_topology import CurrentTopology
from k8s_neutron.handlers.interface_plan import plan_interface
from k8s_neutron.handlers.placement import Placer, WaitsForNamespace
from k8s_neutron.handlers.policies.pod_gate import PodGate
from k8s_neutron.handlers.port_release import PortRelease
from k8s_neutron.handlers.signing_key import SigningKey
from k8s_neutron.handlers.waiting_room import WaitingRoom
from k8s_neutron.kube.cache import Cache
from k8s_neutron.kube.client import Json, Kube, KubeError, find
from k8s_neutron.kube.events import Events
from k8s_neutron.kube.pod import VIF_ANNOTATION, Pod
from k8s_neutron.runtime.outcome import Outcome, Problem, Wait
from k8s_neutron.vif.model import Interface, Vif

LOG = logging.getLogger(__name__)

_SECONDS_WITHOUT_A_WORD = 20


class PodHandler:
    def __init__(
        self,
        *,
        kube: Kube,
        pods: Cache[Pod],
        events: Events,
        key: SigningKey,
        neutron: Neutron,
        ports: OwnedPorts,
        release: PortRelease,
        topology: CurrentTopology,
        placer: Placer,
        room: WaitingRoom,
        gate: PodGate | None,
        settings: PodSettings,
    ) -> None:
        self._kube = kube
        self._pods = pods
        self._events = events
        self._key = key
        self._neutron = neutron
        self._ports = ports
        self._release = release
        self._topology = topology
        self._placer = placer
        self._room = room
        self._gate = gate
        self._settings = settings

    def reconcile(self, identity: str) -> Outcome:
        pod = self._pods.get(identity)
        if pod is None or not pod.needs_port:
            self._room.leave(identity)
            return self._release.release(identity, pod)
        self._release.call_off(identity)
        try:
            outcome = self._connect(pod)
        except Problem as problem:
            self._events.warn(pod.subject, problem.reason, str(problem))
            if isinstance(problem, WaitsForNamespace):
                return problem.wait
            self._room.leave(identity)
            raise
        if outcome is None or outcome.polls:
            self._room.leave(identity)
        elif self._room.seconds_waited(identity) >= _SECONDS_WITHOUT_A_WORD:
            said = "Neutron is still building networks, and that of this namespace is not ready."
            self._events.warn(pod.subject, "NetworkPending", f"{said} The pod starts by itself.")
        return outcome

    def _connect(self, pod: Pod) -> Outcome:
        vif = self._key.vif_of(pod)
        announced = vif.primary if vif else None
        ports = self._ports.remembered(pod.identity)
        is_settled = announced and [port.id for port in ports] == [announced.port]
        if not is_settled or (announced and announced.awaits_report):
            may_have_port = announced or not pod.addresses or self._ports.may_exist(pod.identity)
            ports = self._ports.find(pod.identity) if may_have_port else ()
        if len(ports) > 1 and not self._is_current(pod):
            return Wait("an earlier pass may have chosen among the pod's ports")

        port = _choose(ports, announced, pod)
        if self._gate:
            self._gate.note(pod.identity, port)
        if pod.addresses and not pod.terminating and not (port and _runs_on(pod, port)):
            self._warn_of_stray_address(pod, had_port=bool(announced and not port))
        if port is None:
            if pod.addresses or pod.terminating:
                return None
            made = self._create_port(pod)
            if isinstance(made, Wait):
                return made
            port = made
        interface = self._describe(pod, port, announced)
        if isinstance(interface, Wait):
            return interface
        is_new = not pod.addresses and (announced is None or announced.port != port.id)
        if is_new and self._gate and (wait := self._gate.await_isolation(pod)):
            return wait
        if interface != announced and not self._annotate(pod, interface):
            return Wait("the pod is gone, which the watch has yet to tell")
        for duplicate in ports:
            if duplicate.id != port.id:
                if self._gate and self._gate.is_still_named(duplicate):
                    return Wait("a rule still admits the address of its second port", 2)
                LOG.info("Deleting port %s, a second one of %s", duplicate.id, pod.full_name)
                self._ports.delete(duplicate)
        self._ports.ensure_tags(port)
        return Wait("the port is not ACTIVE yet", 2) if interface.awaits_report else None

    def _create_port(self, pod: Pod) -> Port | Wait:
        guards = self._gate.groups_for(pod) if self._gate else None
        if isinstance(guards, Wait):
            return guards
        made = self._placer.create_port(pod, self._host(pod), guards)
        if isinstance(made, Port):
            LOG.info("Created port %s for %s", made.id, pod.full_name)
            self._warn_of_host_ports(pod)
            if self._gate:
                self._gate.note(
                    pod.identity, made, is_stripped=bool(guards and guards.needs_security)
                )
        return made

    def _warn_of_stray_address(self, pod: Pod, had_port: bool) -> None:
        fix = "Move its manifest away and back" if pod.static_uid else "Delete the pod"
        fix += ", so that its replacement gets a port."
        if had_port:
            self._events.warn(pod.subject, "PortLost", f"Its Neutron port has been deleted. {fix}")
        else:
            cause = f"It runs on {pod.addresses[0]}, which no port of ours has."
            self._events.warn(
                pod.subject, "ForeignAddress", f"{cause} Check its node's CNI files. {fix}"
            )

    def _warn_of_host_ports(self, pod: Pod) -> None:
        if pod.has_host_ports and self._topology.now.nodes is None:
            flaw = "Its hostPorts may not work, since nodes have no port of their own."
            fix = "The operator can give them one: k8s-neutron bootstrap --router NAME"
            self._events.warn(pod.subject, "HostPortUnreachable", f"{flaw} {fix}")

    def _describe(self, pod: Pod, port: Port, announced: Interface | None) -> Interface | Wait:
        host = self._host(pod)
        if port.binding.is_missing or (port.binding.host != host and not pod.addresses):
            port = self._ports.bind(port, host)
        elif announced and announced.port == port.id:
            # Nothing else changes under a pod that may be running.
            return replace(announced, active=port.active) if announced.awaits_report else announced
        network = networks.read_network(self._neutron, port.network_id)
        interface = plan_interface(port, network, self._topology.now, self._settings)
        interface = replace(interface, await_gateway=bool(self._placer.owner_of(network)))
        return self._placer.await_router(pod, port, network) or interface

    def _annotate(self, pod: Pod, interface: Interface) -> bool:
        text = self._key.sign(Vif(pod.uid, str(pod.node), (interface,)))
        change = {"metadata": {"uid": pod.uid, "annotations": {VIF_ANNOTATION: text}}}
        try:
            self._patch(pod, change)
        except KubeError as error:
            if error.status in (404, 409) or "metadata.uid" in str(error):
                return False
            raise
        return True

    def _patch(self, pod: Pod, change: Json) -> None:
        """Through status, past the webhooks for pods. This may be the pod that serves them."""
        try:
            self._kube.patch(f"{pod.path}/status", change)
        except KubeError as error:
            if error.status != 403:
                raise
            self._kube.patch(pod.path, change)  # All that an earlier rbac.yaml grants.

    def _is_current(self, pod: Pod) -> bool:
        live = find(self._kube, pod.path)
        return live is not None and Pod.parse(live) == pod

    def _host(self, pod: Pod) -> str:
        return self._settings.host_map.host_of(str(pod.node))


def _runs_on(pod: Pod, port: Port) -> bool:
    return any(address in pod.addresses for _, address in port.addresses)


def _choose(ports: tuple[Port, ...], announced: Interface | None, pod: Pod) -> Port | None:
    """The port that the pod runs on, or else was promised, or else the oldest."""

    def claim(port: Port) -> tuple[bool, bool, bool]:
        return _runs_on(pod, port), announced is not None and port.id == announced.port, port.active

    return max(ports, key=claim, default=None)
