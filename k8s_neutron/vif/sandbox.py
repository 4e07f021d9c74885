"""What is done inside a pod's network namespace, whatever its interfaces are connected to."""

from collections.abc import Sequence
from dataclasses import dataclass

from k8s_neutron.vif.model import Interface
from k8s_neutron.vif.privileged import pod, routing


@dataclass(frozen=True)
class Sandbox:
    netns: str
    ifname: str


@dataclass(frozen=True)
class PodLink:
    """An interface as its pod sees it."""

    mac: str
    up: bool
    addresses: tuple[str, ...]
    routes: tuple[str, ...]


def leaves_checksums_open(datapath: str) -> bool:
    """The userspace datapath does not finish the checksums that a veth leaves open."""
    return datapath != "system"


class InsidePods:
    def inspect(self, sandbox: Sandbox) -> PodLink | None:
        seen = pod.inspect(sandbox.netns, sandbox.ifname)
        if seen is None:
            return None
        return PodLink(seen["mac"], seen["up"], tuple(seen["addresses"]), tuple(seen["routes"]))

    def silent_gateways(self, interface: Interface, sandbox: Sandbox) -> Sequence[str]:
        return pod.silent_gateways(interface.to_json(), sandbox.netns, sandbox.ifname)

    def announce_addresses(self, interface: Interface, sandbox: Sandbox) -> None:
        pod.announce_addresses(
            interface.mac, interface.bare_addresses, sandbox.netns, sandbox.ifname
        )

    def route_by_source(self, interface: Interface, sandbox: Sandbox) -> None:
        routing.route_by_source(interface.to_json(), sandbox.netns, sandbox.ifname)

    def take_default_route(self, gateways: Sequence[str], sandbox: Sandbox) -> None:
        routing.take_default_route(gateways, sandbox.netns, sandbox.ifname)
