"""The CPU time of one pod's event among 5,000 pods and 500 policies, with no lab.

It is measured without ClusterNetworkPolicies, and with 50.

It runs from the watch's JSON to the last request, through the controller's real code. The cloud is
a stand-in that answers at once, so building and sending requests is not counted.
"""

import gc
import itertools
import random
import statistics
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any, cast

from k8s_neutron.cloud.neutron.group_listing import GroupListing
from k8s_neutron.cloud.neutron.policy_groups import Entry, NeutronGroup
from k8s_neutron.cloud.neutron.port_binder import Binding
from k8s_neutron.cloud.neutron.ports import Port, PortSecurity
from k8s_neutron.cloud.neutron.security_group_rules import Rule, SecurityGroup
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.controller.namespace_offers import NamespaceOffers
from k8s_neutron.handlers.network_policy.evictor import Evictor
from k8s_neutron.handlers.network_policy.failures import FailureTracker
from k8s_neutron.handlers.network_policy.group_reconciler import GroupReconciler
from k8s_neutron.handlers.network_policy.inputs import PolicyInputs
from k8s_neutron.handlers.network_policy.port_groups_reconciler import PortGroupsReconciler
from k8s_neutron.handlers.network_policy.quota_claims import QuotaClaims
from k8s_neutron.handlers.network_policy.state import PolicyState
from k8s_neutron.kube.cluster_policy import ClusterPolicy
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.kube.network_policy import NetworkPolicy
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod
from k8s_neutron.policy.cluster.address_space import PodRanges
from k8s_neutron.policy.cluster.vm_addresses import BESIDE_PODS
from k8s_neutron.policy.model import ADDRESS_GROUP_KEY, POD_KEY, SECURITY_GROUP_KEY
from k8s_neutron.policy.ranges import Ranges
from k8s_neutron.runtime.queue import WorkQueue

_NAMESPACES, _APPS, _REPLICAS, _NODES = 100, 5, 10, 100
_EVENTS = 200
_REQUEST_KEYS = SECURITY_GROUP_KEY, ADDRESS_GROUP_KEY, POD_KEY
_POOLS = "10.244.0.0/14", "fd00:244::/48"


class _Cloud:
    """Stands in for the groups and the ports in Neutron, and accepts every request."""

    def __init__(self) -> None:
        self.ports: dict[str, Port] = {}
        self._ids = map(str, itertools.count())

    def of(self, key: str) -> "_Cloud":
        return self

    def ensure(self, kind: str, owner: str, name: str, cidrs: Collection[str]) -> NeutronGroup:
        return NeutronGroup(next(self._ids), dict.fromkeys(cidrs, ""))

    def add_rules(self, group_id: str, rules: Collection[Rule]) -> dict[Entry, str]:
        return {rule: next(self._ids) for rule in rules}

    def update_security_groups(
        self, port_id: str, choose: Callable[[Port], PortSecurity | None]
    ) -> Port:
        if chosen := choose(self.ports[port_id]):
            self.ports[port_id] = replace(self.ports[port_id], group_ids=chosen.group_ids)
        return self.ports[port_id]

    def __getattr__(self, request: str) -> Callable[..., str]:
        return lambda *_: next(self._ids)


class _Cluster:
    """Each app has a policy, with peers at home, in a team, and everywhere."""

    def __init__(self) -> None:
        self._queues = WorkQueue(), WorkQueue()
        self._cloud = _Cloud()
        self._addresses = [_addresses(namespace) for namespace in range(_NAMESPACES)]
        self._state = state = PolicyState(*self._queues, lambda uid: None)
        self._inputs = PolicyInputs(state, lambda name: NamespaceOffers(), has_address_groups=True)
        self._inputs.set_provider(is_proxy=False)
        vms = state.compiler.address_space.vms
        vms.on_other_needs = lambda: vms.end_wait(BESIDE_PODS)  # The cloud has no VM.
        cloud = cast(Any, self._cloud)
        failures, claims = FailureTracker(state, cloud), QuotaClaims(state, time.monotonic)
        evictor = Evictor(state, claims, cloud, cloud, time.monotonic)
        groups = GroupReconciler(state, cloud, failures, claims, evictor)
        ports = PortGroupsReconciler(state, cloud, failures, lambda identity: None)
        self._reconcilers = groups.reconcile, ports.reconcile

    def build(self, cluster_policies: int) -> None:
        rules = {Rule(direction, n): "" for direction in ("ingress", "egress") for n in (4, 6)}
        listing = GroupListing([], {"pods": SecurityGroup("pods", rules)}, "pods")
        with self._state.changing() as compiler:
            self._inputs.set_cloud(listing, Topology(), frozenset(), is_first=True)
            for n in range(_NODES):
                self._inputs.set_node(
                    f"n{n}", Node(f"n{n}", f"n{n}", (f"10.2.0.{n}",)), None, False
                )
            for n in range(_NAMESPACES):
                self.add_namespace(n)
            compiler.address_space.set_ranges(PodRanges(Ranges.of(_POOLS)))
            for n in range(cluster_policies):
                compiler.set_cluster_policy(f"c{n}", ClusterPolicy.parse(_cluster_policy(n)))
            for app in range(_NAMESPACES * _APPS):
                self._inputs.set_policy(f"policy{app}", NetworkPolicy.parse(_policy(app)))
                for number in range(app * _REPLICAS, (app + 1) * _REPLICAS):
                    self.add_pod(number, app)
        self.work()

    def add_namespace(self, number: int) -> None:
        name, labels = f"ns{number}", {"team": str(number % 10)}
        self._inputs.set_namespace(name, Namespace(name, name, labels=labels))
        with self._state.changing() as compiler:
            subnets = f"10.{244 + number // 256}.{number % 256}.0/24", f"fd00:244:0:{number:x}::/64"
            compiler.address_space.set_subnets(name, subnets)

    def add_pod(self, number: int, app: int) -> None:
        name = f"pod{number}"
        addresses = tuple(("", address) for address in next(self._addresses[app // _APPS]))
        port = Port(name, name, name, "", "", addresses, True, Binding("", "ovs"))
        self._cloud.ports[name] = port = replace(port, group_ids=frozenset({"pods"}))
        self.label_pod(number, app, "web")
        self._inputs.set_port(name, Pod.parse(_pod(number, app, "web")), port, False)

    def label_pod(self, number: int, app: int, tier: str) -> None:
        self._inputs.set_pod(f"pod{number}", Pod.parse(_pod(number, app, tier)))

    def delete_pod(self, number: int) -> None:
        self._inputs.set_pod(f"pod{number}", None)
        self.work()
        self._inputs.set_port(f"pod{number}", None, None, False)

    def work(self) -> None:
        is_busy = True
        while is_busy:
            is_busy = False
            for queue, reconcile in zip(self._queues, self._reconcilers, strict=True):
                while key := queue.poll():
                    wait = reconcile(key) if key.startswith(_REQUEST_KEYS) else None
                    if wait and not wait.within:
                        queue.add(key)
                    queue.done(key)
                    is_busy = True
        assert not self._state.observed.diffs and not self._state.observed.unsettled


def _addresses(namespace: int) -> Iterator[tuple[str, str]]:
    for n in range(2, 255):
        yield f"10.244.{namespace}.{n}", f"fd00:244:0:{namespace:x}::{n:x}"


def _pod(number: int, app: int, tier: str) -> dict[str, Any]:
    labels = {"app": f"app{app % _APPS}", "tier": tier, "pod-template-hash": str(app)}
    names = {"namespace": f"ns{app // _APPS}", "name": f"pod{number}", "uid": f"pod{number}"}
    container = {"ports": [{"name": "http", "containerPort": 8080}]}
    spec = {"nodeName": f"n{number % _NODES}", "containers": [container]}
    return {"metadata": names | {"labels": labels}, "spec": spec}


def _policy(app: int) -> dict[str, Any]:
    def pods(**labels: str) -> dict[str, Any]:
        return {"podSelector": {"matchLabels": labels}}

    team = {"namespaceSelector": {"matchLabels": {"team": str(app % 10)}}}
    internet = {"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}}
    everyone: dict[str, Any] = {"namespaceSelector": {}}
    spec = pods(app=f"app{app % _APPS}") | {
        "ingress": [
            {"from": [pods(app=f"app{(app + 1) % _APPS}"), team | pods(tier="web")]},
            {"from": [everyone], "ports": [{"port": 9090}]},
        ],
        "egress": [
            {"to": [pods(), team | pods(app="app0")], "ports": [{"port": "http"}]},
            {"to": [internet], "ports": [{"port": 443}]},
        ],
    }
    if app % _APPS == 0:  # These pods' ingress is left to the cluster-wide policies.
        spec["policyTypes"] = ["Egress"]
    names = {"namespace": f"ns{app // _APPS}", "name": f"policy{app}", "uid": f"policy{app}"}
    return {"metadata": names, "spec": spec}


def _cluster_policy(number: int) -> dict[str, Any]:
    """Each of the 10 teams has four policies, and 10 more are for all pods."""

    def team(offset: int) -> dict[str, Any]:
        return {"namespaces": {"matchLabels": {"team": str((number + offset) % 10)}}}

    def app(offset: int) -> dict[str, Any]:
        return {
            "pods": {"podSelector": {"matchLabels": {"app": f"app{(number + offset) % _APPS}"}}}
        }

    port = {"protocols": [{"tcp": {"destinationPort": {"number": 7000 + number}}}]}
    network = {"networks": [f"192.0.2.{number}/32"]}
    rules: list[dict[str, Any]] = [
        {"ingress": [{"action": "Pass", "from": [team(0)]}]},
        {"ingress": [{"action": "Deny", "from": [team(1), team(2)]}]},
        {"egress": [{"action": "Deny", "to": [app(0)], **port}]},
        {"ingress": [{"action": "Deny", "from": [app(1)]}], "tier": "Baseline"},
        {
            "subject": {"namespaces": {}},
            "ingress": [{"action": "Accept", "from": [app(2)], **port}],
            "egress": [{"action": "Deny", "to": [network]}],
        },
    ]
    spec = {"tier": "Admin", "priority": number, "subject": team(0)} | rules[number // 10]
    return {"metadata": {"name": f"c{number}", "uid": f"c{number}"}, "spec": spec}


def main() -> None:
    for cluster_policies in (0, 50):
        _measure(cluster_policies)


def _measure(cluster_policies: int) -> None:
    cluster, chance, began = _Cluster(), random.Random(0), time.process_time()
    cluster.build(cluster_policies)
    title = f"500 policies and {cluster_policies} cluster-wide ones on 5,000 pods, from nothing"
    print(f"{title}: {time.process_time() - began:.1f} s CPU")
    gc.collect()
    first = _NAMESPACES * _APPS * _REPLICAS
    apps = {first + n: chance.randrange(_NAMESPACES * _APPS) for n in range(_EVENTS)}
    events: dict[str, Callable[[int], None]] = {
        "a pod arrives": lambda number: cluster.add_pod(number, apps[number]),
        "a pod's label changes": lambda n: cluster.label_pod(
            n - first, (n - first) // _REPLICAS, "db"
        ),
        "a pod departs": cluster.delete_pod,
        "a namespace arrives": lambda n: cluster.add_namespace(n - first + _NAMESPACES),
    }
    for title, event in events.items():
        spent = []
        for number in apps:
            began = time.process_time()
            event(number)
            cluster.work()
            spent.append(1000 * (time.process_time() - began))
        print(f"{title}: median {statistics.median(spent):.1f} ms CPU, most {max(spent):.1f} ms")


if __name__ == "__main__":
    main()
