"""The keepers of all load balancers."""

import heapq
from collections.abc import Callable

from k8s_neutron.cloud.octavia.load_balancers import LoadBalancerCache
from k8s_neutron.cloud.octavia.member_resends import MemberResends
from k8s_neutron.cloud.octavia.syncer import LoadBalancerSyncer
from k8s_neutron.cloud.octavia.vip_ports import VipPorts
from k8s_neutron.runtime.outcome import Outcome

_READ_IN_A_RESYNC = 5


def _last_read(syncer: LoadBalancerSyncer) -> float:
    """One that has not answered its last turn must not take all later ones."""
    return float("inf") if syncer.needs_read else syncer.read_at


def _schedule_resends(all_resends: list[MemberResends]) -> None:
    """Tell each load balancer of the sweep, and give a turn to one at most."""
    for resends in all_resends:
        resends.note_resync()
    oldest = min(all_resends, key=lambda resends: resends.last_turn, default=None)
    if oldest and oldest.is_turn_due:
        oldest.give_turn()


class LoadBalancerSyncers:
    def __init__(
        self,
        load_balancers: LoadBalancerCache,
        vip_ports: VipPorts,
        pending_timeout: float,
        clock: Callable[[], float],
    ) -> None:
        self._load_balancers = load_balancers
        self._vip_ports = vip_ports
        self._pending_timeout = pending_timeout
        self._clock = clock
        self._syncers: dict[str, LoadBalancerSyncer] = {}

    def syncer(self, owner: str) -> LoadBalancerSyncer:
        if owner not in self._syncers:
            self._syncers[owner] = LoadBalancerSyncer(
                owner, self._load_balancers, self._vip_ports, self._pending_timeout, self._clock
            )
        return self._syncers[owner]

    def release(self, owner: str) -> Outcome:
        if self._load_balancers.is_absent(owner) and owner not in self._syncers:
            return None
        if (wait := self.syncer(owner).release()) is None:
            del self._syncers[owner]
        return wait

    def schedule_rereads(self) -> None:
        """A change within the second of our last look leaves updated_at as it was. Members
        cannot be listed in bulk, so those that were read longest ago take their turn."""
        syncers = list(self._syncers.copy().values())
        for syncer in heapq.nsmallest(_READ_IN_A_RESYNC, syncers, _last_read):
            syncer.needs_read = True
        _schedule_resends([syncer.resends for syncer in syncers])

    def senders_to(self, address: str) -> list[str]:
        """The owners whose load balancer has this member, or has not been read yet."""

        def may_send(owner: str) -> bool:
            syncer = self._syncers.get(owner)
            targets = syncer.targets if syncer else None
            return targets is None or address in targets

        return list(filter(may_send, self._load_balancers.owners()))
