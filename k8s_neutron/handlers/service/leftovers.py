"""Deletes what no Service or Ingress accounts for any more."""

from collections.abc import Callable, Iterator

from k8s_neutron.controller.cloud_resource import CloudResource
from k8s_neutron.controller.load_balancer_resources import LoadBalancerResources
from k8s_neutron.runtime.controller import Reconciler
from k8s_neutron.runtime.errors import try_all
from k8s_neutron.runtime.outcome import Outcome

LEFTOVERS_KEY = "leftovers"


class LeftoverReconciler(Reconciler):
    """Deletes the VIP ports that a provider has leaked, and kept floating IPs that have expired.

    This covers the leftovers of Ingresses too, because the Ingress handler lists the cloud only
    while the cluster has an Ingress.
    """

    def __init__(self, resources: LoadBalancerResources, wall_clock: Callable[[], float]) -> None:
        self._resources = resources
        self._wall_clock = wall_clock

    def reconcile(self, key: str) -> Outcome:
        resources = self._resources
        try_all(
            [
                lambda: resources.vip_ports.delete_leaked(resources.leaked_ports),
                lambda: resources.floating_ips.delete_expired(self._wall_clock()),
            ]
        )
        return None

    def resync_keys(self) -> list[str]:
        return [LEFTOVERS_KEY]

    def unneeded_resources(self) -> Iterator[CloudResource]:
        for port in self._resources.leaked_ports:
            yield CloudResource("port", port["id"], port["name"], "its load balancer is gone")
