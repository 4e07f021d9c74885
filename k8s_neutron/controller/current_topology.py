"""The latest topology that could be read. Handlers use it without asking Neutron."""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import topology, trunk_mtu
from k8s_neutron.cloud.neutron.networks import Selection
from k8s_neutron.cloud.neutron.offered_resources import GrantedNames
from k8s_neutron.cloud.neutron.router_repair import RouterRepair
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.config.topology import SERVICE_OPTION, TopologySettings
from k8s_neutron.kube import service_ranges
from k8s_neutron.kube.client import Kube
from k8s_neutron.runtime.outcome import Outage, Problem

LOG = logging.getLogger(__name__)

_NO_SUBNET = ("requires subnets for network", "included invalid subnet")


class CurrentTopology:
    """Holds the topology in the attribute latest, and calls on_change when it has changed.

    With a RouterRepair, each read also reconnects subnets to the router, and fits the cluster's
    networks to the trunks. An observer has none.
    """

    def __init__(
        self,
        kube: Kube,
        owned: OwnedResources,
        pods: PodSettings,
        settings: TopologySettings,
        services: ServiceSettings,
        granted: GrantedNames,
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
        self._ranges: Sequence[str] = ()
        self._is_in_use = False
        self.granted = granted  # Each read looks these up too.
        self.latest = self._read(known_warnings=())
        self._is_in_use = True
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
        message = str(refusal)
        names_known_id = any(known_id in message for known_id in self.latest.ids_for_ports)
        is_missing = refusal.status == 404 and names_known_id
        # Neutron answers this if the network has no subnet any more, or not the one that was named.
        is_invalid = refusal.kind == "InvalidInput"
        lacks_subnet = is_invalid and any(words in message for words in _NO_SUBNET)
        if is_missing or lacks_subnet:
            self.refresh()

    def _read(self, known_warnings: tuple[str, ...]) -> Topology:
        ranges = self._service_ranges()
        found = self._resolve(ranges)
        if self._repair and self._fit_to_trunks(found):
            found = self._resolve(ranges)
        if self._repair and (disconnected := self._repair.disconnected(found)):
            refusals = _reconnect(self._repair, str(found.router_id), disconnected)
            found = self._resolve(ranges)
            found = replace(found, warnings=(*found.warnings, *refusals))
        for warning in found.warnings:
            if warning not in known_warnings:
                LOG.warning("%s", warning)
        if self._repair:  # An observer leaves this check to the leader, which may repair the cause.
            topology.require_way_out(found)
        return found

    def _service_ranges(self) -> Sequence[str]:
        """Return the ranges of cluster IPs, unless a flat cluster without Services has no need."""
        if self._settings.is_flat and not self._services.subnets:
            return ()
        self._ranges = self._settings.service_ranges or service_ranges.read(
            self._kube, self._ranges
        )
        return self._ranges

    def _fit_to_trunks(self, found: Topology) -> bool:
        """Lower the MTU of the pods' and the nodes' network. Return True if one has changed."""
        networks = (selection.network for selection in (found.shared, found.nodes) if selection)
        mtu = found.trunk_mtu
        large = [each for each in networks if trunk_mtu.is_ours_to_lower(self._owned, each, mtu)]
        if large and mtu and self._is_in_use:
            # This comes first, so that no port that a trunk then accepts gets the old MTU.
            ids, latest = {network.id for network in large}, self.latest
            shared, nodes = (_with_mtu(each, ids, mtu) for each in (latest.shared, latest.nodes))
            self.latest = replace(latest, shared=shared, nodes=nodes)
        changed = [trunk_mtu.lower(self._owned.neutron, network, mtu) for network in large]
        return any(changed)

    def _resolve(self, ranges: Sequence[str]) -> Topology:
        return topology.resolve(
            self._owned, self._pods, self._settings, self._services, ranges, self.granted
        )


def _with_mtu(selection: Selection | None, network_ids: set[str], mtu: int) -> Selection | None:
    if selection is None or selection.network.id not in network_ids:
        return selection
    return replace(selection, network=replace(selection.network, mtu=mtu))


def _reconnect(repair: RouterRepair, router_id: str, selections: Iterable[Selection]) -> list[str]:
    """Connect the subnets to the router, and return a warning for each refusal."""
    warnings = []
    for selection in selections:
        try:
            repair.reconnect(router_id, selection)
        except Outage:
            raise
        except Problem as refusal:
            warnings.append(f"{selection.subnets[0].cidr} stays off the router: {refusal}")
    return warnings
