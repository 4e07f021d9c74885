"""Reads how many Services of the type LoadBalancer a namespace's ResourceQuotas allow."""

import math
from typing import NamedTuple

from kubernetes.utils import parse_quantity

from k8s_neutron.kube.client import Json, Kube
from k8s_neutron.kube.informer import Kind, read_all

_RESOURCES = ("services.loadbalancers", "services", "count/services")


class ServiceQuota(NamedTuple):
    """The number of Services that the ResourceQuota with this name allows."""

    limit: int
    name: str


def load_balancer_quota(kube: Kube, namespace: str) -> ServiceQuota | None:
    """Return the tightest of the namespace's limits, or None if it has none."""
    path = f"/api/v1/namespaces/{namespace}/resourcequotas"
    quotas, _ = read_all(kube, Kind(path, _parse, lambda quota: quota.name if quota else ""))
    return min(filter(None, quotas.values()), default=None)


def _parse(raw: Json) -> ServiceQuota | None:
    hard = (raw.get("spec") or {}).get("hard") or {}
    texts = (hard[name] for name in _RESOURCES if name in hard)
    limits = [math.ceil(parse_quantity(text)) for text in texts]  # type: ignore[no-untyped-call]
    return ServiceQuota(min(limits), raw["metadata"]["name"]) if limits else None
