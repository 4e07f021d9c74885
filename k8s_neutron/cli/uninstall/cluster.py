"""Plans the removal of what the controller has stored in Kubernetes."""

from collections.abc import Iterator
from functools import partial

from k8s_neutron.cli.kinds import POLICY, LoadBalanced, Object, kind_of, name_of
from k8s_neutron.cli.plan import CHANGE, DELETE, PlanStep
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.handlers.pod.annotations.floating_ip import FLOATING_ADDRESS_ANNOTATION
from k8s_neutron.kube import init_map, policy_status, vm_slices
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.endpoints import ENDPOINT_SLICES_BY_UID
from k8s_neutron.kube.informer import read_all
from k8s_neutron.kube.namespace import NOTHING_SHOWN, show_addresses, show_peer_groups
from k8s_neutron.kube.pod import VIF_ANNOTATION, Pod, annotate
from k8s_neutron.kube.service import Service, set_status_addresses


def plan(snapshot: Snapshot) -> Iterator[PlanStep]:
    """Yield the steps. They come before the cloud's, as load balancers show who wrote a status."""
    cluster, kube = snapshot.cluster, snapshot.cluster.kube
    if init_map.is_in_use(kube):
        note = "The result of bootstrap is forgotten, so that a new installation runs it again"
        yield PlanStep(CHANGE, "configmap", "", init_map.NAME, note, partial(init_map.clear, kube))
    for obj in cluster.load_balanced():
        if _has_status_from_controller(snapshot, obj):
            clear = partial(set_status_addresses, kube, obj.path, obj.uid, [])
            yield _step(obj, "The address is removed from its status", clear)
    for listed in read_all(kube, ENDPOINT_SLICES_BY_UID)[0].values():
        if listed.is_of_vms:
            note = f"The Service {listed.service} loses its VMs"
            delete = partial(vm_slices.delete_if_exists, kube, listed)
            yield PlanStep(DELETE, "endpointslice", listed.uid, listed.name, note, delete)
    for namespace in cluster.namespaces.values():
        if namespace.shown != NOTHING_SHOWN:
            clear = partial(show_addresses, kube, namespace, NOTHING_SHOWN)
            yield _step(namespace, "Its addresses are removed from its annotations", clear)
        if namespace.peer_groups:
            clear = partial(show_peer_groups, kube, namespace, "")
            yield _step(namespace, "Its peer groups are removed from its annotations", clear)
    for uid, status in cluster.policy_statuses.items():
        if status.text:
            note, clear = "Its status is removed", partial(policy_status.write, kube, status, None)
            yield PlanStep(
                CHANGE, POLICY.name, uid, f"{status.namespace}/{status.name}", note, clear
            )
    for pod in cluster.pods.values():
        if pod.vif_annotation:
            note = f"The pod loses its {'network' if pod.needs_port else 'VIF annotation'}"
            yield _step(pod, note, partial(_remove_annotations, kube, pod))


def _has_status_from_controller(snapshot: Snapshot, obj: LoadBalanced) -> bool:
    in_status = obj.ingress if isinstance(obj, Service) else obj.addresses
    if not in_status:
        return False
    load_balancer = snapshot.load_balancer_of(obj)
    if load_balancer is None:
        return False
    if snapshot.floating_ips_of(load_balancer):
        return True
    return not set(in_status).isdisjoint(load_balancer.addresses)


def _remove_annotations(kube: Kube, pod: Pod) -> None:
    if FLOATING_ADDRESS_ANNOTATION in pod.annotations:
        annotate(kube, pod, FLOATING_ADDRESS_ANNOTATION, None)
    annotate(kube, pod, VIF_ANNOTATION, None)


def _step(obj: Object, note: str, run: partial[None]) -> PlanStep:
    return PlanStep(CHANGE, kind_of(obj).name, obj.uid, name_of(obj), note, run)
