"""Stands in for the Service handler in a cluster that has no load balancers."""

from collections.abc import Iterable

from k8s_neutron.config.services import SUBNET_OPTION
from k8s_neutron.controller import queues
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.service.other_controllers import seems_served_by_another
from k8s_neutron.handlers.service.spec.demand import annotation_problem, asks_for_load_balancer
from k8s_neutron.handlers.service.spec.limitations import limitation_without_load_balancer
from k8s_neutron.kube.service import SERVICES_BY_UID
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.manager import Manager
from k8s_neutron.runtime.reasons import Reason

_SECONDS_FOR_OTHERS = 1  # Another load balancer controller marks a new Service well within this.
_MESSAGE = (
    f"This cluster has no load balancers, since {SUBNET_OPTION} is not set. Only pods and nodes "
    "reach the Service. On a cloud with Octavia, the operator can run k8s-neutron bootstrap."
)


def setup(manager: Manager, context: Context) -> None:
    reconciler = UnservedServiceReconciler(context)
    controller = manager.add_controller(queues.SERVICE, reconciler, workers=1)
    controller.watch(reconciler.services, delay=_SECONDS_FOR_OTHERS)


class UnservedServiceReconciler(Reconciler):
    """Tells each Service what it asks for in vain, and writes nothing else."""

    def __init__(self, context: Context) -> None:
        self.services = context.informer(SERVICES_BY_UID)
        self._events = context.events
        self._unknown_keys = context.unknown_keys

    def reconcile(self, uid: str) -> None:
        service = self.services.get(uid)
        if service is None:
            return
        self._unknown_keys.warn(service)
        for problem in (annotation_problem(service), limitation_without_load_balancer(service)):
            if problem:
                self._events.warn(service.subject, problem.reason, str(problem))
        is_served = service.ingress or seems_served_by_another(service)
        if service.is_proxied and asks_for_load_balancer(service) and not is_served:
            self._events.warn(service.subject, Reason.NOT_EXPOSED, _MESSAGE)

    def resync_keys(self) -> Iterable[str]:
        return self.services.snapshot().keys()
