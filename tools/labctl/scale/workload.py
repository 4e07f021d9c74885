"""What users have put into the cluster. No I/O.

Each app has ten pods, a dual-stack Service and a policy that isolates it in both directions.
Every tenth Service has the type LoadBalancer. A team has ten namespaces at any size.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ..rest import Json

REPLICAS = 10
POD_PORT = 8080
SMALLEST = 50

_NAMESPACES_OF_A_TEAM = 10


@dataclass(frozen=True)
class App:
    """One application: a set of pods behind a Service."""

    namespace: str
    name: str
    team: str
    nodes: tuple[str, ...]  # Of each pod.
    is_exposed: bool

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Size:
    """The size of a cluster. The number of pods determines all other numbers."""

    pods: int

    @property
    def nodes(self) -> int:
        return self.pods // 50

    @property
    def namespaces(self) -> int:
        return self.pods // 25

    @property
    def apps(self) -> list[App]:
        return [self._app(number) for number in range(self.pods // REPLICAS)]

    def _app(self, number: int) -> App:
        rank, home = divmod(number, self.namespaces)
        nodes = (f"node-{(number * REPLICAS + n) % self.nodes}" for n in range(REPLICAS))
        return App(f"tenant-{home}", f"app-{rank}", _team(home), tuple(nodes), number % 10 == 0)


def surroundings(size: Size) -> Iterator[tuple[str, Json]]:
    """Each object with the path of its collection, as in contents()."""
    for number in range(size.nodes):
        yield "/api/v1/nodes", _node(number)
    for number in range(size.namespaces):
        metadata = {"name": f"tenant-{number}", "labels": {"team": _team(number)}}
        yield "/api/v1/namespaces", {"metadata": metadata}


def contents(size: Size) -> Iterator[tuple[str, Json]]:
    for app in size.apps:
        yield from service_and_policy(app)
        yield from pods(app)


def first_pods(size: Size) -> Iterator[tuple[str, Json]]:
    """One pod of each namespace."""
    return (next(pods(app)) for app in size.apps[: size.namespaces])


def service_and_policy(app: App) -> Iterator[tuple[str, Json]]:
    home = f"namespaces/{app.namespace}"
    yield f"/api/v1/{home}/services", _service(app)
    yield f"/apis/networking.k8s.io/v1/{home}/networkpolicies", _policy(app)


def pods(app: App) -> Iterator[tuple[str, Json]]:
    for number, node in enumerate(app.nodes):
        yield f"/api/v1/namespaces/{app.namespace}/pods", _pod(app, number, node)


def _team(namespace: int) -> str:
    return f"team-{namespace // _NAMESPACES_OF_A_TEAM}"


def _node(number: int) -> Json:
    name = f"node-{number}"
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
    addresses = f"172.16.{number // 250}.{number % 250 + 1}", f"fd00:16::{number + 1:x}"
    status = {
        "addresses": [{"type": "InternalIP", "address": address} for address in addresses],
        "capacity": {"cpu": "64", "memory": "256Gi", "pods": "110"},
        "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        "images": [{"names": [f"registry.example/app-{n}@sha256:{n:064}"]} for n in range(30)],
    }
    return {"metadata": {"name": name, "labels": labels}, "status": status}


def _pod(app: App, number: int, node: str) -> Json:
    labels = {"app": app.name, "tier": "web", "pod-template-hash": "7c9d8f6b54"}
    replica_set = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app.name}
    owner = replica_set | {"uid": "00000000-0000-4000-8000-000000000000", "controller": True}
    container = {
        "name": "server",
        "image": f"registry.example/{app.name}:1.2.3",
        "ports": [{"name": "http", "containerPort": POD_PORT}],
        "env": [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(5)],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
        "volumeMounts": [{"name": "settings", "mountPath": "/etc/app", "readOnly": True}],
    }
    volume = {"name": "settings", "configMap": {"name": app.name}}
    name = f"{app.name}-7c9d8f6b54-{number:05}"
    return {
        "metadata": {"name": name, "labels": labels, "ownerReferences": [owner]},
        "spec": {"nodeName": node, "containers": [container], "volumes": [volume]},
    }


def _service(app: App) -> Json:
    spec = {
        "type": "LoadBalancer" if app.is_exposed else "ClusterIP",
        "ipFamilyPolicy": "RequireDualStack",
        "selector": {"app": app.name},
        "ports": [{"name": "http", "port": 80, "targetPort": "http"}],
    }
    return {"metadata": {"name": app.name, "labels": {"app": app.name}}, "spec": spec}


def _policy(app: App) -> Json:
    """With peers at home, in its team, in the whole cluster and outside."""

    def peers(**labels: str) -> Json:
        return {"podSelector": {"matchLabels": labels}}

    team = {"namespaceSelector": {"matchLabels": {"team": app.team}}}
    internet = {"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}}
    spec = peers(app=app.name) | {
        "ingress": [
            {"from": [peers(app="app-1"), team | peers(tier="web")], "ports": [{"port": POD_PORT}]},
            {"from": [{"namespaceSelector": {}}], "ports": [{"port": 9090}]},
        ],
        "egress": [
            {"to": [peers(), team | peers(app="app-0")], "ports": [{"port": "http"}]},
            {"to": [internet], "ports": [{"port": 443}]},
        ],
    }
    return {"metadata": {"name": app.name}, "spec": spec}
