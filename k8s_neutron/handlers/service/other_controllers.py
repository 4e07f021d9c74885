"""Recognises the LoadBalancer Services without a class that another controller exposes.

Every load balancer controller takes such Services by default, and Kubernetes does not arbitrate.
This controller gives way to cloud-provider-openstack, MetalLB and the like, since taking over a
private Service would put it on the Internet. The exception is a Service whose status already shows
this controller's floating IP.
"""

from collections.abc import Callable

from k8s_neutron.kube.service import Service

# The API server names a field manager after its User-Agent. Kuryr sends its library's.
_OUR_MANAGERS = ("k8s-neutron", "python-requests")
_SECONDS_IF_ALONE = 1  # A controller that runs marks a new Service within milliseconds.
_SECONDS_IF_NOT_ALONE = 30


def is_open_to_others(service: Service) -> bool:
    """Return True if other controllers may take this Service for theirs."""
    return service.type == "LoadBalancer" and service.load_balancer_class is None


def has_foreign_status(service: Service) -> bool:
    """Return True if someone else is on record as having written the Service's addresses."""
    return bool(service.ingress) and service.status_manager not in (None, *_OUR_MANAGERS)


def seems_served_by_another(service: Service) -> bool:
    """Return True if the object shows another controller. The cloud may yet prove that wrong."""
    has_our_status = bool(service.ingress) and service.status_manager in _OUR_MANAGERS
    is_marked = bool(service.other_controller) and not has_our_status
    return is_open_to_others(service) and (is_marked or has_foreign_status(service))


class OtherControllers:
    """Gives other controllers time to take a new Service before this controller exposes it."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._unserved_since: dict[str, float] = {}
        # Only a status counts as proof of another controller, since tenants cannot write one.
        self._served_by_others: set[str] = set()

    def note(self, service: Service, is_served_by_another: bool) -> None:
        """Record what a reconcile has found out about the Service."""
        if is_served_by_another and has_foreign_status(service):
            self._served_by_others.add(service.uid)
        else:
            self._served_by_others.discard(service.uid)
        if is_open_to_others(service) and not service.ingress:
            self._unserved_since.setdefault(service.uid, self._clock())
        elif is_served_by_another or not is_open_to_others(service):
            self._unserved_since.pop(service.uid, None)

    def forget(self, uid: str) -> None:
        self._served_by_others.discard(uid)
        self._unserved_since.pop(uid, None)

    def seconds_until_first_reconcile(self, service: Service) -> float:
        """Return how long the whole Service still waits, so that one reconcile can do it all."""
        return self._seconds_left(service, _SECONDS_IF_ALONE)

    def seconds_until_exposure(self, service: Service) -> float:
        """Return how long the exposure still waits for a controller that may be slow or down."""
        is_expected = self._served_by_others or service.other_controller
        return self._seconds_left(service, _SECONDS_IF_NOT_ALONE) if is_expected else 0

    def _seconds_left(self, service: Service, seconds: float) -> float:
        since = self._unserved_since.get(service.uid)
        if since is None or service.ingress:
            return 0
        return max(0, since + seconds - self._clock())
