"""The real controller between a fake Kubernetes and a fake Neutron, on virtual time."""

import json

from k8s_neutron.config.settings import PodSettings
from k8s_neutron.handlers.controller import Controller
from k8s_neutron.kube.pod import VIF_ANNOTATION
from tests.unit.fakes.clock import Clock
from tests.unit.fakes.kube import FakeKube
from tests.unit.fakes.neutron import FakeNeutron


class World:
    def __init__(self, **settings):
        self.kube, self.cloud, self.clock = FakeKube(), FakeNeutron(), Clock()
        self.settings = PodSettings(subnets=["pods"], **settings)
        self.restart()

    def restart(self):
        self.controller = Controller(self.kube, self.cloud.client, self.settings, self.clock)

    def work(self):
        """Handles what is due, without a look at Kubernetes."""
        while key := self.controller.queue.poll():
            self.controller.reconciler.process(key)
        self.controller.events.close()
        self.controller.events.deliver()

    def run(self, seconds=2):
        for _ in range(seconds):
            self.clock.now += 1
            self.controller.pods.catch_up()
            self.controller.nodes.catch_up()
            self.work()

    def sweep(self):
        self.controller.sweep()
        self.run()

    def interface(self, name):
        text = self.kube.pod(name)["metadata"]["annotations"].get(VIF_ANNOTATION)
        return text and json.loads(text)["interfaces"][0]

    def reasons(self):
        return [each["reason"] for path, each in self.kube.objects.items() if "/events/" in path]
