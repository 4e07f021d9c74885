"""What is done inside a pod's network namespace, whatever its interfaces are connected to."""

from collections.abc import Sequence
from dataclasses import dataclass

from k8s_neutron.vif.model import Egress, Interface
from k8s_neutron.vif.privileged import egress, pod, routing


@dataclass(frozen=True)
class Sandbox:
    """Where an interface is: the path of a pod's network namespace, and its name there."""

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
    """Return True for the userspace datapath, which does not finish a veth's checksums."""
    return datapath != "system"


class InsidePods:
    """The steps inside a pod that are the same for every VIF type."""

    def inspect(self, sandbox: Sandbox) -> PodLink | None:
        """Return the state of the interface, or None if the pod has none of that name."""
        seen = pod.inspect(sandbox.netns, sandbox.ifname)
        if seen is None:
            return None
        return PodLink(seen["mac"], seen["up"], tuple(seen["addresses"]), tuple(seen["routes"]))

    def silent_gateways(self, interface: Interface, sandbox: Sandbox) -> Sequence[str]:
        """Return the interface's gateways that do not answer ARP or neighbour discovery."""
        return pod.silent_gateways(interface.to_json(), sandbox.netns, sandbox.ifname)

    def announce_addresses(self, interface: Interface, sandbox: Sandbox) -> None:
        """Tell the neighbours which MAC has the interface's addresses."""
        pod.announce_addresses(
            interface.mac, interface.bare_addresses, sandbox.netns, sandbox.ifname
        )

    def route_by_source(self, interface: Interface, sandbox: Sandbox) -> None:
        """Send what has this interface's address through it. Port security drops it elsewhere."""
        routing.route_by_source(interface.to_json(), sandbox.netns, sandbox.ifname)

    def route_egress(self, interface: Interface, way: Egress | None, sandbox: Sandbox) -> None:
        """Send the pod's own connections to the outside this way, or with None the usual way."""
        raw_way = way.to_json() if way else None
        egress.route(interface.to_json(), raw_way, sandbox.netns, sandbox.ifname)

    def take_default_route(self, gateways: Sequence[str], sandbox: Sandbox) -> None:
        """Move the pod's default routes of these gateways' families to this interface."""
        routing.take_default_route(gateways, sandbox.netns, sandbox.ifname)
