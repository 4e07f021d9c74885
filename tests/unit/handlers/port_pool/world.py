"""A routed cluster that makes ports and networks ahead of time."""

import json
from collections import Counter
from dataclasses import replace

from k8s_neutron.config.port_pool import PortPoolSettings
from k8s_neutron.kube.cluster import CONFIG_MAPS
from k8s_neutron.kube.namespace import WARM_ANNOTATION
from k8s_neutron.kube.pod import VIF_ANNOTATION
from k8s_neutron.runtime.outcome import Outage
from tests.unit.handlers.world import RoutedWorld

USUAL = PortPoolSettings(min_size=3, max_size=32, total=100, idle_seconds=600, spare_networks=1)
MAP = f"{CONFIG_MAPS}/k8s-neutron-node-"


def down(*_):
    raise Outage("NeutronUnavailable", "It is down.")


class WarmWorld(RoutedWorld):
    """The namespace default is on a large subnet."""

    def __init__(self, **ahead):
        self.ahead = replace(USUAL, **ahead)
        super().__init__()
        self.cloud.page = 500
        self.annotate("default", "pods")
        self.run(10)

    def start(self, *names, node="n1", namespace="default", seconds=10):
        for name in names:
            self.kube.add_pod(name, node, namespace=namespace)
        self.run(seconds)

    def ask(self, text, namespace="default"):
        change = {"metadata": {"annotations": {WARM_ANNOTATION: text}}}
        self.kube.patch(f"/api/v1/namespaces/{namespace}", change)
        self.run(10)

    def idle(self, seconds):
        self.clock.now += seconds
        self.resync()
        self.run(10)

    def warm(self):
        return {e["id"]: e for e in self.cloud.ports if "purpose=warm" in e["description"]}

    def sizes(self):
        return dict(Counter(each["binding:host_id"] for each in self.warm().values()))

    def offered(self):
        maps = (each for path, each in self.kube.objects.items() if path.startswith(MAP))
        keys = (key for each in maps for key in each.get("data", ()))
        return {key.removeprefix("warm.v1.") for key in keys if key != "v1.json"}

    def spares(self):
        return self.cloud.all("network", name="k8s-neutron-spare")

    def ports_given_twice(self):
        """In the whole history of the cluster."""
        given = set()
        for _, _, body in self.kube.history:
            if text := body["metadata"].get("annotations", {}).get(VIF_ANNOTATION):
                given.add((json.loads(text)["interfaces"][0]["port"], body["metadata"]["uid"]))
        return [port for port, count in Counter(port for port, _ in given).items() if count > 1]
