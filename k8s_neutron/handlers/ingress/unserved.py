"""Stands in for the Ingress handler in a cluster that has no load balancers."""

from collections.abc import Iterable

from k8s_neutron.config.services import SUBNET_OPTION
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.ingress.spec import ingress_class
from k8s_neutron.kube.ingress import INGRESS_CLASSES_BY_NAME, INGRESSES_BY_UID
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.manager import Manager
from k8s_neutron.runtime.reasons import Reason

_MESSAGE = (
    f"This cluster has no load balancers, since {SUBNET_OPTION} is not set. Give the Ingress "
    "another class. On a cloud with Octavia, the operator can run k8s-neutron bootstrap."
)


def setup(manager: Manager, context: Context) -> None:
    reconciler = UnservedIngressReconciler(context)
    controller = manager.add_controller("ingress", reconciler, workers=1, is_quiet=True)
    controller.watch(reconciler.ingresses)
    reconciler.classes.add_handler(lambda name: controller.request_resync())


class UnservedIngressReconciler(Reconciler):
    """Tells each Ingress of this controller's class why it gets no address."""

    def __init__(self, context: Context) -> None:
        self.ingresses = context.informer(INGRESSES_BY_UID)
        self.classes = context.informer(INGRESS_CLASSES_BY_NAME)
        self._events = context.events

    def reconcile(self, uid: str) -> None:
        ingress, classes = self.ingresses.get(uid), self.classes.snapshot()
        if ingress and ingress_class.is_served(ingress, classes, has_resources=False):
            self._events.warn(ingress.subject, Reason.NOT_EXPOSED, _MESSAGE)

    def resync_keys(self) -> Iterable[str]:
        return self.ingresses.snapshot().keys()
