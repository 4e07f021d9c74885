"""A cluster whose operator offers groups and floating IPs to the namespace default."""

import uuid
from dataclasses import replace
from ipaddress import ip_network

from k8s_neutron.config.address_offers import AddressOffers
from k8s_neutron.config.pod_annotations import PodAnnotationSettings
from k8s_neutron.kube.pod import pod_path
from tests.unit.handlers.network_policy.world import PolicyWorld

IP, KEEP, FLOATING, GROUPS = (
    f"k8s-neutron.io/{each}" for each in ("ip", "keep-address", "floating-ip", "security-groups")
)
INWARDS, OUTWARDS = (f"kubernetes.io/{each}-bandwidth" for each in ("ingress", "egress"))
LENT = "203.0.113.250"
KEEP_SECONDS = 600
STATEFUL_SET = "/apis/apps/v1/namespaces/default/statefulsets/db"


def add_groups_to_offer(world):
    """label has no rule, and the others admit all of IPv4. Returns their ids by name."""
    groups = {name: world.add_group(name) for name in ("label", "open", "public")}
    for name in ("open", "public"):
        world.add_rule(groups[name], direction="ingress", ethertype="IPv4")
    return groups


class WishWorld(PolicyWorld):
    def __init__(self):
        super().__init__(offered=[ip_network(LENT)])

    def furnish(self):
        layout = super().furnish()
        self.annotate("default", "pods")
        self.offered = add_groups_to_offer(self) | {"private": self.add_group("private")}
        groups = [("*", "label"), ("default", "open"), ("other", "private"), ("*", "missing")]
        addresses = AddressOffers([("default", ip_network("10.0.0.0/16"))])
        wishes = PodAnnotationSettings(groups, ["default"], ["public"], KEEP_SECONDS, addresses)
        self.settings = replace(self.settings, annotations=wishes)
        return layout

    def ask(self, name, annotations, seconds=10, **more):
        self.add_pod(name, annotations=annotations, **more)
        self.run(seconds)

    def edit(self, name, annotations):
        self.kube.change_pod(name, {"metadata": {"annotations": annotations}})
        self.run(10)

    def scale(self, replicas, name="db"):
        """Creates or scales a StatefulSet, and returns its UID."""
        path = STATEFUL_SET.removesuffix("db") + name
        known = self.kube.objects.get(path)
        metadata = known["metadata"] if known else {"name": name, "uid": str(uuid.uuid4())}
        self.kube.put(path, {"metadata": metadata, "spec": {"replicas": replicas}})
        return metadata["uid"]

    def add_owned_pod(self, name, owner_uid, node="n1", annotations=None):
        """A pod that asks to keep its address, and names a StatefulSet as its owner."""
        self.add_pod(name, node=node, annotations={KEEP: "true", **(annotations or {})})
        pod = self.kube.pod(name)
        owners = {
            "ownerReferences": [{"kind": "StatefulSet", "controller": True, "uid": owner_uid}]
        }
        self.kube.put(pod_path("default", name), pod | {"metadata": pod["metadata"] | owners})

    def add_replica(self, node="n1", annotations=None):
        """The pod db-0."""
        self.add_owned_pod("db-0", self.scale(1), node, annotations)

    def scale_down(self):
        self.scale(0)
        self.kube.delete_pod("db-0")

    def floating(self, name):
        """The address in its annotation, if that is the one on its port."""
        shown = self.kube.pod(name)["metadata"]["annotations"].get(f"{FLOATING}-address")
        attached = self.cloud.all("floatingip", port_id=self.port(name)["id"])
        assert [each["floating_ip_address"] for each in attached] == ([shown] if shown else [])
        return shown

    def leavings(self):
        ports = [each for each in self.cloud.ports if each["name"].startswith("default/")]
        return ports + self.cloud.all("floatingip") + self.cloud.all("policy")

    def told(self, name, reason):
        return self.said("Pod", name, reason) or ""
