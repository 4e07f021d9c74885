"""The node's own connection: its device, addresses, routes and the nftables table."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from ipaddress import ip_interface, ip_network
from pathlib import Path

from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif.drivers.table import VifDrivers
from k8s_neutron.vif.model import NODE_DEVICE, NodeVif
from k8s_neutron.vif.privileged import forwarding, node

LOG = logging.getLogger(__name__)

_FORWARDING = {4: "net.ipv4.ip_forward", 6: "net.ipv6.conf.all.forwarding"}


class NodeLink:
    """Calls must not overlap. One that finds all in order changes nothing."""

    def __init__(self, drivers: VifDrivers) -> None:
        self._drivers = drivers
        self._node_driver = drivers.node_driver
        self._table: tuple[NodeVif, str] | None = None  # What we wrote, and how nft lists it.

    def ensure(self, vif: NodeVif) -> None:
        interface, others = vif.interface, node.other_addresses()
        if clash := first_clash(interface.addresses, others):
            raise _overlap(clash)
        clashes = {route: first_clash([route.destination], others) for route in interface.routes}
        routes = tuple(route for route in interface.routes if not clashes[route])
        self._drivers.require_driver(interface)
        prepared = self._node_driver.prepare(interface)
        self._ensure_table(vif)  # First: without it, anyone could pass for the node.
        if not self._node_driver.is_built(interface, prepared):
            self._node_driver.remove()
            self._node_driver.build(interface, prepared)
            LOG.info("This node is on port %s with %s", interface.port, *interface.addresses[:1])
        safe = replace(vif, interface=replace(interface, routes=routes))
        self._node_driver.connect(safe, prepared)
        if clash := next(filter(None, clashes.values()), None):
            raise _overlap(clash)

    def is_served_by_ovn(self) -> bool:
        return self._node_driver.is_served_by_ovn()

    def remove(self) -> None:
        self._node_driver.remove()
        forwarding.delete_table_if_exists()
        self._table = None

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
    for wanted in (ip_network(cidr, strict=False) for cidr in ranges):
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
