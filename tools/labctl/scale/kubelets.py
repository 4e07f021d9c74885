"""Plays the kubelets and the EndpointSlice controller, until every pod runs."""

import json
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from ..rest import Json
from .control_plane import Cluster
from .workload import POD_PORT, REPLICAS, Size

VIF = "k8s-neutron.io/vif"

_CONDITIONS = "PodReadyToStartContainers Initialized Ready ContainersReady PodScheduled".split()


def run_pods(cluster: Cluster, size: Size) -> None:
    """A pod starts once it has its annotation. An app gets its slices once all of its pods run."""
    by_app: dict[tuple[str, str], list[Json]] = defaultdict(list)

    def run(pod: Json) -> None:
        start(cluster, pod)
        app = pod["metadata"]["namespace"], pod["metadata"]["labels"]["app"]
        by_app[app].append(pod)
        if len(by_app[app]) == REPLICAS:
            publish(cluster, by_app.pop(app))

    # A thread of its own sends the requests, so that the watch keeps up.
    with ThreadPoolExecutor(1) as pool:
        list(pool.map(run, _annotated_pods(cluster, size)))


def _annotated_pods(cluster: Cluster, size: Size) -> Iterator[Json]:
    seen: set[str] = set()
    while True:  # The API server ends a watch that falls behind.
        for pod in cluster.watch("/api/v1/pods"):
            if pod["metadata"]["uid"] not in seen and interface_of(pod):
                seen.add(pod["metadata"]["uid"])
                del pod["metadata"]["managedFields"]
                yield pod
                if len(seen) == size.pods:
                    return


def interface_of(pod: Json) -> Json | None:
    text = pod["metadata"].get("annotations", {}).get(VIF)
    return json.loads(text)["interfaces"][0] if text else None


def addresses_of(pod: Json) -> list[str]:
    """As annotated, IPv4 first."""
    return [address.partition("/")[0] for address in (interface_of(pod) or {}).get("addresses", ())]


def start(cluster: Cluster, pod: Json) -> None:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    metadata, (container,) = pod["metadata"], pod["spec"]["containers"]
    state = {
        "name": container["name"],
        "image": container["image"],
        "imageID": f"{container['image']}@sha256:{0:064}",
        "containerID": f"containerd://{metadata['uid'].replace('-', '') * 2}",
        "state": {"running": {"startedAt": now}},
        "ready": True,
        "started": True,
        "restartCount": 0,
    }
    status = {
        "phase": "Running",
        "startTime": now,
        "podIP": addresses_of(pod)[0],
        "podIPs": [{"ip": address} for address in addresses_of(pod)],
        "conditions": [
            {"type": condition, "status": "True", "lastTransitionTime": now}
            for condition in _CONDITIONS
        ],
        "containerStatuses": [state],
    }
    path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}/status"
    # A copied pod gets its annotation in the same request.
    annotated = {"annotations": {VIF: metadata["annotations"][VIF]}}
    cluster.call("PATCH", path, {"metadata": annotated, "status": status}, agent="kubelet")


def publish(cluster: Cluster, pods: list[Json]) -> None:
    namespace, app = pods[0]["metadata"]["namespace"], pods[0]["metadata"]["labels"]["app"]
    path = f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
    labels = {
        "kubernetes.io/service-name": app,
        "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io",
    }
    for place, family in enumerate(("IPv4", "IPv6")):
        body = {
            "metadata": {"generateName": f"{app}-", "labels": labels},
            "addressType": family,
            "ports": [{"name": "http", "port": POD_PORT}],
            "endpoints": [_endpoint(pod, addresses_of(pod)[place]) for pod in pods],
        }
        cluster.call("POST", path, body, agent="kube-controller-manager")


def _endpoint(pod: Json, address: str) -> Json:
    names = {field: pod["metadata"][field] for field in ("namespace", "name", "uid")}
    return {
        "addresses": [address],
        "conditions": {"ready": True, "serving": True, "terminating": False},
        "nodeName": pod["spec"]["nodeName"],
        "targetRef": {"kind": "Pod", **names},
    }
