"""The objects that the cloud does not serve yet, and what each lacks."""

from collections.abc import Iterator

from k8s_neutron.cli.cloud_view import NETWORK, Resource
from k8s_neutron.cli.cluster_view import SANDBOX_FAILED, ClusterView, Object, selects
from k8s_neutron.cli.report import some
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron.namespace_networks import NAMESPACE_PURPOSE
from k8s_neutron.cloud.neutron.policy_groups import GROUP, POLICY_PURPOSE
from k8s_neutron.cloud.octavia.model import ACTIVE
from k8s_neutron.controller.subnet_choice import choose_subnets
from k8s_neutron.handlers.network_policy.observed_state import STRIPPED_TAG
from k8s_neutron.handlers.service.spec.exposure import OUR_CLASS
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.runtime.outcome import Problem

Waits = Iterator[tuple[Object, str]]


def new_pods(cluster: ClusterView) -> Waits:
    """It asks no cloud. A pod that has its port may wait for an image or a volume, too."""
    for pod in cluster.pods.values():
        if pod.needs_port and not (pod.addresses or pod.terminating):
            reasons = [each.reason for each in cluster.notices.get(pod.subject.uid, ())]
            if not pod.vif_annotation:
                yield pod, "a port"
            elif SANDBOX_FAILED in reasons:
                yield pod, f"its interface on {pod.node}"


def in_neutron(snapshot: Snapshot) -> Waits:
    yield from _running_pods(snapshot)
    yield from _nodes(snapshot)
    yield from _namespaces(snapshot)
    yield from _policies(snapshot)


def in_octavia(snapshot: Snapshot) -> Waits:
    if not snapshot.settings.services.subnets:
        return
    is_exposer = bool(snapshot.settings.services.external_network)
    for service in snapshot.cluster.services.values():
        is_ours = service.load_balancer_class == OUR_CLASS or (
            is_exposer and not service.load_balancer_class
        )
        balancer = snapshot.balancer_of(service)
        if service.is_api and service.addresses:
            balancer = balancer or snapshot.balancer_at(service.addresses[0])
        if service.needs_load_balancer and (lack := _lack_of(balancer)):
            yield service, lack
        elif service.type == "LoadBalancer" and is_ours and not service.ingress:
            yield service, "an external address"
    for ingress in snapshot.cluster.ingresses.values():
        balancer = snapshot.balancer_of(ingress)
        is_ours = bool(
            balancer or (ingress.uid in snapshot.cluster.notices and not ingress.addresses)
        )
        if is_ours and (lack := _lack_of(balancer) or ("" if ingress.addresses else "an address")):
            yield ingress, lack


def _lack_of(balancer: Resource | None) -> str:
    if balancer is None:
        return "a load balancer"
    return "" if balancer.status == ACTIVE else f"its load balancer, which is {balancer.status}"


def _running_pods(snapshot: Snapshot) -> Waits:
    for pod in snapshot.cluster.pods.values():
        if pod.needs_port and pod.addresses and not pod.terminating:
            if (port := snapshot.port_of(pod)) is None:
                yield pod, f"a port with {pod.addresses[0]}"
            elif port.status != ACTIVE:
                yield pod, f"its port, which is {port.status}"


def _nodes(snapshot: Snapshot) -> Waits:
    for node in snapshot.cluster.nodes.values() if snapshot.topology.nodes else ():
        if (port := snapshot.port_of(node)) is None:
            yield node, "a port"
        elif port.status != ACTIVE:
            yield node, f"its port, which is {port.status}"


def _namespaces(snapshot: Snapshot) -> Waits:
    routed = {e.network_id for e in snapshot.router_ports if e.serves(snapshot.topology.router_id)}
    networks = snapshot.cloud.ours(NETWORK, NAMESPACE_PURPOSE)
    built, served = ({e.owner for e in networks}, {e.owner for e in networks if e.id in routed})

    def lack_of(namespace: Namespace) -> str:
        try:
            if choose_subnets(namespace.subnet, snapshot.topology) or namespace.uid in served:
                return ""
        except Problem:
            return "a subnet that is on offer"
        return "its router interface" if namespace.uid in built else "a network"

    for each in snapshot.cluster.namespaces.values():
        if not each.terminating and (lack := lack_of(each)):
            yield each, lack


def _policies(snapshot: Snapshot) -> Waits:
    groups = {each.id for each in snapshot.cloud.ours(GROUP, POLICY_PURPOSE)}
    open_pods = [
        pod
        for pod in snapshot.cluster.pods.values()
        if (port := snapshot.port_of(pod))
        and groups.isdisjoint(port.group_ids)
        and STRIPPED_TAG not in port.raw.get("tags", ())
    ]
    not_in_force = snapshot.policies_not_in_force
    for policy in snapshot.cluster.policies.values():
        if policy.error:
            yield policy, "a correction"
        elif policy.uid in not_in_force:
            yield policy, "its security groups"
        elif names := [each.name for each in open_pods if selects(policy, each)]:
            yield policy, f"the isolation of {some(names)}"
