"""Takes each load balancer to its plan, one change at a time, and repairs those that fail."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from k8s_neutron.cloud.balancers import requests
from k8s_neutron.cloud.balancers.inventory import Balancers
from k8s_neutron.cloud.balancers.model import ACTIVE, ALLOWED, ERROR, Balancer, Parts, Plan
from k8s_neutron.cloud.balancers.requests import Request
from k8s_neutron.cloud.balancers.vip_ports import VipPorts
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.runtime.outcome import Outcome, Problem, Wait

LOG = logging.getLogger(__name__)

_SECONDS_TO_SHOW = 20  # For a change to show, while Octavia already says ACTIVE.
_FIRST_PAUSE, _LONGEST_PAUSE = 5, 600  # Between repairs.
_GONE, _BUSY = 404, 409
_REFUSALS_BY_CHANCE = 3


@dataclass
class _Memory:
    seen: tuple[Balancer, Parts] | None = None  # As last read at rest.
    is_current: bool = False  # We have sent nothing since.
    targets: frozenset[str] | None = None  # All addresses that it may send to, if that is known.
    busy_since: float | None = None
    sent: tuple[Request, Plan] | None = None
    deleted: set[str] = field(default_factory=set)
    refusals: int = 0  # Since the last change that was accepted.
    repairs: int = 0
    last_repair: float = 0


class Keeper:
    """Calls for one owner must not overlap. The work queue sees to that."""

    def __init__(
        self,
        balancers: Balancers,
        vip_ports: VipPorts,
        patience: float,
        clock: Callable[[], float],
    ) -> None:
        self._balancers = balancers
        self._vip_ports = vip_ports
        self._patience = patience
        self._clock = clock
        self._memories: dict[str, _Memory] = {}

    def ensure(self, owner: str, plan: Plan, tell: Callable[[Problem], None]) -> Outcome:
        """tell gets each failure that is being repaired."""
        memory = self._memories.setdefault(owner, _Memory())
        try:
            if (
                memory.seen
                and memory.is_current
                and self._is_unchanged(owner, memory.seen[0], plan)
            ):
                return self._change(memory, *memory.seen, plan)
            memory.is_current = False
            found = self._look(owner, memory)
            # An address has one port, so of two with one VIP the newer has it.
            fitting = [each for each in found if each.fits(plan)][-1:]
            spare = [each for each in found if each not in fitting]
            if fitting:
                outcome = self._tend(memory, fitting[0], plan, tell)
                return outcome or (self._delete(memory, spare) if spare else None)
            memory.seen = None
            return self._delete(memory, spare) if spare else self._create(owner, plan)
        except CloudError as error:
            return self._overtaken(memory, error)

    def release(self, owner: str) -> Outcome:
        if self._balancers.is_absent(owner) and owner not in self._memories:
            return None
        memory = self._memories.setdefault(owner, _Memory())
        memory.seen = None
        try:
            if found := self._look(owner, memory):
                return self._delete(memory, found)
        except CloudError as error:
            return self._overtaken(memory, error)
        del self._memories[owner]
        return None

    def exposable(self, owner: str, plan: Plan) -> Balancer | None:
        """Its load balancer, if that is known to admit just the sources of the plan."""
        memory = self._memories.get(owner)
        if memory is None or memory.seen is None or not memory.seen[0].fits(plan):
            return None
        balancer, parts = memory.seen
        wanted = [port.options.get(ALLOWED) for port in plan.ports]
        is_as_planned = all(each.options.get(ALLOWED) in wanted for each in parts.listeners)
        return balancer if is_as_planned else None

    def senders_to(self, address: str) -> list[str]:
        """The owners whose load balancer has this member, or has not been read yet."""
        memories = ((owner, self._memories.get(owner)) for owner in self._balancers.owners())
        return [o for o, m in memories if m is None or m.targets is None or address in m.targets]

    def _is_unchanged(self, owner: str, balancer: Balancer, plan: Plan) -> bool:
        """Each sweep's list shows when a load balancer or any part of it was last changed."""
        return self._balancers.remembered(owner) == (balancer,) and balancer.fits(plan)

    def _look(self, owner: str, memory: _Memory) -> tuple[Balancer, ...]:
        found = self._balancers.find(owner)
        for gone in memory.deleted - {each.id for each in found}:
            self._vip_ports.collect_of(gone)
            memory.deleted.discard(gone)
        if not found:
            memory.targets, memory.busy_since, memory.sent = frozenset(), None, None
        elif memory.targets is None and (len(found) > 1 or found[0].status != ACTIVE):
            memory.targets = frozenset().union(
                *(self._balancers.read_parts(each).addresses for each in found)
            )
        return found

    def _create(self, owner: str, plan: Plan) -> Wait:
        for address in filter(None, (vip.address for vip in plan.vips)):
            if wait := self._vip_ports.make_room(plan.network_id, address, self._is_leaving):
                return wait
        memory = self._memories[owner]
        memory.targets = plan.addresses
        made = self._balancers.create(owner, plan)
        LOG.info("Created the load balancer %s for %s", made.id, plan.name)
        return self._await_change(memory)

    def _is_leaving(self, balancer_id: str) -> bool:
        """An address has one owner at a time. So one of ours that holds it is as good as gone."""
        for owner in self._balancers.owners():
            if any(each.id == balancer_id for each in self._balancers.remembered(owner)):
                since = self._memories.get(owner, _Memory()).busy_since
                return since is None or self._clock() - since < self._patience
        return False

    def _tend(
        self, memory: _Memory, balancer: Balancer, plan: Plan, tell: Callable[[Problem], None]
    ) -> Outcome:
        if balancer.is_pending:
            return self._await_octavia(memory, balancer)
        if balancer.status == ERROR:
            return self._rebuild(memory, balancer, "is in ERROR", tell)
        parts = self._balancers.read_parts(balancer)
        memory.targets = parts.addresses | (memory.targets or frozenset())
        if ERROR in parts.statuses:
            return self._rebuild(memory, balancer, "has a listener or pool in ERROR", tell)
        # OVN's provider says ACTIVE after the first of a request's steps.
        if (parts.statuses | parts.member_statuses) - {ACTIVE, ERROR}:
            if self._seconds_busy(memory) < self._patience:
                return self._pause(memory)
            return self._rebuild(memory, balancer, "has a part that stays in PENDING", tell)
        if self._is_yet_to_show(memory, balancer, parts):
            return self._pause(memory)
        memory.seen, memory.targets = (balancer, parts), parts.addresses
        memory.busy_since = memory.sent = None
        if ERROR not in parts.member_statuses:
            memory.is_current = True
        elif wait := self._await_repair(memory, balancer, "has a member in ERROR", tell):
            return wait
        return self._change(memory, balancer, parts, plan)

    def _is_yet_to_show(self, memory: _Memory, balancer: Balancer, parts: Parts) -> bool:
        """A second batch beside an unfinished one would lose members."""
        if memory.sent is None or self._seconds_busy(memory) >= _SECONDS_TO_SHOW:
            return False
        request, plan = memory.sent
        return requests.next_request(balancer.id, parts, plan) == request

    def _change(self, memory: _Memory, balancer: Balancer, parts: Parts, plan: Plan) -> Outcome:
        if (request := requests.next_request(balancer.id, parts, plan)) is None:
            return None
        memory.is_current = False
        memory.targets = parts.addresses | plan.addresses
        self._balancers.change(request)
        LOG.info("Asked the load balancer of %s to %s", plan.name, request.summary)
        memory.sent = request, plan
        return self._await_change(memory)

    def _rebuild(
        self, memory: _Memory, balancer: Balancer, flaw: str, tell: Callable[[Problem], None]
    ) -> Wait:
        return self._await_repair(memory, balancer, flaw, tell) or self._delete(memory, [balancer])

    def _await_repair(
        self, memory: _Memory, balancer: Balancer, flaw: str, tell: Callable[[Problem], None]
    ) -> Wait | None:
        """None when it is time for the next attempt."""
        plan = "It is being made again. If that keeps happening, the cause is in Octavia's log."
        tell(Problem("LoadBalancerFailed", f"The load balancer {balancer.id} {flaw}. {plan}"))
        since = self._clock() - memory.last_repair
        if since > 2 * _LONGEST_PAUSE:
            memory.repairs = 0
        pause = min(_FIRST_PAUSE * 2 ** min(memory.repairs - 1, 20), _LONGEST_PAUSE)
        if memory.repairs and since < pause:
            return Wait("the last repair was only just now", pause - since, polls=False)
        LOG.warning("The load balancer %s of %s %s", balancer.id, balancer.name, flaw)
        memory.repairs, memory.last_repair = memory.repairs + 1, self._clock()
        return None

    def _delete(self, memory: _Memory, balancers: Sequence[Balancer]) -> Wait:
        memory.deleted |= {each.id for each in balancers}
        if memory.seen and memory.seen[0].id in memory.deleted:
            memory.seen = None
        if not (idle := [each for each in balancers if not each.is_pending]):
            return self._await_octavia(memory, balancers[0])
        for balancer in idle:
            self._balancers.delete(balancer)
            LOG.info("Deleting the load balancer %s of %s", balancer.id, balancer.name)
        return self._await_change(memory)

    def _overtaken(self, memory: _Memory, error: CloudError) -> Wait:
        """Someone else has changed or deleted it since we looked."""
        memory.refusals += 1
        if error.status not in (_GONE, _BUSY) or memory.refusals > _REFUSALS_BY_CHANCE:
            raise error
        return self._pause(memory)

    def _await_change(self, memory: _Memory) -> Wait:
        memory.busy_since, memory.refusals = self._clock(), 0
        return self._pause(memory)

    def _await_octavia(self, memory: _Memory, balancer: Balancer) -> Wait:
        if self._seconds_busy(memory) >= self._patience:
            raise Problem(
                "LoadBalancerStuck",
                f"The load balancer {balancer.id} has been in {balancer.status} for over "
                f"{self._patience:.0f} s, and takes no change. Once the cloud's administrator has "
                "set it to ERROR in Octavia's database, it is replaced.",
            )
        return self._pause(memory)

    def _pause(self, memory: _Memory) -> Wait:
        seconds = min(max(self._seconds_busy(memory) / 4, 0.25), 5)
        return Wait("Octavia is at work", seconds, polls=False)

    def _seconds_busy(self, memory: _Memory) -> float:
        if memory.busy_since is None:
            memory.busy_since = self._clock()
        return self._clock() - memory.busy_since
