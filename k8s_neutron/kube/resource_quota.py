"""Reads how many pods and Services the ResourceQuotas of a namespace allow."""

from dataclasses import dataclass
from functools import partial

from kubernetes.utils import parse_quantity

from k8s_neutron.kube.client import Json, Kube
from k8s_neutron.kube.informer import Kind, read_all

_POD_RESOURCES = ("pods", "count/pods")
_LOAD_BALANCER_RESOURCES = ("services.loadbalancers", "services", "count/services")


@dataclass(frozen=True)
class _ResourceQuota:
    """The limits that one ResourceQuota puts on the number of such objects in its namespace."""

    name: str
    limits: tuple[int, ...]

    @classmethod
    def parse(cls, resources: tuple[str, ...], raw: Json) -> "_ResourceQuota":
        spec = raw.get("spec") or {}
        # A quota with a scope counts only some pods, so it does not limit their number.
        has_scope = spec.get("scopes") or (spec.get("scopeSelector") or {}).get("matchExpressions")
        hard = {} if has_scope else spec.get("hard") or {}
        texts = (hard[name] for name in resources if name in hard)
        limits = (int(parse_quantity(text)) for text in texts)  # type: ignore[no-untyped-call]
        return cls(raw["metadata"]["name"], tuple(limits))


def read_pod_limit(kube: Kube, namespace: str) -> int | None:
    """Ask the API server. Return None if the namespace may have any number of pods."""
    return _read_limit(kube, namespace, _POD_RESOURCES)


def read_load_balancer_limit(kube: Kube, namespace: str) -> int | None:
    """Ask the API server. Return None if there may be any number of LoadBalancer Services."""
    return _read_limit(kube, namespace, _LOAD_BALANCER_RESOURCES)


def _read_limit(kube: Kube, namespace: str, resources: tuple[str, ...]) -> int | None:
    path = f"/api/v1/namespaces/{namespace}/resourcequotas"
    parse = partial(_ResourceQuota.parse, resources)
    quotas, _ = read_all(kube, Kind(path, parse, lambda quota: quota.name))
    return min((limit for quota in quotas.values() for limit in quota.limits), default=None)
