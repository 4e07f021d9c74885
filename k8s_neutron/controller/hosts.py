"""The host of each node's ports: the node itself under Neutron's name, or its trunk."""

from collections.abc import Sequence

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron.port_binder import SUBPORT_OWNER, trunk_host
from k8s_neutron.cloud.neutron.trunks import Trunk, Trunks
from k8s_neutron.cloud.session import Json
from k8s_neutron.config.nested import NESTED, ON_HOST, WORKERS_OPTION
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.kube.node import DRIVER_LABEL, Node
from k8s_neutron.runtime.outcome import BadSetting, Problem
from k8s_neutron.runtime.reasons import Reason

_NO_TRUNK = trunk_host("")
_ADDRESSES_TRIED = 4


class Hosts:
    def __init__(self, owned: OwnedResources, trunks: Trunks, settings: PodSettings) -> None:
        self._owned = owned
        self._neutron = owned.neutron
        self._trunks = trunks
        self._host_map = settings.host_map
        self._settings = settings.nested
        self._nodes: dict[str, Node] = {}  # By name.
        self._subnet_ids: frozenset[str] = frozenset()
        self._found: dict[Node, str] = {}  # Since the last listing.

    def set_node(self, uid: str, node: Node | None) -> None:
        others = {name: each for name, each in self._nodes.items() if each.uid != uid}
        self._nodes = others | ({node.name: node} if node else {})

    def refresh(self, ports: Sequence[Json]) -> None:
        """With all of the project's ports. A cluster without VMs asks nothing."""
        subports = (each for each in ports if each["device_owner"] == SUBPORT_OWNER)
        if any(map(self.is_nested, self._nodes)) or any(map(self._owned.mark_of, subports)):
            self._look(ports)

    def is_nested(self, name: str) -> bool:
        return self._settings.applies_to(node.driver if (node := self._nodes.get(name)) else "")

    def host_of(self, name: str) -> str:
        """Asks nothing. For a VM with no known trunk, it is one that no port has."""
        if not self.is_nested(name):
            return self._host_map.host_of(name)
        if (node := self._nodes.get(name)) is None:
            return _NO_TRUNK
        found = self._found
        if node not in found:
            trunks = self._trunks_of(node)
            found[node] = trunk_host(trunks[0].id) if len(trunks) == 1 else _NO_TRUNK
        return found[node]

    def has_host(self, name: str) -> bool:
        return self.host_of(name) != _NO_TRUNK

    def require(self, name: str) -> str:
        """For a port that is to be made or bound."""
        node = self._nodes.get(name)
        if node and node.driver not in ("", ON_HOST, NESTED):
            flaw = f"The label {DRIVER_LABEL} of {name} is {node.driver!r}."
            raise Problem(Reason.NO_TRUNK, f"{flaw} Write {ON_HOST} or {NESTED}.")
        if self.has_host(name):
            return self.host_of(name)
        if node is None:
            raise Problem(
                Reason.NO_TRUNK, f"There is no Node {name} whose trunk could be looked for."
            )
        if not self._settings.subnets:
            raise BadSetting(WORKERS_OPTION, f"is not set, but {name} is a VM. Name its subnet.")
        self._look(())
        if self.has_host(name):
            return self.host_of(name)
        raise Problem(Reason.NO_TRUNK, self._explain(node))

    def _look(self, ports: Sequence[Json]) -> None:
        """A subnet that is missing is the trouble of its nodes alone."""
        found = (self._neutron.named("subnet", e, WORKERS_OPTION) for e in self._settings.subnets)
        self._subnet_ids = frozenset(each["id"] for each in found if each)
        self._trunks.resync(ports)
        self._found = {}

    def _trunks_of(self, node: Node) -> list[Trunk]:
        """A node says itself who it is, so only the operator's subnets count."""

        def offered_addresses(trunk: Trunk) -> set[str]:
            return {address for subnet, address in trunk.addresses if subnet in self._subnet_ids}

        offered = list(filter(offered_addresses, self._trunks.all()))
        of_server = [each for each in offered if each.server == node.server]
        at_address = [e for e in of_server or offered if offered_addresses(e) & {*node.addresses}]
        return at_address or of_server

    def _explain(self, node: Node) -> str:
        if trunks := self._trunks_of(node):
            ids = ", ".join(each.id for each in trunks[:5])
            return f"Several trunks fit {node.name}: {ids}. Take all but one off {WORKERS_OPTION}."
        ports = self._ports_of(node)
        for port in ports:
            if any(each["subnet_id"] in self._subnet_ids for each in port["fixed_ips"]):
                fix = f"openstack network trunk create --parent-port {port['id']} {node.name}"
                return f"The port of {node.name} has no trunk in our project. Make one: {fix}"
        for fixed in (each for port in ports for each in port["fixed_ips"]):
            flaw = f"The port of {node.name} is on the subnet {fixed['subnet_id']}."
            return f"{flaw} Add that to {WORKERS_OPTION}."
        facts = " or ".join(filter(None, (node.server, *node.addresses[:_ADDRESSES_TRIED])))
        return (
            f"No port of project {self._neutron.project_name} belongs to {node.name} "
            f"({facts or 'which has no provider id and no address'}). Check kubelet's --node-ip. "
            f"If it is no VM, label it {DRIVER_LABEL}={ON_HOST}."
        )

    def _ports_of(self, node: Node) -> list[Json]:
        def belongs(port: Json) -> bool:
            addresses = {each["ip_address"] for each in port["fixed_ips"]}
            return port["device_id"] == node.server or bool(addresses & {*node.addresses})

        queries = [{"device_id": node.server}] if node.server else []
        queries += [{"fixed_ips": f"ip_address={e}"} for e in node.addresses[:_ADDRESSES_TRIED]]
        project = self._neutron.project_id
        found = (self._neutron.search("port", project_id=project, **each) for each in queries)
        return [port for ports in found for port in ports if belongs(port)]
