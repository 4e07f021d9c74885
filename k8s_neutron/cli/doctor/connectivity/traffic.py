"""Starts a server and a client on each node, and collects what the clients' connections did."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from k8s_neutron.cli.doctor.connectivity import manifests, probes
from k8s_neutron.cli.doctor.connectivity.manifests import PodMaker
from k8s_neutron.cli.doctor.connectivity.namespace import ProbeNamespace
from k8s_neutron.cli.doctor.connectivity.outside import OutsideTargets
from k8s_neutron.cli.doctor.connectivity.pods import ProbePod, read_pods, why_not_running
from k8s_neutron.cli.doctor.connectivity.probes import SERVER_PORT, PacketProbe, ProbeResult
from k8s_neutron.cli.doctor.connectivity.timer import RunTimer
from k8s_neutron.cli.doctor.findings import FAIL, OK, Finding, Findings
from k8s_neutron.cli.report import some
from k8s_neutron.kube.node import Node
from k8s_neutron.runtime.addresses import family_of, unicast_addresses
from k8s_neutron.runtime.protocols import DNS_PORT

LOG = logging.getLogger(__name__)

# The names of the checks that the clients make.
SAME_NODE, CROSS_NODE, MTU = "same-node", "cross-node", "mtu"
SERVICE, DNS, API, KUBELET, OUTSIDE = "service", "dns", "api", "kubelet", "outside"

# Each step may take this share of --timeout.
_SERVERS_SHARE, _CLIENTS_SHARE, _RETRIES_SHARE = 0.4, 0.3, 0.05
_API_SERVICE = "/api/v1/namespaces/default/services/kubernetes"


@dataclass
class Observations:
    """What a run has seen so far. The keys of servers and mtus are the names of nodes."""

    nodes: Sequence[Node] = ()
    servers: dict[str, ProbePod] = field(default_factory=dict)  # Only those that run.
    outside: OutsideTargets = field(default_factory=OutsideTargets)
    planned: list[PacketProbe] = field(default_factory=list)
    results: dict[PacketProbe, ProbeResult] = field(default_factory=dict)
    mtus: dict[str, int] = field(default_factory=dict)

    def addresses_on(self, node: str) -> dict[int, str]:
        """Return the addresses of a node's server, by family."""
        return {family_of(address): address for address in self.servers[node].pod.addresses}

    @property
    def families(self) -> list[int]:
        return sorted({family for node in self.servers for family in self.addresses_on(node)})

    def has_answered(self, probe: PacketProbe) -> bool:
        return probe in self.results and self.results[probe].outcome == probes.ANSWERED


class TrafficRun:
    """Runs the servers and then the clients, and fills in the observations."""

    def __init__(
        self, namespace: ProbeNamespace, maker: PodMaker, timer: RunTimer, seen: Observations
    ) -> None:
        self._namespace = namespace
        self._maker = maker
        self._timer = timer
        self._seen = seen
        self._pods: dict[str, ProbePod] = {}
        self._cluster_ips: Sequence[str] = ()

    def start_servers(self) -> Findings:
        namespace, seen = self._namespace, self._seen
        namespace.create()
        if not self._timer.wait(namespace.has_account, _RETRIES_SHARE * 2):
            fix = "Check that kube-controller-manager runs."
            yield Finding(FAIL, f"The new namespace gets no ServiceAccount. {fix}")
            return
        self._cluster_ips = namespace.add("services", manifests.service())["spec"]["clusterIPs"]
        names = {node.name: f"server-{number}" for number, node in enumerate(seen.nodes, 1)}
        for node, name in names.items():
            namespace.add("pods", self._maker.server(name, node))

        def have_settled() -> bool:
            pods = self._read(list(names.values()))
            return all(pod.is_running or pod.is_over for pod in pods)

        self._timer.wait(have_settled, _SERVERS_SHARE)
        for node, name in names.items():
            if (found := self._pods.get(name)) and found.is_running:
                seen.servers[node] = found
            else:
                yield Finding(FAIL, why_not_running(namespace, name, found))
        families = " and ".join(f"IPv{family}" for family in seen.families)
        yield Finding(OK, f"A pod has started on each node, with {families}.")

    def run_clients(self) -> Findings:
        namespace, seen = self._namespace, self._seen
        api = namespace.kube.get(_API_SERVICE)["spec"]
        patience = max(3, round(self._timer.seconds * _RETRIES_SHARE))
        LOG.info("Sending packets. A connection that fails is tried for %d s.", patience)
        plans = {}
        for node, server in seen.servers.items():
            name = server.pod.name.replace("server", "client")
            plans[name] = list(self._plan(node, api["clusterIP"], api["ports"][0]["port"]))
            seen.planned += plans[name]
            namespace.add("pods", self._maker.client(name, node, patience, plans[name]))
        self._timer.wait(lambda: all(p.is_over for p in self._read(list(plans))), _CLIENTS_SHARE)
        for name, planned in plans.items():
            found = self._pods.get(name)
            message = found.message if found else ""
            seen.results |= probes.parse_results(message, planned)
            if mtu := probes.parse_mtu(message):
                seen.mtus[planned[0].source] = mtu
            if any(probe not in seen.results for probe in planned):
                yield Finding(FAIL, why_not_running(namespace, name, found))
        yield Finding(OK, f"The pods have tried {len(seen.planned)} connections.")

    def check_readiness(self) -> Findings:
        """Check the way from each node to its pod, which kubelet's probes take."""
        names = [server.pod.name for server in self._seen.servers.values()]
        self._timer.wait(lambda: all(pod.ready for pod in self._read(names)), _RETRIES_SHARE)
        unready = []
        for node, server in self._seen.servers.items():
            found = self._pods.get(server.pod.name)
            if not found or not found.is_running:
                yield Finding(FAIL, why_not_running(self._namespace, server.pod.name, found))
            elif not found.ready:
                unready.append(node)
        if unready:
            yield Finding(
                FAIL,
                f"kubelet's probes do not reach the pod on {some(unready)}. The node may lack "
                "its Neutron port, or pod_security_groups may not admit node_subnet. "
                f"Run: k8s-neutron show node {unready[0]}",
            )
        yield Finding(OK, "kubelet's probes reach the pod on each node.")

    def _read(self, names: Sequence[str]) -> list[ProbePod]:
        """Return the named pods, except those that someone has deleted."""
        self._pods = read_pods(self._namespace)
        return [self._pods[name] for name in names if name in self._pods]

    def _plan(self, source: str, api_address: str, api_port: int) -> Iterator[PacketProbe]:
        seen = self._seen
        families = seen.addresses_on(source).keys()

        def usable(addresses: Sequence[str]) -> list[str]:
            return [address for address in addresses if family_of(address) in families]

        for node in seen.servers:
            for address in usable(seen.servers[node].pod.addresses):
                check = SAME_NODE if node == source else CROSS_NODE
                yield PacketProbe(check, source, probes.SMALL, address, SERVER_PORT, node)
                if node != source:
                    yield PacketProbe(MTU, source, probes.LARGE, address, SERVER_PORT, node)
        for address in usable(self._cluster_ips):
            yield PacketProbe(SERVICE, source, probes.SMALL, address, manifests.SERVICE_PORT)
        yield PacketProbe(DNS, source, probes.LOOKUP, self._cluster_ips[0], DNS_PORT)
        yield PacketProbe(API, source, probes.TLS, api_address, api_port)
        # Each kubelet is called from its own node and from one other.
        ring = [node for node in seen.nodes if node.name in seen.servers]
        place = [node.name for node in ring].index(source)
        for target in (ring[place:] + ring[:place])[:2]:
            # A node writes its own addresses, so one could be that of the metadata service.
            addresses = usable(unicast_addresses(target.addresses))
            if addresses and (port := target.kubelet_port):
                yield PacketProbe(KUBELET, source, probes.TLS, addresses[0], port, target.name)
        for address, port in seen.outside.endpoints:
            if family_of(address) in families:
                yield PacketProbe(OUTSIDE, source, probes.CONNECT, address, port)
