"""The node's own connection: its device, addresses, routes and the nftables table."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from ipaddress import ip_interface, ip_network
from pathlib import Path
from typing import NamedTuple

from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif.drivers.table import VifDrivers
from k8s_neutron.vif.model import NODE_DEVICE, NodeVif
from k8s_neutron.vif.privileged import forwarding, node

LOG = logging.getLogger(__name__)

_FORWARDING = {4: "net.ipv4.ip_forward", 6: "net.ipv6.conf.all.forwarding"}


class NodeOpenings(NamedTuple):
    """What pods may reach on the node itself, through its port."""

    internal_addresses: Sequence[str] = ()  # Only the first of each IP version counts.
    ports: Sequence[tuple[str, int]] = ()  # Each is TCP, UDP or SCTP, and a number.
    dns_addresses: Sequence[str] = ()

    def among(self, node_addresses: Iterable[tuple[str, str]]) -> "NodeOpenings":
        """Drop the addresses that the node does not have, so that it forwards nothing."""
        present = {str(ip_interface(address).ip) for _, address in node_addresses}
        return self._replace(
            internal_addresses=tuple(filter(present.__contains__, self.internal_addresses)),
            dns_addresses=tuple(filter(present.__contains__, self.dns_addresses)),
        )


class NodeLink:
    """Connects the node to its Neutron port.

    Calls must not overlap. A call that finds everything in order changes nothing.
    """

    def __init__(self, drivers: VifDrivers) -> None:
        self._drivers = drivers
        self._node_driver = drivers.node_driver
        # What was written, and how nft lists it.
        self._table: tuple[NodeVif, NodeOpenings, str] | None = None

    def ensure(self, vif: NodeVif, openings: NodeOpenings) -> None:
        """Connect the node. A route that overlaps one of its networks is left out, and reported."""
        interface, other_addresses = vif.interface, node.other_addresses()
        if overlap := first_overlap(interface.addresses, other_addresses):
            raise _overlap_problem(overlap)
        safe_routes, overlaps = [], []
        for route in interface.routes:
            if overlap := first_overlap([route.destination], other_addresses):
                overlaps.append(overlap)
            else:
                safe_routes.append(route)
        self._drivers.require_driver(interface)
        prepared = self._node_driver.prepare(interface)
        # The table comes first, since without it anyone could pass for the node.
        self._ensure_table(vif, openings.among(other_addresses))
        if not self._node_driver.is_built(interface, prepared):
            self._node_driver.remove()
            self._node_driver.build(interface, prepared)
            LOG.info("This node is on port %s with %s", interface.port, *interface.addresses[:1])
        safe_interface = replace(interface, routes=tuple(safe_routes))
        self._node_driver.connect(replace(vif, interface=safe_interface), prepared)
        if overlaps:
            raise _overlap_problem(overlaps[0])

    def is_wired(self) -> bool:
        return self._node_driver.is_wired()

    def remove(self) -> None:
        self._node_driver.remove()
        forwarding.delete_table_if_exists()
        self._table = None

    def _ensure_table(self, vif: NodeVif, openings: NodeOpenings) -> None:
        """Write the nftables table if it differs. A reload of the node's firewall may flush it."""
        if self._table != (vif, openings, forwarding.read_table()):
            forwarding.replace_table(vif.to_json(), *openings)
            listed = forwarding.read_table()
            self._table = (vif, openings, listed) if "snat" in listed else None
            for address in vif.forwarding:
                _warn_unless_forwarding(_FORWARDING[ip_interface(address).version])


def first_overlap(ranges: Iterable[str], others: Iterable[tuple[str, str]]) -> str | None:
    """Describe the first range that overlaps a network of the node's, or return None.

    A route to such a range could cut the node off. others has pairs of device and address.
    """
    # A single address makes no network. kube-proxy's IPVS mode has one for each cluster IP.
    networks = [(device, ip_network(address, strict=False)) for device, address in others]
    for wanted in (ip_network(cidr, strict=False) for cidr in ranges):
        for device, network in networks:
            is_comparable = network.version == wanted.version and network.num_addresses > 1
            if is_comparable and network.overlaps(wanted):
                return f"{wanted} overlaps {network} on {device}"
    return None


def _overlap_problem(overlap: str) -> Problem:
    fix = "Renumber one of them, or remove that device if it is a leftover."
    return Problem("RangesOverlap", f"{overlap}, so {NODE_DEVICE} does not lead there. {fix}")


def _warn_unless_forwarding(sysctl: str) -> None:
    """Only warn, since forwarding changes the whole hypervisor and is the operator's to turn on."""
    if Path("/proc/sys", *sysctl.split(".")).read_text().strip() == "0":
        LOG.warning("Other machines cannot reach hostPorts here until %s is 1", sysctl)
