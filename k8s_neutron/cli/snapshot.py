"""The cluster beside its cloud, and which resource stands for which object."""

from collections.abc import Callable
from functools import cached_property

from k8s_neutron.cli.cloud_view import FLOATING, NETWORK, PORT, SUBNET, CloudView, Resource
from k8s_neutron.cli.cluster_view import ClusterView, Object
from k8s_neutron.cloud.mark import INGRESS, SERVICE
from k8s_neutron.cloud.neutron import ports, routers, topology, warm_ports
from k8s_neutron.cloud.neutron.namespace_networks import NAMESPACE_PURPOSE
from k8s_neutron.cloud.neutron.policy_groups import POLICY_PURPOSE
from k8s_neutron.cloud.neutron.routers import RouterPort
from k8s_neutron.cloud.neutron.topology import Topology
from k8s_neutron.cloud.octavia.load_balancers import LoadBalancerCache
from k8s_neutron.cloud.octavia.model import Children, LoadBalancer
from k8s_neutron.config.controller import ControllerSettings
from k8s_neutron.config.services import PROVIDER_OPTION
from k8s_neutron.controller.cloud_resource import LOAD_BALANCER
from k8s_neutron.controller.hosts import Hosts
from k8s_neutron.kube import policy_report
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.cluster import service_ranges
from k8s_neutron.kube.ingress import Ingress
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.service import Service
from k8s_neutron.policy.model import GROUP_KEY, SET_KEY

_LENGTH_OF_A_UID = 36


class Snapshot:
    """The cloud is opened only when it is needed, since it may be what is down."""

    def __init__(
        self, kube: Kube, open_cloud: Callable[[], CloudView], settings: ControllerSettings
    ) -> None:
        self.cluster = ClusterView(kube)
        self.settings = settings
        self._open_cloud = open_cloud
        self._parts: dict[str, Children] = {}

    @cached_property
    def cloud(self) -> CloudView:
        return self._open_cloud()

    @cached_property
    def topology(self) -> Topology:
        given = self.settings
        ranges = given.topology.service_ranges or service_ranges(self.cluster.kube)
        return topology.resolve(
            self.cloud.owned, given.pods, given.topology, given.services, ranges
        )

    @cached_property
    def policies_not_in_force(self) -> dict[str, str]:
        """The cause for each policy's UID, as the leader has reported it."""
        return policy_report.read(self.cluster.kube)

    @cached_property
    def network_ids(self) -> set[str]:
        """The cluster's, and the others that its router serves."""
        named = (*self.topology.configured, *self.topology.attachable)
        own = (each.raw["network_id"] for each in self.cloud.ours(PORT))
        return {
            *(each.network.id for each in named),
            *(each.id for each in self.cloud.ours(NETWORK)),
            *own,
            *(
                each.network_id
                for each in self._interfaces(self.cloud.all(PORT))
                if each.router_id == self.topology.router_id
            ),
        }

    @cached_property
    def ports(self) -> list[Resource]:
        """On those networks, whoever's they are."""
        shared = self.network_ids - {each.id for each in self.cloud.all(NETWORK)}
        found = dict.fromkeys([*self.cloud.all(PORT), *self.cloud.on_networks(PORT, shared)])
        return [each for each in found if each.raw["network_id"] in self.network_ids]

    @cached_property
    def port_at(self) -> dict[str, Resource]:
        """By address. Networks for extra interfaces may overlap the others, and then lose."""
        ordered = sorted(self.ports, key=lambda each: each.purpose not in (None, ports.EXTRA))
        return {address: each for each in ordered for address in each.addresses}

    @cached_property
    def router_ports(self) -> list[RouterPort]:
        return self._interfaces(list(dict.fromkeys([*self.ports, *self.cloud.all(PORT)])))

    @cached_property
    def hosts(self) -> Hosts:
        hosts = Hosts(self.cloud.owned, self.cloud.trunks, self.settings.pods)
        for node in self.cluster.nodes.values():
            hosts.set_node(node.uid, node)
        hosts.refresh([each.raw for each in self.cloud.all(PORT)])
        return hosts

    def subnets_of(self, network_id: str) -> list[Resource]:
        own = [each for each in self.cloud.all(SUBNET) if each.raw["network_id"] == network_id]
        return own or self.cloud.on_networks(SUBNET, [network_id])

    def ports_of(self, owner: Pod | Node) -> list[Resource]:
        """A pod's first is that of its first interface."""
        return self._ports_by_owner.get(owner.identity if isinstance(owner, Pod) else owner.uid, [])

    def port_of(self, owner: Pod | Node) -> Resource | None:
        own = (each for each in self.ports_of(owner) if each.purpose != ports.EXTRA)
        return next(own, None)

    def balancer_of(self, owner: Service | Ingress) -> Resource | None:
        return self._balancers_by_owner.get(owner.uid)

    def balancer_at(self, address: str) -> Resource | None:
        return next(
            (each for each in self.cloud.all(LOAD_BALANCER) if address in each.addresses), None
        )

    def parts_of(self, balancer: Resource) -> Children:
        if balancer.id not in self._parts:
            reader = LoadBalancerCache(
                self.cloud.owned, self.cloud.octavia, SERVICE, PROVIDER_OPTION
            )
            self._parts[balancer.id] = reader.read_children(
                LoadBalancer.parse(balancer.raw), Children()
            )
        return self._parts[balancer.id]

    def balancer_on(self, port: Resource) -> Resource | None:
        """The one whose VIP this port holds."""
        for each in self.cloud.all(LOAD_BALANCER):
            if port.id == each.raw["vip_port_id"] or port.name.endswith(each.id):
                return each
        return None

    def floating_ips_on(self, port_id: str | None) -> list[Resource]:
        return [e for e in self.cloud.all(FLOATING) if port_id and e.raw.get("port_id") == port_id]

    def pod_on(self, port: Resource) -> Pod | None:
        if port.purpose in (ports.POD, ports.EXTRA):
            return self.cluster.pods.get(port.owner)
        # A warm port gets its pod's mark some time after the start.
        running = map(self.cluster.pod_at.get, port.addresses if port.purpose == ports.WARM else ())
        return next(filter(None, running), None)

    def object_of(self, resource: Resource) -> Object | None:
        """None if it serves the whole cluster, has outlived its object, or is not ours."""
        cluster, owner = self.cluster, resource.owner
        if resource.kind == PORT:
            return self._object_of_port(resource)
        if resource.kind == FLOATING and resource.purpose in (None, ports.POD):
            port = self.cloud.get(PORT, resource.raw.get("port_id"))
            return self._object_of_port(port) if port else None
        if resource.kind == SUBNET:  # The network's mark decides.
            network = self.cloud.get(NETWORK, resource.raw["network_id"])
            return self.object_of(network) if network else None
        if resource.purpose == POLICY_PURPOSE:
            uid = owner.removeprefix(GROUP_KEY).removeprefix(SET_KEY).removeprefix("policy-")
            return cluster.policies.get(uid[:_LENGTH_OF_A_UID])
        if resource.purpose == NAMESPACE_PURPOSE:
            return cluster.namespaces.get(owner)
        if resource.purpose == INGRESS:
            return cluster.ingresses.get(owner)
        return cluster.services.get(owner) if resource.purpose in (SERVICE, ports.KEPT) else None

    def _object_of_port(self, port: Resource) -> Object | None:
        if port.purpose in (ports.POD, ports.EXTRA, ports.WARM, ports.NODE):
            return self.pod_on(port) or self.cluster.nodes.get(warm_ports.node_of(port.owner))
        if self._interfaces([port]):
            network = self.cloud.get(NETWORK, port.raw["network_id"])
            return self.object_of(network) if network else None
        balancer = None if port.is_of_instance else self.balancer_on(port)
        return self.object_of(balancer) if balancer else None

    @cached_property
    def _ports_by_owner(self) -> dict[str, list[Resource]]:
        def rank(port: Resource) -> tuple[bool, bool]:
            return port.purpose == ports.EXTRA, self.cluster.pod_at.keys().isdisjoint(
                port.addresses
            )

        found: dict[str, list[Resource]] = {}
        purposes = ports.POD, ports.EXTRA, ports.WARM, ports.NODE
        for port in sorted(self.cloud.ours(PORT, *purposes), key=rank):
            pod = self.pod_on(port)
            found.setdefault(pod.identity if pod else port.owner, []).append(port)
        return found

    @cached_property
    def _balancers_by_owner(self) -> dict[str, Resource]:
        return {each.owner: each for each in self.cloud.ours(LOAD_BALANCER)}

    def _interfaces(self, among: list[Resource]) -> list[RouterPort]:
        return routers.router_ports(self.cloud.owned, (each.raw for each in among))
