"""Reads how many pods and Services the ResourceQuotas of a namespace allow."""

from functools import partial
from typing import NamedTuple

from kubernetes.utils import parse_quantity

from k8s_neutron.kube.client import Json, Kube
from k8s_neutron.kube.informer import Kind, read_all

_POD_RESOURCES = ("pods", "count/pods")
_LOAD_BALANCER_RESOURCES = ("services.loadbalancers", "services", "count/services")


class QuotaLimit(NamedTuple):
    """The number of objects that the ResourceQuota with this name allows."""

    limit: int
    name: str


def read_pod_limit(kube: Kube, namespace: str) -> int | None:
    """Return how many pods the namespace may have, or None if it may have any number."""
    quota = _read_lowest(kube, namespace, _POD_RESOURCES)
    return quota.limit if quota else None


def read_load_balancer_quota(kube: Kube, namespace: str) -> QuotaLimit | None:
    """Return the namespace's lowest limit on LoadBalancer Services, or None if it has none."""
    return _read_lowest(kube, namespace, _LOAD_BALANCER_RESOURCES)


def _read_lowest(kube: Kube, namespace: str, resources: tuple[str, ...]) -> QuotaLimit | None:
    path = f"/api/v1/namespaces/{namespace}/resourcequotas"
    kind = Kind(path, partial(_parse, resources), lambda quota: quota.name if quota else "")
    quotas, _ = read_all(kube, kind)
    return min((quota for quota in quotas.values() if quota), default=None)


def _parse(resources: tuple[str, ...], raw: Json) -> QuotaLimit | None:
    """Return the lowest limit that one ResourceQuota puts on any of the resources."""
    spec = raw.get("spec") or {}
    # A quota with a scope counts only some pods, and no Services. So it limits neither number.
    if spec.get("scopes") or (spec.get("scopeSelector") or {}).get("matchExpressions"):
        return None
    hard = spec.get("hard") or {}
    texts = (hard[name] for name in resources if name in hard)
    limits = [int(parse_quantity(text)) for text in texts]  # type: ignore[no-untyped-call]
    return QuotaLimit(min(limits), raw["metadata"]["name"]) if limits else None
