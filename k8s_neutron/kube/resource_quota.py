"""Reads how many pods the ResourceQuotas of a namespace allow."""

from dataclasses import dataclass

from kubernetes.utils import parse_quantity

from k8s_neutron.kube.cache import Kind, read_all
from k8s_neutron.kube.client import Json, Kube

_POD_RESOURCES = ("pods", "count/pods")


@dataclass(frozen=True)
class _ResourceQuota:
    """The limits that one ResourceQuota puts on the number of all pods in its namespace."""

    name: str
    pod_limits: tuple[int, ...]

    @classmethod
    def parse(cls, raw: Json) -> "_ResourceQuota":
        spec = raw.get("spec") or {}
        # A quota with a scope counts only some pods, so it does not limit their number.
        has_scope = spec.get("scopes") or (spec.get("scopeSelector") or {}).get("matchExpressions")
        hard = {} if has_scope else spec.get("hard") or {}
        texts = (hard[name] for name in _POD_RESOURCES if name in hard)
        limits = (int(parse_quantity(text)) for text in texts)  # type: ignore[no-untyped-call]
        return cls(raw["metadata"]["name"], tuple(limits))


def read_pod_limit(kube: Kube, namespace: str) -> int | None:
    """Ask the API server. Return None if the namespace may have any number of pods."""
    path = f"/api/v1/namespaces/{namespace}/resourcequotas"
    quotas, _ = read_all(kube, Kind(path, _ResourceQuota.parse, lambda quota: quota.name))
    return min((limit for quota in quotas.values() for limit in quota.pod_limits), default=None)
