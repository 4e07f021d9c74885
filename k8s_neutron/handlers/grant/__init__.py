"""Puts NetworkGrants in force, and says what still uses an offer that has been withdrawn.

1. in_force follows the watch. It applies at once each change that needs no word from Neutron.
2. reconciler has cloud_setup check and connect the rest, stores the record, and writes statuses.
3. namespace_review queues what an offer concerns, and writes Events about what uses finds.
4. leftovers forgets a withdrawn offer once nothing uses it, and undoes the setup of its subnet.
"""

from collections.abc import Callable

from k8s_neutron.controller import queues
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.grant.in_force import GrantsInForce
from k8s_neutron.handlers.grant.leftovers import GrantLeftovers
from k8s_neutron.handlers.grant.namespace_review import REVIEW_KEY, NamespaceReview
from k8s_neutron.handlers.grant.reconciler import GRANTS_KEY, GrantReconciler
from k8s_neutron.kube.network_grant import GRANTS_BY_NAME
from k8s_neutron.kube.optional_informer import OptionalInformer
from k8s_neutron.runtime.manager import Manager

_QUEUE = "grant"
_COALESCING_SECONDS = 0.2  # Grants that are applied together share one read of the topology.


def setup(manager: Manager, context: Context, resize_pools: Callable[[], object]) -> None:
    queue = manager.queue(_QUEUE)
    informer = OptionalInformer(context.kube, GRANTS_BY_NAME)
    context.informers.append(informer)
    in_force = GrantsInForce(context, informer)
    reconciler = GrantReconciler(context, informer, in_force, GrantLeftovers(context, in_force))
    review = NamespaceReview(
        context,
        enqueue_pod=manager.queue(queues.POD).add,
        enqueue_namespace=manager.queue(queues.NAMESPACE).add,
        enqueue_service=manager.queue(queues.SERVICE).add,
        resize_pools=resize_pools,
    )
    # Each key has a worker, so that a Neutron that hangs holds up no review.
    manager.add_controller(_QUEUE, reconciler, workers=2).route(REVIEW_KEY, review)

    def enqueue(*keys: str) -> None:
        for key in keys:
            queue.add(key, _COALESCING_SECONDS)

    informer.add_batch_handler(lambda names: enqueue(GRANTS_KEY))
    context.offers.subscribe_to_names(review.note_changed)
    context.offers.subscribe(lambda: enqueue(REVIEW_KEY, GRANTS_KEY))
