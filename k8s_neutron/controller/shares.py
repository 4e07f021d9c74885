"""Keeps each namespace's ports, load balancers and floating IPs within its share.

A share refuses only what is new. network_policy/quota_share.py applies the shares of security
groups and rules, which the policy compiler counts.
"""

import itertools
from collections.abc import Callable, Collection
from typing import NamedTuple

from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.shares import FLOATING_IPS, LOAD_BALANCERS, PORTS, Share, how_to_raise
from k8s_neutron.controller import queues
from k8s_neutron.controller.namespace_projects import NamespaceProjects
from k8s_neutron.controller.offers import Offers
from k8s_neutron.controller.project import Project
from k8s_neutron.controller.quota_reader import QuotaReader, QuotaRoom, QuotaSource
from k8s_neutron.controller.share_ledger import Account, ShareLedger, ShareTally
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.manager import Manager
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

_SECONDS_BETWEEN_READS = 5
_WORDS = {
    PORTS: ("ports for pods, kept addresses and load balancers", "pods or Services"),
    LOAD_BALANCERS: ("load balancers", "Services or Ingresses"),
    FLOATING_IPS: ("floating IPs", "Services, Ingresses or pods that have one"),
}


class ShareExceeded(Problem):
    """The namespace has all that its share allows."""

    def __init__(self, account: Account, message: str) -> None:
        super().__init__(Reason.SHARE_EXCEEDED, message)
        self.account = account


class _ShareBound(NamedTuple):
    """The most that a namespace may have. Only a percentage has a room."""

    most: int
    share: Share
    room: QuotaRoom | None = None


class FairShares(Reconciler):
    """Judges from memory whether a namespace may have more. Its keys are quota sources."""

    def __init__(
        self,
        manager: Manager,
        project: Project,
        settings: ControllerSettings,
        offers: Offers,
        namespace_projects: NamespaceProjects,
        clock: Callable[[], float],
    ) -> None:
        self._settings = settings
        self._offers = offers
        self._queue = manager.queue(queues.SHARE)
        self._enqueue_pod = manager.queue(queues.POD).add
        self._ledger = ShareLedger(self._check, self._wake)
        self.quotas = QuotaReader(project, namespace_projects, self._ledger, clock)
        # The waiting pods of each account, in the order of their coming.
        self._waiting: dict[Account, dict[str, None]] = {}
        self._account_of: dict[str, Account] = {}  # By pod.
        self._start_handlers: list[Callable[[], object]] = []
        offers.subscribe_to_names(self._wake_namespaces)

    def tally(self, *resources: str) -> ShareTally:
        return ShareTally(self._ledger, resources)

    def on_start(self, handler: Callable[[], object]) -> None:
        """Call the handler once the cluster and the ports have been listed."""
        self._start_handlers.append(handler)

    def start(self) -> None:
        """Make the shares hold. Call this before any object is reconciled."""
        for handler in self._start_handlers:
            handler()
        for source in self.quotas.neutron_sources():
            self.quotas.read_if_old(
                source, 0
            )  # An earlier read has not seen the namespaces' ports.

    def shares_of(self, resource: str, namespace: str) -> list[Share]:
        """Return the namespace's shares of the resource, of which the largest holds."""
        return self._settings.shares.of(resource, self._offers.named(namespace).shares)

    def free(self, resource: str, namespace: str) -> int | None:
        """Return how many more the namespace may have, or None if no share bounds that."""
        bound = self._bound((resource, namespace))
        return bound and max(bound.most - self._ledger.taken[resource, namespace], 0)

    def wait(self, identity: str, account: Account) -> None:
        """Have the pod queued once its namespace has room."""
        with self._ledger.lock:
            if self._account_of.get(identity) != account:
                self.end_wait(identity)
            self._account_of[identity] = account
            self._waiting.setdefault(account, {})[identity] = None
        self._wake(account, delay=1)  # Room may have come since the refusal.

    def end_wait(self, identity: str) -> None:
        if identity not in self._account_of:
            return
        with self._ledger.lock:
            if account := self._account_of.pop(identity, None):
                del self._waiting[account][identity]
                if not self._waiting[account]:
                    del self._waiting[account]
        if account:
            self._wake(account)  # The pod may have had a turn that it does not use.

    def resync_keys(self) -> list[str]:
        """Octavia is read only when a load balancer is created, since no pod waits for that."""
        return [source.key for source in self.quotas.neutron_sources()]

    def reconcile(self, key: str) -> None:
        source = QuotaSource.of_key(key)
        self.quotas.read_if_old(source, _SECONDS_BETWEEN_READS)
        for account in list(self._waiting.copy()):
            if self.quotas.source_of(account) == source:
                self._wake(account)

    def _bound(self, account: Account) -> _ShareBound | None:
        """Return the bound of the largest share, or None if one of the shares bounds nothing."""
        bounds = []
        for share in self.shares_of(*account):
            if not share.is_percent:
                bounds.append(_ShareBound(share.amount, share))
                continue
            room = self.quotas.room_of(account)
            if room is None or share.amount == 100:
                return None
            if room.quota.used >= room.quota.limit:
                return None  # The cloud's own refusal says more.
            # A namespace that has nothing may take the last one.
            bounds.append(_ShareBound(max(room.amount * share.amount // 100, 1), share, room))
        return max(bounds, key=lambda bound: bound.most, default=None)

    def _check(self, account: Account, amount: int) -> None:
        resource, namespace = account
        bound, room = self._bound(account), self.quotas.room_of(account)
        is_refused = bound is not None and amount > bound.most
        if room and (is_refused or room.quota.used >= room.quota.limit):
            self._read_soon(account)  # The quota may have been raised, or freed.
        if bound is None or not is_refused:
            return
        things, owners = _WORDS[resource]
        cause = f"The namespace {namespace} has used its share of {things}, which is {bound.most}"
        if bound.room:
            cause += (
                f": {bound.share} of the {bound.room.amount} that the rest of the project leaves "
                f"of its quota of {bound.room.quota.limit}"
            )
        or_quota = ", or the quota" if bound.room else ""
        fix = f"Delete {owners}, or {how_to_raise(resource)}{or_quota}."
        raise ShareExceeded(account, f"{cause}. {fix}")

    def _read_soon(self, account: Account) -> None:
        source = self.quotas.source_of(account)
        self._queue.add(source.key, max(_SECONDS_BETWEEN_READS - self.quotas.age_of(source), 0))

    def _wake(self, account: Account, delay: float = 0) -> None:
        """Queue as many of the waiting pods as there is room for."""
        if account not in self._waiting:
            return
        with self._ledger.lock:
            first = list(itertools.islice(self._waiting.get(account, ()), self.free(*account)))
        for identity in first:
            self._enqueue_pod(identity, delay)

    def _wake_namespaces(self, names: Collection[str]) -> None:
        for account in list(self._waiting.copy()):
            if account[1] in names:
                self._wake(account)
