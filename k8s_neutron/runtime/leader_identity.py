"""A name that no two living processes have, and that a dead one's successor inherits."""

import contextlib
import hashlib
import socket
import uuid
from pathlib import Path

_MOST_ON_A_HOST = 16


class LeaderIdentity:
    """A candidate's name in the Lease. It is held for as long as this object lives.

    The kernel gives an abstract socket's address to one process of a network namespace at a time.
    """

    def __init__(self, role: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            boot = Path("/proc/sys/kernel/random/boot_id").read_text()
            namespace = Path("/proc/thread-self/ns/net").stat().st_ino
            place = f"{boot} {namespace} {self._claim_number(role)}"
        except OSError:
            place = str(uuid.uuid4())  # A successor cannot inherit this name.
        self.name = f"{socket.gethostname()}_{hashlib.sha256(place.encode()).hexdigest()[:16]}"

    def leave(self) -> None:
        """Give the name up, so that a successor can have it."""
        self._socket.close()

    def _claim_number(self, role: str) -> int:
        """Return the lowest number that no living process of this role has, and hold it."""
        for number in range(_MOST_ON_A_HOST):
            with contextlib.suppress(OSError):
                self._socket.bind(f"\0{role}/{number}")
                return number
        raise OSError("too many processes have this role")
