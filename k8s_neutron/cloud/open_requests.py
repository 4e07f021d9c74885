"""The requests to OpenStack that have had no answer yet, which show a service that hangs."""

import contextlib
import time
from collections.abc import Callable, Iterator


class OpenRequests:
    """Records since when each request has been waiting, and for which API."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._open: dict[object, tuple[str, float]] = {}

    @contextlib.contextmanager
    def waiting_for(self, api: str) -> Iterator[None]:
        request = object()
        self._open[request] = api, self._clock()
        try:
            yield
        finally:
            del self._open[request]

    def api_silent_for(self, seconds: float) -> str | None:
        """Return the name of an API for which a request has been waiting that long."""
        now = self._clock()
        overdue = (api for api, since in self._open.copy().values() if now - since >= seconds)
        return next(overdue, None)
