"""Makes an HTTP request's read timeout count for its whole answer.

The timeout normally counts for each read, so a byte now and then would hold a worker for ever.
"""

import http.client
import io
import socket
import time
from functools import cache
from typing import Any, TypeVar

import urllib3

PoolManager = TypeVar("PoolManager", bound=urllib3.PoolManager)


def enforce(manager: PoolManager) -> PoolManager:
    """Change a manager that has made no request yet. A second call changes nothing."""
    classes = manager.pool_classes_by_scheme
    manager.pool_classes_by_scheme = {scheme: _bounded(classes[scheme]) for scheme in classes}
    return manager


@cache
def _bounded(pool: Any) -> Any:
    """Return a subclass of a connection pool's class whose responses have a deadline."""
    usual = pool.ConnectionCls
    if usual.response_class is _Response:
        return pool
    connection = type(usual.__name__, (usual,), {"response_class": _Response})
    return type(pool.__name__, (pool,), {"ConnectionCls": connection})


class _Response(http.client.HTTPResponse):
    """An HTTP response that must arrive whole within its socket's timeout."""

    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        if seconds := sock.gettimeout():
            self.fp = io.BufferedReader(_Reader(self.fp.detach(), sock, seconds))


class _Reader(io.RawIOBase):
    """Reads from a socket, and gives each read only the time that is left."""

    def __init__(self, source: Any, sock: socket.socket, seconds: float) -> None:
        self._source = source
        self._socket = sock
        self._deadline = time.monotonic() + seconds

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError("the answer has outlived its time")
        self._socket.settimeout(left)
        return int(self._source.readinto(buffer))

    def fileno(self) -> int:
        return int(self._source.fileno())

    def close(self) -> None:
        self._source.close()
        super().close()
