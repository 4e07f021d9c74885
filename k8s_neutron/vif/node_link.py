"""The node's own connection: veth, OVS row, addresses, routes and the nftables table."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from ipaddress import ip_interface, ip_network
from pathlib import Path

from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif.bridge import Plug
from k8s_neutron.vif.model import HYBRID, NODE_DEVICE, NodeVif
from k8s_neutron.vif.privileged import forwarding, links, node
from k8s_neutron.vif.wiring import OvsWiring, leaves_checksums_open

LOG = logging.getLogger(__name__)

_ATTACHMENT = "0" * 18  # In the mark of its OVS row, where a pod's has a hash.
_FORWARDING = {4: "net.ipv4.ip_forward", 6: "net.ipv6.conf.all.forwarding"}


class NodeLink:
    """Calls must not overlap. One that finds all in order changes nothing."""

    def __init__(self, wiring: OvsWiring) -> None:
        self._wiring = wiring
        self._table: tuple[NodeVif, str] | None = None  # What we wrote, and how nft lists it.

    def ensure(self, vif: NodeVif) -> None:
        interface, others = vif.interface, node.other_addresses()
        if clash := first_clash(interface.addresses, others):
            raise _overlap(clash)
        clashes = {route: first_clash([route.destination], others) for route in interface.routes}
        routes = tuple(route for route in interface.routes if not clashes[route])
        datapath = self._wiring.prepare(interface)
        self._ensure_table(vif)  # First: without it, anyone could pass for the node.
        if not node.is_built(interface.to_json()):
            self._disconnect()
            self._wiring.cut(interface.port)
            node.create_veth(interface.to_json())
            LOG.info("This node is on port %s with %s", interface.port, *interface.addresses[:1])
        safe = replace(vif, interface=replace(interface, routes=routes))
        node.configure(safe.to_json(), leaves_checksums_open(datapath))
        if self._wiring.plug_of(interface.ovs_device) is None:
            self._wiring.plug(interface, _ATTACHMENT, datapath)
        elif interface.kind == HYBRID:
            links.join_hybrid_bridge(interface.to_json())
        if clash := next(filter(None, clashes.values()), None):
            raise _overlap(clash)

    def is_served_by_ovn(self) -> bool:
        return any(plug.installed for plug in self._plugs())

    def remove(self) -> None:
        self._disconnect()
        forwarding.delete_table_if_exists()
        self._table = None

    def _plugs(self) -> list[Plug]:
        return [plug for plug in self._wiring.plugs() if plug.attachment == _ATTACHMENT]

    def _disconnect(self) -> None:
        node.delete_veth_if_exists()
        for plug in self._plugs():
            LOG.info("Removing this node's port %s from the bridge", plug.port)
            self._wiring.cut(plug.port)
            self._wiring.unplug(plug)

    def _ensure_table(self, vif: NodeVif) -> None:
        """A reload of the node's firewall may flush it."""
        if self._table != (vif, forwarding.read_table()):
            forwarding.replace_table(vif.to_json())
            listed = forwarding.read_table()
            self._table = (vif, listed) if "snat" in listed else None
            for address in vif.forwarding:
                _warn_unless_forwarding(_FORWARDING[ip_interface(address).version])


def first_clash(ranges: Iterable[str], others: Iterable[tuple[str, str]]) -> str | None:
    """A route to a range that overlaps one of the node's own networks could cut the node off."""
    # A single address makes no network. kube-proxy's IPVS mode has one for each cluster IP.
    networks = [(device, ip_network(address, strict=False)) for device, address in others]
    for wanted in (ip_network(each, strict=False) for each in ranges):
        for device, network in networks:
            is_comparable = network.version == wanted.version and network.num_addresses > 1
            if is_comparable and network.overlaps(wanted):
                return f"{wanted} overlaps {network} on {device}"
    return None


def _overlap(clash: str) -> Problem:
    fix = "Renumber one of them, or remove that device if it is a leftover."
    return Problem("RangesOverlap", f"{clash}, so {NODE_DEVICE} does not lead there. {fix}")


def _warn_unless_forwarding(sysctl: str) -> None:
    """It is the operator's to turn on: it changes how the whole hypervisor behaves."""
    if Path("/proc/sys", *sysctl.split(".")).read_text().strip() == "0":
        LOG.warning("Other machines cannot reach hostPorts here until %s is 1", sysctl)
