"""Finds the OpenStack resources that serve a Kubernetes object."""

import contextlib
from collections.abc import Iterable, Iterator

from k8s_neutron.cli import egress_ips, kept_ports, selection
from k8s_neutron.cli.cloud_view import FLOATING_IP, NETWORK, PORT, QOS, ROUTER, SUBNET, Resource
from k8s_neutron.cli.cluster_view import selects
from k8s_neutron.cli.kinds import LoadBalanced, Object, name_of
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.mark import PEER_GROUP
from k8s_neutron.cloud.neutron.policy_groups import ADDRESS_GROUP, GROUP
from k8s_neutron.controller.cloud_resource import SECRET
from k8s_neutron.kube.cluster_policy import ClusterPolicy
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.kube.network_policy import NetworkPolicy
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.service import Service
from k8s_neutron.runtime.outcome import Problem

_Lookups = Iterator[Resource | None]  # None stands for a resource that is missing or hidden.


def of_object(snapshot: Snapshot, obj: Object) -> list[Resource]:
    match obj:
        case Pod():
            kept = kept_ports.kept_for(snapshot, obj.full_name)
            return of_ports(snapshot, [*snapshot.ports_of(obj), *kept])
        case Node():
            return of_ports(snapshot, snapshot.ports_of(obj))
        case Namespace():
            return _distinct(_of_namespace(snapshot, obj))
        case NetworkPolicy():
            return _distinct(_of_policy(snapshot, obj))
        case ClusterPolicy():
            pods, _ = selection.pods_of(snapshot.cluster, obj.pods)
            return _distinct(map(snapshot.port_of, pods))
        case _:
            return _distinct(_of_load_balanced(snapshot, obj))


def of_ports(snapshot: Snapshot, ports: list[Resource]) -> list[Resource]:
    """Return the ports with their floating IPs, networks, subnets, groups and QoS policies."""
    return _distinct(resource for port in ports for resource in _of_port(snapshot, port))


def _distinct(lookups: Iterable[Resource | None]) -> list[Resource]:
    return list(dict.fromkeys(resource for resource in lookups if resource))


def _of_port(snapshot: Snapshot, port: Resource) -> _Lookups:
    cloud = snapshot.cloud
    yield port
    yield from snapshot.floating_ips_on(port.id)
    yield cloud.get(NETWORK, port.network_id)
    yield from cloud.get_many(SUBNET, (fixed_ip["subnet_id"] for fixed_ip in port.raw["fixed_ips"]))
    for fixed_ip in port.raw["fixed_ips"]:
        yield egress_ips.router_on(snapshot, fixed_ip["subnet_id"])
    yield from cloud.get_many(GROUP, port.group_ids)
    if policy_id := port.raw.get("qos_policy_id"):
        yield cloud.get(QOS, policy_id)


def _of_load_balanced(snapshot: Snapshot, obj: LoadBalanced) -> _Lookups:
    if load_balancer := snapshot.load_balancer_of(obj):
        yield load_balancer
        yield snapshot.cloud.get(PORT, load_balancer.raw["vip_port_id"])
        yield from snapshot.floating_ips_of(load_balancer)
    for kind in (FLOATING_IP, GROUP if isinstance(obj, Service) else SECRET):
        yield from (marked for marked in snapshot.cloud.marked(kind) if marked.owner == obj.uid)


def _of_namespace(snapshot: Snapshot, namespace: Namespace) -> _Lookups:
    cloud = snapshot.cloud
    ids = [network.id for network in cloud.marked(NETWORK) if network.owner == namespace.uid]
    with contextlib.suppress(Problem):  # The namespace may name a subnet that is not offered.
        if chosen := snapshot.subnets_chosen_by(namespace):
            ids.append(chosen.network.id)
    for network_id in ids:
        yield cloud.get(NETWORK, network_id)
        yield from snapshot.subnets_of(network_id)
        for interface in snapshot.router_ports:
            if interface.network_id == network_id:
                yield cloud.get(PORT, interface.id)
                yield cloud.get(ROUTER, interface.router_id)
    yield from (router for router in cloud.marked(ROUTER) if router.owner == namespace.uid)
    peer_groups = cloud.marked(GROUP, PEER_GROUP)
    yield from (group for group in peer_groups if snapshot.object_of(group) is namespace)
    for pod in _sorted_pods(snapshot):
        if pod.namespace == namespace.name:
            yield snapshot.port_of(pod)
    for port in kept_ports.all_kept(snapshot):
        if port.name.startswith(f"{namespace.name}/"):
            yield port


def _of_policy(snapshot: Snapshot, policy: NetworkPolicy) -> _Lookups:
    for group in snapshot.cloud.marked(GROUP):
        if snapshot.object_of(group) is policy:
            yield group
            for rule in group.raw["security_group_rules"]:
                yield snapshot.cloud.get(ADDRESS_GROUP, rule.get("remote_address_group_id"))
    for pod in _sorted_pods(snapshot):
        if selects(policy, pod):
            yield snapshot.port_of(pod)


def _sorted_pods(snapshot: Snapshot) -> list[Pod]:
    return sorted(snapshot.cluster.pods.values(), key=name_of)
