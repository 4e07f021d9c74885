"""Collects the demand for warm ports and the cloud's limits, and has the pools sized by them."""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping

from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.ports import Port, PortSecurity
from k8s_neutron.cloud.neutron.warm_ports import node_of, placement_digest_of, pool_key
from k8s_neutron.config.shares import PORTS
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.pod_networks import with_security
from k8s_neutron.handlers.port_pool import spec
from k8s_neutron.handlers.port_pool.audience import NetworkChoice, group_choices
from k8s_neutron.handlers.port_pool.free_ports import FreePorts
from k8s_neutron.handlers.port_pool.pools import PoolUsage, PortPool, PortPools
from k8s_neutron.kube.namespace import WARM_ANNOTATION, Namespace
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

_SECONDS_BETWEEN_QUOTA_READS, _SECONDS_BETWEEN_TENANTS_READS = 10, 120
_NOT_ALL_GRANTED = (
    f"The annotation {WARM_ANNOTATION} asks for more ports than [vif_pool] ports_total_max, the "
    "port quota, the namespace's share, the subnet or a node leaves room for. Lower the number."
)


class _PortsOfPods:
    """A count of the ports that pods have, which shows what kinds of port are in use."""

    def __init__(self) -> None:
        self.count_by_network: Counter[str] = Counter()
        # By host and network, how many ports have these security groups and a pod's namespace.
        self._users: dict[tuple[str, str], Counter[tuple[frozenset[str], str]]]
        self._users = defaultdict(Counter)

    def add(self, port: Port, namespace: str) -> None:
        self._users[port.binding.host, port.network_id][port.group_ids, namespace] += 1
        self.count_by_network[port.network_id] += 1

    def count_ports_like(self, warm_port: Port) -> Counter[str]:
        """Count by namespace the pods that could have started on this port."""
        users = self._users.get((warm_port.binding.host, warm_port.network_id), Counter())
        counts: Counter[str] = Counter()
        for (group_ids, namespace), count in users.items():
            # Services add security groups to the ports of running pods, so a superset counts too.
            if warm_port.group_ids <= group_ids:
                counts[namespace] += count
        return counts


class PortPoolSizer:
    """Sets the target size of every pool. Its only requests are reads of the port quotas."""

    def __init__(
        self,
        context: Context,
        pools: PortPools,
        free_ports: FreePorts,
        is_group_current: Callable[[str], bool],
        security_without_policy: Callable[[str], PortSecurity | None],
    ) -> None:
        self._pods = context.pods
        self._nodes = context.nodes
        self._namespaces = context.namespaces
        self._events = context.events
        self._pod_networks = context.pod_networks
        self._pod_ports = context.project.pod_ports
        self._settings = context.settings.port_pool
        self._pools = pools
        self._free_ports = free_ports
        self._is_group_current = is_group_current
        self._security_without_policy = security_without_policy
        self._shares = context.shares
        self._offers = context.offers
        self._all_settings = context.settings
        self.draining_spares: set[str] = set()  # The ids of spare networks that are to be deleted.

    def resize(self) -> set[str]:
        """Set new targets, and return the UIDs of the Nodes whose pools are to change."""
        free = self._free_ports.in_scope()
        sizes = Counter(port.owner for port in free)
        samples = {port.owner: port for port in free}  # One port of each pool.
        namespaces = self._namespaces.snapshot()
        placements = self._default_placements(namespaces)
        by_network: dict[str, set[Placement]] = {}
        spares = self._spare_placements()
        for placement in (*placements.values(), *spares):
            by_network.setdefault(placement.network_id, set()).add(placement)
        self._pools.recognise(lambda key: spec.placement_of(samples.get(key), by_network))
        self._pools.keep_only(lambda key, pool: self._has_use(key, pool, by_network))
        security = self._security_without_policy("")
        self._pools.expect_first_bursts(
            (with_security(spare, security) for spare in spares), self._nodes.snapshot()
        )
        with_other_audience = self._update_choices(namespaces, placements, security, sizes)

        ports_of_pods = self._ports_of_pods()
        users = {key: ports_of_pods.count_ports_like(port) for key, port in samples.items()}
        annotated = self._annotated_sizes(placements, users)
        annotated_sums: Counter[str] = Counter()
        for sizes_of_namespace in annotated.values():
            annotated_sums.update(sizes_of_namespace)
        running = {key: counts.total() for key, counts in users.items()}
        limits = self._limits(ports_of_pods.count_by_network)
        self._pools.resize(PoolUsage(sizes, annotated_sums, running, limits))

        of_nodes = self._pools.targets.values()
        targets = Counter({key: pools[key].size for pools in of_nodes for key in pools})
        for uid, sizes_of_namespace in annotated.items():
            if any(targets[key] < size for key, size in sizes_of_namespace.items()):
                self._warn(uid, _NOT_ALL_GRANTED)
        with_other_size = [key for key in (*sizes, *targets) if sizes[key] != targets[key]]
        return {node_of(key) for key in (*with_other_size, *with_other_audience)}

    def _update_choices(
        self,
        namespaces: Mapping[str, Namespace],
        placements: Mapping[str, Placement],
        security: PortSecurity | None,
        pools: Iterable[str],
    ) -> list[str]:
        """Note where each namespace's unselected pods go. Return the pools that this changes."""
        before = self._pools.choices
        self._pools.choices = choices = group_choices(
            (
                NetworkChoice.of(
                    namespaces[uid], self._all_settings, self._offers.grants_of(namespaces[uid])
                ),
                with_security(default, security),
            )
            for uid, default in placements.items()
            if not default.project  # Only Neutron can show that no member has changed such a port.
        )
        digests = {key: placement_digest_of(key) for key in pools}
        return [
            key
            for key, digest in digests.items()
            if before is None or before.get(digest) != choices.get(digest)
        ]

    def _default_placements(self, namespaces: Mapping[str, Namespace]) -> dict[str, Placement]:
        """Return by namespace's UID the placement of pods that no policy selects."""
        placements = {}
        for uid, namespace in namespaces.items():
            if namespace.terminating:
                continue
            with contextlib.suppress(Problem):  # The namespace handler reports that.
                if placement := self._pod_networks.default_placement(namespace):
                    placements[uid] = placement
        return placements

    def _spare_placements(self) -> list[Placement]:
        spares = self._pod_networks.spare_placements()
        for gone in self.draining_spares.copy() - {spare.network_id for spare in spares}:
            self.draining_spares.discard(gone)
        return [spare for spare in spares if spare.network_id not in self.draining_spares]

    def _has_use(self, key: str, pool: PortPool, network_ids: Container[str]) -> bool:
        group_ids = pool.placement.group_ids if pool.placement else ()
        is_current = all(self._is_group_current(group_id) for group_id in group_ids)
        has_node = self._nodes.get(node_of(key)) is not None
        return is_current and has_node and pool.network_id in network_ids

    def _ports_of_pods(self) -> _PortsOfPods:
        ports = _PortsOfPods()
        if not self._pools.network_ids():
            return ports  # Without a pool, the walk over all pods would serve nothing.
        for identity, pod in self._pods.snapshot().items():
            for port in self._pod_ports.cached(identity):
                ports.add(port, pod.namespace)
        return ports

    def _annotated_sizes(
        self, placements: Mapping[str, Placement], users: Mapping[str, Container[str]]
    ) -> dict[str, dict[str, int]]:
        """Return the sizes that annotations ask for, by namespace's UID and pool.

        An annotation covers the namespace's default pool on every node, which is added here, and
        each pool whose ports are like those of the namespace's pods.
        """
        annotated = {}
        for uid, namespace in self._namespaces.snapshot().items():
            size, warning = spec.annotated_size(namespace.warm_ports, self._settings.max_size)
            if warning:
                self._warn(uid, warning)
            free = self._shares.free(PORTS, namespace.name) if size else None
            if free is not None and size > (most := math.ceil(free / max(self._nodes.size, 1))):
                size = most  # The namespace's pods could not take more.
                self._warn(uid, _NOT_ALL_GRANTED)
            if not size or uid not in placements:
                continue
            placement = placements[uid]
            if placement.project:
                if (security := self._security_without_policy(placement.project)) is None:
                    continue  # Its groups are not ready.
                placement = with_security(placement, security)
            keys = [pool_key(node_uid, placement) for node_uid in self._nodes.snapshot()]
            for key in keys:
                self._pools.note_use(key, placement)
            keys += [key for key, names in users.items() if namespace.name in names]
            annotated[uid] = dict.fromkeys(keys, size)
        return annotated

    def _limits(self, pods_by_network: Counter[str]) -> dict[str, int]:
        """Return limits that leave addresses and quota to others, who cannot ask for them back."""
        limits = {}
        for network_id in self._pools.network_ids():
            if network := self._pod_networks.network(network_id):
                limits[network.id] = (network.size - pods_by_network[network.id]) // 2
        limits[spec.CLUSTER] = self._settings.total_for(self._nodes.size)
        for project in self._pools.projects() if self._settings.total != 0 else ():
            max_age = _SECONDS_BETWEEN_TENANTS_READS if project else _SECONDS_BETWEEN_QUOTA_READS
            quota = self._shares.quotas.of_neutron(PORTS, project, max_age)
            limit = spec.project_limit(self._settings, self._nodes.size, quota)
            limits[spec.project_scope(project)] = limit
        return limits

    def _warn(self, namespace_uid: str, message: str) -> None:
        if namespace := self._namespaces.get(namespace_uid):
            self._events.warn(namespace.subject, Reason.FIELD_NOT_HONOURED, message)
