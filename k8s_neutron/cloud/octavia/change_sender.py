"""Sends the requests that change a load balancer which is at rest."""

import logging
from collections.abc import Callable
from dataclasses import replace

from k8s_neutron.cloud.octavia import requests
from k8s_neutron.cloud.octavia.change_slots import ChangeSlots
from k8s_neutron.cloud.octavia.known_state import KnownState
from k8s_neutron.cloud.octavia.load_balancers import LoadBalancerCache
from k8s_neutron.cloud.octavia.member_resends import MemberResends
from k8s_neutron.cloud.octavia.model import (
    Children,
    LoadBalancer,
    LoadBalancerSpec,
)
from k8s_neutron.cloud.octavia.next_request import RequestRotation, due_requests
from k8s_neutron.cloud.octavia.progress import RequestProgress
from k8s_neutron.cloud.octavia.requests import OctaviaRequest
from k8s_neutron.cloud.octavia.status_poller import AttemptBackoff
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.runtime.outcome import Outcome, Problem, Requeue
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)


class ChangeSender:
    """Chooses and sends one owner's next request: a change, a member's repair, or a resend."""

    def __init__(
        self,
        owner: str,
        load_balancers: LoadBalancerCache,
        slots: ChangeSlots,
        known: KnownState,
        progress: RequestProgress,
        clock: Callable[[], float],
    ) -> None:
        self._owner = owner
        self._load_balancers = load_balancers
        self._slots = slots
        self._known = known
        self._progress = progress
        self.resends = MemberResends(clock)
        self._rotation = RequestRotation()
        self._can_drain = True  # Octavia has refused no batch since members began to drain.
        self._member_repairs = AttemptBackoff(600, clock)

    def send_next(
        self, load_balancer: LoadBalancer, children: Children, spec: LoadBalancerSpec
    ) -> Outcome:
        """Send the next request that is due, if there is one."""
        if not spec.draining:
            self._can_drain = True
        elif not self._can_drain:  # A draining member must not go on getting new connections.
            spec = replace(spec, draining=frozenset())
        request = self._rotation.take_next(due_requests(load_balancer, children, spec))
        if request is None:
            return self._resend_members(load_balancer, children, spec)
        if wait := self._slots.take(self._owner, is_urgent=True):
            return wait
        try:
            return self._send(load_balancer, request, spec)
        except Problem as problem:
            # A refusal of new members, as for the quota, must not keep those that are to leave.
            if request.batch and _is_lasting_refusal(problem):
                self._can_drain = False
                if removals := requests.removals_of(request):
                    self._send(load_balancer, removals, spec)
            raise

    def repair_member(
        self,
        load_balancer: LoadBalancer,
        children: Children,
        repair: OctaviaRequest,
        spec: LoadBalancerSpec,
    ) -> Outcome:
        """Send the repair, or while it is too soon for another, the next request that is due."""
        if wait := self._member_repairs.too_soon():
            return self.send_next(load_balancer, children, spec) or wait
        if wait := self._slots.take(self._owner, is_urgent=True):
            return wait
        self._member_repairs.count()
        return self._send(load_balancer, repair, spec)

    def _resend_members(
        self, load_balancer: LoadBalancer, children: Children, spec: LoadBalancerSpec
    ) -> Outcome:
        if not spec.provider.loses_members:
            return None
        self.resends.update_due(children)
        if (pool := self.resends.next_pool(children)) is None:
            return None
        title = f"{pool.name} again its"
        request = requests.set_members(pool, title, pool.member_set, spec)
        return self._slots.take(self._owner) or self._send(load_balancer, request, spec)

    def _send(
        self, load_balancer: LoadBalancer, request: OctaviaRequest, spec: LoadBalancerSpec
    ) -> Requeue:
        self._known.is_current, self._known.changed = False, None
        if batch := request.batch:
            # The new members count at once, since the request may succeed without an answer.
            addresses = frozenset(member.address for member in batch.members)
            self._known.targets = addresses.union(self._known.targets or ())
        self._known.changed = self._load_balancers.client_for(load_balancer).change(request)
        if batch:
            self.resends.note_batch(batch)
        LOG.info("Asked the load balancer of %s to %s", spec.name, request.summary)
        self._progress.note_sent(request, spec)
        return self._progress.after_acceptance()


def _is_lasting_refusal(problem: Problem) -> bool:
    """Return True if Octavia has not carried out the request, and would refuse it again."""
    if isinstance(problem, CloudError):
        return problem.status == 400
    return problem.reason == Reason.LOAD_BALANCER_QUOTA_EXCEEDED
