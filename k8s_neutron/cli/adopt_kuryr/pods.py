"""The ports of Kuryr's pods, and those of its pools."""

from collections.abc import Iterable, Iterator
from functools import partial

from k8s_neutron.cli.adopt_kuryr import records, stamp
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

_OF_A_NODE = "kubelet-"  # Its installers name a node's own port so.


def plan(snapshot: Snapshot, known: Records) -> list[PlanStep]:
    pods = {each.full_name: each for each in snapshot.cluster.pods.values() if each.needs_port}
    steps: dict[str, PlanStep] = {}
    # A pod that runs on a port has the first claim to it.
    claims = ((pods.get(full_name(each)), each) for each in known[records.PORTS])
    live = [(pod, each) for pod, each in claims if pod and _is_of(pod, each)]
    for pod, record in sorted(live, key=lambda pair: not pair[0].addresses):
        for port_id, is_first in records.ports_of(record):
            port = snapshot.cloud.get(PORT, port_id)
            if port and port_id not in steps and (step := _for_pod(snapshot, pod, port, is_first)):
                steps[port_id] = step
    network_ids = {text_at(each, "status", "netId") for each in known[records.NETWORKS]}
    return [*steps.values(), *_unused(snapshot, network_ids, set(steps))]


def strays(snapshot: Snapshot, planned: Iterable[PlanStep]) -> Iterator[PlanStep]:
    """Pods that would be left on a port that is not ours, as under a Kuryr without KuryrPorts."""
    named = (snapshot.cloud.get(PORT, each.id) for each in planned if each.kind == PORT)
    known = {address for port in named if port for address in port.addresses}
    for pod in snapshot.cluster.pods.values():
        is_running = pod.needs_port and pod.addresses and not pod.terminating
        if is_running and known.isdisjoint(pod.addresses) and not snapshot.port_of(pod):
            flaw = "No record names a port with its address."
            fix = "Delete the pod, or first upgrade Kuryr to a release with KuryrPorts."
            yield PlanStep(REFUSE, "pod", pod.uid, pod.full_name, f"{flaw} {fix}")


def _is_of(pod: Pod, record: Json) -> bool:
    return pod.static_uid is not None or text_at(record, "spec", "podUid") == pod.uid


def _for_pod(snapshot: Snapshot, pod: Pod, port: Resource, is_first: bool) -> PlanStep | None:
    if port.mark:
        return None
    if not is_first:
        return PlanStep.on(
            LEAVE, port, f"An extra interface of {title_of(pod)}. Delete it after the pod."
        )
    if flaw := _flaw(snapshot, pod, port):
        fix = "Correct the configuration, or delete the pod."
        return PlanStep.on(REFUSE, port, f"{title_of(pod)} names it, but {flaw}. {fix}")
    fields = {"name": pod.full_name[: ports.LONGEST_NAME]}
    if (
        port.raw["device_owner"] == KURYR_OWNER
    ):  # Some of Neutron's drivers leave that on a subport.
        is_subport = snapshot.cloud.binder.binding_of(port.raw).vlan is not None
        fields["device_owner"] = SUBPORT_OWNER if is_subport else DEVICE_OWNER
        fields["device_id"] = "" if is_subport else ports.device_id(ports.POD, pod.identity)
    return stamp.step(snapshot.cloud, port, ports.POD, pod.identity, title_of(pod), **fields)


def _flaw(snapshot: Snapshot, pod: Pod, port: Resource) -> str | None:
    host = snapshot.hosts.host_of(str(pod.node))
    if not (stamp.is_unclaimed(snapshot.cloud, port) and _is_of_kuryr(port)):
        return f"it is no port of Kuryr's in the project {snapshot.cloud.neutron.project_name}"
    if snapshot.cloud.binder.binding_of(port.raw).host != host:
        return f"it is not on {host}, where the pod's ports belong"
    if pod.addresses and set(pod.addresses).isdisjoint(port.addresses):
        return f"the pod has {pod.addresses[0]}"
    if not pod.addresses and any(each in snapshot.cluster.pod_at for each in port.addresses):
        return "another pod has its address"
    return None


def _is_of_kuryr(port: Resource) -> bool:
    is_a_nodes = port.name.startswith(_OF_A_NODE) and "/" not in port.name
    return port.raw["device_owner"] in (KURYR_OWNER, SUBPORT_OWNER) and not is_a_nodes


def _unused(snapshot: Snapshot, network_ids: set[str], spoken_for: set[str]) -> Iterator[PlanStep]:
    """A pool's ports have no record. Those that may be another cluster's, or in use, stay."""
    cloud, shared = snapshot.cloud, snapshot.topology.shared
    hosts = {snapshot.hosts.host_of(each.name) for each in snapshot.cluster.nodes.values()}
    for port in cloud.all(PORT):
        is_own = port.raw["network_id"] in network_ids
        is_near = is_own or (shared is not None and port.raw["network_id"] == shared.network.id)
        # One that has been taken off its trunk has lost its owner.
        is_loose = is_own and not (port.raw["device_owner"] or port.raw["device_id"])
        if port.id in spoken_for or not (is_loose or (is_near and _is_of_kuryr(port))):
            continue
        if not stamp.is_unclaimed(cloud, port):
            continue
        binding = cloud.binder.binding_of(port.raw)
        is_subport = binding.vlan is not None or port.raw["device_owner"] == SUBPORT_OWNER
        has_tags = set(snapshot.settings.pods.tags) <= set(port.raw.get("tags") or ())
        if any(each in snapshot.cluster.pod_at for each in port.addresses):
            yield PlanStep.on(LEAVE, port, "A pod has its address, and no record says so")
        elif port.status == ACTIVE and not is_subport:  # A pool's subports are ACTIVE too.
            yield PlanStep.on(LEAVE, port, "It is plugged, and no record says where")
        elif not (binding.host in hosts and (is_own or has_tags)) and (binding.host or not is_own):
            yield PlanStep.on(LEAVE, port, "It may be another cluster's")
        elif is_loose and not (has_tags and snapshot.settings.pods.tags):
            yield PlanStep.on(
                LEAVE, port, "It has no owner, and no resource_tags say that it is Kuryr's"
            )
        elif is_subport and not (is_own or snapshot.settings.pods.tags):
            yield PlanStep.on(LEAVE, port, "Without resource_tags, it may be a subport of yours")
        else:
            delete = partial(cloud.binder.delete_if_exists, port.id)
            yield PlanStep.on(DELETE, port, "No pod has it", delete)
