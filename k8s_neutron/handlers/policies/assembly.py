"""The parts that enforce NetworkPolicies, put together."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from k8s_neutron.cloud.filters import GROUP, SET, Filters, enforces_address_groups
from k8s_neutron.cloud.mark import Owned
from k8s_neutron.cloud.openings import Openings
from k8s_neutron.cloud.ports import OwnedPorts
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.handlers.current_topology import CurrentTopology
from k8s_neutron.handlers.garbage import Leftover
from k8s_neutron.handlers.policies.board import NOTICE_KEY, Board
from k8s_neutron.handlers.policies.failures import Failures
from k8s_neutron.handlers.policies.feed import Feed
from k8s_neutron.handlers.policies.notices import Notices
from k8s_neutron.handlers.policies.pod_gate import PodGate
from k8s_neutron.handlers.policies.port_keeper import PortKeeper
from k8s_neutron.handlers.policies.service_gate import ServiceGate
from k8s_neutron.handlers.policies.unit_keeper import UnitKeeper
from k8s_neutron.kube.cache import Cache
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.endpoints import Slice
from k8s_neutron.kube.events import Events
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.policy import INGRESS, POLICIES_BY_UID
from k8s_neutron.kube.service import Service
from k8s_neutron.policy.model import GROUP_KEY
from k8s_neutron.runtime.outcome import Outcome, Problem
from k8s_neutron.runtime.queue import WorkQueue

LOG = logging.getLogger(__name__)
T = TypeVar("T")

_SWEEP = "sweep"
_UNNEEDED = "no policy needs it"


@dataclass
class Policies:
    kube: Kube
    owned: Owned
    pods: Cache[Pod]
    namespaces: Cache[Namespace]
    nodes: Cache[Node]
    pod_ports: OwnedPorts
    node_ports: OwnedPorts
    openings: Openings
    topology: CurrentTopology
    events: Events
    for_units: WorkQueue
    for_ports: WorkQueue
    wake_pod: Callable[[str], object]
    clock: Callable[[], float]

    def __post_init__(self) -> None:
        self.cache = Cache(self.kube, POLICIES_BY_UID)
        self.board = Board(self.for_units, self.for_ports, self.openings.groups_of, self.clock)
        self._filters = Filters(self.owned)
        self._feed = Feed(self.board)
        self.pod_gate = PodGate(
            self.kube, self.pods, self.board, self._feed, self.events, self.clock
        )
        self.service_gate = ServiceGate(self.board)
        self._notices = Notices(self.board, self.events, self.service_gate.names, self.clock)
        failures = Failures(self.board, self.events)
        self.unit_keeper = UnitKeeper(self.board, self._filters, failures)
        self.port_keeper = PortKeeper(self.board, self.pod_ports, failures, self.wake_pod)

    def load(self, has_namespaces: bool) -> bool:
        """Once policies have been enforced, new pods never start without them."""
        otherwise = "NetworkPolicies are NOT enforced"
        try:
            are_in_use = self._filters.are_in_use()
        except CloudError as error:
            if error.status not in (403, 404):
                raise
            LOG.warning("%s, since security groups cannot be listed. %s", otherwise, error)
            return False
        if are_in_use:
            self.cache.load()
            if not has_namespaces:
                fix = "Apply etc/kubernetes/rbac.yaml."
                raise Problem("KubernetesRefused", f"Policies need to list namespaces. {fix}")
            return True
        return self.cache.load_if_allowed(otherwise) and has_namespaces

    def begin(
        self,
        address_groups: bool | None,
        is_behind_proxy: bool | None,
        services: Iterable[tuple[Service, Sequence[Slice]]],
    ) -> None:
        """With all that has been listed, as one change. Without Services, the second is None."""
        if address_groups is None:
            address_groups = enforces_address_groups(self.owned.neutron)
        LOG.info("Policies' peers are %s", "address groups" if address_groups else "CIDR rules")
        self._feed.has_address_groups = address_groups
        self._feed.has_hairpin = is_behind_proxy is False
        self._notices.is_behind_proxy = bool(is_behind_proxy)
        with self.board.changing():
            self.sweep(is_first=True)
            self._follow(self.cache, self._feed.policy)
            self._follow(self.namespaces, self._feed.namespace)
            self._follow(self.nodes, lambda uid, node: self.note_node(uid))
            self._follow(self.pods, self._feed.pod)
            for identity in self.pod_ports.owners():
                self.pod_gate.note_remembered(identity, self.pod_ports.remembered(identity))
            for service, slices in services:
                self.service_gate.seed(service, slices, self.clock())
        self.openings.is_shut = self._is_shut

    def sweep(self, is_first: bool = False) -> None:
        topology = self.topology.now
        listing = self._filters.list_all((*topology.group_ids, *topology.group_offers.ids))
        self._feed.cloud(listing, topology, is_first)

    def leftovers(self) -> list[Leftover]:
        with self.board.lock:
            ledger, wanted = self.board.ledger, self.board.wanted
            return [
                Leftover(GROUP if key.startswith(GROUP_KEY) else SET, unit.id, key, _UNNEEDED)
                for key, unit in ledger.units.items()
                if wanted.entries(key) is None
            ]

    def request_sweep(self) -> None:
        self.for_units.add(_SWEEP)

    def note_node(self, uid: str) -> None:
        with self.board.lock:
            port = max(self.node_ports.remembered(uid), key=lambda e: e.active, default=None)
            self._feed.node(uid, self.nodes.get(uid), port, self.topology.now.nodes is not None)

    def knows_group(self, group_id: str) -> bool:
        return group_id in self.board.ledger.key_of

    def wants_group(self, group_id: str) -> bool:
        with self.board.lock:
            return self.board.ledger.key_of.get(group_id) in self.board.wanted.groups

    def reconcile(self, key: str) -> Outcome:
        if key.startswith(NOTICE_KEY):
            return self._notices.give(key.removeprefix(NOTICE_KEY))
        if key == _SWEEP:
            self.sweep()
            return None
        return self.unit_keeper.tend(key)

    def _follow(self, cache: Cache[T], take: Callable[[str, T | None], None]) -> None:
        def take_all(keys: Sequence[str]) -> None:
            with self.board.changing():
                for key in keys:
                    take(key, cache.get(key))

        cache.tell(take_all)

    def _is_shut(self, identity: str) -> bool:
        with self.board.lock:
            attachment = self.board.wanted.attachments.get(identity)
            return attachment is None or INGRESS in attachment.isolated
