"""Where a pod's port goes, and whether that place is ready for it."""

from dataclasses import replace

from k8s_neutron.cloud import routers
from k8s_neutron.cloud.namespace_networks import NamespaceNetworks
from k8s_neutron.cloud.networks import Network, Placement
from k8s_neutron.cloud.ports import Grouping, OwnedPorts, Port, SubnetFull
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.handlers.current_topology import CurrentTopology
from k8s_neutron.handlers.subnet_choice import choose
from k8s_neutron.handlers.waiting_room import WaitingRoom
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.namespace import Namespace, read_namespace
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.outcome import Problem, Wait

_SECONDS_UNCALLED = 10


class Placer:
    def __init__(
        self,
        *,
        kube: Kube,
        may_read_namespaces: bool,
        topology: CurrentTopology,
        networks: NamespaceNetworks,
        ports: OwnedPorts,
        room: WaitingRoom,
    ) -> None:
        self._kube = kube
        self._may_read_namespaces = may_read_namespaces
        self._topology = topology
        self._networks = networks
        self._ports = ports
        self._room = room

    def create_port(self, pod: Pod, host: str, guards: Grouping | None) -> Port | Wait:
        """With guards, it gets those groups in place of the operator's."""
        namespace = self._namespace_of(pod)
        if namespace is None:
            return Wait("the namespace is gone, which the pods' watch has yet to tell")
        topology = self._topology.now
        if existing := choose(namespace.subnet, topology):
            return self._create(pod, host, existing.placement(topology.group_ids), guards)
        self._room.enter(pod.identity, namespace.uid)
        network_id = self._usable_network(namespace.uid)
        if network_id is None or self._room.is_full(namespace.uid):
            return self._wait_for(namespace.uid)
        try:
            # Neutron chooses among the subnets, so none of us need count addresses.
            return self._create(pod, host, Placement(network_id, (), topology.group_ids), guards)
        except SubnetFull:
            self._room.report_full(namespace.uid)
            return self._wait_for(namespace.uid)

    def owner_of(self, network: Network) -> str | None:
        """The namespace for which we have made it."""
        return next(filter(None, map(self._networks.owner_of, network.subnets)), None)

    def await_router(self, pod: Pod, port: Port, network: Network) -> Wait | None:
        """Neutron gives out a new subnet's addresses before the router has it."""
        owner, router_id = self.owner_of(network), self._topology.now.router_id
        if owner is None or router_id is None:
            return None
        self._room.enter(pod.identity, owner)
        ports = (one for each in self._networks.remembered(owner) for one in each.router_ports)
        unrouted = dict(port.addresses).keys() - routers.addresses_of(ports, router_id).keys()
        for subnet in network.subnets:
            if subnet.id in unrouted and not self._networks.owner_of(subnet):
                flaw = f"Its address is on {subnet.cidr}, which someone has added to our network."
                fix = "Add that subnet to the router, or delete it and this pod."
                raise Problem("SubnetNotRouted", f"{flaw} {fix}")
        return self._wait_for(owner) if unrouted else None

    def _namespace_of(self, pod: Pod) -> Namespace | None:
        """Never from the cache: that might show a namesake, or miss a new annotation."""
        if not self._may_read_namespaces:
            return Namespace(pod.namespace, uid="")
        return read_namespace(self._kube, pod.namespace)

    def _usable_network(self, owner: str) -> str | None:
        topology = self._topology.now
        for network in self._networks.remembered(owner)[:1]:
            families = {each.version for each in network.routed(topology.router_id)}
            if families >= {pool.version for pool in topology.pools}:
                return network.id
        return None

    def _create(self, pod: Pod, host: str, placement: Placement, guards: Grouping | None) -> Port:
        if guards and (guards.needs_security or not placement.lacks_security):
            group_ids = tuple(sorted(guards.group_ids))
            placement = replace(placement, group_ids=group_ids, is_isolated=guards.needs_security)
        try:
            return self._ports.create(pod.identity, pod.full_name, host, placement)
        except CloudError:
            self._topology.refresh()  # A subnet or group may have been made anew under its name.
            raise

    def _wait_for(self, namespace: str) -> Wait:
        if trouble := self._room.trouble_of(namespace):
            raise WaitsForNamespace(trouble)
        self._room.hurry(namespace)
        return Wait("the namespace's network is not ready", _SECONDS_UNCALLED, polls=False)


class WaitsForNamespace(Problem):
    """The namespace's trouble is the pod's too. Its handler does the retrying."""

    def __init__(self, trouble: Problem) -> None:
        super().__init__(trouble.reason, str(trouble))
        self.wait = Wait(str(trouble), _SECONDS_UNCALLED, polls=False)
