"""Tests of policies share three namespaces with the pods a, b and c, each behind a Service."""

import contextlib
import itertools
import os

from tests.e2e import footprint, lab, policy, watcher
from tests.e2e.case import LabTest
from tests.e2e.pod import Pod, manifest
from tests.e2e.prober import ANSWERED, SILENT, Probe, Prober
from tests.e2e.service import Service, port
from tests.policies.definition import Cluster, Member
from tools.labctl import kube_api, layout, seed, shell
from tools.labctl.rest import neutron

# The first has a network of its own. The others share one.
X, Y, Z = NAMESPACES = lab.NAMESPACE, "default", "kube-public"
PORTS = (80, 81)
WATCHED_PORT = 82
RANDOM_TABLES = int(os.environ.get("K8S_NEUTRON_POLICY_TABLES", 1))
FRONTS = {("TCP", 8080): 80, ("UDP", 8081): 81}  # With their target ports.

_QUOTAS = "security_group", "security_group_rule"
_HOME = "grid"  # The label by which a Service finds its pod. No policy uses it.


class Grid(Cluster):
    def __init__(self, undo):
        super().__init__()
        self.prober, self.running, self.cluster_ips = Prober(PORTS), {}, {}
        self._services = []
        quota, before = f"quotas/{seed.project_id(seed.PROJECT)}", footprint.take()
        usual = neutron.call("GET", quota)["quota"]
        undo.callback(
            neutron.call, "PUT", quota, {"quota": {quota: usual[quota] for quota in _QUOTAS}}
        )
        neutron.call("PUT", quota, {"quota": dict.fromkeys(_QUOTAS, 1000)})
        undo.callback(footprint.await_no_more_than, before)
        for number, (namespace, name) in enumerate(itertools.product(NAMESPACES, "abc")):
            self._start(undo, namespace, name, layout.NODES[number % 2])
        undo.callback(self.prober.close)
        for pod, running in self.running.items():
            pod.addresses = running.ready().ips
            self.prober.add(str(pod), running.netns)
        for host in (*layout.NODES, "outside"):
            self.prober.add(host, lab.netns(host), serves=False)
        if layout.PROFILE.has_octavia:  # Load balancers belong to every test's footprint.
            for service in self._services:
                service.load_balancer()
        for name in NAMESPACES:
            undo.callback(self.label_namespace, name, {})

    def _start(self, undo, namespace, name, node):
        web, dns = (81, 80) if name == "c" else (80, 81)
        ports = [{"name": "web", "containerPort": web}]
        ports += [{"name": "dns", "containerPort": dns, "protocol": "UDP"}]
        self.pods.append(pod := Member(namespace, name, node, {}, ports))
        more = {"namespace": namespace, "labels": {_HOME: name}, "container": {"ports": ports}}
        self.running[pod] = Pod.create(manifest(name, node, **more))
        undo.callback(kube_api.call, "DELETE", f"namespaces/{namespace}/pods/{name}")
        fronts = [port(number, target, protocol) for (protocol, number), target in FRONTS.items()]
        service = Service(name, fronts, namespace, selector={_HOME: name})
        undo.callback(service.delete)
        self._services.append(service)
        self.cluster_ips[pod] = service.ip

    def pod(self, namespace, name):
        return next(pod for pod in self.pods if (pod.namespace, pod.name) == (namespace, name))

    def label_pod(self, pod, labels):
        pod.labels = _relabel(f"namespaces/{pod.namespace}/pods/{pod.name}", pod.labels, labels)

    def label_namespace(self, name, labels):
        path = f"namespaces/{name}"
        self.namespaces[name] = _relabel(path, self.namespaces.get(name, {}), labels)

    def set_policies(self, policies):
        """One that stays under its name is edited. Returns their UIDs."""
        uids = {key: policy.put(*key, spec) for key, spec in policies.items()}
        for key in self.policies.keys() - policies.keys():
            policy.delete(*key)
        self.policies = dict(policies)
        return uids

    def table(self):
        expected = {}
        for sender, receiver in itertools.product(self.pods, repeat=2):
            for family, protocol, number in itertools.product((0, 1), ("TCP", "UDP"), PORTS):
                probe = Probe(str(sender), receiver.addresses[family], protocol, number)
                expected[probe] = self.connects(sender, receiver, family, protocol, number)
            for (protocol, number), target in FRONTS.items():
                probe = Probe(str(sender), self.cluster_ips[receiver], protocol, number)
                expected[probe] = self.connects(sender, receiver, 0, protocol, target)
        return expected


def _relabel(path, before, labels):
    kube_api.call("PATCH", path, {"metadata": {"labels": dict.fromkeys(before) | labels}})
    return labels


class GridTest(LabTest):
    fixture = Grid

    def setUp(self):
        self.grid = grid = self.shared
        grid.policies = {}
        for pod in grid.pods:
            grid.label_pod(pod, {"pod": pod.name})
        for name, label in zip(NAMESPACES, "abc", strict=True):
            grid.label_namespace(name, {"role": label})
        super().setUp()

    @contextlib.contextmanager
    def watching(self, expected):
        with contextlib.closing(Prober([WATCHED_PORT])) as prober:
            for pod, running in self.grid.running.items():
                prober.add(str(pod), running.netns)
            with watcher.watching(self, prober, expected):
                yield

    def assert_probes(self, expected, seconds=90):
        """Waits for one round in which just the expected are answered, and no other arrives."""
        wrong = dict.fromkeys(expected)

        def is_so(probes):
            outcomes = self.grid.prober.run(probes)
            wrong.clear()
            wrong.update(
                (probe, o)
                for probe, o in outcomes.items()
                if o != (SILENT, ANSWERED)[expected[probe]]
            )
            return not wrong

        def look():
            """A few of those that were wrong, since a whole round slows the cloud."""
            few = list(wrong)[:: len(wrong) // 20 + 1]
            return (len(few) == len(expected) or is_so(few)) and is_so(expected)

        try:
            lab.eventually("the probes", look, seconds, 0.1)
        except shell.LabError:
            sample = list(wrong.items())[:10]
            self.fail(f"{sample} are wrong among {self.grid.pods} under {self.grid.policies}")
