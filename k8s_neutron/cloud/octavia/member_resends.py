"""Decides which pools get their unchanged members again. This module does no I/O.

OVN's provider can call a member ACTIVE that it has failed to add, and no read of Octavia shows
that. Any batch for the pool adds what OVN lacks, and changes nothing otherwise.
"""

from collections.abc import Callable

from k8s_neutron.cloud.octavia.model import Children, Pool
from k8s_neutron.cloud.octavia.requests import Batch

SECONDS_BETWEEN_TURNS = 600


class MemberResends:
    """The pools of one load balancer whose members are to be sent again.

    A pool is due at the first resync after it has gained a member, and when its load balancer has
    its turn. The resync's thread only sets flags, and the load balancer's worker does the rest.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.last_turn = clock()  # Counted from the start, so that a restart writes nothing.
        self._has_turn = self._has_resync_passed = False
        self._are_all_grown = False
        self._grown: set[str] = set()
        self._due: set[str] = set()

    @property
    def is_turn_due(self) -> bool:
        return self._clock() - self.last_turn >= SECONDS_BETWEEN_TURNS

    def note_resync(self) -> None:
        self._has_resync_passed = bool(self._grown) or self._are_all_grown

    def give_turn(self) -> None:
        self.last_turn, self._has_turn = self._clock(), True

    def note_create(self) -> None:
        self._are_all_grown = True

    def note_batch(self, batch: Batch) -> None:
        """Record a batch that Octavia has accepted. Any batch does the work of a resend."""
        self._due.discard(batch.pool.id)
        if batch.members <= batch.pool.member_set:
            self._grown.discard(batch.pool.id)
        else:
            self._grown.add(batch.pool.id)

    def update_due(self, children: Children) -> None:
        """Turn the flags into due pools, now that the load balancer's pools are known."""
        pool_ids = {pool.id for pool in children.pools if pool.members}
        if self._are_all_grown:
            self._grown, self._are_all_grown = set(pool_ids), False
        if self._has_resync_passed:
            self._has_resync_passed = False
            self._due |= self._grown
            self._grown.clear()
        if self._has_turn:
            self._has_turn = False
            self._due |= pool_ids
        self._due &= pool_ids

    def next_pool(self, children: Children) -> Pool | None:
        return next((pool for pool in children.pools if pool.id in self._due), None)
