"""Keeps the security group of each exposed Service, and has it put on the ports of its pods."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from k8s_neutron.cloud.neutron.ports import OwnedPorts
from k8s_neutron.cloud.neutron.security_group_rules import Rule
from k8s_neutron.cloud.neutron.service_security_groups import (
    ANYONE,
    ServiceGroup,
    ServiceGroupSpec,
    ServiceSecurityGroups,
)
from k8s_neutron.handlers.network_policy.port_groups_reconciler import PortGroupsReconciler
from k8s_neutron.handlers.network_policy.quota_claims import QuotaClaims
from k8s_neutron.handlers.network_policy.quota_share import QuotaShare
from k8s_neutron.handlers.network_policy.source_ranges import ExposedService
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.kube.network_policy import INGRESS
from k8s_neutron.kube.service import Service
from k8s_neutron.policy.model import ServiceClaim
from k8s_neutron.policy.ranges import Ranges
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason


class _Applied(NamedTuple):
    """A spec that has been carried out completely, with the group that it has led to."""

    group_id: str
    spec: ServiceGroupSpec


class ServiceGroupReconciler:
    """Keeps each exposed Service's group, and tells PortGroupsReconciler which ports need it.

    The Service handler calls this class on its own workers. When ensure returns, the ports have
    the group, so the Service's address can be attached. A failure reaches that handler too.
    """

    def __init__(
        self,
        state: PolicyState,
        groups: ServiceSecurityGroups,
        pod_ports: OwnedPorts,
        port_groups: PortGroupsReconciler,
        quota_claims: QuotaClaims,
        quota_share: QuotaShare,
    ) -> None:
        self.source_range_guard = state.source_range_guard
        self._state = state
        self._group_ports = state.observed.service_group_ports
        self._groups = groups
        self._pod_ports = pod_ports
        self._port_groups = port_groups
        self._quota_claims = quota_claims
        self._quota_share = quota_share
        self._locks = KeyedLocks()  # By Service, since a policy's worker may evict its group.
        self._claims: dict[str, ServiceClaim] = {}
        self._applied: dict[str, _Applied] = {}
        self._unbuilt: dict[str, int] = {}

    def recover(self, services: Iterable[Service]) -> None:
        """Count the existing groups against their namespaces' limits, at the start.

        Otherwise a restart would give their share to others, until each Service is reconciled.
        """
        exposed = {service.uid: service for service in services if service.type == "LoadBalancer"}
        if not exposed:
            return
        for group in self._groups.fetch_everywhere():
            self._record_rules(group, group.rules)
            if service := exposed.get(group.owner):
                self._claim(service, len(group.rules))

    def ensure(
        self, service: Service, exposed: ExposedService, departing_ports: Container[str]
    ) -> None:
        """Bring the group, its rules and its ports to the spec. A second call sends no request.

        The departing ports are about to be deleted, so taking the group off them is not worth it.
        """
        owner, spec = service.uid, exposed.group
        with self._locks.of(owner):
            self._claim(service, spec.rule_count)
            self._delete_if_past_limit(owner, service.namespace)
            applied = self._applied.get(owner)
            if applied and applied.spec == spec:
                return
            self._applied.pop(owner, None)
            self._unbuilt[owner] = spec.rule_count
            group, *duplicates = self._fetch(owner) or [self._create(service)]
            self._groups.make_stateful(group)
            self._record_rules(group, [*group.rules, *spec.rules])
            missing = self._groups.delete_other_rules(group, spec)
            self._record_rules(group, spec.rules)
            for rule in missing:
                self._quota_claims.require_turn_of_service(
                    self._groups.project_of(owner), is_new=False
                )
                self._groups.add_rule(group, rule)
            del self._unbuilt[owner]
            self._set_ports(group, spec.port_ids, exposed.pods, departing_ports)
            for duplicate in duplicates:
                self._delete(duplicate)
            self._groups.ensure_tags(group)
            self._applied[owner] = _Applied(group.id, spec)

    def admits_more(self, owner: str, spec: ServiceGroupSpec) -> bool:
        """Return True if the Service's group is known to admit a source that the spec does not."""
        with self._state.lock:
            group_ids = self._group_ports.existing.of(owner)
            rules = [rule for group_id in group_ids for rule in self._group_ports.rules[group_id]]
        admitted = Ranges.of(rule.cidr or ANYONE for rule in rules if rule.direction == INGRESS)
        return not Ranges.of(spec.sources).contains(admitted)

    def release(self, owner: str) -> None:
        """Delete the group of a Service that has gone, or that needs none any more."""
        with self._locks.of(owner):
            if self._claims.pop(owner, None):
                with self._state.changing() as compiler:
                    compiler.set_service_claim(owner, None)
            self._unbuilt.pop(owner, None)
            self._delete_all(owner)

    def evict(self, owner: str) -> None:
        """Delete a Service's group to free quota. The Service asks again at its next reconcile."""
        with self._locks.of(owner):
            applied = self._applied.get(owner)
            self._delete_all(owner)
            if applied:
                self._unbuilt[owner] = applied.spec.rule_count

    def resync(self) -> None:
        """List the groups, and have each that has drifted applied again. Ports are listed first."""
        applied = self._applied.copy()
        self._groups.resync()
        for owner in applied.keys() - self._intact_owners(applied):
            self._applied.pop(owner, None)

    def owners(self) -> set[str]:
        return {*self._claims.copy(), *self._groups.owners()}

    def may_exist(self, owner: str) -> bool:
        is_known = owner in self._claims or self.source_range_guard.knows(owner)
        return is_known or self._groups.may_exist(owner)

    def cached_group_ids(self, owner: str) -> tuple[str, ...]:
        return self._groups.cached(owner)

    def fetch_groups(self, project: str) -> list[ServiceGroup]:
        return self._groups.fetch_all(project)

    def unbuilt(self, project: str) -> dict[str, int]:
        """Return the number of rules of each Service whose group is needed and not complete."""
        unbuilt = self._unbuilt.copy().items()
        return {uid: rules for uid, rules in unbuilt if self._groups.project_of(uid) == project}

    def _claim(self, service: Service, rule_count: int) -> None:
        claim = ServiceClaim(service.namespace, (service.created, service.name), rule_count)
        if self._claims.get(service.uid) != claim:
            self._claims[service.uid] = claim
            with self._state.changing() as compiler:
                compiler.set_service_claim(service.uid, claim)

    def _record_rules(self, group: ServiceGroup, rules: Iterable[Rule]) -> None:
        with self._state.changing():
            self._group_ports.set_rules(group.owner, group.id, rules)
            self._review_copies(group.id, self._group_ports.ports_of(group.id))
            self.source_range_guard.touch_neighbours(group.owner)

    def _delete_if_past_limit(self, owner: str, namespace: str) -> None:
        """Delete the group and raise, if its claim does not fit in the namespace's limits."""
        if self._refusal_of(owner) is None:
            return
        self._quota_share.refresh_if_old(namespace)  # The operator may have raised the quota.
        if cause := self._refusal_of(owner):
            self._unbuilt.pop(owner, None)
            self._delete_all(owner)
            message = f"The Service is closed to outside clients, since {cause}"
            raise Problem(Reason.NOT_EXPOSED, message)

    def _refusal_of(self, owner: str) -> str | None:
        with self._state.lock:
            return self._state.compiler.admission.refusal_of_service(owner)

    def _fetch(self, owner: str) -> list[ServiceGroup]:
        groups = self._groups.fetch(owner)
        self._forget_deleted(owner)
        return groups

    def _create(self, service: Service) -> ServiceGroup:
        self._quota_claims.require_turn_of_service(
            self._groups.project_of(service.uid), is_new=True
        )
        return self._groups.create(service.uid, service.full_name)

    def _delete_all(self, owner: str) -> None:
        self._applied.pop(owner, None)
        with self._state.lock:
            self._group_ports.clear_ports(owner)
        if self._groups.is_absent(owner):
            self._forget_deleted(owner)
            return
        for group in self._fetch(owner):
            self._delete(group)

    def _delete(self, group: ServiceGroup) -> None:
        """Take the group off every port, a departing one too, and then delete it."""
        self._set_ports(group, frozenset(), pods=(), departing_ports=())
        self._groups.delete(group)
        self._forget_deleted(group.owner)

    def _forget_deleted(self, owner: str) -> None:
        """Keep a deleted group from being given to a port, which Neutron would refuse."""
        with self._state.changing():
            group_ids = self._group_ports.existing.of(owner)
            self._group_ports.forget_all_but(owner, self._groups.cached(owner))
            for group_id in group_ids - self._group_ports.existing.of(owner):
                self._review_copies(group_id, ())

    def _review_copies(self, group_id: str, port_ids: Collection[str]) -> None:
        """A pod to which a ClusterNetworkPolicy denies ingress gets a narrowed copy of a group."""
        compiler = self._state.compiler
        if compiler.subjects.policies:
            ports = self._state.observed.ports.items() if port_ids else ()
            compiler.review_further_groups(pod for pod, each in ports if each.port.id in port_ids)
            compiler.review_further_groups(compiler.cluster_groups.pods_with_copy_of(group_id))

    def _set_ports(
        self,
        group: ServiceGroup,
        port_ids: frozenset[str],
        pods: Iterable[str],
        departing_ports: Container[str],
    ) -> None:
        present = self._groups.fetch_port_ids(group.id)
        left_alone = {port_id for port_id in present - port_ids if port_id in departing_ports}
        with self._state.changing():
            self._group_ports.set_ports(group.owner, group.id, port_ids | left_alone)
            self._review_copies(group.id, port_ids)
            # An isolated pod gets the group only when its isolation ends.
            gaining = port_ids - present - self._state.observed.ports_isolated_for_ingress(pods)
        losing = present - port_ids - left_alone
        try_all(
            partial(self._port_groups.update_service_groups, port_id)
            for port_id in (*sorted(gaining), *sorted(losing))
        )

    def _intact_owners(self, applied: Mapping[str, _Applied]) -> set[str]:
        """Return the Services for which applying the spec again would change nothing."""
        if not applied:
            return set()
        misplaced = self._misplaced_group_ids()
        owner_by_id = {
            group_id: owner
            for owner, (group_id, spec) in applied.items()
            if self._groups.cached(owner) == (group_id,)
            and group_id not in misplaced
            # A port that seemed to depart may stay, as that of a static pod does.
            and self._group_ports.ports_of(group_id) == spec.port_ids
        }
        specs: dict[str, dict[str, ServiceGroupSpec]] = defaultdict(dict)  # By project.
        for group_id, owner in owner_by_id.items():
            specs[self._groups.project_of(owner)][group_id] = applied[owner].spec
        return {owner_by_id[group_id] for group_id in self._groups.fetch_intact(specs)}

    def _misplaced_group_ids(self) -> set[str]:
        """Return the Services' groups that some port lacks, or has without need."""
        pods = self._pod_ports.owners()
        ports = [port for identity in pods for port in self._pod_ports.cached(identity)]
        misplaced: set[str] = set()
        with self._state.lock:
            for port in ports:
                needed = self._state.observed.with_service_groups(port, port.group_ids)
                misplaced |= needed ^ port.group_ids
        return misplaced
