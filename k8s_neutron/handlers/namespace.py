"""Keeps a routed network for each namespace that needs one, and removes the others."""

import re
from dataclasses import replace
from ipaddress import ip_network

from k8s_neutron.cloud.namespace_networks import NamespaceNetwork, NamespaceNetworks
from k8s_neutron.cloud.networks import Selection, Subnet
from k8s_neutron.cloud.topology import Pool
from k8s_neutron.handlers.current_topology import CurrentTopology
from k8s_neutron.handlers.subnet_choice import choose
from k8s_neutron.handlers.waiting_room import WaitingRoom
from k8s_neutron.kube.cache import Cache
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.events import Events, Subject
from k8s_neutron.kube.namespace import Namespace, read_namespace
from k8s_neutron.runtime.outcome import Outcome, Problem, Wait

_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


class NamespaceHandler:
    def __init__(
        self,
        *,
        kube: Kube,
        namespaces: Cache[Namespace],
        events: Events,
        topology: CurrentTopology,
        networks: NamespaceNetworks,
        room: WaitingRoom,
    ) -> None:
        self._kube = kube
        self._namespaces = namespaces
        self._events = events
        self._topology = topology
        self._networks = networks
        self._room = room

    def reconcile(self, uid: str) -> Outcome:
        namespace = self._namespaces.get(uid)
        try:
            outcome = self._converge(namespace) if namespace else self._clear_away(uid)
        except Problem as problem:
            self._room.report_trouble(uid, problem)
            if subject := namespace.subject if namespace else self._departed(uid):
                self._events.warn(subject, problem.reason, str(problem))
            raise
        self._room.report_trouble(uid, None)
        return outcome

    def _converge(self, namespace: Namespace) -> Outcome:
        if namespace.terminating:
            return None  # Its pods may run for a long time yet.
        existing = choose(namespace.subnet, self._topology.now)
        if existing is None:
            self._provide(namespace)
            self._retire(self._networks.remembered(namespace.uid)[1:])  # From a lost reply.
        elif namespace.subnet:
            self._warn_unless_routed(namespace, existing)
            if self._networks.may_exist(namespace.uid):
                self._retire(self._networks.find(namespace.uid))
        return None

    def _provide(self, namespace: Namespace) -> None:
        uid, topology = namespace.uid, self._topology.now
        wants_room = self._room.wants_room(uid)
        known = self._networks.remembered(uid)
        if len(known) == 1 and self._is_complete(known[0]) and not wants_room:
            return
        network = next(iter(self._networks.find(uid)), None)
        network = network or self._networks.create(uid, namespace.name)
        full = self._networks.full_families(network) if wants_room else set()
        served = {each.version for each in network.subnets} - full
        was_ready = self._is_routed(network)
        try:
            for pool in topology.pools:
                if pool.version not in served:
                    subnets = (*network.subnets, self._add_subnet(network, pool))
                    network, was_ready = replace(network, subnets=subnets), False
        except Problem:
            if network.router_ports:  # Pods may already have addresses on an unrouted subnet.
                self._route(network)
            raise
        self._route(network)
        self._networks.ensure_tags(network)
        self._networks.find(uid)
        if full - {pool.version for pool in topology.pools}:
            fix = "Delete pods, or name a pool of that family in pod_subnet_pool."
            raise Problem("SubnetFull", f"The IPv{min(full)} subnets have no free address. {fix}")
        if wants_room:
            self._room.report_room(uid)
        if not was_ready or wants_room:
            # The pause keeps a count that disagrees with Neutron from spinning.
            self._room.call_pods(uid, delay=1 if was_ready else 0)

    def _is_complete(self, network: NamespaceNetwork) -> bool:
        families = {pool.version for pool in self._topology.now.pools}
        has_families = families <= {each.version for each in network.subnets}
        is_whole = has_families and self._is_routed(network) and self._networks.has_tags(network)
        return is_whole and not self._networks.is_doubted(network.owner)

    def _is_routed(self, network: NamespaceNetwork) -> bool:
        return len(network.routed(self._topology.now.router_id)) == len(network.subnets)

    def _add_subnet(self, network: NamespaceNetwork, pool: Pool) -> Subnet:
        subnet = self._networks.add_subnet(network, pool)
        if not any(ip_network(subnet.cidr).overlaps(ip_network(each)) for each in pool.prefixes):
            self._topology.refresh()  # The pool has grown, and nodes need a route to the new range.
        return subnet

    def _route(self, network: NamespaceNetwork) -> None:
        router_id = self._topology.now.router_id
        if router_id and not self._is_routed(network):
            self._networks.connect(network, router_id)
            self._networks.find(network.owner)
            self._room.call_pods(network.owner)

    def _warn_unless_routed(self, namespace: Namespace, existing: Selection) -> None:
        for subnet in existing.subnets:
            if not self._topology.now.is_routed(subnet):
                flaw = f"{subnet.cidr} is not on the cluster's router, so nodes and other "
                flaw += "namespaces may not reach these pods."
                fix = "The operator can connect it: k8s-neutron bootstrap"
                self._events.warn(namespace.subject, "SubnetNotRouted", f"{flaw} {fix}")
                return

    def _clear_away(self, uid: str) -> Outcome:
        self._room.report_room(uid)
        networks = self._networks.find(uid) if self._networks.may_exist(uid) else ()
        if any(map(self._has_live_namespace, networks)):
            return Wait("the namespace exists, which the watch has yet to tell")
        return None if self._retire(networks) else Wait("pods' ports are still on the network")

    def _has_live_namespace(self, network: NamespaceNetwork) -> bool:
        """Our cache may lag behind the controller that made the network."""
        name = network.namespace
        live = read_namespace(self._kube, name) if _NAME.fullmatch(name) else None
        return live is not None and live.uid == network.owner

    def _retire(self, networks: tuple[NamespaceNetwork, ...]) -> bool:
        """Tells whether all have gone. One that is in use keeps its router."""
        router_id, are_gone = self._topology.now.router_id, True
        for network in networks:
            occupants = self._networks.occupants(network, router_id)
            if not occupants.pods and not occupants.strangers:
                self._networks.delete(network, router_id)
                continue
            are_gone = False
            if occupants.pods:  # One may have come just after an earlier pass took the router.
                self._route(network)
            if strangers := occupants.strangers:
                held = f"The network {network.id} is no longer needed, but holds what is not ours: "
                more = f" and {len(strangers) - 5} more" if strangers[5:] else ""
                fix = "It goes by itself once that has been deleted."
                raise Problem("NetworkInUse", f"{held}{', '.join(strangers[:5])}{more}. {fix}")
        return are_gone

    def _departed(self, uid: str) -> Subject | None:
        for network in self._networks.remembered(uid)[:1]:
            name = network.namespace
            return Subject("Namespace", name if _NAME.fullmatch(name) else network.id, uid)
        return None
