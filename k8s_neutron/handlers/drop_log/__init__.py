"""Has Neutron log the drops at some pods' ports, for as long as k8s-neutron drops asks for it."""

from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.drop_log.log_groups import LogGroups
from k8s_neutron.handlers.drop_log.reconciler import DropLogReconciler
from k8s_neutron.handlers.network_policy.reconciler import NetworkPolicyReconciler
from k8s_neutron.kube.drops_map import DROPS_MAP, NAME
from k8s_neutron.runtime.manager import Manager


def setup(manager: Manager, context: Context, policies: NetworkPolicyReconciler) -> None:
    maps = context.informer(DROPS_MAP)
    reconciler = DropLogReconciler(context, maps, LogGroups(context.project.owned, policies))
    controller = manager.add_poller("drop-log", reconciler.reconcile, workers=1)
    controller.watch(maps)
    controller.watch(context.pods, keys=reconciler.keys_for_pod)
    policies.on_groups_listed(lambda: controller.queue.add(NAME))
    context.gc.add_unneeded(reconciler.unneeded_resources)
