"""Checks what a grant names against Neutron, and makes its subnets usable."""

from k8s_neutron.cloud.neutron import (
    gateways,
    granted_subnets,
    networks,
    offered_resources,
    routers,
)
from k8s_neutron.cloud.neutron.networks import Selection
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.grant import spec
from k8s_neutron.handlers.grant.in_force import GrantsInForce
from k8s_neutron.kube.grant import GrantSpec, InvalidGrant
from k8s_neutron.kube.grant_record import CloudNames


class GrantSetup:
    """Connects a granted subnet to the router, and has the pods' security group admit it."""

    def __init__(self, context: Context, in_force: GrantsInForce) -> None:
        self._context = context
        self._owned = context.project.owned
        self._in_force = in_force
        # Whether the pods' group is known to admit it, for each subnet that has been set up.
        self._is_admitted: dict[str, bool] = {}

    def prepare(self, grant: GrantSpec) -> None:
        """Set up what a new version adds, or raise a Problem. Every check precedes the first write.

        What the version in force names is not checked again, so its loss refuses no other edit.
        """
        before = self._in_force.record.grants.get(grant.name)
        added = CloudNames.of([grant]) - CloudNames.of([before] if before else [])
        neutron, group_ids = self._owned.neutron, self._context.topology.latest.group_ids
        for name in sorted(added.groups):
            field = "securityGroups" if name in grant.groups else "floatingSecurityGroups"
            offered_resources.find_group(neutron, name, f"spec.{field}")
        for name in sorted(added.extra_subnets):
            selection = offered_resources.find_extra_subnet(neutron, name, "spec.extraSubnets")
            self._require_no_namespaces(selection, "extraSubnets")
        selections = [
            offered_resources.find_subnet(neutron, group_ids, name, "spec.subnets")
            for name in sorted(added.subnets)
        ]
        self._connect(grant, networks.merged(selections), added)

    def needs_repair(self, grant: GrantSpec) -> bool:
        """Return True if a grant in force has a subnet that is new, or is off the router."""
        topology = self._context.topology.latest
        return not all(
            subnet.id in self._is_admitted and topology.is_routed(subnet)
            for selection in self._selections(grant)
            for subnet in selection.subnets
        )

    def repair(self, grant: GrantSpec) -> None:
        self._connect(grant, self._selections(grant), CloudNames())

    def left_to_operator(self, grant: GrantSpec) -> list[str]:
        """Return the grant's ranges that the operator's own pod_security_groups have to admit."""
        subnets = (subnet for selection in self._selections(grant) for subnet in selection.subnets)
        return [subnet.cidr for subnet in subnets if self._is_admitted.get(subnet.id) is False]

    def _selections(self, grant: GrantSpec) -> tuple[Selection, ...]:
        found = self._context.topology.latest.by_name.subnets
        return networks.merged(found[name] for name in grant.subnets if name in found)

    def _connect(
        self, grant: GrantSpec, selections: tuple[Selection, ...], added: CloudNames
    ) -> None:
        topology, nodes = self._context.topology.latest, self._context.nodes.snapshot().values()
        subnets = [subnet for selection in selections for subnet in selection.subnets]
        for selection in selections:
            self._require_no_namespaces(selection, "subnets")
        for subnet in subnets:
            spec.require_distinct(subnet, topology, subnets, nodes)
        router_id, owned = topology.router_id, self._owned
        plans = [self._plan(grant, each, router_id) for each in selections if router_id]
        connecting = {sub.id: each.network.id for each, _ in plans for sub in each.subnets}
        self._in_force.note_setup(added, connecting)
        if subnets:
            self._in_force.store()
        for missing, beside in plans:
            if missing.subnets and router_id:
                routers.connect(owned, router_id, missing.network.id, missing.subnets, beside)
        if subnets:
            is_admitted = granted_subnets.admit(owned, topology.group_ids, subnets)
            self._is_admitted |= {subnet.id: is_admitted for subnet in subnets}

    def _plan(
        self, grant: GrantSpec, selection: Selection, router_id: str
    ) -> tuple[Selection, set[str]]:
        """Return the subnets that are not on the router, and the ids of those with a gateway."""
        owned = self._owned
        raws = owned.neutron.search("port", network_id=selection.network.id, device_id=router_id)
        routed = routers.addresses_of(routers.router_ports(owned, raws), router_id)
        missing = selection.only(each.id for each in selection.subnets if each.id not in routed)
        if not missing.subnets:
            return missing, set()
        try:
            return missing, gateways.with_other(owned, router_id, missing, grant.free_gateway)
        except gateways.FreeGatewayError as error:
            raise InvalidGrant("freeGateway", error.advice("Take", "Leave")) from None

    def _require_no_namespaces(self, selection: Selection, field: str) -> None:
        if self._context.pod_networks.owner_of(selection.network):
            cause = f"{selection.subnets[0].cidr} is a namespace's own, and is deleted with it."
            raise InvalidGrant(field, f"{cause} Name a subnet that you have created.")
