"""Runs the OfflineApp while a leader's start waits for the cloud, and reports on that wait."""

import logging
import threading
import time

from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.controller.cloud_wait import CloudWait
from k8s_neutron.controller.signing_key import SigningKey
from k8s_neutron.handlers.offline.app import OfflineApp
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.lease import Lease
from k8s_neutron.runtime import backoff, metrics
from k8s_neutron.runtime.outcome import Outage
from k8s_neutron.runtime.process import Process

LOG = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.2
_SERVING = "Until the cloud answers, this leader only hands out warm ports."
_STANDING_BY = "Standing by, with settings that cannot be checked until the cloud answers."
_AFTER_BREAK = (
    "Until the cloud answers, this leader hands out no warm ports: the Lease shows a long time "
    "without a leader, as it would after a restore of etcd."
)


class OfflineSupervisor:
    """A start that the cloud answers in good time costs no request here."""

    def __init__(
        self,
        process: Process,
        kube: Kube,
        settings: ControllerSettings,
        lease: Lease,
        cloud: CloudWait,
    ) -> None:
        self._process = process
        self._kube = kube
        self._settings = settings
        self._lease = lease
        self._cloud = cloud
        self._key = SigningKey(kube, time.monotonic)
        self._lock = threading.Lock()
        self._ended = threading.Event()
        self._app: OfflineApp | None = None
        self._has_key: bool | None = None
        self._has_served = False
        self._outage: Outage | None = None  # The latest, even if it is over.
        self._is_waiting = False
        metrics.WAITING_FOR_CLOUD.set_function(lambda: self._is_waiting)

    def run(self) -> None:
        """Follow the Lease and the cloud until end() is called or the process stops."""
        pause = _SECONDS_BETWEEN_LOOKS
        while not (self._ended.wait(pause) or self._process.stopping.is_set()):
            pause = _SECONDS_BETWEEN_LOOKS
            try:
                self.look()
            except Outage as outage:
                LOG.warning("Warm ports cannot be handed out yet: %s", outage)
                pause = max(3, backoff.requested_by(outage))

    def look(self) -> None:
        """Start or stop the app, and report the state."""
        outage = self._cloud.outage
        self._outage = outage or self._outage
        app = self._build_app() if outage and self._lease.is_acquired else None
        with self._lock:
            if self._ended.is_set():
                return
            if not self._lease.is_acquired:
                self._stop_app()
            elif app:
                LOG.warning("%s %s", _SERVING, outage)
                self._app, self._has_served = app, True
                app.start(self._process)
            self._report(is_waiting=bool(outage or self._app))

    def end(self) -> bool:
        """Stop for good, since the cloud has answered. Return True if pods may have got ports."""
        with self._lock:
            self._ended.set()
            self._stop_app()
            self._report(is_waiting=False)
            return self._has_served

    def _build_app(self) -> OfflineApp | None:
        """Return a new app if one is due. Without a signing key, no controller has ever started."""
        if self._app or self._lease.follows_break:
            return None
        if self._has_key is None:
            self._has_key = self._key.load()
        if not self._has_key:
            return None
        return OfflineApp(self._kube, self._settings, self._key, self._latest_outage)

    def _stop_app(self) -> None:
        if self._app:
            self._app.stop()
        self._app = self._has_key = None

    def _latest_outage(self) -> Outage:
        assert self._outage
        return self._outage

    def _report(self, is_waiting: bool) -> None:
        self._is_waiting = self._lease.waits_for_cloud = is_waiting
        state = self._state() if is_waiting else None
        self._process.report_degraded(state and f"{state} {self._outage}")

    def _state(self) -> str | None:
        if not self._lease.is_acquired:
            return _STANDING_BY if self._lease.has_other_holder else None
        if self._lease.follows_break:
            return _AFTER_BREAK
        return _SERVING if self._app else None
