"""Tells the handlers of pods whether a load balancer still has an address as a member."""

from collections.abc import Collection

from k8s_neutron.cloud.session import Json
from k8s_neutron.controller.load_balancer_resources import LoadBalancerResources


class PoolMembership:
    """The pools of all load balancers, whichever kind of object they serve."""

    def __init__(self) -> None:
        self._kinds: list[LoadBalancerResources] = []

    def add(self, resources: LoadBalancerResources) -> None:
        self._kinds.append(resources)

    def schedule_checks(self) -> None:
        """Choose the load balancers whose members the next resync reads or sends again.

        Only the periodic resync calls this. Load balancers are also listed whenever a pod's port
        is replaced, and that must not multiply the requests to Octavia.
        """
        for resources in self._kinds:
            resources.syncers.schedule_rereads()

    def vip_ports_among(self, ports: Collection[Json]) -> list[Json]:
        return [port for kind in self._kinds for port in kind.vip_ports_among(ports)]

    def may_wrongly_send_to(self, address: str, seconds_gone: float, project: str) -> bool:
        """Return True if the next holder of a departed pod's address could get its traffic."""
        return any(kind.may_wrongly_send_to(address, seconds_gone, project) for kind in self._kinds)
