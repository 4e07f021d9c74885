"""Finds the routers that give namespaces their outgoing addresses, as the cloud has them."""

from k8s_neutron.cli.cloud_view import NETWORK, ROUTER, Resource
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron.egress_routers import EgressRouter
from k8s_neutron.cloud.neutron.namespace_network_model import NAMESPACE_PURPOSE
from k8s_neutron.config.namespaces import AUTO
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.addresses import family_of


def is_asked_for(snapshot: Snapshot, pod: Pod) -> bool:
    """Return True if the pod's namespace asks for an outgoing address."""
    namespace = snapshot.cluster.namespace_called.get(pod.namespace)
    return bool(namespace and namespace.egress_ip)


def router_on(snapshot: Snapshot, subnet_id: str) -> Resource | None:
    """Return the router through which the pods on a namespace's subnet leave, if not as usual."""
    for port in snapshot.egress_ports:
        if port.is_attached and port.is_enabled and subnet_id in dict(port.addresses):
            return snapshot.cloud.get(ROUTER, port.router_id)
    return None


def parsed(snapshot: Snapshot, router: Resource) -> EgressRouter:
    return EgressRouter.parse(snapshot.cloud.owned, router.raw)


def address_on(snapshot: Snapshot, network_id: str) -> str | None:
    """Return the outgoing address of a namespace's network, if that works."""
    routers = _routers_on(snapshot, network_id)
    return next((router.address for router in routers if router and router.works), None)


def namespaces_on(snapshot: Snapshot, router: Resource) -> list[Namespace]:
    """Return the namespaces that leave through this router."""
    ids = sorted({port.network_id for port in snapshot.egress_ports if port.router_id == router.id})
    owners = map(snapshot.object_of, snapshot.cloud.get_many(NETWORK, ids))
    return [owner for owner in owners if isinstance(owner, Namespace)]


def is_lacking(snapshot: Snapshot, namespace: Namespace) -> bool:
    """Return True if the namespace asks for an address from which not all its pods can leave."""
    if not namespace.egress_ip or namespace.terminating:
        return False

    def is_right(router: EgressRouter | None) -> bool:
        if router is None or not router.works:
            return False
        if namespace.egress_ip == AUTO:
            return router.owner == namespace.uid
        return router.address == namespace.egress_ip

    marked = snapshot.cloud.marked(NETWORK, NAMESPACE_PURPOSE)
    own_ids = (network.id for network in marked if network.owner == namespace.uid)
    routers = [router for network_id in own_ids for router in _routers_on(snapshot, network_id)]
    return bool(namespace.subnet) or not routers or not all(map(is_right, routers))


def _routers_on(snapshot: Snapshot, network_id: str) -> list[EgressRouter | None]:
    """Return the router of each IPv4 subnet of the network, or None where there is none."""
    subnets = (each for each in snapshot.subnets_of(network_id) if family_of(each.ranges[0]) == 4)
    routers = (router_on(snapshot, subnet.id) for subnet in subnets if subnet.mark)
    return [parsed(snapshot, router) if router else None for router in routers]
