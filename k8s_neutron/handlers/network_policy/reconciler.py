"""The parts that enforce NetworkPolicies, put together."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from k8s_neutron.cloud.neutron.policy_groups import GROUP, SET, NeutronGroups
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.current_topology import CurrentTopology
from k8s_neutron.handlers.network_policy.state import NOTICE_KEY, REPORT_KEY, PolicyState
from k8s_neutron.handlers.network_policy.failures import Failures
from k8s_neutron.handlers.network_policy.group_reconciler import GroupReconciler
from k8s_neutron.handlers.network_policy.inputs import PolicyInputs
from k8s_neutron.handlers.network_policy.notices import Notices
from k8s_neutron.handlers.network_policy.pod_isolation import PodIsolation
from k8s_neutron.handlers.network_policy.port_groups_reconciler import PortGroupsReconciler
from k8s_neutron.handlers.network_policy.quota_claims import QuotaClaims
from k8s_neutron.handlers.network_policy.quota_share import QuotaShare
from k8s_neutron.handlers.network_policy.report import PolicyReport
from k8s_neutron.handlers.network_policy.service_gate import ServiceGate
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.network_policy import INGRESS, POLICIES_BY_UID
from k8s_neutron.kube.service import Service
from k8s_neutron.policy.model import GROUP_KEY
from k8s_neutron.runtime.outcome import Outcome

LOG = logging.getLogger(__name__)
T = TypeVar("T")

_RESYNC = "sweep"
_UNNEEDED = "no policy needs it"


class NetworkPolicyReconciler:
    def __init__(self, context: Context, topology: CurrentTopology) -> None:
        self._context, self._topology = context, topology
        kube, events, queues, clock = context.kube, context.events, context.queues, context.clock
        self.cache = Informer(kube, POLICIES_BY_UID)
        self.state = PolicyState(
            queues["policy"], queues["policy-port"], context.service_groups.groups_of, clock
        )
        self._filters = NeutronGroups(context.owned)
        self._inputs = PolicyInputs(self.state)
        self.pod_isolation = PodIsolation(
            kube, context.pods, self.state, self._inputs, events, clock
        )
        self.service_gate = ServiceGate(self.state)
        self._notices = Notices(self.state, events, self.service_gate.names, clock)
        self.quota_share = QuotaShare(context.owned.neutron, self.state, clock)
        self._notices.refresh_limits = self.quota_share.refresh_if_old
        failures = Failures(self.state, events)
        self._report = PolicyReport(self.state, failures, kube, context.pods, events)
        quota = QuotaClaims(self.state, context.owned.neutron, context.service_groups, clock)
        context.service_groups.require_turn = quota.require_turn_of_service
        self.group_reconciler = GroupReconciler(self.state, self._filters, failures, quota)
        self.port_groups_reconciler = PortGroupsReconciler(
            self.state, context.pod_ports, failures, queues["pod"].add
        )

    def begin(
        self,
        address_groups: bool,
        is_behind_proxy: bool | None,
        services: Iterable[tuple[Service, Sequence[EndpointSlice]]],
    ) -> None:
        """With all that has been listed, as one change. Without Services, the second is None."""
        LOG.info("Policies' peers are %s", "address groups" if address_groups else "CIDR rules")
        self._inputs.has_address_groups = address_groups
        self._inputs.has_hairpin = is_behind_proxy is False
        self._notices.is_behind_proxy = bool(is_behind_proxy)
        with self.state.changing():
            self.resync(is_first=True)
            self._follow(self.cache, self._inputs.policy)
            self._follow(self._context.namespaces, self._inputs.namespace)
            self._follow(self._context.nodes, lambda uid, node: self.note_node(uid))
            self._follow(self._context.pods, self.pod_isolation.note_pod)
            for identity in self._context.pod_ports.owners():
                self.pod_isolation.note_cached(identity, self._context.pod_ports.cached(identity))
            for service, slices in services:
                self.service_gate.seed(service, slices, self._context.clock())
        self._context.service_groups.is_shut = self._is_shut
        self.state.request_report()

    def resync(self, is_first: bool = False) -> None:
        topology = self._topology.now
        listing = self._filters.list_all((*topology.group_ids, *topology.group_offers.ids))
        self._inputs.cloud(listing, topology, is_first)
        self.quota_share.refresh()

    def unneeded_resources(self) -> list[CloudResource]:
        with self.state.lock:
            observed, wanted = self.state.observed, self.state.wanted
            return [
                CloudResource(GROUP if key.startswith(GROUP_KEY) else SET, unit.id, key, _UNNEEDED)
                for key, unit in observed.units.items()
                if wanted.entries(key) is None
            ]

    def request_resync(self) -> None:
        self._context.queues["policy"].add(_RESYNC)

    def note_node(self, uid: str) -> None:
        with self.state.lock:
            port = max(self._context.node_ports.cached(uid), key=lambda e: e.active, default=None)
            self._inputs.node(
                uid, self._context.nodes.get(uid), port, self._topology.now.nodes is not None
            )

    def knows_group(self, group_id: str) -> bool:
        return group_id in self.state.observed.key_of

    def wants_group(self, group_id: str) -> bool:
        with self.state.lock:
            key = self.state.observed.key_of.get(group_id)
            return key in self.state.wanted.groups and key not in self.state.observed.evicted

    def reconcile(self, key: str) -> Outcome:
        if key == REPORT_KEY:
            return self._report.reconcile()
        if key.startswith(NOTICE_KEY):
            self.state.request_report()
            return self._notices.give(key.removeprefix(NOTICE_KEY))
        if key == _RESYNC:
            self.resync()
            return None
        return self.group_reconciler.reconcile(key)

    def _follow(self, cache: Informer[T], take: Callable[[str, T | None], None]) -> None:
        def take_all(keys: Sequence[str]) -> None:
            with self.state.changing():
                for key in keys:
                    take(key, cache.get(key))

        cache.tell(take_all)

    def _is_shut(self, identity: str) -> bool:
        with self.state.lock:
            attachment = self.state.wanted.attachments.get(identity)
            return attachment is None or INGRESS in attachment.isolated
