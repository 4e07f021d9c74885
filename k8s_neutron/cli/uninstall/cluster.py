"""Takes back what the controller has written on users' objects."""

from collections.abc import Iterator
from functools import partial

from k8s_neutron.cli.cluster_view import Object, kind_of, name_of
from k8s_neutron.cli.plan import CHANGE, PlanStep
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.handlers.pod.annotations.floating_ip import FLOATING_ADDRESS_ANNOTATION
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.ingress import Ingress
from k8s_neutron.kube.pod import VIF_ANNOTATION, Pod, annotate
from k8s_neutron.kube.service import Service, set_status_addresses


def plan(snapshot: Snapshot) -> Iterator[PlanStep]:
    """It comes before the cloud's, whose load balancers tell which statuses are ours."""
    cluster, kube = snapshot.cluster, snapshot.cluster.kube
    exposed: list[Service | Ingress] = [e for e in cluster.services.values() if e.ingress]
    exposed += [each for each in cluster.ingresses.values() if each.addresses]
    for each in (e for e in exposed if _shows_ours(snapshot, e)):
        clear = partial(set_status_addresses, kube, each.path, each.uid, [])
        yield _step(each, "It loses the address in its status", clear)
    for pod in (each for each in cluster.pods.values() if each.vif_annotation):
        note = "It loses its network" if pod.needs_port else "It loses our annotation"
        yield _step(pod, note, partial(_strip, kube, pod))


def _shows_ours(snapshot: Snapshot, found: Service | Ingress) -> bool:
    if (balancer := snapshot.balancer_of(found)) is None:
        return False
    floating = snapshot.floating_ips_on(balancer.raw["vip_port_id"])
    shown = found.ingress if isinstance(found, Service) else found.addresses
    return bool(floating) or not set(shown).isdisjoint(balancer.addresses)


def _strip(kube: Kube, pod: Pod) -> None:
    if FLOATING_ADDRESS_ANNOTATION in pod.annotations:
        annotate(kube, pod, FLOATING_ADDRESS_ANNOTATION, None)
    annotate(kube, pod, VIF_ANNOTATION, None)


def _step(found: Object, note: str, run: partial[None]) -> PlanStep:
    return PlanStep(CHANGE, kind_of(found), found.uid, name_of(found), note, run)
