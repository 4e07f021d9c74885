"""Gives a new pod a warm port by what Kubernetes alone shows.

Only entries with the controller's present signature count. A pod that a policy selects gets no
port, since only Neutron can show that the policy's groups admit nobody whom they should not.
"""

import logging
import threading
from collections.abc import Callable, Iterable

from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.shares import PORTS
from k8s_neutron.controller.signing_key import SigningKey
from k8s_neutron.handlers.network_policy.live_policies import LivePolicies
from k8s_neutron.handlers.offline.grants import unchanged_grants
from k8s_neutron.handlers.port_pool.audience import NetworkChoice, audience_digest
from k8s_neutron.handlers.port_pool.entries import PortPoolEntries
from k8s_neutron.kube import project_records
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.grant import GrantSpec
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.namespace import read_namespace
from k8s_neutron.kube.node import NODE_MAPS, NODES_BY_UID, Node
from k8s_neutron.kube.pod import PODS_BY_IDENTITY, VIF_ANNOTATION, Pod, annotate, is_newcomer
from k8s_neutron.runtime import metrics
from k8s_neutron.runtime.outcome import Outage, Outcome, Requeue
from k8s_neutron.vif.model import Interface, Vif

LOG = logging.getLogger(__name__)

_SECONDS_UNTIL_RECHECK = 15
_NO_PORT = "its node has no warm port for it"
_NO_ROOM = "its namespace has used its share of ports"
_SELECTED = "a policy selects it"
_HAS_EGRESS_IP = "its namespace asks for an outgoing address"
_IN_TENANT_PROJECT = "its namespace has a project of its own"
_NOT_ORDINARY = "static pods and pods with network annotations get no warm ports"


class OfflinePodReconciler:
    """Takes the identities of new pods. It writes only VIF annotations, and removes entries."""

    def __init__(
        self,
        kube: Kube,
        settings: ControllerSettings,
        key: SigningKey,
        events: EventRecorder,
        outage: Callable[[], Outage],
        clock: Callable[[], float],
    ) -> None:
        self.pods = Informer(kube, PODS_BY_IDENTITY)
        self.nodes = Informer(kube, NODES_BY_UID)
        self.node_maps = Informer(kube, NODE_MAPS)
        self._kube = kube
        self._settings = settings
        self._key = key
        self._events = events
        self._outage = outage
        self._entries = PortPoolEntries(kube, self.node_maps, key, clock)
        self._policies = LivePolicies(kube)
        # By pod. A pod keeps its port if the annotation has to be sent again.
        self._taken: dict[str, Interface] = {}
        self._share_lock = threading.Lock()
        self._admitted: set[str] = set()  # The pods that a share has had room for.

    def reconcile(self, identity: str) -> Outcome:
        pod = self.pods.get(identity)
        if pod is None or not is_newcomer(pod):
            return None
        if pod.static_uid or pod.networks or pod.annotations:
            return self._hold(pod, _NOT_ORDINARY)
        interface = self._taken.get(identity) or self._take_port(pod)
        if isinstance(interface, Requeue):
            return interface
        if self._is_selected(pod):  # The write of the ConfigMap may have taken long.
            return self._hold(pod, _SELECTED)
        vif = Vif(pod.uid, str(pod.node), (interface,))
        annotate(self._kube, pod, VIF_ANNOTATION, self._key.sign(vif))
        return None

    def _take_port(self, pod: Pod) -> Interface | Requeue:
        nodes = self.nodes.snapshot().values()
        node = next((node for node in nodes if node.name == pod.node), None)
        if node is None or not self._entries.has_any(node):
            return self._hold(pod, _NO_PORT)
        if self._is_selected(pod):
            return self._hold(pod, _SELECTED)
        if (namespace := read_namespace(self._kube, pod.namespace)) is None:
            return Requeue("the namespace is gone, which the pods' watch has yet to show")
        if namespace.egress_ip:
            return self._hold(pod, _HAS_EGRESS_IP)
        if namespace.project or namespace.uid in project_records.read(self._kube).namespaces:
            return self._hold(pod, _IN_TENANT_PROJECT)
        grants = unchanged_grants(self._kube, namespace)
        if not self._has_room(pod, grants):
            return self._hold(pod, _NO_ROOM)
        choice = NetworkChoice.of(namespace, self._settings, grants)
        with self._entries.lock(node.uid):
            usable = self._usable_ports(node, audience_digest(node, choice, self._settings))
            port_id = self._entries.take_first(node, list(usable))
            if port_id is None:
                return self._hold(pod, _NO_PORT)
            self._taken[pod.identity] = usable[port_id]
        LOG.info("%s gets the warm port %s", pod.full_name, port_id)
        metrics.POD_PORTS.labels("warm").inc()
        return usable[port_id]

    def _has_room(self, pod: Pod, grants: Iterable[GrantSpec]) -> bool:
        """Count the pod against a share that is a number. Only Neutron knows the quota."""
        granted = [share for grant in grants for share in grant.shares]
        shares = self._settings.shares.of(PORTS, granted)
        if any(share.is_percent for share in shares):
            return True
        with self._share_lock:
            others = sum(
                bool(other.vif_annotation) or identity in self._admitted
                for identity, other in self.pods.snapshot().items()
                if other.namespace == pod.namespace
                and other.needs_port
                and identity != pod.identity
            )
            if others < max(share.amount for share in shares):
                self._admitted.add(pod.identity)
            return pod.identity in self._admitted

    def _usable_ports(self, node: Node, audience: str) -> dict[str, Interface]:
        """Return the audience's ports, without those in use whose entries someone has restored."""
        pods = [pod for pod in self.pods.snapshot().values() if pod.node == node.name]
        addresses = {address for pod in pods if pod.needs_port for address in pod.addresses}
        taken = {interface.port for interface in self._taken.copy().values()}
        return {
            port_id: entry.interface
            for port_id, entry in self._entries.with_own_key(node).items()
            if audience in entry.audiences
            and port_id not in taken
            and addresses.isdisjoint(entry.interface.bare_addresses)
            and not any(port_id in (pod.vif_annotation or "") for pod in pods)
        }

    def _is_selected(self, pod: Pod) -> bool:
        return bool(self._policies.selecting(pod, self._policies.next_moment()))

    def _hold(self, pod: Pod, cause: str) -> Requeue:
        outage = self._outage()
        message = f"The pod waits for the cloud, because {cause}. {outage}"
        self._events.warn(pod.subject, outage.reason, message)
        return Requeue(cause, _SECONDS_UNTIL_RECHECK, polls=False)
