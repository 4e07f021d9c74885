"""Decides the next step that brings one owner's load balancer to its spec, or repairs it."""

from collections.abc import Callable

from k8s_neutron.cloud.octavia import requests
from k8s_neutron.cloud.octavia.change_sender import ChangeSender
from k8s_neutron.cloud.octavia.change_slots import ChangeSlots
from k8s_neutron.cloud.octavia.known_state import KnownState
from k8s_neutron.cloud.octavia.lifecycle import LoadBalancerLifecycle
from k8s_neutron.cloud.octavia.load_balancer_client import ChangedChild
from k8s_neutron.cloud.octavia.load_balancers import LoadBalancerCache
from k8s_neutron.cloud.octavia.model import (
    ACTIVE,
    ERROR,
    Children,
    LoadBalancer,
    LoadBalancerSpec,
)
from k8s_neutron.cloud.octavia.progress import RequestProgress
from k8s_neutron.cloud.octavia.status_poller import StatusPoller
from k8s_neutron.cloud.octavia.vip_ports import VipPorts
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.runtime.outcome import Outcome, Problem
from k8s_neutron.runtime.reasons import Reason

_SECONDS_OF_CHEAP_POLLS = 5  # These polls cannot tell a failed batch from an unfinished one.
_LONGEST_WAIT_FOR_READ = 90

Warn = Callable[[Problem], None]


class LoadBalancerSyncer:
    """Keeps one owner's load balancer. Calls must not overlap, which the work queue ensures."""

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
        self.known = known = KnownState(load_balancers, clock)
        self._clock = clock
        self._owner = owner
        self._load_balancers = load_balancers
        self._vip_ports = vip_ports
        self._slots = slots
        self._progress = progress = RequestProgress(self.poller, pending_timeout)
        self._lifecycle = LoadBalancerLifecycle(
            owner, load_balancers, vip_ports, slots, known, progress, clock
        )
        self.changes = ChangeSender(owner, load_balancers, slots, known, progress, clock)

    def ensure(self, spec: LoadBalancerSpec, warn: Warn) -> Outcome:
        """Take the next step towards the spec. warn gets each failure that is being repaired."""
        return self._step(lambda: self._ensure(spec, warn))

    def release(self) -> Outcome:
        """Take the next step in deleting the owner's load balancers. None means all are gone."""
        self.known.at_rest = None
        return self._step(lambda: self._lifecycle.delete(self._lifecycle.fetch_all()))

    def fetch_targets(self) -> frozenset[str]:
        """Return the members' addresses, and read them if necessary. This needs no spec."""
        if self.known.targets is None:
            self.known.learn_targets(self._lifecycle.fetch_all())
        return self.known.targets or frozenset()

    def fetch(self) -> tuple[LoadBalancer, Children] | None:
        """Return the existing load balancer. Octavia is asked unless it has been seen at rest."""
        if self.known.at_rest or self._load_balancers.is_absent(self._owner):
            return self.known.at_rest
        found = self._lifecycle.fetch_all()
        return (found[-1], self.known.read_children(found[-1])) if found else None

    def ready_load_balancer(self, spec: LoadBalancerSpec) -> LoadBalancer | None:
        """Return the load balancer if it fits the spec, and has been seen at rest."""
        at_rest = self.known.at_rest
        return at_rest[0] if at_rest and at_rest[0].fits(spec) else None

    def _step(self, step: Callable[[], Outcome]) -> Outcome:
        """Take the step unless it is too early, and give the slot back if Octavia has finished."""
        # Without a load balancer at rest, a step begins with reads, which are of no use in line.
        if self.known.at_rest is None and (wait := self._slots.await_turn(self._owner)):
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
        may_be_stale = self.known.needs_read or any(map(self._vip_ports.is_suspect, listed))
        if self.known.at_rest and self.known.at_rest[0].fits(spec):
            is_unchanged = listed == (self.known.at_rest[0],) and not may_be_stale
            if self.known.is_current and is_unchanged:
                return self.changes.send_next(*self.known.at_rest, spec)
            if self.known.changed and not self._progress.refusals:
                # A read of all children takes seconds, so changes that are due may go before it.
                is_read_recently = self._clock() - self.known.read_at < _LONGEST_WAIT_FOR_READ
                if is_unchanged or is_read_recently:
                    outcome = self._follow_change(
                        self.known.at_rest, self.known.changed, spec, warn
                    )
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
        self.known.is_current, self.known.changed = False, None
        found = self._lifecycle.fetch_all()
        fitting = [existing for existing in found if existing.fits(spec)]
        if fitting:
            # An address has one port, so of two load balancers with one VIP the newer has it.
            newest = fitting[-1]
            others = [existing for existing in found if existing != newest]
            wait = self._repair_or_change(newest, None, spec, warn)
            return wait or self._lifecycle.delete(others)
        self.known.at_rest = None
        if spec.members_only:
            return None
        if any(existing.provider != spec.provider.name for existing in found):
            self._load_balancers.require_provider(spec.provider.name)
        if requeue := self._lifecycle.delete(found):
            return requeue
        with self._load_balancers.reserve(self._owner):
            return self._lifecycle.create(spec, self.changes.resends)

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
        children = children or self.known.read_children(load_balancer)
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

        self.known.at_rest, self.known.changed = (load_balancer, children), None
        self.known.last_read_children, self.known.targets = children, children.addresses
        self._progress.note_at_rest()
        repair = requests.member_repair(children)
        self.known.is_current = repair is None
        if repair is None:
            return self.changes.send_next(load_balancer, children, spec)
        warn(_failure(load_balancer, "has a member in ERROR", replaced="member"))
        return self.changes.repair_member(load_balancer, children, repair, spec)

    def _rebuild(
        self, load_balancer: LoadBalancer, fault: str, spec: LoadBalancerSpec, warn: Warn
    ) -> Outcome:
        """Delete a failed load balancer, so that a later call creates a new one."""
        self.known.at_rest = None
        if spec.members_only:
            # The load balancer may still carry traffic, and this spec could not create another.
            raise Problem(
                Reason.LOAD_BALANCER_FAILED,
                f"The load balancer {load_balancer.id} {fault}. The controller replaces it once "
                "the cause of this object's other Events is gone.",
            )
        warn(_failure(load_balancer, fault, replaced="load balancer"))
        return self._lifecycle.delete([load_balancer], is_repair=True)


def _failure(load_balancer: LoadBalancer, fault: str, replaced: str) -> Problem:
    return Problem(
        Reason.LOAD_BALANCER_FAILED,
        f"The load balancer {load_balancer.id} {fault}. The controller replaces the {replaced}. "
        "If this keeps happening, the cause is in Octavia's log.",
    )
