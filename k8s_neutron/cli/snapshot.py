"""Relates the cluster's objects to the cloud's resources, in both directions."""

from collections.abc import Callable
from functools import cached_property

from k8s_neutron.cli import tenant_projects
from k8s_neutron.cli.cloud_view import FLOATING_IP, NETWORK, PORT, SUBNET, CloudView, Resource
from k8s_neutron.cli.cluster_view import ClusterView
from k8s_neutron.cli.kinds import LoadBalanced, Object, kind_with_purpose
from k8s_neutron.cli.service_tables import ServiceTables
from k8s_neutron.cli.unreadable import OPENSTACK, Unreadable
from k8s_neutron.cloud.mark import PEER_GROUP, SERVICE
from k8s_neutron.cloud.neutron import ports, routers, topology, warm_ports
from k8s_neutron.cloud.neutron.networks import Selection, with_subnets
from k8s_neutron.cloud.neutron.offered_resources import OfferedGroup
from k8s_neutron.cloud.neutron.policy_groups import GROUP, POLICY_PURPOSE
from k8s_neutron.cloud.neutron.routers import RouterPort
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.cloud.octavia.load_balancers import LoadBalancerCache
from k8s_neutron.cloud.octavia.model import Children, LoadBalancer
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.config.services import PROVIDER_OPTION
from k8s_neutron.controller.cloud_resource import LOAD_BALANCER
from k8s_neutron.controller.hosts import Hosts
from k8s_neutron.controller.namespace_offers import NamespaceOffers, names_to_look_up, offers_to
from k8s_neutron.controller.subnet_choice import choose_subnets
from k8s_neutron.handlers.tenant_project.spec import own_offers
from k8s_neutron.kube import policy_report, project_records, service_ranges
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.namespace import Namespace
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.project_records import ProjectRecords
from k8s_neutron.policy.policy_group import policy_uid_in

_PURPOSES_OF_PODS_AND_NODES = ports.POD, ports.EXTRA, ports.WARM, ports.NODE


class Snapshot:
    """The cluster and the cloud as one command sees them.

    The cloud is opened only on first use, since the cloud may be what is down.
    """

    has_cloud = True

    def __init__(
        self, kube: Kube, open_cloud: Callable[[], CloudView], settings: ControllerSettings
    ) -> None:
        self.cluster = ClusterView(kube)
        self.tables = ServiceTables(self.cluster)
        self.settings = settings
        self._open_cloud = open_cloud
        self._children: dict[str, Children] = {}

    @cached_property
    def cloud(self) -> CloudView:
        cloud = self._open_cloud()
        tenant_projects.add_recorded(cloud.owned.tenants, self.project_records, self.cluster)
        return cloud

    @cached_property
    def project_records(self) -> ProjectRecords:
        return project_records.read(self.cluster.kube)

    def project_name_of(self, namespace: Namespace) -> str:
        """Return the name of the project in which the namespace has its resources."""
        project = self.project_records.namespaces.get(namespace.uid, "")
        return self.cloud.owned.neutron_in(project).project_name

    @cached_property
    def topology(self) -> Topology:
        settings = self.settings
        ranges = settings.topology.service_ranges or service_ranges.read(self.cluster.kube)
        return topology.resolve(
            self.cloud.owned,
            settings.pods,
            settings.topology,
            settings.services,
            ranges,
            names_to_look_up(self.cluster.grants),
        )

    def offers_to(self, namespace: Namespace) -> NamespaceOffers:
        grants = self.cluster.grants.selecting(namespace.name, namespace.labels)
        granted = offers_to(namespace.name, grants, self.settings, self.topology.by_name)
        return granted | self._own_offers(namespace)

    def _own_offers(self, namespace: Namespace) -> NamespaceOffers:
        """Return the offers of the subnets and groups that the namespace's tenant project has."""
        if (project := self.project_records.namespaces.get(namespace.uid)) is None:
            return NamespaceOffers()
        subnets = [subnet.raw for subnet in self.cloud.all(SUBNET)]
        in_project = (each for each in self.cloud.all(NETWORK) if each.project == project)
        own = (with_subnets(each.raw, subnets) for each in in_project if not each.mark)
        groups = (
            OfferedGroup(each.id, each.name, project)
            for each in self.cloud.all(GROUP)
            if each.project == project and not each.mark
        )
        return own_offers(own, groups, self.topology.ranges)

    def subnets_chosen_by(self, namespace: Namespace) -> Selection | None:
        """Return the existing subnets that the namespace's new pods go on, or raise a Problem."""
        return choose_subnets(namespace.subnet, self.topology, self.offers_to(namespace).subnets)

    @cached_property
    def policies_not_in_force(self) -> dict[str, str]:
        """Why each such policy is not in force, by its UID, as the leader has reported it."""
        return policy_report.read(self.cluster.kube)

    @cached_property
    def network_ids(self) -> set[str]:
        """The cluster's networks, and the other networks on the cluster's router."""
        named = (*self.topology.configured, *self.topology.attachable)
        ids = {selection.network.id for selection in named}
        ids |= {port.network_id for port in self.cloud.marked(PORT)}
        ids |= {network.id for network in self.cloud.marked(NETWORK)}
        for interface in self._router_interfaces(self.cloud.all(PORT)):
            if interface.router_id == self.topology.router_id:
                ids.add(interface.network_id)
        return ids

    @cached_property
    def ports(self) -> list[Resource]:
        """The ports on the networks of network_ids, whichever project has them."""
        foreign_ids = self.network_ids - {network.id for network in self.cloud.all(NETWORK)}
        visible = dict.fromkeys([*self.cloud.all(PORT), *self.cloud.on_networks(PORT, foreign_ids)])
        return [port for port in visible if port.network_id in self.network_ids]

    @cached_property
    def port_at(self) -> dict[str, Resource]:
        """The ports by address. Where networks overlap, an extra interface's port loses."""
        ordered = sorted(self.ports, key=lambda port: port.purpose not in (None, ports.EXTRA))
        return {address: port for port in ordered for address in port.addresses}

    @cached_property
    def router_ports(self) -> list[RouterPort]:
        return self._router_interfaces(list(dict.fromkeys([*self.ports, *self.cloud.all(PORT)])))

    @cached_property
    def egress_ports(self) -> list[RouterPort]:
        return [port for port in self.router_ports if port.is_egress]

    @cached_property
    def hosts(self) -> Hosts:
        hosts = Hosts(self.cloud.owned, self.cloud.trunks, self.settings.pods)
        for node in self.cluster.nodes.values():
            hosts.set_node(node.uid, node)
        for node_map in self.cluster.node_maps.values():
            hosts.set_map(node_map)
        hosts.refresh([port.raw for port in self.cloud.all(PORT) if not port.project])
        return hosts

    def subnets_of(self, network_id: str) -> list[Resource]:
        own = [subnet for subnet in self.cloud.all(SUBNET) if subnet.network_id == network_id]
        return own or self.cloud.on_networks(SUBNET, [network_id])

    def project_subnets(self) -> list[Resource]:
        """Return the project's subnets on the networks of network_ids."""
        subnets = self.cloud.all(SUBNET)
        return [subnet for subnet in subnets if subnet.network_id in self.network_ids]

    def ports_of(self, owner: Pod | Node) -> list[Resource]:
        """Return the owner's ports. A pod's extra interfaces come last."""
        return self._ports_by_owner.get(owner.identity if isinstance(owner, Pod) else owner.uid, [])

    def port_of(self, owner: Pod | Node) -> Resource | None:
        """Return a node's port, or the port of a pod's first interface."""
        return next((port for port in self.ports_of(owner) if port.purpose != ports.EXTRA), None)

    def load_balancer_of(self, owner: LoadBalanced) -> Resource | None:
        return self._load_balancers_by_owner.get(owner.uid)

    def load_balancer_at(self, address: str) -> Resource | None:
        for load_balancer in self.cloud.all(LOAD_BALANCER):
            if address in load_balancer.addresses:
                return load_balancer
        return None

    def load_balancer_on(self, port: Resource) -> Resource | None:
        """Return the load balancer whose VIP this port holds."""
        for load_balancer in self.cloud.all(LOAD_BALANCER):
            if port.id == load_balancer.raw["vip_port_id"] or port.name.endswith(load_balancer.id):
                return load_balancer
        return None

    def children_of(self, load_balancer: Resource) -> Children:
        """Return the load balancer's listeners, pools and members."""
        if load_balancer.id not in self._children:
            cloud = self.cloud
            reader = LoadBalancerCache(cloud.owned, cloud.octavia, SERVICE, PROVIDER_OPTION)
            parsed = LoadBalancer.parse(load_balancer.raw, load_balancer.project)
            self._children[load_balancer.id] = reader.client_for(parsed).read_children(
                parsed, Children()
            )
        return self._children[load_balancer.id]

    def floating_ips_on(self, port_id: str | None) -> list[Resource]:
        return [
            floating_ip
            for floating_ip in self.cloud.all(FLOATING_IP)
            if port_id and floating_ip.raw.get("port_id") == port_id
        ]

    def floating_ips_of(self, load_balancer: Resource) -> list[Resource]:
        return self.floating_ips_on(load_balancer.raw["vip_port_id"])

    def pod_on(self, port: Resource) -> Pod | None:
        """Return the pod that uses this port."""
        if port.purpose in (ports.POD, ports.EXTRA):
            return self.cluster.pods.get(port.owner)
        if port.purpose == ports.WARM:  # A warm port gets its pod's mark some time after the start.
            for address in port.addresses:
                pod = self.cluster.pod_at.get(address)
                if pod and self.cloud.owned.project_of(pod.identity) == port.project:
                    return pod
        return None

    def object_of(self, resource: Resource) -> Object | None:
        """Return the object that a resource serves.

        Return None if it serves the whole cluster, is an orphan, or is not this cluster's.
        """
        if resource.kind == PORT:
            return self._object_of_port(resource)
        if resource.kind == FLOATING_IP and resource.purpose in (None, ports.POD):
            port = self.cloud.get(PORT, resource.raw.get("port_id"))
            return self._object_of_port(port) if port else None
        if resource.kind == SUBNET:  # The network's mark decides.
            return self._object_of_network(resource.network_id)
        if resource.purpose == POLICY_PURPOSE:
            return self.cluster.policies.get(policy_uid_in(resource.owner))
        if resource.purpose == PEER_GROUP:
            return self.cluster.namespace_called.get(resource.owner.partition("/")[0])
        kind = kind_with_purpose(resource.purpose)
        return self.cluster.all(kind).get(resource.owner) if kind else None

    def _object_of_port(self, port: Resource) -> Object | None:
        if port.purpose in _PURPOSES_OF_PODS_AND_NODES:
            return self.pod_on(port) or self.cluster.nodes.get(warm_ports.node_of(port.owner))
        if self._router_interfaces([port]):
            return self._object_of_network(port.network_id)
        load_balancer = None if port.is_of_instance else self.load_balancer_on(port)
        return self.object_of(load_balancer) if load_balancer else None

    def _object_of_network(self, network_id: str) -> Object | None:
        network = self.cloud.get(NETWORK, network_id)
        return self.object_of(network) if network else None

    @cached_property
    def _ports_by_owner(self) -> dict[str, list[Resource]]:
        def rank(port: Resource) -> tuple[bool, bool]:
            is_unused = self.cluster.pod_at.keys().isdisjoint(port.addresses)
            return port.purpose == ports.EXTRA, is_unused

        by_owner: dict[str, list[Resource]] = {}
        for port in sorted(self.cloud.marked(PORT, *_PURPOSES_OF_PODS_AND_NODES), key=rank):
            pod = self.pod_on(port)
            by_owner.setdefault(pod.identity if pod else port.owner, []).append(port)
        return by_owner

    @cached_property
    def _load_balancers_by_owner(self) -> dict[str, Resource]:
        return {resource.owner: resource for resource in self.cloud.marked(LOAD_BALANCER)}

    def _router_interfaces(self, among: list[Resource]) -> list[RouterPort]:
        return routers.router_ports(self.cloud.owned, (port.raw for port in among))


class SnapshotWithoutCloud(Snapshot):
    """A snapshot for a user who has neither cloud credentials nor the controller's settings."""

    has_cloud = False

    def __init__(self, cluster: ClusterView) -> None:
        super().__init__(cluster.kube, _refuse_cloud, ControllerSettings(PodSettings()))
        self.cluster, self.tables = cluster, ServiceTables(cluster)


def _refuse_cloud() -> CloudView:
    raise Unreadable("The answer", OPENSTACK)
