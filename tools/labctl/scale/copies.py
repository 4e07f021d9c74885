"""Starts most pods of a large trial as copies, without the controller.

The controller has given the first pod of each namespace a port and a VIF annotation. Every other
pod gets the like, with its own addresses and a true signature.
"""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from typing import cast

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from k8s_neutron.vif.signing import seal

from ..rest import Json
from . import kubelets, workload
from .cloud import client
from .control_plane import Cluster
from .kubelets import VIF
from .workload import App, Size

_KEY = "/api/v1/namespaces/k8s-neutron/secrets/k8s-neutron-signing-key"
_COPIED_FIELDS = "network_id device_owner security_groups tags".split()


class PodCopier:
    """Creates running pods with their ports, from the pods that the cluster has."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._originals = {
            pod["metadata"]["namespace"]: pod for pod in cluster.each("/api/v1/pods")
        }
        self._ports = {port["id"]: port for port in client.listed("ports")}
        pem = base64.b64decode(cluster.call("GET", _KEY)["data"]["v1.pem"])
        self._key = cast(Ed25519PrivateKey, load_pem_private_key(pem, None))

    def fill(self, size: Size) -> None:
        """Create all that the workload has besides its surroundings and its first pods."""
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(self._add_app, size.apps))

    def _add_app(self, app: App) -> None:
        for request in workload.service_and_policy(app):
            self._cluster.call("POST", *request)
        pods = [self._running_pod(app, path, body) for path, body in workload.pods(app)]
        kubelets.publish(self._cluster, pods)

    def _running_pod(self, app: App, path: str, body: Json) -> Json:
        pod = original = self._originals[app.namespace]
        if body["metadata"]["name"] != original["metadata"]["name"]:
            pod = self._cluster.call("POST", path, body)
            pod["metadata"]["annotations"] = {VIF: self._copy_vif(original, pod)}
        kubelets.start(self._cluster, pod)
        return pod

    def _copy_vif(self, original: Json, pod: Json) -> str:
        (model,) = json.loads(original["metadata"]["annotations"][VIF])["interfaces"]
        port = self._copy_port(self._ports[model["port"]], original, pod)
        addresses = [
            f"{fixed['ip_address']}/{address.partition('/')[2]}"
            for address in model["addresses"]
            for fixed in port["fixed_ips"]
            if (":" in address) == (":" in fixed["ip_address"])
        ]
        interface = model | {"port": port["id"], "mac": port["mac_address"], "addresses": addresses}
        fields = {"pod": pod["metadata"]["uid"], "node": pod["spec"]["nodeName"]}
        return seal(VIF, fields | {"interfaces": [interface]}, self._key)

    def _copy_port(self, model: Json, original: Json, pod: Json) -> Json:
        fields = {name: model[name] for name in _COPIED_FIELDS}
        for name in ("description", "device_id"):
            fields[name] = model[name].replace(original["metadata"]["uid"], pod["metadata"]["uid"])
        fields["name"] = "{namespace}/{name}".format(**pod["metadata"])
        return client.create("port", fields | {"binding:host_id": pod["spec"]["nodeName"]})
