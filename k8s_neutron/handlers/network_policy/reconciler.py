"""Puts the parts that enforce NetworkPolicies together, and routes each key to its part."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from k8s_neutron.cloud.neutron.group_listing import GroupLister
from k8s_neutron.cloud.neutron.policy_groups import NeutronGroups
from k8s_neutron.cloud.neutron.service_security_groups import ServiceSecurityGroups
from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.cluster_inputs import ClusterInputs
from k8s_neutron.handlers.network_policy.cluster_status import ClusterStatus
from k8s_neutron.handlers.network_policy.evictor import Evictor
from k8s_neutron.handlers.network_policy.failures import FailureTracker
from k8s_neutron.handlers.network_policy.group_peers import GroupPeers
from k8s_neutron.handlers.network_policy.group_reconciler import GroupReconciler
from k8s_neutron.handlers.network_policy.group_requests import kind_of
from k8s_neutron.handlers.network_policy.inputs import PolicyInputs
from k8s_neutron.handlers.network_policy.peer_group_members import PeerGroupMembers
from k8s_neutron.handlers.network_policy.pod_isolation import PodIsolation
from k8s_neutron.handlers.network_policy.policy_warnings import PolicyWarnings
from k8s_neutron.handlers.network_policy.port_groups_reconciler import PortGroupsReconciler
from k8s_neutron.handlers.network_policy.quota_claims import QuotaClaims
from k8s_neutron.handlers.network_policy.quota_share import QuotaShare
from k8s_neutron.handlers.network_policy.report import PolicyReport
from k8s_neutron.handlers.network_policy.service_group_reconciler import ServiceGroupReconciler
from k8s_neutron.handlers.network_policy.state import (
    CLUSTER_STATUS_KEY,
    NODES_KEY,
    REPORT_KEY,
    WARNINGS_KEY,
    PolicyState,
)
from k8s_neutron.handlers.network_policy.status_writer import StatusWriter
from k8s_neutron.kube.cluster_policy import CLUSTER_POLICIES_BY_UID
from k8s_neutron.kube.custom_informer import CustomResourceInformer
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.kube.network_policy import INGRESS, POLICIES_BY_UID
from k8s_neutron.kube.policy_status import POLICY_STATUSES
from k8s_neutron.kube.service import Service
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.outcome import Outcome
from k8s_neutron.runtime.queue import WorkQueue

LOG = logging.getLogger(__name__)
T = TypeVar("T")

_UNNEEDED = "no policy needs it"


class NetworkPolicyReconciler(Reconciler):
    """Keeps the security groups and address groups of all policies. Its keys are the compiler's.

    Other handlers use pod_isolation before a pod starts, and service_groups before a load
    balancer changes.
    """

    def __init__(
        self,
        context: Context,
        *,
        groups_queue: WorkQueue,
        ports_queue: WorkQueue,
        status_queue: WorkQueue,
        enqueue_pod: Callable[[str], object],
        enqueue_service: Callable[[str], object],
    ) -> None:
        kube, events, clock, project = context.kube, context.events, context.clock, context.project
        self._context = context
        self._policies = context.informer(POLICIES_BY_UID)
        self._cluster_policies = CustomResourceInformer(kube, CLUSTER_POLICIES_BY_UID)
        context.informers.append(self._cluster_policies)
        self.group_lister = GroupLister(
            project.owned, context.settings.pods.address_groups, project.peer_groups
        )
        self._listing_handlers: list[Callable[[], None]] = []
        self._enqueue_pod = enqueue_pod
        self._has_resynced = False
        self._service_handlers: list[Callable[[Service], None]] = []
        self.state = state = PolicyState(groups_queue, ports_queue, enqueue_service)
        self._inputs = PolicyInputs(
            state,
            context.offers.named,
            context.settings.pods.address_groups,
            context.settings.node_access.dns_addresses,
        )
        self._group_peers = GroupPeers(state, self._inputs, context.offers.named)
        self._quota_share = QuotaShare(context, state)
        self.peer_groups = PeerGroupMembers(state, project.peer_groups, self._quota_share)
        failures = FailureTracker(state, events)
        quota_claims = QuotaClaims(state, clock)
        self._cluster_inputs = ClusterInputs(context, state)
        self._cluster_status = ClusterStatus(context, state, failures)

        self.pod_isolation = PodIsolation(
            kube, context.pods, state, self._inputs, failures, events, clock
        )
        self.port_groups = PortGroupsReconciler(state, project.pod_ports, failures, enqueue_pod)
        self.service_groups = ServiceGroupReconciler(
            state,
            ServiceSecurityGroups(project.owned),
            project.pod_ports,
            self.port_groups,
            quota_claims,
            self._quota_share,
        )

        evictor = Evictor(state, quota_claims, project.owned, self.service_groups, clock)
        self._group_reconciler = GroupReconciler(
            state, NeutronGroups(project.owned), failures, quota_claims, evictor
        )
        self._warnings = PolicyWarnings(
            state, events, context.unknown_keys, self._quota_share.refresh_if_old
        )
        self.status_writer = StatusWriter(kube, context.informer(POLICY_STATUSES), status_queue)
        self._report = PolicyReport(state, failures, kube, context.pods, events, self.status_writer)

    def recover(self, is_behind_proxy: bool, services: Iterable[Service]) -> None:
        """Take all that the start has listed as one change, and follow the informers from then on.

        is_behind_proxy tells of the Services' provider.
        """
        context, pod_ports = self._context, self._context.project.pod_ports
        address_groups = context.settings.pods.address_groups
        LOG.info("Policies' peers are %s", "address groups" if address_groups else "CIDR rules")
        self._inputs.set_provider(is_behind_proxy)
        services = list(services)
        with self.state.changing():
            self._list_groups(is_first=True)
            self._follow(context.namespaces, self._observe_namespace)
            context.namespace_projects.subscribe(
                lambda uid: self._observe_namespace(uid, context.namespaces.get(uid))
            )
            self._cluster_inputs.follow()
            self._follow(self._cluster_policies, self._cluster_inputs.set_policy)
            self._follow(self._policies, self._group_peers.set_policy)
            self._follow(context.nodes, lambda uid, node: self.observe_node(uid))
            self._follow(context.pods, self.pod_isolation.observe_pod)
            for identity in pod_ports.owners():
                self.pod_isolation.observe_cached_ports(identity, pod_ports.cached(identity))
            self.service_groups.recover(services)
            context.offers.subscribe_to_names(self._inputs.review_chosen_groups)
            context.offers.subscribe_to_names(self._group_peers.review)
        context.vm_ports.read_unanswered()  # Otherwise a restart would take VMs out of groups.
        self._quota_share.keep_existing()
        context.offers.subscribe_to_names(self._quota_share.review)
        for recover in self._service_handlers:
            for service in services:
                recover(service)
        self.state.request_report()

    def reconcile(self, key: str) -> Outcome:
        if key == REPORT_KEY:
            return self._report.reconcile()
        if key == CLUSTER_STATUS_KEY:
            return self._cluster_status.reconcile()
        if key == NODES_KEY:
            with self.state.changing() as compiler:
                compiler.review_blocks()
            return None
        if key.startswith(WARNINGS_KEY):
            self.state.request_report()
            self._warnings.reconcile(key.removeprefix(WARNINGS_KEY))
            return None
        return self._group_reconciler.reconcile(key)

    def resync(self) -> None:
        """List the groups again. The first resync lists nothing, since recover has just listed."""
        if self._has_resynced:
            self._list_groups(is_first=False)
        self._has_resynced = True

    def resync_keys(self) -> Iterable[str]:
        return ()  # The listing itself queues each group that differs.

    def unneeded_resources(self) -> list[CloudResource]:
        with self.state.lock:
            return [
                CloudResource(kind_of(key), group.id, key, _UNNEEDED)
                for key, group in self.state.observed.groups.items()
                if self.state.desired.entries(key) is None
            ]

    def observe_node(self, uid: str) -> None:
        """Tell the compiler a Node's addresses, and those of its port."""
        context = self._context
        with self.state.lock:
            ports = context.project.node_ports.cached(uid)
            port = max(ports, key=lambda port: port.active, default=None)
            node, topology = context.node_view.get(uid), context.topology.latest
            self._inputs.set_node(uid, node, port, has_ports=topology.nodes is not None)

    def is_group_current(self, group_id: str) -> bool:
        """Return True if new pods may still get this security group."""
        observed = self.state.observed
        if key := observed.key_of.get(group_id):
            with self.state.lock:
                return key in self.state.desired.security_groups and key not in observed.evicted
        if group_id in observed.peer_groups.by_id:
            return group_id not in self.peer_groups.retired_ids
        configured = self._context.topology.latest.group_ids
        return not configured or group_id in configured  # With none, Neutron picks the default.

    def pods_admit_only_members(self) -> bool:
        """Return True if each ingress rule of pod_security_groups has a remote group."""
        groups = self.state.compiler.network.pod_groups
        ingress = [rule for group in groups for rule in group.rules if rule.direction == INGRESS]
        return bool(ingress) and all(rule.group for rule in ingress)

    def on_recovery(self, recover: Callable[[Service], None]) -> None:
        """Call this with each Service at the start, before any policy is applied."""
        self._service_handlers.append(recover)

    def on_groups_listed(self, handler: Callable[[], None]) -> None:
        """Call this after each listing, before the offers of groups are compared with it."""
        self._listing_handlers.append(handler)

    def add_group_user(self, vacate: Callable[[str], bool]) -> None:
        """Call vacate before a group is deleted. The deletion waits while it returns True."""
        self._group_reconciler.add_user(vacate)

    def _observe_namespace(self, uid: str, namespace: Namespace | None) -> None:
        self._inputs.set_namespace(uid, namespace, self._context.namespace_projects.of(uid))

    def _list_groups(self, is_first: bool) -> None:
        topology, offered_ids = self._context.topology.latest, self._context.offers.group_ids
        listing = self.group_lister.fetch_all((*topology.group_ids, *offered_ids))
        for handler in self._listing_handlers:
            handler()
        offered_ids |= self.group_lister.tenants_own_ids()
        with self.state.lock:
            before = self.state.observed.chosen_group_ids.copy()
            self._inputs.set_cloud(listing, topology, offered_ids, is_first)
            self._group_peers.review()
            for identity, _ in self.state.observed.chosen_group_ids.items() - before.items():
                self._enqueue_pod(identity)  # It may wait for a group that has just been granted.
        self._cluster_inputs.observe_topology()
        self._quota_share.refresh()

    def _follow(self, informer: Informer[T], take: Callable[[str, T | None], None]) -> None:
        def take_all(keys: Sequence[str]) -> None:
            with self.state.changing():
                for key in keys:
                    take(key, informer.get(key))

        informer.add_batch_handler(take_all)
