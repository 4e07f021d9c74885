"""The latest topology that could be read. Handlers use it without asking Neutron."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import topology
from k8s_neutron.cloud.neutron.networks import Selection
from k8s_neutron.cloud.neutron.router_repair import RouterRepair
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.config.topology import SERVICE_OPTION, TopologySettings
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.cluster import service_ranges
from k8s_neutron.runtime.outcome import Outage, Problem

LOG = logging.getLogger(__name__)

_NO_SUBNET = ("requires subnets for network", "included invalid subnet")


class CurrentTopology:
    def __init__(
        self,
        kube: Kube,
        owned: OwnedResources,
        pods: PodSettings,
        settings: TopologySettings,
        services: ServiceSettings,
        repair: RouterRepair | None,
        on_change: Callable[[], object],
    ) -> None:
        self._repair = repair
        self._kube = kube
        self._owned = owned
        self._pods = pods
        self._settings = settings
        self._services = services
        self._on_change = on_change
        self._lock = threading.Lock()
        self.latest = self._read(known_flaws=())
        if settings.node_subnets and not self.latest.service_ranges:
            LOG.warning("Nodes get no route to the cluster IPs until %s is set", SERVICE_OPTION)

    def refresh(self) -> None:
        with self._lock:
            before, self.latest = self.latest, self._read(self.latest.warnings)
        if before != self.latest:
            self._on_change()

    def refresh_if_outdated(self, refusal: CloudError) -> None:
        """Read the topology again if Neutron has refused a port because a part of it has gone.

        A subnet or group may have been made anew under its name. Other refusals cost no request.
        """
        said = str(refusal)
        is_missing = refusal.status == 404 and any(one in said for one in self.latest.ids_for_ports)
        # Neutron answers this if the network has no subnet any more, or not the one that was named.
        lacks_subnet = refusal.kind == "InvalidInput" and any(words in said for words in _NO_SUBNET)
        if is_missing or lacks_subnet:
            self.refresh()

    def _read(self, known_flaws: tuple[str, ...]) -> Topology:
        given = self._settings
        needs_ranges = not given.is_flat or self._services.subnets
        ranges = given.service_ranges or service_ranges(self._kube) if needs_ranges else ()
        resolve = partial(topology.resolve, self._owned, self._pods, given, self._services, ranges)
        found = resolve()
        if self._repair and (lacking := self._repair.disconnected(found)):
            reconnect = partial(self._repair.reconnect, str(found.router_id))
            refusals = [refusal for each in lacking for refusal in _refusal_of(reconnect, each)]
            found = resolve()
            found = replace(found, warnings=(*found.warnings, *refusals))
        for flaw in found.warnings:
            if flaw not in known_flaws:
                LOG.warning("%s", flaw)
        if self._repair:  # An observer leaves that to a leader, who may be able to mend it.
            topology.require_way_out(found)
        return found


def _refusal_of(reconnect: Callable[[Selection], None], lacking: Selection) -> list[str]:
    try:
        reconnect(lacking)
    except Outage:
        raise
    except Problem as refusal:
        return [f"{lacking.subnets[0].cidr} stays off the router: {refusal}"]
    return []
