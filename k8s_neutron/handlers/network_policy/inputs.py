"""Passes what the informers and the resyncs have found on to the desired and the observed state."""

from collections.abc import Callable, Container
from dataclasses import replace
from ipaddress import ip_address

from k8s_neutron.cloud.neutron.group_listing import GroupListing
from k8s_neutron.cloud.neutron.offered_resources import OfferedGroup
from k8s_neutron.cloud.neutron.policy_groups import GROUP
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.cloud.owner_keys import key_in, project_in
from k8s_neutron.controller.namespace_offers import NamespaceOffers
from k8s_neutron.controller.security_group_choice import chosen_group_ids
from k8s_neutron.handlers.network_policy.observed_state import ObservedPort, OtherGroups
from k8s_neutron.handlers.network_policy.state import WARNINGS_KEY, PolicyState
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.kube.network_policy import NetworkPolicy
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod
from k8s_neutron.policy.cluster.address_space import NodeLabels
from k8s_neutron.policy.model import (
    ADDRESS_GROUP_KEY,
    SECURITY_GROUP_KEY,
    NetworkFacts,
    NodeFacts,
    PodFacts,
)
from k8s_neutron.policy.ranges import Ranges, host_cidr
from k8s_neutron.runtime.addresses import family_of


class PolicyInputs:
    """Has a setter for each kind of input. A setter takes None for an object that has gone."""

    def __init__(
        self,
        state: PolicyState,
        offers_to: Callable[[str], NamespaceOffers],
        has_address_groups: bool,
        dns_addresses: tuple[str, ...] = (),
    ) -> None:
        self._offers_to = offers_to
        self._state = state
        self._observed = state.observed
        self._has_address_groups = has_address_groups
        self._dns_addresses = dns_addresses
        self._is_behind_proxy = False
        self._namespace_names: dict[str, str] = {}  # By UID.
        self._node_names: dict[str, str] = {}  # By UID.
        self._addresses: dict[str, tuple[str, ...]] = {}  # By pod.
        self._annotated_pods: dict[str, Pod] = {}
        self._groups_at_last_resync: tuple[OtherGroups, dict[str, str]] | None = None

    def set_provider(self, is_proxy: bool) -> None:
        """Say whether the Services' provider is a proxy."""
        self._is_behind_proxy = is_proxy

    def set_policy(self, uid: str, policy: NetworkPolicy | None) -> None:
        with self._state.changing() as compiler:
            compiler.set_policy(uid, policy)
            self._state.enqueue(WARNINGS_KEY + uid)

    def set_namespace(self, uid: str, namespace: Namespace | None, project: str = "") -> None:
        with self._state.changing() as compiler:
            old_name = self._namespace_names.pop(uid, None)
            if namespace:
                self._namespace_names[uid] = namespace.name
                compiler.set_namespace(namespace.name, namespace.labels)
                compiler.set_project(namespace.name, project)
            elif old_name and old_name not in self._namespace_names.values():
                compiler.set_namespace(old_name, None)
                compiler.set_project(old_name, "")

    def set_node(self, uid: str, node: Node | None, port: Port | None, has_ports: bool) -> None:
        """Record a node's addresses.

        If nodes have no Neutron ports, they use their own addresses, over the operator's routes.
        """
        with self._state.changing() as compiler:
            old_name, has_changed = self._node_names.pop(uid, None), False
            if node:
                own, forwarding = _port_addresses(port) if has_ports else (node.addresses, ())
                self._node_names[uid] = node.name
                listed = NodeLabels(node.labels, node.addresses + node.external_addresses)
                has_changed = compiler.address_space.set_node(node.name, listed)
                has_changed |= compiler.set_node(
                    node.name, NodeFacts(own, forwarding, node.addresses)
                )
            elif old_name and old_name not in self._node_names.values():
                compiler.address_space.set_node(old_name, None)
                has_changed = compiler.set_node(old_name, None)
            if has_changed:
                self._state.request_review_of_blocks()

    def set_pod(self, identity: str, pod: Pod | None) -> None:
        with self._state.changing() as compiler:
            addresses = self._addresses.get(identity, ())
            if pod and pod.needs_port:
                facts = PodFacts(
                    pod.namespace, pod.name, str(pod.node), pod.labels, pod.named_ports, addresses
                )
                compiler.set_pod(identity, facts)
            else:
                compiler.set_pod(identity, None, addresses)
            self._update_runtime(identity, pod)
            self._update_chosen_groups(identity, pod)
            if self._observed.peer_groups.set_pod(identity, pod):
                self._state.review_pod_later(identity)

    def set_port(
        self, identity: str, pod: Pod | None, port: Port | None, is_stripped: bool
    ) -> None:
        """Record a pod's port. If it differs from the observed one, either may be the older."""
        with self._state.changing():
            ports = self._observed.ports
            known = ports.get(identity)
            if port is None:
                ports.pop(identity, None)
                self._addresses.pop(identity, None)
            elif known is None or known.port.id != port.id:
                ports[identity] = ObservedPort(port, is_stripped=is_stripped)
            elif not known.matches(port):
                known.needs_read = True
            if port:
                self._addresses[identity] = _addresses_as_peer(port, pod)
            if pod and pod.needs_port:  # A static pod's mirror may have come back.
                cidrs = map(host_cidr, self._addresses.get(identity, ()))
                self._observed.revoked_cidrs.difference_update(cidrs)
            self.set_pod(identity, pod)
            self._state.compiler.review_further_groups([identity])
            self._state.review_pod_later(identity)

    def set_cloud(
        self, listing: GroupListing, topology: Topology, offered_ids: frozenset[str], is_first: bool
    ) -> None:
        """Take a listing of the project's groups, with the topology and offers of that time."""
        with self._state.changing() as compiler:
            self._compare_groups(listing, is_first)
            self._observed.other_groups = OtherGroups(
                listing.others, _pod_group_ids(listing, topology), offered_ids
            )
            self.review_chosen_groups()
            compiler.review_further_groups(self._observed.chosen_group_ids)
            compiler.set_network(self._network_facts(topology))
            self._state.leak_finder.cluster_ranges = Ranges.of(topology.ranges)
            self._state.source_range_guard.touch_all()
            self._review_pods()
            for uid in compiler.policies:
                self._state.enqueue(WARNINGS_KEY + uid)

    def group_offers(self, pod: Pod) -> NamespaceOffers:
        """Return the offers to the pod, without groups that no listing has asked for yet.

        A port in a tenant project can have only the groups of that project.
        """
        offers, listed = self._offers_to(pod.namespace), self._observed.other_groups.offered_ids
        project = self._state.compiler.project_of(pod.namespace)

        def usable(groups: tuple[OfferedGroup, ...]) -> tuple[OfferedGroup, ...]:
            return tuple(each for each in groups if each.id in listed and each.project == project)

        return replace(
            offers, groups=usable(offers.groups), floating_groups=usable(offers.floating_groups)
        )

    def review_chosen_groups(self, namespaces: Container[str] | None = None) -> None:
        """Compare the pods' annotations with the offers again, by default in all namespaces."""
        with self._state.changing():
            for identity, pod in list(self._annotated_pods.items()):
                if namespaces is None or pod.namespace in namespaces:
                    self._update_chosen_groups(identity, pod)

    def _network_facts(self, topology: Topology) -> NetworkFacts:
        listed, pod_group_ids, _ = self._observed.other_groups
        pod_groups = (listed[group_id] for group_id in sorted(pod_group_ids & listed.keys()))
        amphora_subnets = topology.services.subnets if self._is_behind_proxy else ()
        return NetworkFacts(
            families=topology.pod_families,
            has_address_groups=self._has_address_groups,
            pod_groups=tuple(pod_groups),
            service_ranges=_service_ranges(topology),
            amphora_subnets=Ranges.of(subnet.cidr for subnet in amphora_subnets),
            node_subnets=_subnets_of_nodes_alone(topology),
            dns_addresses=self._dns_addresses,
        )

    def _update_runtime(self, identity: str, pod: Pod | None) -> None:
        """Record whether a pod's runtime avoids the Service table, which may need a warning."""
        if pod and pod.needs_port and pod.has_own_network_stack:
            self._state.pods_without_table[identity] = pod
            for uid in self._state.compiler.selected_by.of(identity):
                self._state.enqueue(WARNINGS_KEY + uid)
        else:
            self._state.pods_without_table.pop(identity, None)

    def _update_chosen_groups(self, identity: str, pod: Pod | None) -> None:
        """Record which of the offered security groups a pod's annotation asks for."""
        chosen = self._observed.chosen_group_ids
        before = chosen.pop(identity, None)
        self._annotated_pods.pop(identity, None)
        if pod and pod.annotations:
            self._annotated_pods[identity] = pod
            if group_ids := chosen_group_ids(pod, self.group_offers(pod)):
                chosen[identity] = group_ids
        if before != chosen.get(identity):
            self._state.compiler.review_further_groups([identity])
            self._state.review_pod_later(identity)

    def _review_pods(self) -> None:
        """Review the pods that are not at rest, or all pods if the existing groups have changed."""
        observed = self._observed
        groups = observed.other_groups, observed.key_of.copy()
        have_changed = groups != self._groups_at_last_resync
        self._groups_at_last_resync = groups
        for identity in observed.ports:
            if have_changed or not observed.is_at_rest(identity):
                self._state.review_pod_later(identity)

    def _compare_groups(self, listing: GroupListing, is_first: bool) -> None:
        """Record the listed groups that are unknown, and have those that differ read again.

        Workers go on during every listing but the first, so such a listing may be out of date.
        """
        observed, listed = self._observed, {}
        for kind, owner, found in listing.ours:
            key = observed.key_of.get(found.id)
            if key is None:
                prefix = SECURITY_GROUP_KEY if kind == GROUP else ADDRESS_GROUP_KEY
                # The compiler desires no such key, so a duplicate or a stray group gets deleted.
                is_spare = owner in observed.groups or not owner.startswith(prefix)
                spare_key = key_in(project_in(owner), f"{prefix}spare-{found.id}")
                key = spare_key if is_spare else owner
                observed.record(key, found)
                observed.groups[key].needs_read = not is_first
                self._state.enqueue(key)
            listed[key] = found
        for key, group in observed.groups.items():
            if project_in(key) in listing.unlisted:
                continue
            if key not in listed or observed.entries_with_keys(listed[key]) != group.entries:
                group.needs_read = True
                self._state.enqueue(key)


def _addresses_as_peer(port: Port, pod: Pod | None) -> tuple[str, ...]:
    """Return the port's addresses. In a tenant project, only one of each family counts.

    A member could add any number, and so use up the rules of other namespaces' policies.
    """
    addresses = [address for _, address in port.addresses]
    if not port.project:
        return tuple(addresses)
    addresses.sort(key=lambda address: bool(pod and address in pod.addresses))
    return tuple(sorted({family_of(address): address for address in addresses}.values()))


def _pod_group_ids(listing: GroupListing, topology: Topology) -> frozenset[str]:
    """Return pod_security_groups, or else the default group, which Neutron then gives to ports."""
    if topology.group_ids or not listing.default_id:
        return frozenset(topology.group_ids)
    return frozenset({listing.default_id})


def _service_ranges(topology: Topology) -> Ranges:
    """Return the cluster IPs on service_subnet, or all of that subnet if the range is unknown."""
    if topology.services.error:  # Load balancers from before the mistake may still be there.
        return Ranges.of(topology.service_ranges)
    parts = []
    for subnet in topology.services.subnets:
        whole = Ranges.of([subnet.cidr])
        known = whole.shared_with(Ranges.of(topology.service_ranges))
        parts.append(known if known.spans else whole)
    return Ranges.union(parts)


def _subnets_of_nodes_alone(topology: Topology) -> Ranges:
    subnets = topology.nodes.subnets if topology.nodes else ()
    return Ranges.of(subnet.cidr for subnet in subnets if subnet.id not in topology.ids_for_ports)


def _port_addresses(port: Port | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the lowest address of each family, and the higher, for what the node forwards."""
    addresses = sorted((address for _, address in port.addresses), key=_number) if port else []
    lowest = {family_of(address): address for address in reversed(addresses)}.values()
    return tuple(sorted(lowest)), tuple(address for address in addresses if address not in lowest)


def _number(address: str) -> int:
    return int(ip_address(address))
