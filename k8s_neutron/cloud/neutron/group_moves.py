"""Keeps the deletion of a security group apart from the requests by which ports get or lose it.

Neutron stores a port's change before it tells OVN, and hides a failure there. If a group is deleted
in between, OVN's port keeps that group's id, and never takes another change.
"""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.runtime.outcome import Outage


class GroupMoves:
    """Tracks the security groups that ports are getting or losing, and those being deleted.

    Of two requests that conflict, the second is refused, as Neutron would refuse it a moment later.
    So nobody waits here.
    """

    def __init__(self, touch_port: Callable[[str], object]) -> None:
        """Take a function that makes Neutron write a port to OVN again."""
        self._touch_port = touch_port
        self._lock = threading.Lock()
        self._moving: Counter[str] = Counter()
        self._deleting: Counter[str] = Counter()
        self._unanswered: dict[str, frozenset[str]] = {}  # By port. OVN may lack these changes.

    @contextlib.contextmanager
    def moving(self, port_id: str | None, group_ids: frozenset[str]) -> Iterator[None]:
        """Guard a request by which a port gets or loses these groups. A new port has no id."""
        with self._lock:
            if deleting_ids := group_ids & self._deleting.keys():
                raise _refusal(f"The security group {min(deleting_ids)} is being deleted.")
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
        """Guard a group's deletion. Ports whose change got no answer are first sent to OVN."""
        with self._lock:
            if group_id in self._moving:
                raise _refusal(f"A port is just getting or losing the security group {group_id}.")
            self._deleting[group_id] += 1
            unanswered = {port: ids for port, ids in self._unanswered.items() if group_id in ids}
        try:
            for port_id, group_ids in unanswered.items():
                self._touch_port(port_id)
                with self._lock:
                    if self._unanswered.get(port_id) is group_ids:
                        del self._unanswered[port_id]
            yield
        finally:
            with self._lock:
                self._deleting -= Counter([group_id])


def _refusal(message: str) -> CloudError:
    return CloudError(409, "SecurityGroupInUse", f"{message} The controller tries again.")
