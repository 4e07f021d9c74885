"""Makes an HTTP request's read timeout count for its whole answer.

By itself it counts for each read, so a byte now and then would hold a worker for ever.
"""

import http.client
import io
import socket
import time
from functools import cache
from typing import Any, TypeVar

import urllib3

Manager = TypeVar("Manager", bound=urllib3.PoolManager)


def enforce(manager: Manager) -> Manager:
    """Before its first request. A second call changes nothing."""
    classes = manager.pool_classes_by_scheme
    manager.pool_classes_by_scheme = {scheme: _bounded(classes[scheme]) for scheme in classes}
    return manager


@cache
def _bounded(pool: Any) -> Any:
    usual = pool.ConnectionCls
    if usual.response_class is _Response:
        return pool
    connection = type(usual.__name__, (usual,), {"response_class": _Response})
    return type(pool.__name__, (pool,), {"ConnectionCls": connection})


class _Response(http.client.HTTPResponse):
    def __init__(self, link: socket.socket, *args: Any, **more: Any) -> None:
        super().__init__(link, *args, **more)
        if seconds := link.gettimeout():
            self.fp = io.BufferedReader(_Reader(self.fp.detach(), link, seconds))


class _Reader(io.RawIOBase):
    def __init__(self, source: Any, link: socket.socket, seconds: float) -> None:
        self._source = source
        self._link = link
        self._deadline = time.monotonic() + seconds

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError("the answer has outlived its time")
        self._link.settimeout(left)
        return int(self._source.readinto(buffer))

    def fileno(self) -> int:
        return int(self._source.fileno())

    def close(self) -> None:
        self._source.close()
        super().close()
