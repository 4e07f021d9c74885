"""The cluster's own objects: its id, its nodes, and where our keys are."""

from collections.abc import Mapping

from k8s_neutron.kube.cache import Kind
from k8s_neutron.kube.client import Kube, KubeError
from k8s_neutron.runtime.outcome import Outage

NAMESPACE = "k8s-neutron"
SECRETS = f"/api/v1/namespaces/{NAMESPACE}/secrets"
CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
SIGNING_KEY = "k8s-neutron-signing-key"
PUBLIC_KEYS = "k8s-neutron-public-keys"

NODE_NAMES: Kind[str] = Kind("/api/v1/nodes", lambda raw: str(raw["metadata"]["name"]), str)

PUBLIC_KEY_DATA: Kind[Mapping[str, str]] = Kind(
    CONFIG_MAPS,
    lambda raw: raw.get("data") or {},
    lambda data: PUBLIC_KEYS,
    {"fieldSelector": f"metadata.name={PUBLIC_KEYS}"},
)


def cluster_id(kube: Kube) -> str:
    try:
        return str(kube.get("/api/v1/namespaces/kube-system")["metadata"]["uid"])
    except KubeError as error:
        if error.status == 404:
            raise Outage("KubernetesUnavailable", "Kubernetes has no kube-system yet.") from None
        raise
