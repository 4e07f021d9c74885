"""CNI results: ADD writes one, CHECK compares one with the pod. No I/O."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from ipaddress import ip_interface
from typing import Any, NamedTuple

from k8s_neutron.cni.executable import FAILED, UNKNOWN_CONTAINER, CniError
from k8s_neutron.cni.request import CniRequest
from k8s_neutron.vif.model import Interface, Route
from k8s_neutron.vif.sandbox import PodLink, Sandbox


class Device(NamedTuple):
    """The host end of a veth, as a result lists it."""

    name: str
    mac: str


class PodEnd(NamedTuple):
    """All that a result tells of the interface in the pod."""

    mac: str
    mtu: int
    addresses: Mapping[str, str | None]  # Each address maps to its gateway.
    routes: Sequence[Route]
    dns: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, interface: Interface) -> "PodEnd":
        gateways = interface.gateways
        addresses = {
            address: gateways.get(ip_interface(address).version) for address in interface.addresses
        }
        return cls(interface.mac, interface.mtu, addresses, interface.routes)


def add_result(request: CniRequest, end: PodEnd, host_end: Device | None) -> dict[str, Any]:
    """Return an ADD's result. What earlier plugins have reported is kept, and comes first."""
    previous, sandbox = request.previous_result() or {}, request.sandbox
    mtu = {"mtu": end.mtu} if request.version >= "1.1.0" else {}
    devices = list(previous.get("interfaces") or [])
    if host_end:
        devices.append({"name": host_end.name, "mac": host_end.mac, **mtu})
    devices.append({"name": sandbox.ifname, "mac": end.mac, "sandbox": sandbox.netns, **mtu})
    ips = []
    for address, gateway in end.addresses.items():
        ip: dict[str, Any] = {"address": address, "interface": len(devices) - 1}
        if gateway:
            ip["gateway"] = gateway
        if request.version < "1.0.0":
            ip["version"] = str(ip_interface(address).version)
        ips.append(ip)
    routes = [
        {"dst": route.destination, **({"gw": route.gateway} if route.gateway else {})}
        for route in end.routes
    ]
    dns = previous.get("dns") or end.dns or request.config.get("dns")
    return {
        "cniVersion": request.version,
        "interfaces": devices,
        "ips": [*(previous.get("ips") or []), *ips],
        "routes": [*(previous.get("routes") or []), *routes],
        "dns": dns if isinstance(dns, dict) else {},
    }


def unknown_container(request: CniRequest) -> CniError:
    message = f"The container {request.container} has no {request.sandbox.ifname} from this plugin."
    return CniError(UNKNOWN_CONTAINER, message)


def require_absent(sandbox: Sandbox, link: PodLink | None) -> None:
    if link:
        raise CniError(
            FAILED, f"{sandbox.ifname} exists already in {sandbox.netns}. Call DEL first."
        )


def require_no_faults(subject: str, faults: Sequence[str]) -> None:
    if faults:
        message = f"{subject} is not as ADD left it: {'; '.join(faults)}. Delete the pod."
        raise CniError(FAILED, message)


def faults(
    result: dict[str, Any], ifname: str, interface: Interface, link: PodLink
) -> Iterator[str]:
    """Yield what is wrong with an interface on a Neutron port.

    Later plugins may have changed things, so only what the chain's result has must be there.
    """
    yield from _faults_of_link(result, ifname, link, interface.addresses)
    destinations = [route.get("dst") for route in result.get("routes") or ()]
    for route in interface.routes:
        if route.destination in destinations and route.destination not in link.routes:
            yield f"the route to {route.destination} is missing"


def faults_by_result(result: dict[str, Any], ifname: str, link: PodLink | None) -> Iterator[str]:
    """Yield what is wrong with an interface whose addresses only the result tells."""
    if link is None:
        yield f"{ifname} is missing"
        return
    devices = enumerate(result.get("interfaces") or ())
    indexes = [index for index, device in devices if _is_pod_end(device, ifname)]
    ips = [ip for ip in result.get("ips") or () if ip.get("interface") in indexes]
    yield from _faults_of_link(result, ifname, link, [ip.get("address") for ip in ips])


def _is_pod_end(device: Mapping[str, Any], ifname: str) -> bool:
    return device.get("name") == ifname and bool(device.get("sandbox"))


def _faults_of_link(
    result: dict[str, Any], ifname: str, link: PodLink, addresses: Collection[str]
) -> Iterator[str]:
    if not link.up:
        yield f"{ifname} is down"
    for device in result.get("interfaces") or ():
        if _is_pod_end(device, ifname) and str(device.get("mac") or link.mac).lower() != link.mac:
            yield f"{ifname} has the MAC {link.mac}, not {device['mac']}"
    reported = [ip.get("address") for ip in result.get("ips") or ()]
    for address in addresses:
        if address in reported and address not in link.addresses:
            yield f"{ifname} has lost the address {address}"
