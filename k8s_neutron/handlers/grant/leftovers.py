"""Forgets withdrawn offers that nothing uses any more, and undoes the setup of their subnets.

Until then the topology has them, so a subnet keeps its routes and a group can be taken off ports.
"""

from collections.abc import Iterable, Mapping
from ipaddress import IPv4Network

from k8s_neutron.cloud.neutron import granted_subnets
from k8s_neutron.cloud.neutron.networks import Selection
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.namespace_offers import is_in_any
from k8s_neutron.handlers.grant import uses
from k8s_neutron.handlers.grant.in_force import GrantsInForce
from k8s_neutron.kube.grant_record import CloudNames
from k8s_neutron.kube.service import SERVICES_BY_UID
from k8s_neutron.runtime.outcome import Outcome, Requeue

# A port that was requested just before the withdrawal shows in the caches within this time.
_SECONDS_UNUSED = 20


class GrantLeftovers:
    """Drops a withdrawn name from the record once two looks have found it unused."""

    def __init__(self, context: Context, in_force: GrantsInForce) -> None:
        self._context = context
        self._services = context.informer(SERVICES_BY_UID)
        self._in_force = in_force
        self._unused = CloudNames()  # At the last look.
        self._looked_at = float("-inf")
        self._may_have_rules = context.has_had_grants

    def clean_up(self) -> Outcome:
        record, now = self._in_force.record, self._context.clock()
        self._unused -= self._unused - record.withdrawn  # It may be on offer again.
        if not (record.withdrawn or record.connected or self._may_have_rules):
            return None
        if now - self._looked_at >= _SECONDS_UNUSED:
            self._looked_at = now
            unused = record.withdrawn - self._in_use(record.withdrawn)
            ripe, self._unused = unused - (unused - self._unused), unused
            if ripe:
                self._in_force.forget(ripe)
                self._may_have_rules |= bool(ripe.subnets)
                self._context.topology.refresh()
            self._undo_setup()
        if not self._in_force.record.withdrawn:
            return None
        seconds = self._looked_at + _SECONDS_UNUSED - now
        return Requeue("a withdrawn offer may still be in use", seconds, polls=False)

    def _in_use(self, names: CloudNames) -> CloudNames:
        if not names:
            return names
        project, found = self._context.project, self._context.topology.latest.by_name
        pod_ports = [*project.pod_ports.all(), *project.kept_ports.all()]
        group_ids = {group_id for port in pod_ports for group_id in port.group_ids}
        group_ids -= set(self._context.topology.latest.group_ids)  # Every pod keeps these.
        groups = (name for name, group in found.groups.items() if group.id in group_ids)
        return CloudNames(
            _with_ports(found.subnets, [*pod_ports, *project.warm_ports.all()]),
            _with_ports(found.extra_subnets, project.extra_ports.all()),
            frozenset(groups),
            self._held_floating_ips(names.floating_ips),
        )

    def _held_floating_ips(self, ranges: frozenset[IPv4Network]) -> frozenset[IPv4Network]:
        if not ranges:
            return ranges
        of_pods = map(uses.named_floating_ip, self._context.pods.snapshot().values())
        of_services = map(uses.named_floating_ip, self._services.snapshot().values())
        held = set(filter(None, (*of_pods, *of_services)))
        return frozenset(each for each in ranges if any(is_in_any(ip, [each]) for ip in held))

    def _undo_setup(self) -> None:
        owned, topology = self._context.project.owned, self._context.topology.latest
        record = self._in_force.record
        needed = {subnet.id for selection in topology.configured for subnet in selection.subnets}
        # A name that has become ambiguous, or is yet to be looked up, may stand for any subnet.
        if not record.names.subnets <= topology.by_name.subnets.keys():
            ports = self._context.project.pod_ports.all()
            needed |= {subnet_id for port in ports for subnet_id, _ in port.addresses}
        if self._may_have_rules:
            granted_subnets.admit_only(owned, topology.group_ids, needed)
            self._may_have_rules = False
        for subnet_id in record.connected.keys() - needed:
            router_id, network_id = topology.router_id, record.connected[subnet_id]
            if router_id and granted_subnets.disconnect(
                owned, router_id, network_id, subnet_id, needed
            ):
                self._in_force.forget(CloudNames(), [subnet_id])


def _with_ports(selections: Mapping[str, Selection], ports: Iterable[Port]) -> frozenset[str]:
    subnet_ids = {subnet_id for port in ports for subnet_id, _ in port.addresses}
    return frozenset(
        name
        for name, selection in selections.items()
        if any(subnet.id in subnet_ids for subnet in selection.subnets)
    )
