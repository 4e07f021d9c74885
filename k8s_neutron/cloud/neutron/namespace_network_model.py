"""A namespace's network as a value, and the names in its mark. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass

from k8s_neutron.cloud.neutron import routers
from k8s_neutron.cloud.neutron.networks import Network, Subnet
from k8s_neutron.cloud.neutron.routers import RouterPort

SPARE_PREFIX = "spare-"  # A spare network's owner has this, in place of a namespace's UID.
NAMESPACE_PURPOSE = "namespace"
NAME_PREFIX = "k8s-neutron-ns-"
# Neutron makes these for itself, and deletes them with the network or the router interface.
NEUTRONS_OWN = ("network:dhcp", "network:distributed", routers.SNAT)


@dataclass(frozen=True)
class NamespaceNetwork:
    """A network that has this cluster's mark, for one namespace or as a spare."""

    id: str
    owner: str
    name: str
    tags: frozenset[str] = frozenset()
    subnets: tuple[Subnet, ...] = ()  # Those with our mark, the oldest first.
    router_ports: tuple[RouterPort, ...] = ()
    mtu: int = 1500
    project: str = ""

    @property
    def for_pods(self) -> Network:
        return Network(self.id, self.mtu, self.subnets, self.name)

    @property
    def namespace(self) -> str:
        """The name of the namespace, which is wrong if someone has renamed the network."""
        return self.name.removeprefix(NAME_PREFIX)

    @property
    def ipv4_subnets(self) -> list[Subnet]:
        return [subnet for subnet in self.subnets if subnet.version == 4]

    @property
    def egress_ports(self) -> list[RouterPort]:
        return [port for port in self.router_ports if port.is_egress]

    def routed(self, router_id: str | None) -> list[Subnet]:
        """Return the subnets that are connected to this router."""
        served = routers.addresses_of(self.router_ports, router_id)
        return [subnet for subnet in self.subnets if subnet.id in served]


def removable_ports(router_ports: Iterable[RouterPort], router_id: str | None) -> list[RouterPort]:
    """Return the interfaces that go with the network: ours, and any on the cluster's router.

    The operator may have added one of the latter by hand.
    """
    return [
        port
        for port in router_ports
        if port.is_ours or port.is_egress or port.router_id == router_id
    ]


def is_spare(owner: str) -> bool:
    return owner.startswith(SPARE_PREFIX)
