"""Holds a LoadBalancerSyncer for each owner."""

import heapq
from collections.abc import Callable

from k8s_neutron.cloud.octavia.change_slots import ChangeSlots
from k8s_neutron.cloud.octavia.load_balancers import LoadBalancerCache
from k8s_neutron.cloud.octavia.member_resends import MemberResends
from k8s_neutron.cloud.octavia.syncer import LoadBalancerSyncer
from k8s_neutron.cloud.octavia.vip_ports import VipPorts
from k8s_neutron.runtime.outcome import Outcome

_READ_IN_A_RESYNC = 5


def _read_order(syncer: LoadBalancerSyncer) -> float:
    """Return the sort key for rereads. A syncer whose reread is still due must not block others."""
    return float("inf") if syncer.known.needs_read else syncer.known.read_at


def _schedule_resends(all_resends: list[MemberResends]) -> None:
    """Tell each load balancer of the resync, and give a turn to one at most."""
    for resends in all_resends:
        resends.note_resync()
    oldest = min(all_resends, key=lambda resends: resends.last_turn, default=None)
    if oldest and oldest.is_turn_due:
        oldest.give_turn()


class LoadBalancerSyncers:
    """The syncers of one kind of owner, and the upkeep that takes turns among them."""

    def __init__(
        self,
        load_balancers: LoadBalancerCache,
        vip_ports: VipPorts,
        slots: ChangeSlots,
        pending_timeout: float,
        clock: Callable[[], float],
    ) -> None:
        self._load_balancers = load_balancers
        self._vip_ports = vip_ports
        self._slots = slots
        self._pending_timeout = pending_timeout
        self._clock = clock
        self._syncers: dict[str, LoadBalancerSyncer] = {}

    def syncer(self, owner: str) -> LoadBalancerSyncer:
        """Return the owner's syncer, which is created at the first call."""
        if owner not in self._syncers:
            self._syncers[owner] = LoadBalancerSyncer(
                owner,
                self._load_balancers,
                self._vip_ports,
                self._slots,
                self._pending_timeout,
                self._clock,
            )
        return self._syncers[owner]

    def has_syncer(self, owner: str) -> bool:
        return owner in self._syncers

    def release(self, owner: str) -> Outcome:
        """Delete the owner's load balancers, and drop its syncer once they are gone."""
        if self._load_balancers.is_absent(owner) and owner not in self._syncers:
            return None
        if (wait := self.syncer(owner).release()) is None:
            del self._syncers[owner]
        return wait

    def schedule_rereads(self) -> None:
        """Have the load balancers that were read longest ago read again. Call this at a resync.

        A change within the second of the last read leaves updated_at as it was, and members cannot
        be listed in bulk. So the load balancers take turns.
        """
        syncers = list(self._syncers.copy().values())
        for syncer in heapq.nsmallest(_READ_IN_A_RESYNC, syncers, _read_order):
            syncer.known.needs_read = True
        _schedule_resends([syncer.changes.resends for syncer in syncers])

    def senders_to(self, address: str) -> list[str]:
        """Return the owners whose load balancer has this member, or has not been read yet."""

        def may_send(owner: str) -> bool:
            syncer = self._syncers.get(owner)
            targets = syncer.known.targets if syncer else None
            return targets is None or address in targets

        return list(filter(may_send, self._load_balancers.owners()))
