"""Warm ports and spare networks."""

import json
from collections import Counter

from k8s_neutron.kube.cluster import CONFIG_MAPS
from k8s_neutron.kube.namespace import WARM_ANNOTATION
from k8s_neutron.kube.pod import VIF_ANNOTATION
from tests.unit.harness import Harness
from tests.unit.harness.namespaces import choose_subnet

NODE_MAP = f"{CONFIG_MAPS}/k8s-neutron-node-"


def warm_harness(**pool_settings):
    """Return a harness at rest with port pools, whose namespace default is on a large subnet."""
    harness = Harness(routed=True, port_pools=pool_settings)
    harness.cloud.page = 500
    choose_subnet(harness, "default", "pods")
    harness.run(10)
    return harness


def ask_for_warm_ports(harness, text, namespace="default"):
    change = {"metadata": {"annotations": {WARM_ANNOTATION: text}}}
    harness.kube.patch(f"/api/v1/namespaces/{namespace}", change)
    harness.run(10)


def stay_idle(harness, seconds):
    harness.clock.now += seconds
    harness.resync()
    harness.run(10)


def warm_ports(harness):
    ports = harness.cloud.ports
    return {port["id"]: port for port in ports if "purpose=warm" in port["description"]}


def pool_sizes(harness):
    return dict(Counter(port["binding:host_id"] for port in warm_ports(harness).values()))


def offered_ports(harness):
    """Return the ids of the warm ports in the nodes' ConfigMaps."""
    maps = (body for path, body in harness.kube.objects.items() if path.startswith(NODE_MAP))
    keys = (key for config_map in maps for key in config_map.get("data", ()))
    return {key.removeprefix("warm.v1.") for key in keys if key != "v1.json"}


def spare_networks(harness):
    return harness.cloud.all("network", name="k8s-neutron-spare")


def ports_given_twice(harness):
    """Return the ports that more than one pod has had, in the whole history of the cluster."""
    given = set()
    for _, _, body in harness.kube.history:
        if text := body["metadata"].get("annotations", {}).get(VIF_ANNOTATION):
            given.add((json.loads(text)["interfaces"][0]["port"], body["metadata"]["uid"]))
    return [port for port, count in Counter(port for port, _ in given).items() if count > 1]
