"""Keeps the deletion of a security group apart from the requests by which ports get or lose it.

Neutron stores a port's change before it tells OVN, and hides a failure there. If a group goes in
between, OVN's port keeps the id of a group that is gone, and takes no further change, for good.
"""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.runtime.outcome import Outage


class GroupMoves:
    """Whoever comes second is refused, as by Neutron a moment later, so nobody waits here."""

    def __init__(self, repeat: Callable[[str], object]) -> None:
        """repeat makes Neutron tell OVN of a port again."""
        self._repeat = repeat
        self._lock = threading.Lock()
        self._moving: Counter[str] = Counter()
        self._going: Counter[str] = Counter()
        self._unanswered: dict[str, frozenset[str]] = {}  # By port. OVN may yet have to hear.

    @contextlib.contextmanager
    def moving(self, port_id: str | None, group_ids: frozenset[str]) -> Iterator[None]:
        """Around a request by which a port gets or loses these. A new port has no id."""
        with self._lock:
            if going := group_ids & self._going.keys():
                raise _refusal(f"The security group {min(going)} is being deleted.")
            self._moving += Counter(group_ids)
        try:
            yield
        except Outage:
            if port_id and group_ids:
                with self._lock:
                    self._unanswered[port_id] = group_ids.union(self._unanswered.get(port_id, ()))
            raise
        finally:
            with self._lock:
                self._moving -= Counter(group_ids)

    @contextlib.contextmanager
    def deleting(self, group_id: str) -> Iterator[None]:
        with self._lock:
            if group_id in self._moving:
                raise _refusal(f"A port is just getting or losing the security group {group_id}.")
            self._going[group_id] += 1
            unanswered = {port: ids for port, ids in self._unanswered.items() if group_id in ids}
        try:
            for port_id, group_ids in unanswered.items():
                self._repeat(port_id)
                with self._lock:
                    if self._unanswered.get(port_id) is group_ids:
                        del self._unanswered[port_id]
            yield
        finally:
            with self._lock:
                self._going -= Counter([group_id])


def _refusal(message: str) -> CloudError:
    return CloudError(409, "SecurityGroupInUse", f"{message} This is tried again.")
