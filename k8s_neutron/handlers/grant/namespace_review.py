"""Follows up on the namespaces whose offers have changed. This sends no request."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping

from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.grant import uses
from k8s_neutron.handlers.pod.vif_annotations import VifAnnotations
from k8s_neutron.kube.pod import Pod, is_starting
from k8s_neutron.kube.service import SERVICES_BY_UID, Service
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.reasons import Reason

REVIEW_KEY = "review"

_MOST_NAMED = 5


class NamespaceReview(Reconciler):
    """Queues what may wait for an offer, and names in an Event what uses a withdrawn one."""

    def __init__(
        self,
        context: Context,
        *,
        enqueue_pod: Callable[[str], object],
        enqueue_namespace: Callable[[str], object],
        enqueue_service: Callable[[str], object],
        resize_pools: Callable[[], object],
    ) -> None:
        self._context = context
        self._services = context.informer(SERVICES_BY_UID)
        self._vif_annotations = VifAnnotations(context)
        self._enqueue_pod = enqueue_pod
        self._enqueue_namespace = enqueue_namespace
        self._enqueue_service = enqueue_service
        self._resize_pools = resize_pools
        self._lock = threading.Lock()
        self._changed: set[str] = set()
        self._with_uses: set[str] = set()
        self._reviews_all = context.has_had_grants  # An offer may have ended before the start.

    def note_changed(self, names: Collection[str]) -> None:
        with self._lock:
            self._changed.update(names)

    def resync_keys(self) -> list[str]:
        return [REVIEW_KEY] if self._with_uses or self._reviews_all else []

    def reconcile(self, key: str) -> None:
        with self._lock:
            changed, self._changed = self._changed, set()
        namespaces = {each.name: each for each in self._context.namespaces.snapshot().values()}
        names = set(namespaces) if self._reviews_all else changed | self._with_uses
        self._reviews_all = False
        pods = [pod for pod in self._context.pods.snapshot().values() if pod.namespace in names]
        services = [each for each in self._services.snapshot().values() if each.namespace in names]

        for name in changed & namespaces.keys():
            self._enqueue_namespace(namespaces[name].uid)
        for pod in pods:
            if (
                pod.namespace in changed
                and pod.needs_port
                and (pod.annotations or is_starting(pod))
            ):
                self._enqueue_pod(pod.identity)
        for service in services:
            if service.namespace in changed and service.load_balancer_ip:
                self._enqueue_service(service.uid)
        if changed:
            self._resize_pools()

        users = self._users(pods, services)
        self._with_uses = set(users)
        for name in users.keys() & namespaces.keys():
            subject = namespaces[name].subject
            self._context.events.warn(subject, Reason.OFFER_WITHDRAWN, _message(users[name]))

    def _users(self, pods: list[Pod], services: list[Service]) -> dict[str, dict[str, list[str]]]:
        """Return by namespace each thing that is used without an offer, with its users."""
        users: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for pod in pods:
            for thing in dict.fromkeys(self._used_by_pod(pod)) if pod.needs_port else ():
                users[pod.namespace][thing].append(f"pod {pod.name}")
        for service in services:
            for thing in self._floating_ip_of(service):
                users[service.namespace][thing].append(f"Service {service.name}")
        return users

    def _used_by_pod(self, pod: Pod) -> Iterator[str]:
        project, topology = self._context.project, self._context.topology.latest
        offers = self._context.offers.named(pod.namespace)
        for port in project.pod_ports.cached(pod.identity):
            yield from uses.of_first_port(pod, port, offers, topology)
        for port in project.extra_ports.cached(pod.identity):
            yield from uses.of_extra_port(pod, port, offers, topology)
        if pod.networks and pod.addresses and (vif := self._vif_annotations.read(pod).current):
            for extra in vif.extras:
                yield from uses.of_bridge(extra, offers)
        yield from self._floating_ip_of(pod)

    def _floating_ip_of(self, holder: Pod | Service) -> Iterator[str]:
        address, offers = uses.named_floating_ip(holder), self._context.offers
        if address is None or offers.allows_floating_ip(holder.namespace, address):
            return
        if offers.was_granted(address):
            yield f"the floating IP {address}"


def _message(users: Mapping[str, list[str]]) -> str:
    parts = []
    for thing, names in sorted(users.items()):
        listing = ", ".join(sorted(names)[:_MOST_NAMED])
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        parts.append(f"{thing} ({listing}{more})")
    fix = "Move or delete the users, or have the operator restore the offer."
    return f"No longer on offer to this namespace, but still in use: {'; '.join(parts)}. {fix}"
