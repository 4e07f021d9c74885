"""Kuryr's networks for namespaces, and its groups for policies."""

from collections.abc import Iterator
from ipaddress import ip_address, ip_network

from k8s_neutron.cli.adopt_kuryr import stamp
from k8s_neutron.cli.adopt_kuryr.records import full_name, text_at
from k8s_neutron.cli.cloud_view import NETWORK, SUBNET, Resource
from k8s_neutron.cli.plan import REFUSE, PlanStep
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron.namespace_networks import NAME_PREFIX, NAMESPACE_PURPOSE
from k8s_neutron.cloud.neutron.policy_groups import GROUP, POLICY_PURPOSE
from k8s_neutron.cloud.neutron.security_group_rules import SecurityGroup
from k8s_neutron.config.topology import DRIVER_OPTION, ROUTER_OPTION
from k8s_neutron.kube.client import Json
from k8s_neutron.kube.network_policy import INGRESS, Ports
from k8s_neutron.policy.model import SECURITY_GROUP_KEY

_ALIKE = 200  # Kuryr cuts long names.


def plan_networks(snapshot: Snapshot, records: list[Json]) -> Iterator[PlanStep]:
    cloud, topology = snapshot.cloud, snapshot.topology
    for record in records:
        namespace = snapshot.cluster.namespace_called.get(record["metadata"]["namespace"])
        network = cloud.get(NETWORK, text_at(record, "status", "netId"))
        if not (namespace and network):
            continue
        names = f"{namespace.uid}/{namespace.name}", f"ns/{namespace.name}-net"
        whose, name = f"namespace/{namespace.name}", NAME_PREFIX + namespace.name
        is_new = stamp.is_unclaimed(cloud, network) and network.name in names
        if not (is_new or network.owner == namespace.uid):
            flaw = f"It is not Kuryr's network for {whose} in our project."
            yield PlanStep.on(REFUSE, network, f"{flaw} Delete the namespace, or the record.")
        elif not topology.per_namespace:
            yield PlanStep.on(
                REFUSE, network, f"Set {DRIVER_OPTION} = namespace, with its router and pool."
            )
        elif (router := text_at(record, "status", "routerId")) not in ("", topology.router_id):
            yield PlanStep.on(REFUSE, network, f"Set {ROUTER_OPTION} = {router}")
        else:
            # The subnet first: the controller would give a marked network without one another.
            subnet = cloud.get(SUBNET, text_at(record, "status", "subnetId"))
            if (
                subnet
                and subnet.raw["network_id"] == network.id
                and stamp.is_unclaimed(cloud, subnet)
            ):
                named = {"name": f"{name}-v{subnet.raw['ip_version']}"}
                yield stamp.step(cloud, subnet, NAMESPACE_PURPOSE, namespace.uid, whose, **named)
            if is_new:
                yield stamp.step(cloud, network, NAMESPACE_PURPOSE, namespace.uid, whose, name=name)


def plan_groups(snapshot: Snapshot, records: list[Json], may_narrow: bool) -> Iterator[PlanStep]:
    """With a key that it has no use for, the controller swaps each for its own, and deletes it."""
    cloud = snapshot.cloud
    for record in records:
        group = cloud.get(GROUP, text_at(record, "status", "securityGroupId"))
        if group is None or group.mark:
            continue
        whose = f"policy/{full_name(record)}"
        name = "sg/{namespace}-{name}".format_map(record["metadata"])
        if group.name[:_ALIKE] == name[:_ALIKE] and stamp.is_unclaimed(cloud, group):
            if not may_narrow and (lost := _blankets(snapshot, group, full_name(record))):
                flaw = (
                    f"Kuryr admits all of {lost[0]}, for amphoras or nodes, and {whose} does not."
                )
                fix = "Add an ipBlock of it, or accept that with --narrow-policies"
                yield PlanStep.on(REFUSE, group, f"{flaw} {fix}")
                continue
            key = f"{SECURITY_GROUP_KEY}kuryr-{group.id}"
            yield stamp.step(cloud, group, POLICY_PURPOSE, key, f"{whose}, until ours replaces it")
        else:
            flaw = f"It is not Kuryr's group for {whose} in our project."
            yield PlanStep.on(REFUSE, group, f"{flaw} Delete the policy, or the record.")


def _blankets(snapshot: Snapshot, group: Resource, name: str) -> list[str]:
    """The Services' and the nodes' subnets, where Kuryr has added them to what a policy says."""
    policy = next((e for e in snapshot.cluster.policies.values() if e.full_name == name), None)
    if policy is None or INGRESS not in policy.directions:
        return []
    clauses = (e for e in policy.clauses if e.direction == INGRESS and Ports() in e.ports)
    said = [ip_network(block.cidr) for each in clauses for block in each.blocks]
    services = {ip_network(each.cidr) for each in snapshot.topology.services.subnets}
    nodes = [ip_address(one) for each in snapshot.cluster.nodes.values() for one in each.addresses]
    rules = (e for e in SecurityGroup.parse(group.raw).rules if e.direction == INGRESS)
    return [
        str(its)
        for its in (ip_network(each.cidr) for each in rules if each.cidr and not each.protocol)
        if its in services or any(each in its for each in nodes)
        if not any(each.overlaps(its) for each in said)
    ]
