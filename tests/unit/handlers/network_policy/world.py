"""A cluster with policies and Services, and what its cloud lets through."""

import uuid
from dataclasses import replace
from functools import lru_cache

from k8s_neutron.kube.pod import pod_path
from tests.policies import firewall
from tests.unit.handlers.service.world import ServiceWorld
from tests.unit.policy.scene import OPERATORS

INGRESS, EGRESS = "ingress", "egress"


def policy_path(namespace, name):
    return f"/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies/{name}"


def to(**labels):
    return {"podSelector": {"matchLabels": labels}}


def admitting(selected, *peers, **more):
    return {**to(app=selected), "ingress": [{"from": [to(app=each) for each in peers], **more}]}


class PolicyWorld(ServiceWorld):
    def __init__(self, operator=OPERATORS[0], address_groups=True, **services):
        self._operator, self._address_groups = operator, address_groups
        super().__init__(**services)

    def furnish(self):
        self.cloud.page = 500
        self.cloud.first_rules = [{"direction": EGRESS, "ethertype": f"IPv{n}"} for n in (4, 6)]
        self.operator = {name: self.add_group(name) for name in self._operator}
        for name, rules in self._operator.items():
            for rule in rules:
                remote = self.operator.get(rule.get("remote_group_id"))
                self.add_rule(self.operator[name], **rule | {"remote_group_id": remote})
        groups = list(self._operator)
        self.settings = replace(
            self.settings, security_groups=groups, address_groups=self._address_groups
        )
        return super().furnish()

    def add_group(self, name, **fields):
        group = self.cloud.add("security_group", name=name, **fields)
        for rule in list(group["security_group_rules"]):
            self.cloud.delete("security_group_rule", rule)
        return group["id"]

    def add_rule(self, group_id, **fields):
        return self.cloud.add("security_group_rule", security_group_id=group_id, **fields)

    def put_policy(self, name, namespace="default", **spec):
        """It keeps its UID."""
        path = policy_path(namespace, name)
        metadata = {"namespace": namespace, "name": name, "uid": str(uuid.uuid4())}
        metadata = self.kube.objects.get(path, {}).get("metadata", metadata)
        self.kube.put(path, {"metadata": metadata, "spec": spec})

    def delete_policy(self, name, namespace="default"):
        self.kube.delete(policy_path(namespace, name))

    def add_pod(self, name, labels=None, namespace="default", node="n1", ports=(), **more):
        containers = [{"ports": list(ports)}]
        self.kube.add_pod(name, node, namespace=namespace, containers=containers, **more)
        self.label(pod_path(namespace, name), {"app": name} if labels is None else labels)

    def start(self, *names):
        """Each has its name as the label app. Returns their IPv4 addresses."""
        for name in names:
            self.add_pod(name)
        self.run(5)
        return [self.addresses(name)[0] for name in names]

    def label(self, path, labels):
        found = self.kube.objects[path]
        self.kube.put(path, found | {"metadata": found["metadata"] | {"labels": labels}})

    def port(self, name, namespace="default"):
        return next(iter(self.cloud.all("port", name=f"{namespace}/{name}")), None)

    def addresses(self, name, namespace="default"):
        return [each["ip_address"] for each in self.port(name, namespace)["fixed_ips"]]

    def node_addresses(self, node):
        """Its own, and those for what it forwards."""
        (port,) = self.cloud.all("port", name=f"k8s-neutron-node-{node}")
        addresses = [each["ip_address"] for each in port["fixed_ips"]]
        return addresses[:2], addresses[2:]

    def ours(self, kind="security_group"):
        return [e for e in self.cloud.all(kind) if "purpose=policy" in e["description"]]

    def group_names(self, name):
        groups = self.cloud.store["security_group"]
        names = (groups[each]["name"] for each in self.port(name)["security_groups"])
        return {each.removeprefix("k8s-neutron-") for each in names}

    def passes(self, name, direction, remote, port=80, protocol="TCP"):
        return bool(self.passing(self.port(name), direction, ((remote, protocol, port),)))

    def passing(self, port, direction, packets):
        groups = (self.cloud.store["security_group"][each] for each in port["security_groups"])
        rules = [
            e for g in groups for e in g["security_group_rules"] if e["direction"] == direction
        ]
        return frozenset().union(*(self._through(each, packets) for each in rules))

    def _through(self, rule, packets):
        remotes = firewall.remotes_of(rule, self._members)
        names = "ethertype", "protocol", "port_range_min", "port_range_max"
        fields = tuple((name, rule.get(name)) for name in names)
        return _matching(fields, None if remotes is None else tuple(remotes), packets)

    def _members(self, group_id):
        if group := self.cloud.store["address_group"].get(group_id):
            return group["addresses"]
        ports = (each for each in self.cloud.ports if group_id in each["security_groups"])
        return [one["ip_address"] for each in ports for one in each["fixed_ips"]]

    def told_policy(self, name, reason):
        return self.said("NetworkPolicy", name, reason) or ""


@lru_cache(maxsize=1000)
def _matching(fields, remotes, packets):
    rule = dict(fields)
    addresses = {e for e in {p[0] for p in packets} if firewall.has_remote(rule, remotes, e)}
    return frozenset(e for e in packets if e[0] in addresses and firewall.has_port(rule, *e[1:]))
