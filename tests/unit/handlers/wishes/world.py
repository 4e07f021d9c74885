"""A cluster whose operator offers groups and floating IPs to the namespace default."""

from dataclasses import replace
from ipaddress import ip_network

from k8s_neutron.config.wishes import WishSettings
from k8s_neutron.kube.pod import pod_path
from tests.unit.handlers.policies.world import PolicyWorld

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
        wishes = WishSettings(groups, ["default"], ["public"], KEEP_SECONDS)
        self.settings = replace(self.settings, wishes=wishes)
        return layout

    def ask(self, name, annotations, seconds=10, **more):
        self.add_pod(name, annotations=annotations, **more)
        self.run(seconds)

    def edit(self, name, annotations):
        self.kube.change_pod(name, {"metadata": {"annotations": annotations}})
        self.run(10)

    def add_replica(self, node="n1", annotations=None):
        """The pod db-0."""
        self.kube.put(STATEFUL_SET, {"metadata": {"name": "db"}, "spec": {"replicas": 1}})
        self.add_pod("db-0", node=node, annotations={KEEP: "true", **(annotations or {})})
        pod = self.kube.pod("db-0")
        owners = {"ownerReferences": [{"kind": "StatefulSet", "controller": True}]}
        self.kube.put(pod_path("default", "db-0"), pod | {"metadata": pod["metadata"] | owners})

    def scale_down(self):
        self.kube.put(STATEFUL_SET, {"metadata": {"name": "db"}, "spec": {"replicas": 0}})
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
