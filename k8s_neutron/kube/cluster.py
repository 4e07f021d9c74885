"""The cluster's id and its Nodes' addresses, and the controller's own Secret and ConfigMaps."""

from collections.abc import Mapping

from k8s_neutron.kube.client import Json, Kube, KubeError
from k8s_neutron.kube.informer import Kind
from k8s_neutron.runtime.outcome import Outage
from k8s_neutron.runtime.reasons import Reason

NAMESPACE = "k8s-neutron"
SECRETS = f"/api/v1/namespaces/{NAMESPACE}/secrets"
CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
SIGNING_KEY = "k8s-neutron-signing-key"
PUBLIC_KEYS = "k8s-neutron-public-keys"

PUBLIC_KEY_DATA: Kind[Mapping[str, str]] = Kind(
    CONFIG_MAPS,
    lambda raw: raw.get("data") or {},
    lambda data: PUBLIC_KEYS,
    {"fieldSelector": f"metadata.name={PUBLIC_KEYS}"},
)


def put_config_map(kube: Kube, metadata: Json, data: Mapping[str, str | None]) -> None:
    """Create or update a ConfigMap. None removes an entry, and entries not named stay."""
    path, change = f"{CONFIG_MAPS}/{metadata['name']}", {"metadata": metadata, "data": data}
    try:
        kube.patch(path, change)
    except KubeError as error:
        if error.status != 404:
            raise
        present = {name: text for name, text in data.items() if text is not None}
        try:
            kube.create(CONFIG_MAPS, {"metadata": metadata, "data": present})
        except KubeError as error:
            if error.status != 409:  # Another process has been quicker.
                raise
            kube.patch(path, change)


def cluster_id(kube: Kube) -> str:
    """Return the UID of the Namespace kube-system, which every mark has."""
    try:
        return str(kube.get("/api/v1/namespaces/kube-system")["metadata"]["uid"])
    except KubeError as error:
        if error.status == 404:
            raise Outage(
                Reason.KUBERNETES_UNAVAILABLE, "Kubernetes has no kube-system yet."
            ) from None
        raise
