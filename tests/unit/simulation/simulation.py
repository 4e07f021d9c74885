"""A cluster with every feature, in a project that it shares with others."""

import contextlib
import itertools
import random
import uuid
from collections import Counter
from dataclasses import replace

from k8s_neutron.config.pod_annotations import PodAnnotationSettings
from k8s_neutron.runtime.outcome import Problem
from tests.fakes.kube import CLUSTER
from tests.fakes.neutron import PROJECT
from tests.unit import samples
from tests.unit.harness import Harness
from tests.unit.harness.egress_ips import add_external_router, offer_egress_ips
from tests.unit.harness.ingresses import CLASSES, INGRESS_CONTROLLER
from tests.unit.harness.namespaces import choose_subnet, delete_namespace
from tests.unit.harness.nodes import add_worker_network
from tests.unit.harness.pod_annotations import add_groups_to_offer
from tests.unit.harness.pods import offer_storage
from tests.unit.harness.policies import put_policy
from tests.unit.harness.services import service_manifest
from tests.unit.simulation import egress_ips, faults
from tests.unit.simulation.kubelets import Kubelets
from tests.unit.simulation.process import Process
from tests.unit.simulation.referee import Referee

_GROUPS = {
    "networkpolicies": "/apis/networking.k8s.io/v1",
    "ingresses": "/apis/networking.k8s.io/v1",
    "statefulsets": "/apis/apps/v1",
    "endpointslices": "/apis/discovery.k8s.io/v1",
}


class Simulation:
    """The pods server, friend and stranger stay throughout, with a policy and a Service."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.fault_for = lambda api, method: None
        self.on_second = lambda: None
        self.lag_rate = 0
        self.under_way, self.down_until = [], {}
        self.is_overlapping = False
        self.processes = ()
        self.has_nested_node = seed % 5 == 4  # Then n2 is a VM, and its pods have extra interfaces.
        self.has_advanced_users = seed % 11 > 7  # And Ingresses.
        self.has_egress_ips = seed % 11 in (6, 7)
        self.has_tenants = seed % 11 in (2, 5, 6)
        self._numbers = itertools.count(20)
        self._counts, self._counted = Counter(), 0
        self.harness = harness = Harness(
            services={"provider": "amphora" if seed % 7 == 6 else "ovn"},
            policies={"address_groups": seed % 3 != 0},
            port_pools={"min_size": 1, "max_size": 2, "total": 4, "spare_network_ports": 2},
            tenants=self.has_tenants,
            start=False,  # Each process builds a controller of its own.
        )
        self.kube, self.cloud, self.octavia = harness.kube, harness.cloud, harness.octavia
        self.clock = harness.clock
        self.kube.page = 500
        if self.has_nested_node:
            self.cloud.add_trunk("10.20.0.12", add_worker_network(self.harness))
            self.kube.make_nested("n2", "10.20.0.12")
            offer_storage(self.harness, shared=["default"])
            self.kube.define("storage", samples.ON_STORAGE)
        if self.has_advanced_users:
            self._offer()
        if self.has_egress_ips:
            offer_egress_ips(harness, ("*", "auto"), ("*", egress_ips.OFFERED))
            add_external_router(harness, egress_ips.OFFERED)
        self.referee, self.kubelets = Referee(self), Kubelets(self)
        self.processes = [Process(self, name) for name in "ab"]
        choose_subnet(self.harness, "default", "pods")
        self.guard("server", "server", "friend")
        for role, node in (("server", "n2"), ("friend", "n1"), ("stranger", "n1")):
            self.create_pod("default", role, node, role)
        self.create_service("default", "server", "server")
        self.settle()
        self._add_neighbours()
        self.referee.begin()

    def run(self, seconds):
        for _ in range(seconds):
            self.clock.now += 1
            for entry in [pending for pending in self.under_way if pending[0] <= self.clock()]:
                self.under_way.remove(entry)
                self.is_overlapping = True
                with contextlib.suppress(Problem):
                    entry[1]()
            self.on_second()
            self.kubelets.step()
            for process in self.processes:
                if not process.is_hung:
                    process.step()
            self.referee.check_leaders()

    def settle(self):
        """Returns the seconds that it has taken. Raises what is still wrong after 20 minutes."""
        self.fault_for, self.lag_rate, began = lambda api, method: None, 0, self.clock()
        seen = set()
        while True:
            self.run(4)
            violations = self.under_way or self.referee.violations()
            if not violations:
                return self.clock() - began
            if self.clock() - began > 1160:
                seen.update(violations)
            if self.clock() - began > 1200:
                raise AssertionError(sorted(seen))

    def carry(self, process, api, method, path, call):
        def watched():
            with self.referee.watching(api, method, path):
                return call()

        is_down = self.clock() < self.down_until.get(api, 0)
        fault = faults.lost if is_down else self.fault_for(api, method)
        return fault(self, process, api, watched) if fault else watched()

    def seconds_after_crash(self):
        """Either its supervisor or the standby is the quicker."""
        return self.chance.choice((1, 1, 20))

    def lags(self):
        return self.chance.random() < self.lag_rate

    def news_of(self, path):
        """Changes when a watch of this collection has something to tell."""
        self._counts.update(at.split("/")[-2] for at, _, _ in self.kube.history[self._counted :])
        self._counted = len(self.kube.history)
        return self._counts[path.rpartition("/")[2]], self.kube.oldest_version

    def objects(self, kind):
        inside = f"/{kind}/"
        found = (item for item in self.kube.objects.items() if inside in item[0])
        return [body for path, body in found if path.split("/")[-2] == kind]

    def find(self, kind, name):
        return next((body for body in self.objects(kind) if body["metadata"]["name"] == name), None)

    def put(self, kind, body):
        self.kube.put(_path(kind, body), body)

    def remove(self, kind, body):
        if kind == "namespaces":
            delete_namespace(self.harness, body["metadata"]["name"])
            return
        self.kube.delete(_path(kind, body))
        if kind == "services" and (its := self.find("endpointslices", body["metadata"]["name"])):
            self.remove("endpointslices", its)

    def create_pod(self, namespace, name, node, role, asked=None, **metadata):
        has_extra = self.has_nested_node and node == "n2"
        annotations = (samples.asking("default/storage") if has_extra else {}) | (asked or {})
        metadata |= {"namespace": namespace, "name": name, "uid": str(uuid.uuid4())}
        metadata |= {"labels": {"role": role}, "annotations": annotations}
        self.put("pods", {"metadata": metadata, "spec": {"nodeName": node}, "status": {}})

    def create_service(self, namespace, name, role, kind="ClusterIP", number=None):
        address = f"10.96.0.{number or next(self._numbers)}"
        wanted = service_manifest(name, [address], type=kind, selector={"role": role})
        wanted["metadata"]["namespace"] = namespace
        self.put("services", wanted)

    def guard(self, name, selected, admitted, namespace="default"):
        peers = {"namespaceSelector": {}, "podSelector": {"matchLabels": {"role": admitted}}}
        spec = {"podSelector": {"matchLabels": {"role": selected}}, "ingress": [{"from": [peers]}]}
        put_policy(self.harness, name, namespace, **spec)

    def _offer(self):
        self.offered = add_groups_to_offer(self.harness)
        settings = PodAnnotationSettings(
            [("*", "label"), ("*", "open")], ["*"], ["public"], keep_seconds=40
        )
        self.harness.pod_settings = replace(self.harness.pod_settings, annotations=settings)
        ingress_class = {
            "metadata": {"name": "k8s-neutron"},
            "spec": {"controller": INGRESS_CONTROLLER},
        }
        self.kube.put(f"{CLASSES}/k8s-neutron", ingress_class)

    def _add_neighbours(self):
        """Add resources that look like this cluster's, and are not."""
        add, cluster = self.cloud.add, CLUSTER
        for project, its_cluster in ((PROJECT, uuid.uuid4()), ("theirs", cluster)):

            def mark(purpose, owner="gone", project=project, its_cluster=its_cluster):
                text = f"k8s-neutron/1 cluster={its_cluster} purpose={purpose} owner={owner}"
                return {"description": text, "project_id": project, "name": "neighbour"}

            for purpose in ("pod", "node", "warm", "extra"):
                add("port", device_owner="compute:k8s-neutron", **mark(purpose))
            add("network", **mark("namespace"))
            add("router", **mark("egress"))
            add("floatingip", floating_network_id=self.harness.public_network, **mark("service"))
            add("security_group", **mark("service"))
            add("security_group", **mark("policy", "group/isolated"))
            add("address_group", addresses=["192.0.2.1/32"], **mark("policy", "set/x"))
        add("port", name="neighbour", device_owner="compute:nova")


def _path(kind, body):
    namespace, name = body["metadata"].get("namespace"), body["metadata"]["name"]
    inside = f"/namespaces/{namespace}" if namespace else ""
    return f"{_GROUPS.get(kind, '/api/v1')}{inside}/{kind}/{name}"
