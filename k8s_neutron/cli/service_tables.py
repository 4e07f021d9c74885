"""Computes the pods' Service tables as the daemons do. No pod's own table is read."""

from functools import cached_property

from k8s_neutron.cli.cluster_view import ClusterView
from k8s_neutron.cli.kinds import title_of
from k8s_neutron.cli.unreadable import unknown
from k8s_neutron.kube.external_ips import OFFER_NAMESPACE, ExternalIpOffer
from k8s_neutron.kube.node_access import NODE_ACCESS
from k8s_neutron.kube.service import Service
from k8s_neutron.proxy.claims import FrontendKind
from k8s_neutron.proxy.table import ServiceTable

ON_NO_NODE = ""  # All nodes' tables have this one's frontends, with the same owners.
KIND_IN_WORDS = {
    FrontendKind.CLUSTER_IP: "cluster IP",
    FrontendKind.OPEN_PORT: "open port",
    FrontendKind.HOST_PORT: "hostPort",
    FrontendKind.NODE_LOCAL_DNS: "DNS cache",
    FrontendKind.NODE_PORT: "node port",
    FrontendKind.LOAD_BALANCER: "load balancer address",
    FrontendKind.EXTERNAL_IP: "external IP",
}


class ServiceTables:
    """The Service table of each node. Each is computed once, on first use."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self._tables: dict[str, ServiceTable] = {}

    @cached_property
    def offer(self) -> ExternalIpOffer:
        return self._cluster.external_ip_offer() or ExternalIpOffer()

    def lack_of_offer(self, service: Service, address: str) -> str | None:
        """Return a sentence unless pods are known to translate this external IP."""
        external_ip = f"external IP {address} of {title_of(service)}"
        if self.offer.includes(address):
            return None
        if self._cluster.external_ip_offer() is None:
            hidden = f"the namespace {OFFER_NAMESPACE}"
            return unknown(f"Whether pods translate the {external_ip}", hidden)
        return f"The {external_ip} is not on offer, so pods do not translate it"

    def doubt_about_zones(self, service: Service) -> str | None:
        """Return a sentence if pods may use fewer backends than the tables here have."""
        slices = self._cluster.slices_of(service)
        has_hints = any(endpoint.for_zones for each in slices for endpoint in each.endpoints)
        if has_hints and (hidden := self._cluster.hidden(NODE_ACCESS)):
            return unknown(f"Which backends of {title_of(service)} a zone prefers", hidden)
        return None

    def of(self, node: str) -> ServiceTable:
        if node not in self._tables:
            cluster, table = self._cluster, ServiceTable(node)
            table.set_offer(self.offer)
            for name, access in cluster.node_access.items():
                table.set_node(name, access)
            for uid, service in cluster.services.items():
                table.set_service(uid, service, cluster.slices_of(service))
            table.take_change()
            self._tables[node] = table
        return self._tables[node]
