"""Finds, creates and deletes one owner's whole load balancers."""

import logging
from collections.abc import Callable, Sequence

from k8s_neutron.cloud.octavia.change_slots import ChangeSlots
from k8s_neutron.cloud.octavia.known_state import KnownState
from k8s_neutron.cloud.octavia.load_balancers import LoadBalancerCache
from k8s_neutron.cloud.octavia.member_resends import MemberResends
from k8s_neutron.cloud.octavia.model import (
    ACTIVE,
    ERROR,
    Children,
    LoadBalancer,
    LoadBalancerSpec,
)
from k8s_neutron.cloud.octavia.progress import RequestProgress
from k8s_neutron.cloud.octavia.status_poller import AttemptBackoff
from k8s_neutron.cloud.octavia.vip_ports import VipPorts
from k8s_neutron.runtime.outcome import Outcome, Requeue

LOG = logging.getLogger(__name__)


class LoadBalancerLifecycle:
    """Pauses between attempts that fail, and deletes the ports that a deletion has leaked."""

    def __init__(
        self,
        owner: str,
        load_balancers: LoadBalancerCache,
        vip_ports: VipPorts,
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
        self._vip_ports = vip_ports
        self._deleted: set[str] = set()
        self._creates = AttemptBackoff(60, clock)  # Each refused create leaks a port.
        self._deletes = AttemptBackoff(600, clock)

    def fetch_all(self) -> tuple[LoadBalancer, ...]:
        """Fetch the owner's load balancers, and delete the ports that deleted ones have leaked."""
        found = self._load_balancers.fetch(self._owner)
        for gone in self._deleted - {existing.id for existing in found}:
            self._vip_ports.delete_left_by(gone)
            self._deleted.discard(gone)
        if not found:
            self._known.targets, self._known.last_read_children = frozenset(), Children()
            self._progress.note_at_rest()
        elif len(found) > 1 or found[0].status != ACTIVE:
            self._known.learn_targets(found)
        return found

    def create(self, spec: LoadBalancerSpec, resends: MemberResends) -> Requeue:
        for vip in spec.vips:
            if vip.address and (wait := self._vip_ports.free_address(spec.network_id, vip.address)):
                return wait
        if wait := self._creates.too_soon() or self._slots.take(self._owner):
            return wait
        self._creates.count()
        self._known.targets = spec.addresses
        resends.note_create()
        created = self._load_balancers.create(self._owner, spec)
        self._creates.forget()
        LOG.info("Created the load balancer %s for %s", created.id, spec.name)
        return self._progress.after_acceptance()

    def delete(self, load_balancers: Sequence[LoadBalancer], is_repair: bool = False) -> Outcome:
        """Delete the first of these that is not busy. Return None only if there are none."""
        if not load_balancers:
            return None
        idle = [existing for existing in load_balancers if not existing.is_pending]
        if not idle:
            return self._progress.while_pending(load_balancers[0])
        load_balancer = idle[0]
        if load_balancer.status == ACTIVE and not is_repair:
            children = self._known.read_children(load_balancer)
            # Beside unfinished work, a delete can leave the VIP in OVN, in the way of the next.
            has_failed = ERROR in children.statuses
            if not has_failed and self._progress.is_at_work(load_balancer, children):
                return self._progress.poller.still_busy()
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
