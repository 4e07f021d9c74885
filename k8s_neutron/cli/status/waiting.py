"""Finds the objects that the cloud does not serve yet, and what each of them lacks."""

from collections.abc import Iterator

from k8s_neutron.cli import egress_ips
from k8s_neutron.cli.cloud_view import NETWORK, Resource
from k8s_neutron.cli.cluster_view import ClusterView, selects
from k8s_neutron.cli.kinds import LoadBalanced, Object
from k8s_neutron.cli.report import some
from k8s_neutron.cli.service_tables import ON_NO_NODE
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.warning_events import SANDBOX_FAILED
from k8s_neutron.cloud.neutron.namespace_network_model import NAMESPACE_PURPOSE
from k8s_neutron.cloud.neutron.policy_groups import GROUP, POLICY_PURPOSE
from k8s_neutron.cloud.octavia.model import ACTIVE
from k8s_neutron.handlers.namespace.project_choice import KeystoneProject
from k8s_neutron.handlers.network_policy.observed_state import STRIPPED_TAG
from k8s_neutron.handlers.service.spec.demand import gets_load_balancer
from k8s_neutron.handlers.service.spec.exposure import OUR_CLASS
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.service import Service
from k8s_neutron.policy.supporting_groups import DEFAULT_KEY
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

Waits = Iterator[tuple[Object, str]]  # Each object comes with what it waits for.

_UPDATING = "PENDING_UPDATE"


def new_pods(cluster: ClusterView) -> Waits:
    """Yield the pods that have no address yet, without a request to the cloud.

    A pod that has its port may wait for an image or a volume, so it counts only if ADD has failed.
    """
    for pod in cluster.pods.values():
        if pod.needs_port and not (pod.addresses or pod.terminating):
            if not pod.vif_annotation:
                yield pod, "a port"
            elif any(event.reason == SANDBOX_FAILED for event in cluster.warnings_of(pod)):
                yield pod, f"its interface on {pod.node}"


def in_service_table(snapshot: Snapshot) -> Waits:
    for uid in sorted(snapshot.tables.of(ON_NO_NODE).budget.left_out):
        yield snapshot.cluster.services[uid], "room in the Service table"


def in_neutron(snapshot: Snapshot) -> Waits:
    yield from _running_pods(snapshot)
    yield from _nodes(snapshot)
    yield from _namespaces(snapshot)
    yield from _policies(snapshot)


def in_octavia(snapshot: Snapshot) -> Waits:
    if not snapshot.settings.services.subnets:
        return
    for obj in snapshot.cluster.load_balanced():
        if lack := _lack_in_octavia(snapshot, obj):
            yield obj, lack


def _lack_in_octavia(snapshot: Snapshot, obj: LoadBalanced) -> str | None:
    if isinstance(obj, Service):
        return _lack_of_service(snapshot, obj)
    load_balancer = snapshot.load_balancer_of(obj)
    # Without a load balancer, only a warning shows that the object is not another controller's.
    if load_balancer is None and (obj.addresses or not snapshot.cluster.warnings_of(obj)):
        return None
    if lack := _lack_of_load_balancer(snapshot, obj, load_balancer):
        return lack
    return None if obj.addresses else "an address"


def _lack_of_service(snapshot: Snapshot, service: Service) -> str | None:
    load_balancer = snapshot.load_balancer_of(service)
    if load_balancer is None and service.is_api and service.addresses:
        load_balancer = snapshot.load_balancer_at(service.addresses[0])
    needs_one = gets_load_balancer(service, snapshot.settings.services)
    if needs_one and (lack := _lack_of_load_balancer(snapshot, service, load_balancer)):
        return lack
    if service.load_balancer_class:
        is_served = service.load_balancer_class == OUR_CLASS
    else:
        is_served = bool(snapshot.settings.services.external_network)
    if service.type == "LoadBalancer" and is_served and not service.ingress:
        return "an external address"
    return None


def _lack_of_load_balancer(
    snapshot: Snapshot, obj: LoadBalanced, load_balancer: Resource | None
) -> str | None:
    """A load balancer serves while Octavia updates it, so that counts only once it is stuck."""
    if load_balancer is None:
        return "a load balancer"
    if load_balancer.status == ACTIVE:
        return None
    if load_balancer.status == _UPDATING and not any(
        event.reason == Reason.LOAD_BALANCER_STUCK and load_balancer.id in event.message
        for event in snapshot.cluster.warnings_of(obj)
    ):
        return None
    return f"its load balancer, which is {load_balancer.status}"


def _running_pods(snapshot: Snapshot) -> Waits:
    for pod in snapshot.cluster.pods.values():
        if pod.needs_port and pod.addresses and not pod.terminating:
            port = snapshot.port_of(pod)
            if port is None:
                yield pod, f"a port with {pod.addresses[0]}"
            elif port.status != ACTIVE:
                yield pod, f"its port, which is {port.status}"


def _nodes(snapshot: Snapshot) -> Waits:
    if not snapshot.topology.nodes:
        return
    for node in snapshot.cluster.nodes.values():
        port = snapshot.port_of(node)
        is_active = port is not None and port.status == ACTIVE
        if not is_active and snapshot.cluster.needs_port(node):
            yield node, f"its port, which is {port.status}" if port else "a port"


def _namespaces(snapshot: Snapshot) -> Waits:
    router_id = snapshot.topology.router_id
    routed_ids = {port.network_id for port in snapshot.router_ports if port.serves(router_id)}
    networks = snapshot.cloud.marked(NETWORK, NAMESPACE_PURPOSE)
    with_network = {network.owner for network in networks}
    with_router = {network.owner for network in networks if network.id in routed_ids}

    def lack_of(namespace: Namespace) -> str | None:
        if not _is_in_its_project(snapshot, namespace):
            return "its project"
        try:
            if snapshot.subnets_chosen_by(namespace) or namespace.uid in with_router:
                return None
        except Problem:
            return "a subnet that is on offer"
        return "its router interface" if namespace.uid in with_network else "a network"

    for namespace in snapshot.cluster.namespaces.values():
        if not namespace.terminating and (lack := lack_of(namespace)):
            yield namespace, lack
        elif egress_ips.is_lacking(snapshot, namespace):
            yield namespace, "its outgoing address"


def _is_in_its_project(snapshot: Snapshot, namespace: Namespace) -> bool:
    project = snapshot.project_records.namespaces.get(namespace.uid, "")
    if not project and (namespace.is_project_kuryrs or not namespace.project):
        return True
    neutron = snapshot.cloud.owned.neutron_in(project)
    return KeystoneProject(neutron.project_id, neutron.project_name).is_among([namespace.project])


def _policies(snapshot: Snapshot) -> Waits:
    open_pods = _pods_not_isolated(snapshot)
    not_in_force = snapshot.policies_not_in_force
    for policy in snapshot.cluster.policies.values():
        if policy.error:
            yield policy, "a correction"
        elif policy.uid in not_in_force:
            yield policy, "its security groups"
        elif names := [pod.name for pod in open_pods if selects(policy, pod)]:
            yield policy, f"the isolation of {some(names)}"


def _pods_not_isolated(snapshot: Snapshot) -> list[Pod]:
    """Return the pods whose ports show no effect of any policy."""
    groups = snapshot.cloud.marked(GROUP, POLICY_PURPOSE)
    policy_group_ids = {group.id for group in groups}
    copy_ids = {group.id for group in groups if group.owner.startswith(DEFAULT_KEY)}
    pods = []
    for pod in snapshot.cluster.pods.values():
        port = snapshot.port_of(pod)
        if port and port.project:  # Isolation takes the copy for at least one direction away.
            if len(copy_ids.intersection(port.group_ids)) > 1:
                pods.append(pod)
        elif port and policy_group_ids.isdisjoint(port.group_ids) and STRIPPED_TAG not in port.tags:
            pods.append(pod)
    return pods
