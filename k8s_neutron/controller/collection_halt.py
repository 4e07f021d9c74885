"""The halt of garbage collection, and the ConfigMap that carries it to the next leader.

If very many objects are missing, the cluster may have been restored from a backup, or be another
one. The orphans of that moment are then held, until the operator consents to their deletion.
"""

import logging
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from k8s_neutron.kube import gc_map
from k8s_neutron.kube.client import Kube, KubeError

LOG = logging.getLogger(__name__)

SECONDS_BETWEEN_SYNCS = 3

_ADVICE = "Their resources stay. Has etcd been restored? Run k8s-neutron gc, then add --delete."
_INHERITED_CAUSE = "An earlier controller has found too many objects missing."
_CONFIG_MAP_TOO_LARGE = (413, 422)


@dataclass
class Orphan:
    """An owner of cloud resources whose object is missing, although no watch showed it deleted."""

    since: float
    is_held: bool = False
    idle_since: float | None = None


class CollectionHalt:
    """Decides which orphans are held, and tells the operator why."""

    def __init__(self, warn: Callable[[str], object]) -> None:
        self._warn = warn
        self._cause = ""  # Empty unless collection is halted.

    def review(
        self, orphans: Collection[Orphan], new: Collection[Orphan], mass_losses: Sequence[str]
    ) -> None:
        """Begin, extend or end the halt. A mass loss is a text such as "12 of 20 Pods".

        Only a new orphan can begin a halt. Otherwise each review would hold released orphans again.
        """
        to_hold = new
        if mass_losses and new:
            self._cause = f"The cluster lacks {' and '.join(mass_losses)} that OpenStack serves."
            LOG.warning("%s %s", self._cause, _ADVICE)
            to_hold = orphans
        elif not any(orphan.is_held for orphan in orphans):
            self._cause = ""
        if self._cause:
            for orphan in to_hold:
                orphan.is_held = True
            self._warn(f"{self._cause} {_ADVICE}")

    def hold(self, orphan: Orphan) -> None:
        """Hold an orphan that the ConfigMap lists, unless it is held already."""
        if not orphan.is_held:
            orphan.is_held = True
            self._cause = self._cause or _INHERITED_CAUSE
            self._warn(f"{self._cause} {_ADVICE}")


class HaltStore:
    """Stores the held owners in the ConfigMap, and reads the operator's consent from it.

    New pods soon make the share of orphans small, so the next leader could not find the halt again.
    """

    def __init__(
        self,
        kube: Kube,
        held_owners: Callable[[], set[str]],
        exists: Callable[[str], bool],
        clock: Callable[[], float],
    ) -> None:
        self._kube = kube
        self._held_owners = held_owners
        self._exists = exists
        self._clock = clock
        self._lock = threading.Lock()
        self._synced_at = float("-inf")
        self._state = gc_map.HaltState()
        self._held_at_last_sync: set[str] = set()

    def sync(self) -> gc_map.HaltState:
        """Return the ConfigMap's state, after an update unless there has just been one."""
        with self._lock:
            if self._clock() - self._synced_at >= SECONDS_BETWEEN_SYNCS:
                try:
                    self._read_and_write()
                except KubeError as error:
                    if error.status not in _CONFIG_MAP_TOO_LARGE:
                        raise
                self._synced_at = self._clock()
            return self._state

    def _read_and_write(self) -> None:
        stored = gc_map.read(self._kube)
        held_here = self._held_owners()
        # What an earlier leader has held stays held, since its kind may not be listed yet.
        inherited = stored.held - self._held_at_last_sync
        held = held_here | {owner for owner in inherited if not self._exists(owner)}
        if held != stored.held:
            gc_map.write(self._kube, gc_map.HELD, held)
        self._state = stored._replace(held=frozenset(held))
        self._held_at_last_sync = held_here
