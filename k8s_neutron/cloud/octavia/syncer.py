"""Brings one owner's load balancer to its spec, a request at a time, and repairs failures."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from k8s_neutron.cloud.octavia import requests
from k8s_neutron.cloud.octavia.change_slots import ChangeSlots
from k8s_neutron.cloud.octavia.load_balancer_client import ChangedChild
from k8s_neutron.cloud.octavia.load_balancers import LoadBalancerCache
from k8s_neutron.cloud.octavia.member_resends import MemberResends
from k8s_neutron.cloud.octavia.model import (
    ACTIVE,
    ALLOWED,
    ERROR,
    Children,
    LoadBalancer,
    LoadBalancerSpec,
)
from k8s_neutron.cloud.octavia.next_request import RequestRotation, due_requests
from k8s_neutron.cloud.octavia.progress import RequestProgress
from k8s_neutron.cloud.octavia.requests import OctaviaRequest
from k8s_neutron.cloud.octavia.status_poller import AttemptBackoff, StatusPoller
from k8s_neutron.cloud.octavia.vip_ports import VipPorts
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.runtime.outcome import Outcome, Problem, Requeue
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)

_SECONDS_OF_CHEAP_POLLS = 5  # These polls cannot tell a failed batch from an unfinished one.
_LONGEST_WAIT_FOR_READ = 90

Warn = Callable[[Problem], None]


class LoadBalancerSyncer:
    """Keeps one owner's load balancer. Calls must not overlap, which the work queue ensures.

    A load balancer is at rest when it is ACTIVE, and Octavia has finished the last request.
    """

    def __init__(
        self,
        owner: str,
        load_balancers: LoadBalancerCache,
        vip_ports: VipPorts,
        slots: ChangeSlots,
        pending_timeout: float,
        clock: Callable[[], float],
    ) -> None:
        self.poller = StatusPoller(clock)
        self.resends = MemberResends(clock)
        # The addresses to which the load balancer may send traffic. None means not known yet.
        self.targets: frozenset[str] | None = None
        self.last_read_children = Children()  # The load balancer need not have been at rest.
        self.read_at = float("-inf")  # The time at which all children were last read.
        self.needs_read = False
        self._clock = clock
        self._owner = owner
        self._load_balancers = load_balancers
        self._vip_ports = vip_ports
        self._slots = slots
        self._progress = RequestProgress(self.poller, pending_timeout)
        self._rotation = RequestRotation()
        self._at_rest: tuple[LoadBalancer, Children] | None = None  # As last read at rest.
        self._is_current = False  # No request has been sent since _at_rest was read.
        self._changed: ChangedChild | None = None  # The only child that differs from _at_rest.
        self._can_drain = True  # Octavia has refused no batch since members began to drain.
        self._deleted: set[str] = set()
        self._creates = AttemptBackoff(60, clock)  # Each refused create leaks a port.
        self._deletes = AttemptBackoff(600, clock)
        self._member_repairs = AttemptBackoff(600, clock)

    def ensure(self, spec: LoadBalancerSpec, warn: Warn) -> Outcome:
        """Take the next step towards the spec. warn gets each failure that is being repaired."""
        return self._step(lambda: self._ensure(spec, warn))

    def release(self) -> Outcome:
        """Take the next step in deleting the owner's load balancers. None means all are gone."""
        self._at_rest = None
        return self._step(lambda: self._delete(self._fetch_all()))

    def fetch_targets(self) -> frozenset[str]:
        """Return the members' addresses, and read them if necessary. This needs no spec."""
        if self.targets is None:
            self._learn_targets(self._fetch_all())
        return self.targets or frozenset()

    def fetch(self) -> tuple[LoadBalancer, Children] | None:
        """Return the existing load balancer. Octavia is asked unless it has been seen at rest."""
        if self._at_rest or self._load_balancers.is_absent(self._owner):
            return self._at_rest
        found = self._fetch_all()
        return (found[-1], self._read_children(found[-1])) if found else None

    def ready_load_balancer(self, spec: LoadBalancerSpec) -> LoadBalancer | None:
        """Return the load balancer if it fits the spec, and has been seen at rest."""
        return self._at_rest[0] if self._at_rest and self._at_rest[0].fits(spec) else None

    def admits_more(self, spec: LoadBalancerSpec) -> bool:
        """Return True if a listener has been seen to admit sources that the spec does not."""
        wanted = {cidr for listener in spec.listeners for cidr in listener.options.get(ALLOWED, ())}
        if not wanted:
            return False
        for listener in self.last_read_children.listeners:
            cidrs = set(listener.options.get(ALLOWED, ()))
            if not cidrs or not cidrs <= wanted:
                return True
        return False

    def _step(self, step: Callable[[], Outcome]) -> Outcome:
        """Take the step unless it is too early, and give the slot back if Octavia has finished."""
        # Without a load balancer at rest, a step begins with reads, which are of no use in line.
        if self._at_rest is None and (wait := self._slots.await_turn(self._owner)):
            return wait
        try:
            return self.poller.begin_poll() or step()
        except CloudError as error:
            return self._progress.after_refusal(error)
        finally:
            if not self.poller.is_busy:
                self._slots.release(self._owner)

    def _ensure(self, spec: LoadBalancerSpec, warn: Warn) -> Outcome:
        """Read as little as shows the load balancer's state: nothing, one child, or everything."""
        # Each resync's listing shows when a load balancer or any of its children last changed.
        listed = self._load_balancers.cached(self._owner)
        may_be_stale = self.needs_read or any(map(self._vip_ports.is_suspect, listed))
        if self._at_rest and self._at_rest[0].fits(spec):
            is_unchanged = listed == (self._at_rest[0],) and not may_be_stale
            if self._is_current and is_unchanged:
                return self._change(*self._at_rest, spec)
            if self._changed and not self._progress.refusals:
                # A read of all children takes seconds, so changes that are due may go before it.
                is_read_recently = self._clock() - self.read_at < _LONGEST_WAIT_FOR_READ
                if is_unchanged or is_read_recently:
                    outcome = self._follow_change(self._at_rest, self._changed, spec, warn)
                    if outcome or is_unchanged:
                        return outcome
        return self._ensure_afresh(spec, warn)

    def _follow_change(
        self,
        before: tuple[LoadBalancer, Children],
        changed: ChangedChild,
        spec: LoadBalancerSpec,
        warn: Warn,
    ) -> Outcome:
        """Read only the child that the last request has changed, and go on if that is done."""
        is_young = self.poller.seconds_busy < _SECONDS_OF_CHEAP_POLLS
        client = self._load_balancers.client_for(before[0])
        if is_young and client.has_leaving_members(changed):
            return self.poller.still_busy()
        load_balancer, children = client.read_changed(*before, changed)
        if load_balancer.is_pending:
            return self._progress.while_pending(load_balancer)
        if load_balancer.status != ACTIVE:
            return self._ensure_afresh(spec, warn)
        return self._repair_or_change(load_balancer, children, spec, warn)

    def _ensure_afresh(self, spec: LoadBalancerSpec, warn: Warn) -> Outcome:
        """Fetch the owner's load balancers, keep the one that fits, and delete the others."""
        self._is_current, self._changed = False, None
        found = self._fetch_all()
        fitting = [existing for existing in found if existing.fits(spec)]
        if fitting:
            # An address has one port, so of two load balancers with one VIP the newer has it.
            newest = fitting[-1]
            others = [existing for existing in found if existing != newest]
            return self._repair_or_change(newest, None, spec, warn) or self._delete(others)
        self._at_rest = None
        if spec.members_only:
            return None
        if any(existing.provider != spec.provider.name for existing in found):
            self._load_balancers.require_provider(spec.provider.name)
        if requeue := self._delete(found):
            return requeue
        with self._load_balancers.reserve(self._owner):
            return self._create(spec)

    def _fetch_all(self) -> tuple[LoadBalancer, ...]:
        """Fetch the owner's load balancers, and delete the ports that deleted ones have leaked."""
        found = self._load_balancers.fetch(self._owner)
        for gone in self._deleted - {existing.id for existing in found}:
            self._vip_ports.delete_left_by(gone)
            self._deleted.discard(gone)
        if not found:
            self.targets, self.last_read_children = frozenset(), Children()
            self._progress.note_at_rest()
        elif len(found) > 1 or found[0].status != ACTIVE:
            self._learn_targets(found)
        return found

    def _learn_targets(self, load_balancers: Sequence[LoadBalancer]) -> None:
        if self.targets is None:
            for load_balancer in load_balancers:
                self._read_children(load_balancer)

    def _read_children(self, load_balancer: LoadBalancer) -> Children:
        client = self._load_balancers.client_for(load_balancer)
        children = client.read_children(load_balancer, self.last_read_children)
        self.last_read_children, self.read_at, self.needs_read = children, self._clock(), False
        self.targets = children.addresses | (self.targets or frozenset())
        return children

    def _create(self, spec: LoadBalancerSpec) -> Requeue:
        for vip in spec.vips:
            if vip.address and (wait := self._vip_ports.free_address(spec.network_id, vip.address)):
                return wait
        if wait := self._creates.too_soon() or self._slots.take(self._owner):
            return wait
        self._creates.count()
        self.targets = spec.addresses
        self.resends.note_create()
        created = self._load_balancers.create(self._owner, spec)
        self._creates.forget()
        LOG.info("Created the load balancer %s for %s", created.id, spec.name)
        return self._progress.after_acceptance()

    def _repair_or_change(
        self,
        load_balancer: LoadBalancer,
        children: Children | None,
        spec: LoadBalancerSpec,
        warn: Warn,
    ) -> Outcome:
        """Wait for a busy load balancer, rebuild a failed one, and change one that is at rest."""
        if load_balancer.is_pending:
            return self._progress.while_pending(load_balancer)
        if load_balancer.status == ERROR:
            return self._rebuild(load_balancer, "is in ERROR", spec, warn)
        children = children or self._read_children(load_balancer)
        if ERROR in children.statuses:
            return self._rebuild(load_balancer, "has a listener or pool in ERROR", spec, warn)
        if self._progress.is_at_work(load_balancer, children):
            return self.poller.still_busy()
        if children.is_pending:
            return self._rebuild(load_balancer, "has a part that stays in PENDING", spec, warn)
        if not (load_balancer.is_enabled or spec.provider.can_be_enabled):
            return self._rebuild(load_balancer, "has been disabled", spec, warn)
        if not spec.members_only and self._vip_ports.has_lost(load_balancer, spec.network_id):
            return self._rebuild(load_balancer, "has lost its port in Neutron", spec, warn)

        self._at_rest, self._changed = (load_balancer, children), None
        self.last_read_children, self.targets = children, children.addresses
        self._progress.note_at_rest()
        repair = requests.member_repair(children)
        self._is_current = repair is None
        if repair is None:
            return self._change(load_balancer, children, spec)
        warn(_failure(load_balancer, "has a member in ERROR", replaced="member"))
        if wait := self._member_repairs.too_soon():
            return self._change(load_balancer, children, spec) or wait
        if wait := self._slots.take(self._owner, is_urgent=True):
            return wait
        self._member_repairs.count()
        return self._send(load_balancer, repair, spec)

    def _change(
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
        self._is_current, self._changed = False, None
        if batch := request.batch:
            # The new members count at once, since the request may succeed without an answer.
            addresses = frozenset(member.address for member in batch.members)
            self.targets = addresses.union(self.targets or ())
        self._changed = self._load_balancers.client_for(load_balancer).change(request)
        if batch:
            self.resends.note_batch(batch)
        LOG.info("Asked the load balancer of %s to %s", spec.name, request.summary)
        self._progress.note_sent(request, spec)
        return self._progress.after_acceptance()

    def _rebuild(
        self, load_balancer: LoadBalancer, fault: str, spec: LoadBalancerSpec, warn: Warn
    ) -> Outcome:
        """Delete a failed load balancer, so that a later call creates a new one."""
        self._at_rest = None
        if spec.members_only:
            # The load balancer may still carry traffic, and this spec could not create another.
            raise Problem(
                Reason.LOAD_BALANCER_FAILED,
                f"The load balancer {load_balancer.id} {fault}. The controller replaces it once "
                "the cause of this object's other Events is gone.",
            )
        warn(_failure(load_balancer, fault, replaced="load balancer"))
        return self._delete([load_balancer], is_repair=True)

    def _delete(self, load_balancers: Sequence[LoadBalancer], is_repair: bool = False) -> Outcome:
        """Delete the first of these that is not busy. Return None only if there are none."""
        if not load_balancers:
            return None
        idle = [existing for existing in load_balancers if not existing.is_pending]
        if not idle:
            return self._progress.while_pending(load_balancers[0])
        load_balancer = idle[0]
        if load_balancer.status == ACTIVE and not is_repair:
            children = self._read_children(load_balancer)
            # Beside unfinished work, a delete can leave the VIP in OVN, in the way of the next.
            has_failed = ERROR in children.statuses
            if not has_failed and self._progress.is_at_work(load_balancer, children):
                return self.poller.still_busy()
        is_after_failure = is_repair or load_balancer.id in self._deleted
        if is_after_failure and (wait := self._deletes.too_soon()):
            return wait
        if wait := self._slots.take(self._owner):
            return wait
        self._load_balancers.client_for(load_balancer).delete(load_balancer)
        self._deleted.add(load_balancer.id)
        if is_after_failure:
            self._deletes.count()
        why = ", which has failed" if is_after_failure else ""
        LOG.info("Deleting the load balancer %s of %s%s", load_balancer.id, load_balancer.name, why)
        return self._progress.after_acceptance()


def _is_lasting_refusal(problem: Problem) -> bool:
    """Return True if Octavia has not carried out the request, and would refuse it again."""
    if isinstance(problem, CloudError):
        return problem.status == 400
    return problem.reason == Reason.LOAD_BALANCER_QUOTA_EXCEEDED


def _failure(load_balancer: LoadBalancer, fault: str, replaced: str) -> Problem:
    return Problem(
        Reason.LOAD_BALANCER_FAILED,
        f"The load balancer {load_balancer.id} {fault}. The controller replaces the {replaced}. "
        "If this keeps happening, the cause is in Octavia's log.",
    )
