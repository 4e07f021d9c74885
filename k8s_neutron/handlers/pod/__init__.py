"""Gives each pod its Neutron ports, and the signed annotation that describes them to its node."""

from functools import partial

from k8s_neutron.controller import queues
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.network_policy.reconciler import NetworkPolicyReconciler
from k8s_neutron.handlers.pod import annotations
from k8s_neutron.handlers.pod.port_allocator import PortAllocator
from k8s_neutron.handlers.pod.primary_ports import PrimaryPorts
from k8s_neutron.handlers.pod.reconciler import PodReconciler
from k8s_neutron.handlers.pod.stray_ports import StrayPortReconciler
from k8s_neutron.handlers.port_pool.reconciler import PortPoolReconciler
from k8s_neutron.handlers.port_pool.strays import STRAY_PREFIX
from k8s_neutron.kube.pod import Pod, is_newcomer
from k8s_neutron.runtime.manager import Manager

_LABELS_QUEUE = "label"


def setup(
    manager: Manager,
    context: Context,
    policies: NetworkPolicyReconciler,
    port_pools: PortPoolReconciler,
) -> None:
    # An exposed Service's security group belongs on the port that a backend has now.
    on_port_replaced = partial(manager.request_resync, only=queues.SERVICE)
    isolation = policies.pod_isolation
    allocator = PortAllocator(context, port_pools.allocator)
    pod_annotations = annotations.setup(manager, context, allocator, isolation, on_port_replaced)
    reconciler = PodReconciler(
        context,
        PrimaryPorts(context, allocator, isolation, pod_annotations, on_port_replaced),
        isolation,
        pod_annotations,
        enqueue=manager.queue(queues.POD).add,
        enqueue_labels=manager.queue(_LABELS_QUEUE).add,
    )
    guarded = context.gc.guard(context.pods, reconciler)
    pods = manager.add_controller(queues.POD, guarded, workers=context.settings.workers)
    pods.route(STRAY_PREFIX, StrayPortReconciler(context.project.pod_ports, reconciler))
    new_pods = manager.add_controller(queues.NEW_PODS, reconciler.reconcile_new_pod, workers=4)
    manager.add_controller(_LABELS_QUEUE, reconciler.reconcile_labels, workers=2)
    context.gc.add_unneeded(reconciler.unneeded_resources)

    def enqueue(identity: str) -> None:
        pod = context.pods.get(identity)
        controller = new_pods if pod and is_newcomer(pod) else pods
        controller.queue.add(identity)

    def holds_namespace(pod: Pod, is_admitted: bool) -> str | None:
        has_port = (is_admitted and pod.needs_port) or reconciler.may_own(pod.identity)
        return f"the pod {pod.name}" if has_port else None

    context.pods.add_handler(enqueue)
    context.namespace_projects.follow(context.pods, holds_namespace)
