"""Takes one owner's load balancer to its plan, a change at a time, and repairs it if it fails."""

import logging
from collections.abc import Callable, Sequence

from k8s_neutron.cloud.octavia import l7_requests, requests
from k8s_neutron.cloud.octavia.load_balancers import ChangedChild, LoadBalancerCache
from k8s_neutron.cloud.octavia.member_resends import MemberResends
from k8s_neutron.cloud.octavia.model import (
    ACTIVE,
    ALLOWED,
    ERROR,
    Children,
    LoadBalancer,
    LoadBalancerSpec,
)
from k8s_neutron.cloud.octavia.requests import OctaviaRequest
from k8s_neutron.cloud.octavia.status_poller import AttemptBackoff, StatusPoller
from k8s_neutron.cloud.octavia.vip_ports import VipPorts
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.runtime.outcome import Outcome, Problem, Requeue
from k8s_neutron.runtime.reasons import Reason

LOG = logging.getLogger(__name__)

_SECONDS_TO_SHOW = 20  # For a change to show, while Octavia already says ACTIVE.
_SECONDS_FOR_A_PART = 1
_INVALID, _GONE, _BUSY = 400, 404, 409
_REFUSALS_BY_CHANCE = 3

Warn = Callable[[Problem], None]


class LoadBalancerSyncer:
    """Calls must not overlap. The work queue sees to that."""

    def __init__(
        self,
        owner: str,
        load_balancers: LoadBalancerCache,
        vip_ports: VipPorts,
        pending_timeout: float,
        clock: Callable[[], float],
    ) -> None:
        self.poller = StatusPoller(clock)
        self.resends = MemberResends(clock)
        self.targets: frozenset[str] | None = None  # All that it may send to, once that is known.
        self.read_at = float("-inf")  # When all of its parts last were.
        self.needs_read = False
        self._clock = clock
        self._owner = owner
        self._load_balancers = load_balancers
        self._vip_ports = vip_ports
        self._pending_timeout = pending_timeout
        self._seen: tuple[LoadBalancer, Children] | None = None  # As last read at rest.
        self._is_current = False  # We have sent nothing since.
        self._latest = Children()  # As last read, at rest or not.
        self._sent: tuple[OctaviaRequest, LoadBalancerSpec] | None = None
        self._changed: ChangedChild | None = None  # The only part that differs from _seen.
        self._deleted: set[str] = set()
        self._refusals = 0  # Since the last request that was accepted.
        self._turns: dict[str, int] = {}  # By path. The higher, the later it was tried.
        self._creates = AttemptBackoff(60, clock)  # Each that is refused leaks a port.
        self._deletes = AttemptBackoff(600, clock)
        self._member_repairs = AttemptBackoff(600, clock)

    def ensure(self, spec: LoadBalancerSpec, warn: Warn) -> Outcome:
        """tell gets each failure that is being repaired."""
        try:
            return self.poller.begin_look() or self._ensure(spec, warn)
        except CloudError as error:
            return self._overtaken(error)

    def release(self) -> Outcome:
        self._seen = None
        try:
            return self.poller.begin_look() or self._delete(self._look())
        except CloudError as error:
            return self._overtaken(error)

    def fetch_targets(self) -> frozenset[str]:
        """Learns its targets, where there is no plan to ensure."""
        if self.targets is None:
            self._learn_targets(self._look())
        return self.targets or frozenset()

    @property
    def last_read_children(self) -> Children:
        return self._latest

    def fetch(self) -> tuple[LoadBalancer, Children] | None:
        """Return the existing load balancer. Octavia is asked unless it has been seen at rest."""
        if self._seen or self._load_balancers.is_absent(self._owner):
            return self._seen
        found = self._look()
        return (found[-1], self._read_parts(found[-1])) if found else None

    def ready_load_balancer(self, spec: LoadBalancerSpec) -> LoadBalancer | None:
        """The load balancer, once it has been seen at rest."""
        return self._seen[0] if self._seen and self._seen[0].fits(spec) else None

    def admits_more(self, spec: LoadBalancerSpec) -> bool:
        """Whether it has been seen to admit sources that the plan does not."""
        wanted = {cidr for port in spec.listeners for cidr in port.options.get(ALLOWED, ())}
        present = (set(listener.options.get(ALLOWED, ())) for listener in self._latest.listeners)
        return bool(wanted) and any(not cidrs or not cidrs <= wanted for cidrs in present)

    def _ensure(self, spec: LoadBalancerSpec, warn: Warn) -> Outcome:
        # Each sweep's list shows when a load balancer or any part of it was last changed.
        listed = self._load_balancers.cached(self._owner)
        is_doubted = self.needs_read or any(map(self._vip_ports.is_suspect, listed))
        if self._seen and self._seen[0].fits(spec):
            is_unchanged = listed == (self._seen[0],) and not is_doubted
            if self._is_current and is_unchanged:
                return self._change(*self._seen, spec)
            if self._changed and not self._refusals:
                load_balancer, children = self._load_balancers.read_changed(
                    *self._seen, self._changed
                )
                if load_balancer.is_pending:
                    return self._await_octavia(load_balancer)
                if load_balancer.status == ACTIVE and is_unchanged:
                    return self._tend(load_balancer, children, spec, warn)
        self._is_current, self._changed = False, None
        found = self._look()
        # An address has one port, so of two with one VIP the newer has it.
        fitting = [existing for existing in found if existing.fits(spec)][-1:]
        spare = [existing for existing in found if existing not in fitting]
        if fitting:
            return self._tend(fitting[0], None, spec, warn) or self._delete(spare)
        self._seen = None
        if spec.members_only:
            return None
        if any(existing.provider != spec.provider.name for existing in spare):
            self._load_balancers.require_provider(spec.provider.name)
        return self._delete(spare) or self._create(spec)

    def _look(self) -> tuple[LoadBalancer, ...]:
        found = self._load_balancers.fetch(self._owner)
        for gone in self._deleted - {existing.id for existing in found}:
            self._vip_ports.delete_left_by(gone)
            self._deleted.discard(gone)
        if not found:
            self.targets, self._latest, self._sent = frozenset(), Children(), None
            self.poller.at_rest()
        elif len(found) > 1 or found[0].status != ACTIVE:
            self._learn_targets(found)
        return found

    def _learn_targets(self, load_balancers: Sequence[LoadBalancer]) -> None:
        for load_balancer in load_balancers if self.targets is None else ():
            self._read_parts(load_balancer)

    def _read_parts(self, load_balancer: LoadBalancer) -> Children:
        self._latest = self._load_balancers.read_children(load_balancer, self._latest)
        self.read_at, self.needs_read = self._clock(), False
        self.targets = self._latest.addresses | (self.targets or frozenset())
        return self._latest

    def _create(self, spec: LoadBalancerSpec) -> Requeue:
        for address in filter(None, (vip.address for vip in spec.vips)):
            if wait := self._vip_ports.free_address(spec.network_id, address):
                return wait
        if wait := self._creates.too_soon():
            return wait
        self._creates.count()
        self.targets = spec.addresses
        self.resends.note_create()
        made = self._load_balancers.create(self._owner, spec)
        self._creates.forget()
        LOG.info("Created the load balancer %s for %s", made.id, spec.name)
        return self._accepted()

    def _tend(
        self,
        load_balancer: LoadBalancer,
        children: Children | None,
        spec: LoadBalancerSpec,
        warn: Warn,
    ) -> Outcome:
        if load_balancer.is_pending:
            return self._await_octavia(load_balancer)
        if load_balancer.status == ERROR:
            return self._rebuild(load_balancer, "is in ERROR", spec, warn)
        children = children or self._read_parts(load_balancer)
        if ERROR in children.statuses:
            return self._rebuild(load_balancer, "has a listener or pool in ERROR", spec, warn)
        if self._is_at_work(load_balancer, children):
            return self.poller.still_busy()
        if children.is_pending:
            return self._rebuild(load_balancer, "has a part that stays in PENDING", spec, warn)
        if not (load_balancer.is_enabled or spec.provider.can_be_enabled):
            return self._rebuild(load_balancer, "has been disabled", spec, warn)
        if not spec.members_only and self._vip_ports.has_lost(load_balancer, spec.network_id):
            return self._rebuild(load_balancer, "has lost its port in Neutron", spec, warn)
        self._seen, self._latest, self.targets = (
            (load_balancer, children),
            children,
            children.addresses,
        )
        self._sent = self._changed = None
        self.poller.at_rest()
        repair = requests.member_repair(children)
        self._is_current = repair is None
        if repair is None:
            return self._change(load_balancer, children, spec)
        _report(load_balancer, "has a member in ERROR", warn)
        if wait := self._member_repairs.too_soon():
            return self._change(load_balancer, children, spec) or wait
        self._member_repairs.count()
        return self._send(repair, spec)

    def _is_at_work(self, load_balancer: LoadBalancer, children: Children) -> bool:
        """OVN's provider says ACTIVE after a request's first step, and would run a second request
        beside the rest. It takes a part at a time."""
        seconds = self.poller.seconds_busy - children.size * _SECONDS_FOR_A_PART
        if children.is_pending:
            return seconds < self._pending_timeout
        if self._sent is None or seconds >= _SECONDS_TO_SHOW:
            return False
        request, spec = self._sent
        if batch := request.batch:
            pool = children.pool(batch.pool.id)
            return pool is not None and pool.member_set != batch.members
        return request in (*_due(load_balancer, children, spec), requests.member_repair(children))

    def _change(
        self, load_balancer: LoadBalancer, children: Children, spec: LoadBalancerSpec
    ) -> Outcome:
        """Requests take turns, so that one that is always due, or is refused, starves no other."""
        due = _due(load_balancer, children, spec)
        if not due:
            self._turns.clear()
            return self._resend_members(children, spec)
        request = min(due, key=lambda request: self._turns.get(request.path, 0))
        self._turns[request.path] = max(self._turns.values(), default=0) + 1
        try:
            return self._send(request, spec)
        except Problem as problem:
            # A refusal of new members, as for the quota, must not keep those that are to leave.
            if _is_lasting_refusal(problem) and (removals := requests.removals_of(request)):
                self._send(removals, spec)
            raise

    def _resend_members(self, children: Children, spec: LoadBalancerSpec) -> Outcome:
        if not spec.provider.loses_members:
            return None
        self.resends.take_note_of(children)
        if (pool := self.resends.next_pool(children)) is None:
            return None
        title = f"{pool.name} again its"
        return self._send(requests.set_members(pool, title, pool.member_set, spec), spec)

    def _send(self, request: OctaviaRequest, spec: LoadBalancerSpec) -> Requeue:
        self._is_current, self._changed = False, None
        if batch := request.batch:
            addresses = frozenset(member.address for member in batch.members)
            self.targets = addresses.union(self.targets or ())
        self._changed = self._load_balancers.change(request)
        if batch:
            self.resends.note_batch(batch)
        LOG.info("Asked the load balancer of %s to %s", spec.name, request.summary)
        self._sent = request, spec
        return self._accepted()

    def _rebuild(
        self, load_balancer: LoadBalancer, flaw: str, spec: LoadBalancerSpec, warn: Warn
    ) -> Outcome:
        self._seen = None
        if spec.members_only:
            # It may still carry traffic, and this plan could not make another.
            fix = "It is made again once the cause of this object's other Events is gone."
            raise Problem(
                Reason.LOAD_BALANCER_FAILED, f"The load balancer {load_balancer.id} {flaw}. {fix}"
            )
        _report(load_balancer, flaw, warn)
        return self._delete([load_balancer], is_repair=True)

    def _delete(self, load_balancers: Sequence[LoadBalancer], is_repair: bool = False) -> Outcome:
        idle = [existing for existing in load_balancers if not existing.is_pending]
        if not idle:
            return self._await_octavia(load_balancers[0]) if load_balancers else None
        load_balancer = idle[0]
        if load_balancer.status == ACTIVE and not is_repair:
            children = self._read_parts(load_balancer)
            # Beside unfinished work, a delete can leave the VIP in OVN, in the way of the next.
            if ERROR not in children.statuses and self._is_at_work(load_balancer, children):
                return self.poller.still_busy()
        is_after_failure = is_repair or load_balancer.id in self._deleted
        if is_after_failure and (wait := self._deletes.too_soon()):
            return wait
        self._load_balancers.delete(load_balancer)
        self._deleted.add(load_balancer.id)
        if is_after_failure:
            self._deletes.count()
        why = ", which has failed" if is_after_failure else ""
        LOG.info("Deleting the load balancer %s of %s%s", load_balancer.id, load_balancer.name, why)
        return self._accepted()

    def _accepted(self) -> Requeue:
        self._refusals = 0
        return self.poller.after_request()

    def _overtaken(self, error: CloudError) -> Requeue:
        """Someone else may have changed or deleted it since we looked."""
        self._refusals += 1
        if error.status not in (_GONE, _BUSY) or self._refusals > _REFUSALS_BY_CHANCE:
            raise error
        return self.poller.still_busy()

    def _await_octavia(self, load_balancer: LoadBalancer) -> Requeue:
        if self.poller.seconds_busy >= self._pending_timeout:
            raise Problem(
                Reason.LOAD_BALANCER_STUCK,
                f"The load balancer {load_balancer.id} has been in {load_balancer.status} for over "
                f"{self._pending_timeout:.0f} s, and takes no change. Once the cloud's "
                "administrator has set it to ERROR in Octavia's database, it is replaced.",
            )
        return self.poller.still_busy()


def _due(
    load_balancer: LoadBalancer, children: Children, spec: LoadBalancerSpec
) -> list[OctaviaRequest]:
    if spec.members_only:
        return list(requests.other_pool_changes(children, spec))
    return list(
        (l7_requests.changes if spec.l7_listeners else requests.changes)(
            load_balancer, children, spec
        )
    )


def _is_lasting_refusal(problem: Problem) -> bool:
    """Return True if Octavia has not carried out the request, and would refuse it again."""
    if isinstance(problem, CloudError):
        return problem.status == _INVALID
    return problem.reason == Reason.LOAD_BALANCER_QUOTA_EXCEEDED


def _report(load_balancer: LoadBalancer, flaw: str, warn: Warn) -> None:
    fix = "That is being made again. If it keeps happening, the cause is in Octavia's log."
    warn(
        Problem(Reason.LOAD_BALANCER_FAILED, f"The load balancer {load_balancer.id} {flaw}. {fix}")
    )
