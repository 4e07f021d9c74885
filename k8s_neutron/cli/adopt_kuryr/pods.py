"""Plans the adoption of the ports of Kuryr's pods, and the deletion of the ports of its pools."""

from collections.abc import Iterable, Iterator
from functools import partial

from k8s_neutron.cli.adopt_kuryr import marking, records
from k8s_neutron.cli.adopt_kuryr.records import Records, full_name, text_at
from k8s_neutron.cli.cloud_view import PORT, Resource
from k8s_neutron.cli.kinds import title_of
from k8s_neutron.cli.plan import DELETE, LEAVE, REFUSE, PlanStep
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron import ports
from k8s_neutron.cloud.neutron.port_binder import DEVICE_OWNER, KURYR_OWNER, SUBPORT_OWNER
from k8s_neutron.cloud.octavia.model import ACTIVE
from k8s_neutron.kube.client import Json
from k8s_neutron.kube.pod import Pod

_NODE_PORT_PREFIX = "kubelet-"  # Kuryr's installers give a node's own port such a name.


def plan(snapshot: Snapshot, known: Records) -> list[PlanStep]:
    pods = {pod.full_name: pod for pod in snapshot.cluster.pods.values() if pod.needs_port}
    claims = []
    for record in known[records.PORTS]:
        pod = pods.get(full_name(record))
        if pod and _is_record_of(pod, record):
            claims.append((pod, record))
    claims.sort(key=lambda claim: not claim[0].addresses)  # A running pod has the first claim.

    steps: dict[str, PlanStep] = {}
    for pod, record in claims:
        for port_id, is_first in records.ports_of(record):
            port = snapshot.cloud.get(PORT, port_id)
            if port and not port.mark and port_id not in steps:
                steps[port_id] = _step_for_pod(snapshot, pod, port, is_first)
    network_ids = {text_at(record, "status", "netId") for record in known[records.NETWORKS]}
    return [*steps.values(), *_plan_unused(snapshot, network_ids, set(steps))]


def refuse_unrecorded(snapshot: Snapshot, planned: Iterable[PlanStep]) -> Iterator[PlanStep]:
    """Refuse each pod that would stay on an unmarked port, as under a Kuryr without KuryrPorts."""
    planned_ports = snapshot.cloud.get_many(
        PORT, (step.id for step in planned if step.kind == PORT)
    )
    addresses = {address for port in planned_ports for address in port.addresses}
    for pod in snapshot.cluster.pods.values():
        is_running = pod.needs_port and pod.addresses and not pod.terminating
        if is_running and addresses.isdisjoint(pod.addresses) and not snapshot.port_of(pod):
            message = "No record names a port with the pod's address."
            fix = "Delete the pod, or first upgrade Kuryr to a release with KuryrPorts."
            yield PlanStep(REFUSE, "pod", pod.uid, pod.full_name, f"{message} {fix}")


def _is_record_of(pod: Pod, record: Json) -> bool:
    return pod.static_uid is not None or text_at(record, "spec", "podUid") == pod.uid


def _step_for_pod(snapshot: Snapshot, pod: Pod, port: Resource, is_first: bool) -> PlanStep:
    title = title_of(pod)
    if not is_first:
        note = f"The port is an extra interface of {title}. Delete it after the pod."
        return PlanStep.on(LEAVE, port, note)
    if cause := _why_not_adoptable(snapshot, pod, port):
        fix = "Correct the configuration, or delete the pod."
        return PlanStep.on(REFUSE, port, f"{title} names this port, but {cause}. {fix}")
    fields = {"name": pod.full_name[: ports.LONGEST_NAME]}
    if port.raw["device_owner"] == KURYR_OWNER:
        # Some of Neutron's drivers leave Kuryr's device_owner on a subport.
        is_subport = snapshot.cloud.binder.binding_of(port.raw).vlan is not None
        fields["device_owner"] = SUBPORT_OWNER if is_subport else DEVICE_OWNER
        fields["device_id"] = "" if is_subport else ports.device_id(ports.POD, pod.identity)
    return marking.adopt(snapshot.cloud, port, ports.POD, pod.identity, title, **fields)


def _why_not_adoptable(snapshot: Snapshot, pod: Pod, port: Resource) -> str | None:
    host = snapshot.hosts.host_of(str(pod.node))
    if not (marking.is_unclaimed(snapshot.cloud, port) and _is_of_kuryr(port)):
        return f"it is no port of Kuryr's in the project {snapshot.cloud.neutron.project_name}"
    if snapshot.cloud.binder.binding_of(port.raw).host != host:
        return f"it is not on {host}, where the pod's ports belong"
    if pod.addresses and set(pod.addresses).isdisjoint(port.addresses):
        return f"the pod has {pod.addresses[0]}"
    if not pod.addresses and _has_address_of_a_pod(snapshot, port):
        return "another pod has its address"
    return None


def _is_of_kuryr(port: Resource) -> bool:
    is_of_node = port.name.startswith(_NODE_PORT_PREFIX) and "/" not in port.name
    return port.raw["device_owner"] in (KURYR_OWNER, SUBPORT_OWNER) and not is_of_node


def _has_address_of_a_pod(snapshot: Snapshot, port: Resource) -> bool:
    return any(address in snapshot.cluster.pod_at for address in port.addresses)


def _plan_unused(
    snapshot: Snapshot, network_ids: set[str], planned_ids: set[str]
) -> Iterator[PlanStep]:
    """Yield a step for each port of Kuryr's pools, which have no records.

    network_ids are Kuryr's networks for this cluster's namespaces.
    """
    cloud, shared = snapshot.cloud, snapshot.topology.shared
    hosts = {snapshot.hosts.host_of(node.name) for node in snapshot.cluster.nodes.values()}
    for port in cloud.all(PORT):
        is_on_own_network = port.network_id in network_ids
        is_on_shared_network = shared is not None and port.network_id == shared.network.id
        if is_on_own_network:
            is_candidate = _is_of_kuryr(port) or _has_no_owner(port)
        else:
            is_candidate = is_on_shared_network and _is_of_kuryr(port)
        if port.id in planned_ids or not is_candidate or not marking.is_unclaimed(cloud, port):
            continue
        if cause := _why_port_stays(snapshot, port, hosts, is_on_own_network):
            yield PlanStep.on(LEAVE, port, cause)
        else:
            delete = partial(cloud.binder.delete_if_exists, port.id)
            yield PlanStep.on(DELETE, port, "No pod has this port", delete)


def _has_no_owner(port: Resource) -> bool:
    """Return True for a port without a device, such as one that has been taken off its trunk."""
    return not (port.raw["device_owner"] or port.raw["device_id"])


def _why_port_stays(
    snapshot: Snapshot, port: Resource, hosts: set[str], is_on_own_network: bool
) -> str | None:
    """Return why a port may be in use or someone else's, or None if it is safe to delete."""
    binding = snapshot.cloud.binder.binding_of(port.raw)
    is_subport = binding.vlan is not None or port.raw["device_owner"] == SUBPORT_OWNER
    cluster_tags = set(snapshot.settings.pods.tags)
    has_tags = cluster_tags <= port.tags
    is_on_cluster_host = binding.host in hosts and (is_on_own_network or has_tags)
    is_unbound_on_own_network = is_on_own_network and not binding.host
    if _has_address_of_a_pod(snapshot, port):
        return "A pod has the port's address, and no record says so"
    if port.status == ACTIVE and not is_subport:  # A pool's subports are ACTIVE too.
        return "The port is plugged, and no record says where"
    if not (is_on_cluster_host or is_unbound_on_own_network):
        return "The port may be another cluster's"
    if _has_no_owner(port) and not (has_tags and cluster_tags):
        return "The port has no owner, and no resource_tags say that it is Kuryr's"
    if is_subport and not (is_on_own_network or cluster_tags):
        return "Without resource_tags, the port may be a subport of yours"
    return None
