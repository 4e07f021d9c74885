"""Tells the board what the caches and the sweeps have found."""

from collections.abc import Mapping
from ipaddress import ip_address

from k8s_neutron.cloud.neutron.group_offers import GroupOffers
from k8s_neutron.cloud.neutron.policy_groups import GROUP, GroupListing
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.controller.security_group_choice import chosen_group_ids
from k8s_neutron.handlers.network_policy.observed_state import ObservedPort
from k8s_neutron.handlers.network_policy.state import WARNINGS_KEY, PolicyState
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.kube.network_policy import NetworkPolicy
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod
from k8s_neutron.policy import hairpin
from k8s_neutron.policy.model import ADDRESS_GROUP_KEY, SECURITY_GROUP_KEY, NetworkFacts, PodFacts
from k8s_neutron.policy.ranges import host_cidr


class PolicyInputs:
    def __init__(self, state: PolicyState) -> None:
        self.has_address_groups = self.has_hairpin = self.is_behind_proxy = False
        self.group_offers = GroupOffers()
        self._state = state
        self._observed = state.observed
        self._namespaces: dict[str, Namespace] = {}  # By UID, as are the nodes.
        self._nodes: dict[str, str] = {}
        self._addresses: dict[str, tuple[str, ...]] = {}  # By pod.
        self._wishful: dict[str, Pod] = {}
        self._groups_at_last_resync: object = None

    def policy(self, uid: str, policy: NetworkPolicy | None) -> None:
        with self._state.changing() as compiler:
            compiler.set_policy(uid, policy)
            self._state.enqueue(WARNINGS_KEY + uid)

    def namespace(self, uid: str, namespace: Namespace | None) -> None:
        with self._state.changing() as compiler:
            before = self._namespaces.pop(uid, None)
            if namespace:
                self._namespaces[uid] = namespace
                compiler.set_namespace(namespace.name, namespace.labels)
            elif before and all(each.name != before.name for each in self._namespaces.values()):
                compiler.set_namespace(before.name, None)

    def node(self, uid: str, node: Node | None, port: Port | None, has_ports: bool) -> None:
        """Without ports, nodes come from their own addresses, by the operator's routes."""
        with self._state.changing() as compiler:
            before = self._nodes.pop(uid, None)
            if node:
                addresses = _own_addresses(port) if has_ports else list(node.addresses)
                self._nodes[uid] = node.name
                compiler.set_node(node.name, tuple(addresses))
            elif before and before not in self._nodes.values():
                compiler.set_node(before, ())

    def pod(self, identity: str, pod: Pod | None) -> None:
        with self._state.changing() as compiler:
            addresses = self._addresses.get(identity, ())
            if pod and pod.needs_port:
                facts = pod.namespace, pod.name, str(pod.node), pod.labels, pod.named_ports
                compiler.set_pod(identity, PodFacts(*facts, addresses))
            else:
                compiler.set_pod(identity, None, addresses)
            self._choose_groups(identity, pod)

    def port(self, identity: str, pod: Pod | None, port: Port | None, is_stripped: bool) -> None:
        """A port that differs from ours may be the older news, so it is read again."""
        with self._state.changing():
            holdings = self._observed.ports
            known = holdings.get(identity)
            if port is None:
                holdings.pop(identity, None)
                self._addresses.pop(identity, None)
            elif known is None or known.port.id != port.id:
                holdings[identity] = ObservedPort(port, is_stripped=is_stripped)
            elif not known.matches(port):
                known.is_suspect = True
            if port:
                self._addresses[identity] = tuple(address for _, address in port.addresses)
            if pod and pod.needs_port:  # A static pod's mirror may have come back.
                self._observed.retired -= set(map(host_cidr, self._addresses.get(identity, ())))
            self.pod(identity, pod)
            self._state.review_pod_later(identity)

    def cloud(self, listing: GroupListing, topology: Topology, is_first: bool) -> None:
        observed = self._observed
        with self._state.changing() as compiler:
            self._take_units(listing, is_first)
            ids = topology.group_ids or filter(None, [listing.default_id])
            observed.other_groups, observed.pod_group_ids = listing.others, frozenset(ids)
            self.group_offers, observed.offered_ids = (
                topology.group_offers,
                topology.group_offers.ids,
            )
            for identity, pod in list(self._wishful.items()):
                self._choose_groups(identity, pod)
            groups = sorted(observed.pod_group_ids & listing.others.keys())
            compiler.set_network(
                NetworkFacts(
                    families=topology.pod_families,
                    has_address_groups=self.has_address_groups,
                    pod_groups=tuple(listing.others[each] for each in groups),
                    service_ranges=topology.service_ranges
                    or tuple(each.cidr for each in topology.services.subnets),
                    has_hairpin=self.has_hairpin,
                    is_behind_proxy=self.is_behind_proxy,
                    service_pools=hairpin.given_by_neutron(topology.services.subnets),
                )
            )
            self._review_pods()
            for uid in compiler.policies:
                self._state.enqueue(WARNINGS_KEY + uid)

    def _choose_groups(self, identity: str, pod: Pod | None) -> None:
        before = self._observed.chosen_group_ids.pop(identity, None)
        self._wishful.pop(identity, None)
        if pod and pod.annotations:
            self._wishful[identity] = pod
            if ids := chosen_group_ids(pod, self.group_offers):
                self._observed.chosen_group_ids[identity] = ids
        if before != self._observed.chosen_group_ids.get(identity):
            self._state.review_pod_later(identity)

    def _review_pods(self) -> None:
        observed = self._observed
        groups = (
            observed.other_groups,
            observed.pod_group_ids,
            observed.offered_ids,
            observed.key_of.copy(),
        )
        have_changed, self._groups_at_last_resync = groups != self._groups_at_last_resync, groups
        for identity in observed.ports:
            if have_changed or not observed.is_at_rest(identity):
                self._state.review_pod_later(identity)

    def _take_units(self, listing: GroupListing, is_first: bool) -> None:
        """Workers have gone on since a later listing began, so it only says what to read again."""
        observed, listed = self._observed, {}
        for kind, owner, found in listing.ours:
            prefix = SECURITY_GROUP_KEY if kind == GROUP else ADDRESS_GROUP_KEY
            key = observed.key_of.get(found.id)
            if key is None:
                is_spare = owner in observed.groups or not owner.startswith(prefix)
                key = f"{prefix}spare-{found.id}" if is_spare else owner
                observed.record(key, found)
                observed.groups[key].is_suspect = not is_first
                self._state.enqueue(key)
            listed[key] = found
        for key, group in observed.groups.items():
            if key not in listed or observed.keyed(listed[key]) != group.entries:
                group.is_suspect = True
                self._state.enqueue(key)


def _own_addresses(port: Port | None) -> list[str]:
    """The lower of each family. The higher is for what the node forwards."""
    ordered = sorted((ip_address(each) for _, each in (port.addresses if port else ())), key=int)
    lowest: Mapping[int, str] = {each.version: str(each) for each in reversed(ordered)}
    return sorted(lowest.values())
