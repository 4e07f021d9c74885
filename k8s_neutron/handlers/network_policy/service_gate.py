"""Keeps the senders' rules a step ahead of each load balancer.

A Service's address is closed before a forbidden backend joins, and opened after that has left.
"""

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from ipaddress import IPv4Address

from k8s_neutron.cloud.neutron.policy_groups import Entry
from k8s_neutron.cloud.neutron.security_group_rules import Rule
from k8s_neutron.cloud.octavia.model import ListenerSpec, LoadBalancerSpec, Member
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.kube.endpoint_choice import choose_members
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.network_policy import INGRESS, Ports
from k8s_neutron.kube.service import MOST_PORTS, Service
from k8s_neutron.policy.hairpin import HAIRPIN_KEY
from k8s_neutron.policy.model import POD_KEY, Routes, Target
from k8s_neutron.policy.ranges import host_cidr
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.memo import Memo

_SECONDS_TO_VERIFY = 60  # Then the slices are believed, so that policies work without Octavia.

Pairs = frozenset[tuple[Target, Target]]  # A front and one of its backends.


class ServiceGate:
    """Holds back a new member of a load balancer while a stale rule would let pods reach it."""

    def __init__(self, state: PolicyState) -> None:
        self._state = state
        self._cleared: dict[str, Pairs] = {}  # All that each load balancer may have.
        self._planned: dict[str, Pairs] = {}
        self._addresses: dict[str, Sequence[str]] = {}  # Of those not yet seen at rest.
        self._published: dict[str, Pairs] = {}
        self._pairs = Memo(_pairs)
        self.names: dict[str, str] = {}

    def seed(self, service: Service, slices: Sequence[EndpointSlice], now: float) -> None:
        """At the start, so that a restart neither closes a cluster IP nor opens one too early."""
        addresses = self._addresses[service.uid] = (*service.addresses, *published(service))
        self._state.observed.unverified_addresses.update(
            dict.fromkeys(addresses, now + _SECONDS_TO_VERIFY)
        )
        self._announce(service, self._pairs.call(service.uid, service, addresses, slices))
        # An earlier run has admitted an address only after its load balancer was seen to hold it.
        known = self._state.observed.groups.get(HAIRPIN_KEY)
        rules = {Rule(INGRESS, family_of(a), cidr=host_cidr(a)): a for a in service.addresses}
        self._hold(service.uid, [rules[rule] for rule in rules if known and rule in known.entries])

    def admit(
        self,
        service: Service,
        floating: Sequence[str],
        slices: Sequence[EndpointSlice],
        plan: LoadBalancerSpec,
        read_targets: Callable[[], Collection[str]],
    ) -> LoadBalancerSpec:
        """The plan without the members that must wait."""
        uid = service.uid
        planned = self._pairs.call(uid, service, (*service.addresses, *floating), slices)
        self._announce(service, planned)
        cleared = self._cleared.get(uid)
        with self._state.lock:
            news = planned.difference(cleared or ())
            must_wait = bool(news) and self._would_leak(news)
        if not must_wait:
            self._cleared[uid] = planned.union(cleared or ())
            return plan
        if cleared is None:
            present = read_targets()
            cleared = self._cleared[uid] = frozenset(e for e in planned if e[1].address in present)
        return replace(plan, listeners=tuple(_held_back(each, cleared) for each in plan.listeners))

    def holds_back(self, uid: str) -> bool:
        return not self._planned.get(uid, frozenset()) <= self._cleared.get(uid, frozenset())

    def report(self, uid: str, targets: Collection[str] | None, is_at_rest: bool) -> None:
        """After a pass, with the addresses that the load balancer may still send to."""
        is_done = is_at_rest and not self.holds_back(uid)
        with self._state.lock:
            # Also while members are held back, since they may wait for just these rules.
            for address in self._addresses.pop(uid, ()) if is_at_rest else ():
                self._state.observed.unverified_addresses.pop(address, None)
        if targets is not None and (is_at_rest or not targets):
            fronts = self._planned.get(uid, ()) if targets else ()
            self._hold(uid, {front.address for front, _ in fronts})
        if uid in self._cleared and targets is not None:
            left = () if is_done else (e for e in self._cleared[uid] if e[1].address in targets)
            self._cleared[uid] = (self._cleared[uid] & self._planned[uid]).union(left)
            self._publish(uid)

    def forget(self, uid: str) -> None:
        if self._planned.pop(uid, None) is not None:
            self._cleared.pop(uid, None)
            self._publish(uid)
            self._hold(uid, ())
            self._pairs.forget(uid)
            del self.names[uid], self._published[uid]

    def _hold(self, uid: str, addresses: Collection[str]) -> None:
        """Tell the compiler the addresses of a load balancer that exists and has members."""
        with self._state.changing() as compiler:
            compiler.set_vips(uid, addresses)

    def _announce(self, service: Service, planned: Pairs) -> None:
        self.names[service.uid] = service.full_name
        if self._planned.get(service.uid) != planned:
            self._planned[service.uid] = planned
            self._publish(service.uid)

    def _publish(self, uid: str) -> None:
        pairs = self._planned.get(uid, frozenset()).union(self._cleared.get(uid, ()))
        if self._published.get(uid) == pairs:
            return
        self._published[uid] = pairs
        backends: dict[Target, set[Target]] = {}
        for front, backend in pairs:
            backends.setdefault(front, set()).add(backend)
        routes: Routes = {front: frozenset(each) for front, each in backends.items()}
        with self._state.changing() as compiler:
            compiler.set_routes(uid, routes)

    def _would_leak(self, pairs: Pairs) -> bool:
        """Through something that pods are about to lose, and that does not allow the backend."""
        observed, refused = self._state.observed, self._state.wait_graph.refused
        stale = [diff.excess for key, diff in observed.diffs.items() if observed.is_in_use(key)]
        for key in observed.groups_to_detach.rights() & observed.groups.keys():
            if any(POD_KEY + each not in refused for each in observed.groups_to_detach.to(key)):
                stale.append(frozenset(observed.groups[key].entries))

        def reaches(entry: Entry, target: Target) -> bool:
            ports = Ports(*entry[2:5]) if isinstance(entry, Rule) else Ports()
            return ports.include(*target[1:]) and observed.leads_to(entry, target.address)

        fronts = {front for front, _ in pairs}
        ways = ((e, front) for each in stale for e in each for front in fronts if reaches(e, front))
        return any(not reaches(e, b) for e, front in ways for each, b in pairs if each == front)


def published(service: Service) -> list[str]:
    """The floating IP in its status, which has to do until the cloud has been asked."""
    found = []
    for each in service.ingress:
        with contextlib.suppress(ValueError):
            found.append(str(IPv4Address(each)))
    return found


def _pairs(service: Service, addresses: Sequence[str], slices: Sequence[EndpointSlice]) -> Pairs:
    ports = service.ports[:MOST_PORTS]
    return frozenset(
        (Target(address, protocol, port.number), Target(member.address, protocol, member.port))
        for address in addresses
        for port, members in zip(
            ports, choose_members(ports, slices, [family_of(address)]).pools, strict=True
        )
        for protocol in [port.protocol.lower()]
        for member in members
    )


def _held_back(port: ListenerSpec, cleared: Pairs) -> ListenerSpec:
    """Rather than have no member, it keeps those that it has."""
    listener = "tcp" if port.protocol == "HTTP" else port.protocol.lower(), port.number
    known = {Member(each.address, each.port) for front, each in cleared if front[1:] == listener}
    if port.members <= known:
        return port
    return replace(port, members=frozenset(port.members & known or known))
