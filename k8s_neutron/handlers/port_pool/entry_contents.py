"""Works out what the entries of warm ports are to say. No method sends a request."""

import contextlib

from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.cloud.neutron.warm_ports import placement_digest_of
from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.port_pool.audience import audience_digest
from k8s_neutron.handlers.port_pool.pools import PortPools
from k8s_neutron.kube.node import Node
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif.annotation import WarmEntry
from k8s_neutron.vif.model import Interface


class EntryContents:
    """Gives a port its audiences once a pod could start on it with no further word from Neutron."""

    def __init__(self, context: Context, pools: PortPools) -> None:
        self._settings = context.settings
        self._pod_networks = context.pod_networks
        self._pools = pools

    def for_new_port(self, node: Node, port: Port, interface: Interface) -> WarmEntry:
        network = self._pod_networks.network(port.network_id)
        if network is None or interface.awaits_report:
            return WarmEntry(interface)
        if self._pod_networks.unrouted_subnet_ids(port, network):
            return WarmEntry(interface)
        choices = (self._pools.choices or {}).get(placement_digest_of(port.owner), ())
        digests = (audience_digest(node, choice, self._settings) for choice in choices)
        return WarmEntry(interface, tuple(sorted(digests)))

    def revision(self, node: Node, port: Port, present: WarmEntry) -> WarmEntry | None:
        """Return what the port's entry is to say instead, or None if it can stay."""
        if self._pools.choices is None:
            return None
        wanted = WarmEntry(present.interface)
        if network := self._pod_networks.network(port.network_id):
            with contextlib.suppress(Problem):
                wanted = self.for_new_port(node, port, self._pod_networks.describe(port, network))
        matters = wanted.audiences or present.audiences
        return wanted if matters and wanted != present else None
