"""Tells if ovs-vswitchd runs. OVSDB is another process, and answers without it."""

import socket
from pathlib import Path


class Vswitchd:
    """Watches the management socket that ovs-vswitchd keeps for each bridge, beside OVSDB's."""

    def __init__(self, ovsdb_address: str) -> None:
        self._directory = Path(ovsdb_address.removeprefix("unix:")).parent
        self._has_seen_sockets = False

    def is_dead(self) -> bool:
        """Return False if no socket has ever been there, since they may be somewhere else."""
        sockets = list(self._directory.glob("*.mgmt"))
        self._has_seen_sockets |= bool(sockets)
        return self._has_seen_sockets and not any(map(_has_listener, sockets))


def _has_listener(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        try:
            connection.connect(str(path))
        except OSError as error:  # A full backlog, for one, shows a listener that is busy.
            return not isinstance(error, ConnectionRefusedError | FileNotFoundError)
    return True
