"""A name that no two living processes have, and that a dead one's successor inherits."""

import contextlib
import hashlib
import socket
import uuid
from pathlib import Path

_MOST_ON_A_HOST = 16


class LeaderIdentity:
    """Held for as long as this object lives.

    The kernel gives an abstract socket's address to one process of a network namespace at a time.
    """

    def __init__(self, role: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            boot = Path("/proc/sys/kernel/random/boot_id").read_text()
            place = f"{boot} {Path('/proc/thread-self/ns/net').stat().st_ino} {self._take(role)}"
        except OSError:
            place = str(uuid.uuid4())  # Then a successor is a stranger.
        self.name = f"{socket.gethostname()}_{hashlib.sha256(place.encode()).hexdigest()[:16]}"

    def leave(self) -> None:
        self._socket.close()

    def _take(self, role: str) -> int:
        for number in range(_MOST_ON_A_HOST):
            with contextlib.suppress(OSError):
                self._socket.bind(f"\0{role}/{number}")
                return number
        raise OSError("no seat is free")
