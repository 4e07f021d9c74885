"""Keeps the peer groups that pods ask for. The network_policy handler puts them on the ports."""

from collections.abc import Callable

from k8s_neutron.controller import queues
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.peer_group_choice import PEER_GROUP_ANNOTATION
from k8s_neutron.handlers.network_policy.reconciler import NetworkPolicyReconciler
from k8s_neutron.handlers.peer_group.reconciler import PeerGroupReconciler, key_of
from k8s_neutron.runtime.manager import Manager


def setup(
    manager: Manager,
    context: Context,
    policies: NetworkPolicyReconciler,
    drain_warm_ports: Callable[[str], bool],
) -> None:
    reconciler = PeerGroupReconciler(
        context, policies.peer_groups, drain_warm_ports, manager.queue(queues.POD).add
    )
    controller = manager.add_controller("peer-group", reconciler, workers=2, is_quiet=True)

    def namespace_if_asking(identity: str) -> list[str]:
        pod = context.pods.get(identity)
        return [key_of(pod.namespace)] if pod and PEER_GROUP_ANNOTATION in pod.annotations else []

    controller.watch(context.pods, namespace_if_asking)
    controller.watch(reconciler.namespaces, lambda name: [key_of(name)])
    context.project.peer_groups.subscribe(lambda name: controller.queue.add(key_of(name)))
    context.gc.add_unneeded(reconciler.unneeded_resources)
