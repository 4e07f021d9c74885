"""Counts the load balancers and floating IPs of Services, or of Ingresses, against the shares."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

from k8s_neutron.cloud.neutron.floating_ip_model import FloatingIp, FloatingIpOwner
from k8s_neutron.cloud.octavia.model import LoadBalancer
from k8s_neutron.config.shares import FLOATING_IPS, LOAD_BALANCERS, PORTS
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.load_balancer_resources import LoadBalancerResources
from k8s_neutron.controller.share_holdings import CachedHoldings
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.ingress import Ingress
from k8s_neutron.kube.service import Service

T = TypeVar("T", Service, Ingress)

_SECONDS_FOR_A_READING = 60


class LoadBalancerShares(Generic[T]):
    """Has each create reserve its room. A load balancer also takes a port, for its address."""

    def __init__(
        self,
        context: Context,
        resources: LoadBalancerResources,
        objects: Informer[T],
        needs_load_balancer: Callable[[T], bool],
    ) -> None:
        shares = context.shares
        self._quotas = shares.quotas
        self._objects: Informer[T] = objects
        self._needs_load_balancer: Callable[[T], bool] = needs_load_balancer
        self._load_balancers = CachedHoldings(
            shares, [LOAD_BALANCERS, PORTS], resources.load_balancers, self._look_at_load_balancers
        )
        self._floating_ips = CachedHoldings(
            shares, [FLOATING_IPS], resources.floating_ips, self._look_at_floating_ips
        )
        resources.load_balancers.reserve = self._reserve_load_balancer
        resources.floating_ips.reserve = self._reserve_floating_ip
        objects.add_handler(self._load_balancers.review)
        shares.on_start(self._assume)

    def _assume(self) -> None:
        served = list(filter(self._needs_load_balancer, self._objects.snapshot().values()))
        self._load_balancers.assume((each.uid, each.namespace) for each in served)
        self._floating_ips.assume((each.uid, each.namespace) for each in served if _is_shown(each))

    def _reserve_load_balancer(self, uid: str) -> AbstractContextManager[None]:
        namespace = self._namespace_of(uid) or ""
        source = self._quotas.source_of((LOAD_BALANCERS, namespace))
        self._quotas.read_if_old(source, _SECONDS_FOR_A_READING)
        return self._load_balancers.reserve(uid, namespace)

    def _reserve_floating_ip(
        self, owner: FloatingIpOwner, kept: int
    ) -> AbstractContextManager[None]:
        return self._floating_ips.reserve(owner.uid, self._namespace_of(owner.uid) or "", 1, kept)

    def _look_at_load_balancers(
        self, uid: str, cached: tuple[LoadBalancer, ...]
    ) -> tuple[str | None, int]:
        """An object keeps its room while its load balancer is replaced."""
        obj = self._objects.get(uid)
        is_kept = (
            obj and self._load_balancers.tally.count_of(uid) and self._needs_load_balancer(obj)
        )
        return self._namespace_of(uid), 1 if cached or is_kept else 0

    def _look_at_floating_ips(
        self, uid: str, cached: tuple[FloatingIp, ...]
    ) -> tuple[str | None, int]:
        """An offered address does not count, since it takes no further quota."""
        return self._namespace_of(uid), sum(each.owner == uid for each in cached)

    def _namespace_of(self, uid: str) -> str | None:
        obj = self._objects.get(uid)
        return obj.namespace if obj else None


def _is_shown(obj: Service | Ingress) -> bool:
    return bool(obj.ingress if isinstance(obj, Service) else obj.addresses)
