"""Plans the adoption of Kuryr's networks for namespaces, and its security groups for policies."""

from collections.abc import Iterator
from ipaddress import ip_address, ip_network

from k8s_neutron.cli.adopt_kuryr import marking
from k8s_neutron.cli.adopt_kuryr.records import full_name, text_at
from k8s_neutron.cli.cloud_view import NETWORK, SUBNET, Resource
from k8s_neutron.cli.kinds import title_of
from k8s_neutron.cli.plan import REFUSE, PlanStep
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron.namespace_network_model import NAME_PREFIX, NAMESPACE_PURPOSE
from k8s_neutron.cloud.neutron.policy_groups import GROUP, POLICY_PURPOSE
from k8s_neutron.cloud.neutron.security_group_rules import SecurityGroup
from k8s_neutron.config.topology import DRIVER_OPTION, ROUTER_OPTION
from k8s_neutron.kube.client import Json
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.kube.network_policy import INGRESS, Ports
from k8s_neutron.policy.model import SECURITY_GROUP_KEY

_COMPARED_LENGTH = 200  # Kuryr cuts long names, so only their beginnings are compared.


def plan_networks(snapshot: Snapshot, records: list[Json]) -> Iterator[PlanStep]:
    cloud, topology = snapshot.cloud, snapshot.topology
    for record in records:
        namespace = snapshot.cluster.namespace_called.get(record["metadata"]["namespace"])
        network = cloud.get(NETWORK, text_at(record, "status", "netId"))
        if not (namespace and network):
            continue
        kuryr_names = f"{namespace.uid}/{namespace.name}", f"ns/{namespace.name}-net"
        is_new = marking.is_unclaimed(cloud, network) and network.name in kuryr_names
        router_id = text_at(record, "status", "routerId")
        if not (is_new or network.owner == namespace.uid):
            message = f"This is not Kuryr's network for {title_of(namespace)} in this project."
            yield PlanStep.on(REFUSE, network, f"{message} Delete the namespace, or the record.")
        elif not topology.per_namespace:
            fix = f"Set {DRIVER_OPTION} = namespace, with its router and pool."
            yield PlanStep.on(REFUSE, network, fix)
        elif router_id not in ("", topology.router_id):
            yield PlanStep.on(REFUSE, network, f"Set {ROUTER_OPTION} = {router_id}")
        else:
            # The subnet comes first. If a marked network has none, the controller creates another.
            subnet = cloud.get(SUBNET, text_at(record, "status", "subnetId"))
            if subnet and subnet.network_id == network.id and marking.is_unclaimed(cloud, subnet):
                yield _adopt(snapshot, subnet, namespace, f"-v{subnet.raw['ip_version']}")
            if is_new:
                yield _adopt(snapshot, network, namespace)


def _adopt(
    snapshot: Snapshot, resource: Resource, namespace: Namespace, suffix: str = ""
) -> PlanStep:
    name, title = NAME_PREFIX + namespace.name + suffix, title_of(namespace)
    return marking.adopt(
        snapshot.cloud, resource, NAMESPACE_PURPOSE, namespace.uid, title, name=name
    )


def plan_groups(snapshot: Snapshot, records: list[Json], may_narrow: bool) -> Iterator[PlanStep]:
    """Yield steps that mark each group with a key that no policy needs.

    The controller then swaps the group for its own on each port, and deletes it.
    """
    cloud = snapshot.cloud
    for record in records:
        group = cloud.get(GROUP, text_at(record, "status", "securityGroupId"))
        if group is None or group.mark:
            continue
        title = f"policy/{full_name(record)}"
        kuryr_name = "sg/{namespace}-{name}".format_map(record["metadata"])
        has_name = group.name[:_COMPARED_LENGTH] == kuryr_name[:_COMPARED_LENGTH]
        if not (has_name and marking.is_unclaimed(cloud, group)):
            message = f"This is not Kuryr's group for {title} in this project."
            yield PlanStep.on(REFUSE, group, f"{message} Delete the policy, or the record.")
        elif not may_narrow and (lost := _added_by_kuryr(snapshot, group, full_name(record))):
            message = f"Kuryr admits all of {lost[0]}, for amphoras or nodes, and {title} does not."
            fix = "Add an ipBlock of that range, or accept the change with --narrow-policies"
            yield PlanStep.on(REFUSE, group, f"{message} {fix}")
        else:
            key = f"{SECURITY_GROUP_KEY}kuryr-{group.id}"
            note = f"{title}, until the controller replaces the group"
            yield marking.adopt(cloud, group, POLICY_PURPOSE, key, note)


def _added_by_kuryr(snapshot: Snapshot, group: Resource, policy_name: str) -> list[str]:
    """Return the Services' and the nodes' subnets that the group admits, but its policy not."""
    policies = {policy.full_name: policy for policy in snapshot.cluster.policies.values()}
    policy = policies.get(policy_name)
    if policy is None or INGRESS not in policy.directions:
        return []
    in_policy = []
    for clause in policy.clauses:
        if clause.direction == INGRESS and Ports() in clause.ports:  # The clause is for all ports.
            in_policy += [ip_network(block.cidr) for block in clause.blocks]
    service_subnets = {ip_network(subnet.cidr) for subnet in snapshot.topology.services.subnets}
    nodes = snapshot.cluster.nodes.values()
    node_addresses = [ip_address(address) for node in nodes for address in node.addresses]
    added = []
    for rule in SecurityGroup.parse(group.raw).rules:
        if rule.direction != INGRESS or rule.protocol or not rule.cidr:
            continue
        cidr = ip_network(rule.cidr)
        is_kuryrs = cidr in service_subnets or any(address in cidr for address in node_addresses)
        if is_kuryrs and not any(block.overlaps(cidr) for block in in_policy):
            added.append(str(cidr))
    return added
