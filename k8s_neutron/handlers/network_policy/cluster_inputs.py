"""Gives the compiler what only ClusterNetworkPolicies need: subnets, VMs and further groups."""

from collections.abc import Iterator

from k8s_neutron.cloud.neutron.networks import Subnet
from k8s_neutron.cloud.neutron.vm_ports import PortQuery
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.state import CLUSTER_STATUS_KEY, PolicyState
from k8s_neutron.kube.cluster_policy import ClusterPolicy
from k8s_neutron.policy.cluster.address_space import PodRanges
from k8s_neutron.policy.cluster.groups import FurtherGroup
from k8s_neutron.policy.cluster.layout import copied_group_id
from k8s_neutron.policy.cluster.vm_addresses import BESIDE_PODS
from k8s_neutron.policy.ranges import Ranges

_HOLDER = "ClusterNetworkPolicies"


class ClusterInputs:
    """Follows the pods' subnets, and the VMs that the compiler asks for."""

    def __init__(self, context: Context, state: PolicyState) -> None:
        self._context = context
        self._state = state
        self._space = state.compiler.address_space
        self._shared_ids: frozenset[str] = frozenset()
        self._own_ids: dict[str, list[str]] = {}  # The ids of its subnets, by namespace.
        self._names: dict[str, str] = {}  # Those of the namespaces, by UID.
        self._asked: dict[PortQuery, str] = {}  # With the compiler's name for each answer.
        self._space.vms.on_other_needs = self._ask_for_vms
        state.compiler.cluster_groups.further_groups_of = self._further_groups_of

    def follow(self) -> None:
        """Take the present subnets, and their changes from here on."""
        context = self._context
        context.project.networks.subscribe(self._observe_network)
        context.namespaces.add_handler(self._observe_network)
        context.offers.subscribe(self.observe_topology)
        context.vm_ports.subscribe(self._observe_vms)
        for uid in context.namespaces.snapshot():
            self._observe_network(uid)

    def set_policy(self, uid: str, policy: ClusterPolicy | None) -> None:
        with self._state.changing() as compiler:
            compiler.set_cluster_policy(uid, policy)
            self._state.enqueue(CLUSTER_STATUS_KEY)

    def observe_topology(self) -> None:
        with self._state.changing():
            topology = self._context.topology.latest
            selections = topology.shared, *topology.offers, *self._context.offers.further_subnets()
            shared = [subnet for each in selections if each for subnet in each.subnets]
            without_pods = (
                *(topology.nodes.subnets if topology.nodes else ()),
                *topology.services.subnets,
            )
            pools = Ranges.of(prefix for pool in topology.pools for prefix in pool.prefixes)
            self._space.set_ranges(
                PodRanges(pools.without(_ranges(*without_pods)), _ranges(*shared))
            )
            self._shared_ids = frozenset(subnet.id for subnet in shared)
            self._ask_for_vms()

    def _observe_network(self, uid: str) -> None:
        """Record the subnets of a namespace's own network. A spare network has no namespace."""
        with self._state.changing():
            namespace, old_name = self._context.namespaces.get(uid), self._names.pop(uid, None)
            subnets = []
            if namespace:
                self._names[uid] = namespace.name
                networks = self._context.project.networks.cached(uid)
                subnets = [subnet for network in networks for subnet in network.subnets]
            elif old_name is None or old_name in self._names.values():
                return
            name, ids = self._names.get(uid) or str(old_name), [subnet.id for subnet in subnets]
            self._space.set_subnets(name, tuple(subnet.cidr for subnet in subnets))
            has_changed = self._own_ids.pop(name, []) != ids
            if ids:
                self._own_ids[name] = ids
            if has_changed:
                self._ask_for_vms()

    def _ask_for_vms(self) -> None:
        """Until a new query is answered, the compiler keeps the answer to the one it replaces."""
        self._asked = {self._query_for(need): need for need in self._space.vms.needs.rights()}
        self._context.vm_ports.hold(_HOLDER, self._asked)
        for query in self._asked:
            self._take_answer(query)

    def _query_for(self, need: str) -> PortQuery:
        if need == BESIDE_PODS:
            return PortQuery(subnet_ids=self._shared_ids.union(*self._own_ids.values()))
        return PortQuery(group_ids=frozenset({need}))

    def _observe_vms(self, query: PortQuery) -> None:
        with self._state.changing():
            if query in self._asked:
                self._take_answer(query)

    def _take_answer(self, query: PortQuery) -> None:
        if (addresses := self._context.vm_ports.addresses(query)) is not None:
            self._space.vms.put(self._asked[query], addresses)
        if not self._context.vm_ports.is_pending(query):
            self._state.await_whole(self._space.vms.end_wait(self._asked[query]))

    def _further_groups_of(self, identity: str) -> Iterator[FurtherGroup]:
        """Yield the groups that the pod has chosen, and those of its Services."""
        observed = self._state.observed
        listed, services = observed.other_groups.by_id, observed.service_group_ports
        for group_id in observed.chosen_group_ids.get(identity, frozenset()) & listed.keys():
            yield FurtherGroup(group_id, frozenset(listed[group_id].rules))
        if observed_port := observed.ports.get(identity):
            port = observed_port.port
            keys = (observed.key_of.get(group_id, "") for group_id in port.group_ids)
            # Until its Service has been reconciled, a port keeps what it has, as itself or a copy.
            present = port.group_ids.union(map(copied_group_id, keys))
            unknown = present - services.among(present)
            for group_id in services.rules.keys() & unknown.union(services.needed_by(port.id)):
                yield FurtherGroup(group_id, services.rules[group_id])


def _ranges(*subnets: Subnet) -> Ranges:
    return Ranges.of(subnet.cidr for subnet in subnets)
