"""A controller that starts while the cloud is down."""

from k8s_neutron.controller.signing_key import SigningKey
from k8s_neutron.handlers.offline.app import OfflineApp
from k8s_neutron.runtime.outcome import Outage

OUTAGE = Outage("NeutronUnavailable", "It is down.")


def build_offline_app(kube, settings, clock):
    """Return None if there is no signing key."""
    key = SigningKey(kube, clock)
    return OfflineApp(kube, settings, key, lambda: OUTAGE, clock) if key.load() else None


def work_offline(app):
    """Reconcile the pods that are due, and deliver the Events."""
    (controller,) = app.manager.controllers.values()
    while key := controller.queue.poll():
        controller.process(key)
    app.events.close()
    app.events.deliver()


class OfflineController:
    """Replaces the harness's controller until come_online() is called."""

    def __init__(self, harness):
        self._harness = harness
        harness.app = None
        self.app = build_offline_app(harness.kube, harness.settings, harness.clock)

    def run(self, seconds=2):
        for _ in range(seconds):
            self._harness.clock.now += 1
            for informer in self.app.informers:
                informer.catch_up()
            work_offline(self.app)

    def come_online(self, meanwhile=lambda: None):
        """Start the whole controller. meanwhile runs after its lists, and before the handover."""
        self._harness.restart()
        meanwhile()
        self.app.stop()
        self._harness.app.catch_up_with_offline_app()
