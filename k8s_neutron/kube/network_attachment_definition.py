"""A NetworkAttachmentDefinition. It is read when a pod asks for it, so the CRD need not exist."""

from dataclasses import dataclass

from k8s_neutron.kube.client import Kube, find

KURYR_ANNOTATION = "openstack.org/kuryr-config"

_API = "/apis/k8s.cni.cncf.io/v1"


@dataclass(frozen=True)
class NetworkAttachmentDefinition:
    """The CNI configuration and Kuryr's annotation. Both are a tenant's text, meant as JSON."""

    config: str = ""
    kuryr_config: str = ""


def definition_path(namespace: str, name: str) -> str:
    return f"{_API}/namespaces/{namespace}/network-attachment-definitions/{name}"


def read_definition(kube: Kube, namespace: str, name: str) -> NetworkAttachmentDefinition | None:
    if (raw := find(kube, definition_path(namespace, name))) is None:
        return None
    annotations = raw["metadata"].get("annotations") or {}
    config = (raw.get("spec") or {}).get("config") or ""
    return NetworkAttachmentDefinition(
        str(config).strip(), annotations.get(KURYR_ANNOTATION, "").strip()
    )
