"""Finds what a running pod or a Service has, although it is no longer on offer. No I/O."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from ipaddress import IPv4Address, ip_address, ip_interface

from k8s_neutron.cloud.neutron.networks import Selection
from k8s_neutron.cloud.neutron.ports import Port
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.config.extra_interfaces import parse_granted_vlans
from k8s_neutron.controller.namespace_offers import NamespaceOffers
from k8s_neutron.controller.security_group_choice import FLOATING_ANNOTATION
from k8s_neutron.handlers.pod.annotations.floating_ip import FLOATING_ADDRESS_ANNOTATION
from k8s_neutron.handlers.pod.annotations.ip import IP_ANNOTATION
from k8s_neutron.kube import network_selection
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.service import Service
from k8s_neutron.vif.model import Extra


def of_first_port(
    pod: Pod, port: Port, offers: NamespaceOffers, topology: Topology
) -> Iterator[str]:
    shared = [topology.shared] if topology.shared else []
    yield from _subnets(port, topology.offers, [*offers.subnets, *shared])
    is_shared = any(each.network.id == port.network_id for each in (*topology.offers, *shared))
    if is_shared and (asked := pod.annotations.get(IP_ANNOTATION)):
        yield from _addresses(port, asked.replace(",", " ").split(), offers)


def of_extra_port(
    pod: Pod, port: Port, offers: NamespaceOffers, topology: Topology
) -> Iterator[str]:
    yield from _subnets(port, topology.attachable, offers.extra_subnets)
    with contextlib.suppress(network_selection.InvalidError):
        for selection in network_selection.parse(pod.networks, pod.namespace):
            yield from _addresses(port, selection.addresses, offers)
            if selection.mac == port.mac and not offers.has_mac(port.mac):
                yield f"the MAC address {port.mac}"


def of_bridge(extra: Extra, offers: NamespaceOffers) -> Iterator[str]:
    offered = [parse_granted_vlans(entry) for entry in offers.vlans]
    for entry in extra.granted_vlans:
        bridge, span = parse_granted_vlans(entry)
        if set(span).difference(*(vlans for where, vlans in offered if where == bridge)):
            yield f"the VLANs {entry}"


def named_floating_ip(holder: Pod | Service) -> str | None:
    """Return the floating IP that the pod or the Service has asked for by address, and has got."""
    if isinstance(holder, Service):
        asked, is_held = holder.load_balancer_ip, bool(holder.ingress)
    else:
        asked = holder.annotations.get(FLOATING_ANNOTATION, "").strip()
        is_held = holder.needs_port and asked == holder.annotations.get(FLOATING_ADDRESS_ANNOTATION)
    try:
        return str(IPv4Address(asked)) if is_held else None
    except ValueError:
        return None


def _subnets(port: Port, known: Sequence[Selection], offered: Iterable[Selection]) -> Iterator[str]:
    ids = {subnet_id for subnet_id, _ in port.addresses}
    ids -= {subnet.id for selection in offered for subnet in selection.subnets}
    for selection in known:
        if selection.network.id == port.network_id:
            names = (each.name or each.id for each in selection.subnets if each.id in ids)
            yield from (f"the subnet {name}" for name in names)


def _addresses(port: Port, asked: Iterable[str], offers: NamespaceOffers) -> Iterator[str]:
    held = {ip_address(address) for _, address in port.addresses}
    for text in asked:
        with contextlib.suppress(ValueError):  # A running pod's annotation may have been edited.
            address = ip_interface(text).ip
            if address in held and not any(address in each for each in offers.ranges):
                yield f"the address {address}"
