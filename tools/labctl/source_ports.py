"""Source ports in turn, for probes that count each loss.

A try that comes before its load balancer leaves an entry in conntrack. For as long as that lasts,
a connection that draws the same port is lost.
"""

import contextlib
import itertools
import socket

from .shell import LabError

_PORTS = itertools.cycle(range(12000, 30000))  # Below node ports, and the kernel's own choice.
_MOST_TRIES = 1000


def bind_next(client: socket.socket) -> None:
    for number in itertools.islice(_PORTS, _MOST_TRIES):
        with contextlib.suppress(OSError):
            return client.bind(("", number))
    raise LabError(f"{_MOST_TRIES} source ports in a row are in use.")
