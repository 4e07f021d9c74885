"""Follows Octavia's work on one load balancer, which takes one request at a time."""

from k8s_neutron.cloud.octavia import requests
from k8s_neutron.cloud.octavia.model import Children, LoadBalancer, LoadBalancerSpec
from k8s_neutron.cloud.octavia.next_request import due_requests
from k8s_neutron.cloud.octavia.requests import OctaviaRequest
from k8s_neutron.cloud.octavia.status_poller import StatusPoller
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.runtime.outcome import Problem, Requeue
from k8s_neutron.runtime.reasons import Reason

_SECONDS_TO_SHOW = 20  # A change may take this long to show, while Octavia already says ACTIVE.
_SECONDS_PER_CHILD = 1
_GONE, _BUSY = 404, 409
_REFUSALS_BY_CHANCE = 3


class RequestProgress:
    """Tells whether Octavia is still at work on the last request, and how long to wait for it."""

    def __init__(self, poller: StatusPoller, pending_timeout: float) -> None:
        self.refusals = 0  # These are counted since the last request that Octavia accepted.
        self.poller = poller
        self._pending_timeout = pending_timeout
        self._sent: tuple[OctaviaRequest, LoadBalancerSpec] | None = None

    def note_sent(self, request: OctaviaRequest, spec: LoadBalancerSpec) -> None:
        """Record a change whose effect is_at_work has to wait for."""
        self._sent = request, spec

    def note_at_rest(self) -> None:
        self._sent = None
        self.poller.at_rest()

    def after_acceptance(self) -> Requeue:
        """Return the wait for the first poll after a request that Octavia has accepted."""
        self.refusals = 0
        return self.poller.after_request()

    def after_refusal(self, error: CloudError) -> Requeue:
        """Return a wait if someone may have changed or deleted the load balancer, or else raise."""
        self.refusals += 1
        if error.status not in (_GONE, _BUSY) or self.refusals > _REFUSALS_BY_CHANCE:
            raise error
        return self.poller.still_busy()

    def while_pending(self, load_balancer: LoadBalancer) -> Requeue:
        """Return the wait for the next poll, or raise if the load balancer is stuck."""
        if self.poller.seconds_busy >= self._pending_timeout:
            raise Problem(
                Reason.LOAD_BALANCER_STUCK,
                f"The load balancer {load_balancer.id} has been in {load_balancer.status} for over "
                f"{self._pending_timeout:.0f} s, and takes no change. Once the cloud's "
                "administrator has set it to ERROR in Octavia's database, it is replaced.",
            )
        return self.poller.still_busy()

    def is_at_work(self, load_balancer: LoadBalancer, children: Children) -> bool:
        """Return True if Octavia seems to be busy, although the load balancer is ACTIVE.

        OVN's provider says ACTIVE after a request's first step, and would run a second request
        beside the rest. It handles one child at a time, so a larger load balancer gets more time.
        """
        seconds = self.poller.seconds_busy - children.size * _SECONDS_PER_CHILD
        if children.is_pending:
            return seconds < self._pending_timeout
        if self._sent is None or seconds >= _SECONDS_TO_SHOW:
            return False
        request, spec = self._sent
        if batch := request.batch:
            pool = children.pool(batch.pool.id)
            return pool is not None and pool.member_set != batch.members
        still_due = due_requests(load_balancer, children, spec)
        return request in still_due or request == requests.member_repair(children)
