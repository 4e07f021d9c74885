"""Finds the host that a node's ports are bound to: its name in Neutron, or its trunk."""

from collections.abc import Sequence

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron.host_search import bound_hosts
from k8s_neutron.cloud.neutron.port_binder import SUBPORT_OWNER, trunk_host
from k8s_neutron.cloud.neutron.trunks import Trunk, Trunks
from k8s_neutron.cloud.session import Json
from k8s_neutron.config.nested import NESTED, ON_HOST, WORKERS_OPTION
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.kube.node import DRIVER_LABEL, Node, NodeMap
from k8s_neutron.runtime.outcome import BadSetting, Problem
from k8s_neutron.runtime.reasons import Reason

_NO_TRUNK = trunk_host("")
_ADDRESSES_TRIED = 4


class Hosts:
    """Maps each Node's name to a host. The host of a nested node stands for the VM's trunk."""

    def __init__(self, owned: OwnedResources, trunks: Trunks, settings: PodSettings) -> None:
        self._owned = owned
        self._neutron = owned.neutron
        self._trunks = trunks
        self._host_map = settings.host_map
        self._settings = settings.nested
        self._nodes: dict[str, Node] = {}  # By name.
        self._subnet_ids: frozenset[str] = frozenset()
        self._host_by_node: dict[Node, str] = {}  # Emptied when the trunks are read.
        self._found: dict[str, str] = {}  # The hosts that handlers/node has found, by Node UID.
        self._failed_networks: dict[str, str] = {}  # By a host on which no port is bound.

    def set_node(self, uid: str, node: Node | None) -> None:
        """Record a Node that has come or changed. None records that it has gone."""
        nodes = {name: known for name, known in self._nodes.items() if known.uid != uid}
        if node:
            nodes[node.name] = node
        else:
            self._found.pop(uid, None)
        self._nodes = nodes

    def node_named(self, name: str) -> Node | None:
        return self._nodes.get(name)

    def set_map(self, node_map: NodeMap | None) -> None:
        """Record the host that a Node's ConfigMap names. Only the controller can write there."""
        if node_map and node_map.host:
            self._found.update(dict.fromkeys(node_map.owners, node_map.host))

    def set_found(self, uid: str, host: str) -> None:
        self._found[uid] = host

    def found(self, uid: str) -> str | None:
        return self._found.get(uid)

    def is_taken_from_name(self, node: Node) -> bool:
        """Return True if nothing but the Node's own name tells its host."""
        is_told = self._host_map.covers(node.name) or node.uid in self._found
        return not is_told and not self.is_nested(node.name)

    def network_of_failed_binding(self, host: str) -> str | None:
        """Return the network of a port of ours, if Neutron has bound none of them on this host."""
        return self._failed_networks.get(host)

    def refresh(self, ports: Sequence[Json]) -> None:
        """Note failed bindings among all of the project's ports, and read the VMs' trunks again."""
        failed = [port for port in ports if port.get("binding:vif_type") == "binding_failed"]
        working = bound_hosts(ports) if failed else set()
        self._failed_networks = {
            port["binding:host_id"]: port["network_id"]
            for port in failed
            if self._owned.mark_of(port) and port["binding:host_id"] not in working
        }
        subports = (port for port in ports if port["device_owner"] == SUBPORT_OWNER)
        has_nested_node = any(self.is_nested(name) for name in self._nodes)
        if has_nested_node or any(self._owned.mark_of(port) for port in subports):
            self._read_trunks(ports)

    def is_nested(self, name: str) -> bool:
        node = self._nodes.get(name)
        return self._settings.applies_to(node.driver if node else "")

    def host_of(self, name: str) -> str:
        """Return the host without a request. A VM with no known trunk gets one that no port has."""
        node = self._nodes.get(name)
        if not self.is_nested(name):
            found = self._found.get(node.uid) if node and not self._host_map.covers(name) else None
            return found or self._host_map.host_of(name)
        if node is None:
            return _NO_TRUNK
        hosts = self._host_by_node  # Another thread may replace the attribute.
        if node not in hosts:
            trunks = self._trunks_of(node)
            hosts[node] = trunk_host(trunks[0].id) if len(trunks) == 1 else _NO_TRUNK
        return hosts[node]

    def has_host(self, name: str) -> bool:
        return self.host_of(name) != _NO_TRUNK

    def require(self, name: str) -> str:
        """Return the host to create or bind a port on, or raise a Problem that says what to do."""
        node = self._nodes.get(name)
        if node and node.driver not in ("", ON_HOST, NESTED):
            message = f"The label {DRIVER_LABEL} of {name} is {node.driver!r}."
            raise Problem(Reason.NO_TRUNK, f"{message} Write {ON_HOST} or {NESTED}.")
        if self.has_host(name):
            return self.host_of(name)
        if node is None:
            raise Problem(
                Reason.NO_TRUNK, f"There is no Node {name} whose trunk could be looked for."
            )
        if not self._settings.subnets:
            raise BadSetting(WORKERS_OPTION, f"is not set, but {name} is a VM. Name its subnet.")
        self._read_trunks(())
        if self.has_host(name):
            return self.host_of(name)
        raise Problem(Reason.NO_TRUNK, self._explain(node))

    def _read_trunks(self, ports: Sequence[Json]) -> None:
        """Read the workers' subnets and the trunks. A missing subnet fails only its own nodes."""
        found = (
            self._neutron.named("subnet", name, WORKERS_OPTION) for name in self._settings.subnets
        )
        self._subnet_ids = frozenset(subnet["id"] for subnet in found if subnet)
        self._trunks.resync(ports)
        self._host_by_node = {}

    def _trunks_of(self, node: Node) -> list[Trunk]:
        """Return the trunks that may be the node's.

        A node reports its own addresses and server, so only trunks on the operator's subnets count.
        """

        def offered_addresses(trunk: Trunk) -> set[str]:
            return {address for subnet, address in trunk.addresses if subnet in self._subnet_ids}

        offered = [trunk for trunk in self._trunks.all() if offered_addresses(trunk)]
        of_server = [trunk for trunk in offered if trunk.server == node.server]
        candidates, addresses = of_server or offered, set(node.addresses)
        at_address = [trunk for trunk in candidates if offered_addresses(trunk) & addresses]
        return at_address or of_server

    def _explain(self, node: Node) -> str:
        """Say why the node has no trunk, and what the operator can do."""
        if trunks := self._trunks_of(node):
            ids = ", ".join(trunk.id for trunk in trunks[:5])
            return f"Several trunks fit {node.name}: {ids}. Take all but one off {WORKERS_OPTION}."
        subnets_and_ports = [
            (fixed_ip["subnet_id"], port["id"])
            for port in self._ports_of(node)
            for fixed_ip in port["fixed_ips"]
        ]
        for subnet_id, port_id in subnets_and_ports:
            if subnet_id in self._subnet_ids:
                return (
                    f"The port of {node.name} has no trunk in the cluster's project. Make one: "
                    f"openstack network trunk create --parent-port {port_id} {node.name}"
                )
        if subnets_and_ports:
            subnet_id, _ = subnets_and_ports[0]
            return (
                f"The port of {node.name} is on the subnet {subnet_id}. "
                f"Add that to {WORKERS_OPTION}."
            )
        facts = " or ".join(filter(None, (node.server, *node.addresses[:_ADDRESSES_TRIED])))
        return (
            f"No port of project {self._neutron.project_name} belongs to {node.name} "
            f"({facts or 'which has no provider id and no address'}). Check kubelet's --node-ip. "
            f"If the node is not a VM, label it {DRIVER_LABEL}={ON_HOST}."
        )

    def _ports_of(self, node: Node) -> list[Json]:
        """Ask Neutron for the ports that have the node's server or one of its addresses."""

        def belongs(port: Json) -> bool:
            addresses = {fixed_ip["ip_address"] for fixed_ip in port["fixed_ips"]}
            return port["device_id"] == node.server or bool(addresses & {*node.addresses})

        queries = [{"device_id": node.server}] if node.server else []
        queries += [
            {"fixed_ips": f"ip_address={address}"} for address in node.addresses[:_ADDRESSES_TRIED]
        ]
        project = self._neutron.project_id
        found = (self._neutron.search("port", project_id=project, **query) for query in queries)
        return [port for ports in found for port in ports if belongs(port)]
