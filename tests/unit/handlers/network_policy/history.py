"""Random changes to a cluster, with a look at every port after every write to the cloud."""

import itertools

from k8s_neutron.kube.pod import pod_path
from tests.policies.chance import NAMESPACES, PORTS, Chance
from tests.unit.harness import Harness
from tests.unit.harness.nodes import node_addresses
from tests.unit.harness.pods import (
    add_labelled_pod,
    interface_of,
    pod_addresses,
    port_of,
    set_labels,
)
from tests.unit.harness.policies import (
    cluster_policy_path,
    delete_policy,
    put_cluster_policy,
    put_policy,
)
from tests.unit.harness.security_groups import EGRESS, INGRESS, passing_packets
from tests.unit.harness.services import add_service, set_endpoints
from tests.unit.harness.workers import ShuffledWorkers
from tests.unit.policy.random_cluster import OPERATORS, STRANGERS, RandomCluster

_FRONTS = [(f"s{n}", (f"10.96.0.{n}", "TCP", 80)) for n in (5, 6)]


class History:
    def __init__(self, seed):
        self.chance = chance = Chance(seed)
        self.cluster = cluster = RandomCluster(chance, OPERATORS[seed % len(OPERATORS)])
        self.workers = ShuffledWorkers(chance)
        policies = {"operator": cluster.operator, "address_groups": seed % 3 != 0}
        self.harness = Harness(services=True, policies=policies, work=self.workers.work)
        self.workers.interleave(self.harness)
        cluster.nodes = {node: node_addresses(self.harness, node)[0] for node in ("n1", "n2")}
        for name, labels in cluster.namespaces.items():
            self.harness.kube.add("namespaces", name, labels=labels)
        for _ in range(4):
            self.create_pod()
        self.rest()
        for name, front in _FRONTS:
            add_service(self.harness, name, (), addresses=front[:1])
            self.change_service((name, front))
        self.rest()

    def rest(self, seconds=12):
        self.harness.run(seconds)
        for pod in self.cluster.pods:
            pod.addresses = pod_addresses(self.harness, pod.name, pod.namespace)

    def create_pod(self):
        pod = self.cluster.new_pod()
        add_labelled_pod(self.harness, pod.name, pod.labels, pod.namespace, pod.node, pod.ports)

    def remove_pod(self):
        cluster = self.cluster
        if len(cluster.pods) > 3:
            pod = cluster.pods.pop(self.chance.randrange(len(cluster.pods)))
            self.harness.kube.delete_pod(pod.name, pod.namespace)
            for name, front in _FRONTS:
                self._serve(
                    name,
                    front,
                    [
                        backend
                        for backend in cluster.services[front]
                        if backend[0] not in pod.addresses
                    ],
                )

    def label_pod(self):
        pod = self.chance.choice(self.cluster.pods)
        pod.labels = self.chance.labels()
        set_labels(self.harness, pod_path(pod.namespace, pod.name), pod.labels)

    def label_namespace(self):
        name = self.chance.choice(NAMESPACES)
        self.cluster.namespaces[name] = self.chance.labels()
        set_labels(self.harness, f"/api/v1/namespaces/{name}", self.cluster.namespaces[name])

    def create_policy(self):
        namespace, name = key = self.cluster.new_policy()
        put_policy(self.harness, name, namespace, **self.cluster.policies[key])

    def edit_policy(self):
        for key in self._a_policy():
            self.cluster.policies[key] = self.chance.edited(self.cluster.policies[key])
            put_policy(self.harness, key[1], key[0], **self.cluster.policies[key])

    def remove_policy(self):
        for key in self._a_policy():
            del self.cluster.policies[key]
            delete_policy(self.harness, key[1], key[0])

    def remove_all_policies(self):
        while self.cluster.policies:
            self.remove_policy()

    def change_service(self, which=None):
        name, front = which or self.chance.choice(_FRONTS)
        running = [pod for pod in self.cluster.pods if pod.addresses]
        pods, port = (
            self.chance.sample(running, self.chance.randint(1, 2)),
            self.chance.choice(PORTS),
        )
        self._serve(name, front, [(pod.addresses[0], port) for pod in pods])

    def change(self):
        changes = [self.create_pod, self.remove_pod, self.label_namespace, self.remove_policy]
        changes += 2 * [self.label_pod, self.create_policy, self.edit_policy, self.change_service]
        (chosen := self.chance.choice(changes))()
        return chosen.__name__

    def _a_policy(self):
        return self.chance.sample(sorted(self.cluster.policies), min(1, len(self.cluster.policies)))

    def _serve(self, name, front, backends):
        self.cluster.services[front] = backends
        ports = [("TCP80", "TCP", port) for _, port in backends[:1]]
        set_endpoints(self.harness, name, [address for address, _ in backends], ports=ports)

    def expectations(self, packets):
        """For each pod and direction, the packets that must pass and those that must not."""
        found = {}
        for pod, direction in itertools.product(self.cluster.pods, (INGRESS, EGRESS)):
            verdicts = {
                packet: self.cluster.expected(pod, direction, *packet) for packet in packets
            }
            found[pod, direction] = [
                {p for p in packets if verdicts[p] is verdict} for verdict in (True, False)
            ]
        return found

    def breaches(self, packets, *states):
        """What passes although all the states forbid it, and what is cut although all allow it."""
        opened, cut = set(), set()
        for pod, direction in states[-1]:
            if not interface_of(self.harness, pod.name, pod.namespace):
                continue
            passing = passing_packets(
                self.harness, port_of(self.harness, pod.name, pod.namespace), direction, packets
            )
            known = [state[pod, direction] for state in states if (pod, direction) in state]
            allowed, forbidden = (
                set.intersection(*packet_sets) for packet_sets in zip(*known, strict=True)
            )
            opened.update((pod, direction, *packet) for packet in passing & forbidden)
            cut.update(
                (pod, direction, *packet)
                for packet in allowed - passing
                if len(known) == len(states)
            )
        return opened, cut


class ClusterHistory(History):
    """ClusterNetworkPolicies change too, and a VM is on the shared subnet."""

    def __init__(self, seed):
        super().__init__(seed)
        cloud = self.harness.cloud
        vm = cloud.add("port", device_owner="compute:nova")["fixed_ips"][0]["ip_address"]
        self.cluster.strangers = [vm, *STRANGERS[2:]]
        for name, addresses in self.cluster.nodes.items():
            labels = self.chance.labels()
            listed = [{"type": "ExternalIP", "address": address} for address in addresses]
            change = {"metadata": {"labels": labels}, "status": {"addresses": listed}}
            self.harness.kube.patch(f"/api/v1/nodes/{name}", change)
            self.cluster.labelled_nodes.append((labels, addresses))
        self.rest()

    def change(self):
        policies, chance = self.cluster.cluster_policies, self.chance
        if chance.random() < 0.5:
            return super().change()
        if len(policies) < 2 or chance.random() < 0.2:
            name = self.cluster.new_cluster_policy()
        else:
            name = chance.choice(sorted(policies))
            policies[name] |= dict(chance.sample(sorted(chance.cluster_policy().items()), 2))
            if chance.random() < 0.25:
                self._remove_cluster_policy(name)
                return f"removal of {name}"
        put_cluster_policy(self.harness, name, **policies[name])
        return f"change of {name}"

    def remove_all_policies(self):
        super().remove_all_policies()
        for name in list(self.cluster.cluster_policies):
            self._remove_cluster_policy(name)

    def _remove_cluster_policy(self, name):
        del self.cluster.cluster_policies[name]
        self.harness.kube.delete(cluster_policy_path(name))
