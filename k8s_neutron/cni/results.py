"""CNI results: ADD writes one, CHECK compares one with the pod. No I/O."""

from collections.abc import Iterator
from ipaddress import ip_interface
from typing import Any

from k8s_neutron.cni.request import Request
from k8s_neutron.vif.model import Interface
from k8s_neutron.vif.wiring import Link


def add_result(request: Request, interface: Interface, host_mac: str) -> dict[str, Any]:
    """What earlier plugins of the chain have reported stays as it is, and comes first."""
    previous = request.previous_result() or {}
    earlier = previous.get("interfaces") or []
    mtu = {"mtu": interface.mtu} if request.version >= "1.1.0" else {}
    sandbox = request.sandbox
    devices = [
        {"name": interface.host_device, "mac": host_mac, **mtu},
        {"name": sandbox.ifname, "mac": interface.mac, "sandbox": sandbox.netns, **mtu},
    ]
    gateways = interface.gateways
    ips = []
    for address in interface.addresses:
        family = ip_interface(address).version
        ip: dict[str, Any] = {"address": address, "interface": len(earlier) + 1}
        if family in gateways:
            ip["gateway"] = gateways[family]
        if request.version < "1.0.0":
            ip["version"] = str(family)
        ips.append(ip)
    routes = [
        {"dst": route.destination, **({"gw": route.gateway} if route.gateway else {})}
        for route in interface.routes
    ]
    dns = previous.get("dns") or request.config.get("dns")
    return {
        "cniVersion": request.version,
        "interfaces": [*earlier, *devices],
        "ips": [*(previous.get("ips") or []), *ips],
        "routes": [*(previous.get("routes") or []), *routes],
        "dns": dns if isinstance(dns, dict) else {},
    }


def faults(result: dict[str, Any], ifname: str, interface: Interface, link: Link) -> Iterator[str]:
    """Later plugins may have changed things, so only what the chain's result has must be there."""
    if not link.up:
        yield f"{ifname} is down"
    for device in result.get("interfaces") or ():
        is_ours = device.get("name") == ifname and device.get("sandbox")
        if is_ours and str(device.get("mac") or link.mac).lower() != link.mac:
            yield f"{ifname} has the MAC {link.mac}, not {device['mac']}"
    addresses = [each.get("address") for each in result.get("ips") or ()]
    for address in interface.addresses:
        if address in addresses and address not in link.addresses:
            yield f"{ifname} has lost the address {address}"
    destinations = [each.get("dst") for each in result.get("routes") or ()]
    for route in interface.routes:
        if route.destination in destinations and route.destination not in link.routes:
            yield f"the route to {route.destination} is missing"
