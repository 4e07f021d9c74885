"""A namespace that a test has made."""

from tests.e2e import lab
from tools.labctl.kubernetes import kubectl
from tools.labctl.product import SUBNET_ANNOTATION
from tools.labctl.rest import neutron


class Namespace:
    def __init__(self, name, subnet=None, annotations=None):
        self.name = name
        chosen = {SUBNET_ANNOTATION: subnet} if subnet else {}
        metadata = {"name": name, "annotations": chosen | (annotations or {})}
        self.uid = lab.create("namespaces", {"metadata": metadata})["metadata"]["uid"]
        lab.eventually("its account", lambda: lab.get(f"namespaces/{name}/serviceaccounts/default"))

    def annotate(self, subnet):
        change = f"{SUBNET_ANNOTATION}={subnet}" if subnet else f"{SUBNET_ANNOTATION}-"
        kubectl("annotate", "--overwrite", "namespace", self.name, change)

    def delete(self):
        kubectl("delete", "namespace", self.name, "--timeout=120s")

    def networks(self):
        found = neutron.find("network", name=f"k8s-neutron-ns-{self.name}")
        return [network for network in found if network["description"].endswith(self.uid)]

    def network(self):
        (only,) = lab.eventually(f"the network of {self.name}", self.networks)
        return only

    def subnets(self):
        return neutron.find("subnet", network_id=self.network()["id"])

    def warning(self, reason):
        return lab.warning(self.uid, reason)
