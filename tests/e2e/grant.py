"""A NetworkGrant that a test has made."""

import json

from tests.e2e import lab
from tools.labctl.kubernetes import kubectl

PATH = "/apis/k8s-neutron.io/v1/networkgrants"


class NetworkGrant:
    """It lasts for the test."""

    def __init__(self, test, name, **spec):
        self.name = test.unique(name)
        test.addCleanup(self.delete)
        self.apply(**spec)

    def apply(self, *flags, **spec):
        kind = {"apiVersion": "k8s-neutron.io/v1", "kind": "NetworkGrant"}
        manifest = kind | {"metadata": {"name": self.name}, "spec": spec}
        kubectl("apply", *flags, "-f", "-", stdin=json.dumps(manifest))

    def delete(self):
        if lab.get(f"{PATH}/{self.name}"):
            kubectl("delete", "networkgrant", self.name)

    def verdict(self, reason="InForce"):
        """Waits until the latest version has this reason, and returns its message."""

        def message():
            grant = lab.get(f"{PATH}/{self.name}")
            for condition in grant.get("status", {}).get("conditions", ()):
                is_current = condition["observedGeneration"] == grant["metadata"]["generation"]
                if is_current and condition["reason"] == reason:
                    return condition["message"]
            return None

        return lab.eventually(f"the grant to be {reason}", message)
