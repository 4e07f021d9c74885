"""Turns the results of the clients' probes into findings, each with the likely cause.

A check is ok only if it has probes, and every one of them has an answer.
"""

from collections.abc import Callable, Sequence

from k8s_neutron.cli.doctor.connectivity import manifests, traffic
from k8s_neutron.cli.doctor.connectivity.namespace import ProbeNamespace
from k8s_neutron.cli.doctor.connectivity.probes import LARGE_BYTES, REFUSED, SMALL, PacketProbe
from k8s_neutron.cli.doctor.connectivity.traffic import Observations
from k8s_neutron.cli.doctor.findings import FAIL, OK, SKIP, WARN, Finding, Findings
from k8s_neutron.cli.report import counted, some
from k8s_neutron.kube.endpoints import EndpointSlice
from k8s_neutron.kube.informer import Kind, read_all
from k8s_neutron.runtime.addresses import family_of
from k8s_neutron.runtime.protocols import DNS_PORT

_ONE_NODE = "Pods run on only one node. Name two with --node, which takes tainted nodes too."
_NAME_TARGET = "Name a host that accepts TCP connections, with --outside ADDRESS:PORT."
_SYSTEM_SLICES = Kind(
    "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices",
    EndpointSlice.parse,
    lambda found: found.uid,
)


class TrafficVerdicts:
    """Has a method for each check that the clients make."""

    def __init__(self, namespace: ProbeNamespace, seen: Observations) -> None:
        self._namespace = namespace
        self._seen = seen

    def same_node(self, family: int) -> Findings:
        def cause(probe: PacketProbe) -> str:
            return f"pod_security_groups may not admit the pods' subnet. {self._trace_pod(probe)}"

        probes = self._planned(traffic.SAME_NODE, family)
        return self._judge(probes, f"IPv{family} between pods of one node", cause)

    def cross_node(self, family: int) -> Findings:
        def cause(probe: PacketProbe) -> str:
            if not all(map(self._seen.has_answered, self._planned(traffic.SAME_NODE, family))):
                return "Start with the check same-node."
            return (
                "The network between the nodes may drop Neutron's tunnels (Geneve is UDP 6081, "
                "VXLAN is UDP 4789), or a trunk's VLANs. Run on both nodes: k8s-neutron doctor node"
            )

        if len(self._seen.servers) < 2:
            return [Finding(SKIP, _ONE_NODE)]
        probes = self._planned(traffic.CROSS_NODE, family)
        return self._judge(probes, f"IPv{family} between pods of different nodes", cause)

    def mtu(self, family: int) -> Findings:
        def cause(probe: PacketProbe) -> str:
            return (
                "Small packets pass, so the network between the nodes has no room for the pods' "
                "MTU and a tunnel's header. Raise that network's MTU, or lower "
                "[neutron_defaults] network_device_mtu."
            )

        seen = self._seen
        if len(seen.servers) < 2:
            return [Finding(SKIP, _ONE_NODE)]
        probes = self._planned(traffic.MTU, family)
        is_open = [
            seen.has_answered(probe._replace(check=traffic.CROSS_NODE, method=SMALL))
            for probe in probes
        ]
        telling = [probe for probe, passes in zip(probes, is_open, strict=True) if passes]
        if not all(is_open) and all(map(seen.has_answered, telling)):
            return [Finding(SKIP, "This check needs the check cross-node to pass.")]
        mtus = some(sorted(set(map(str, seen.mtus.values()))), last_joint=" and ") or "unknown"
        subject = f"A transfer of {LARGE_BYTES // 1024} KiB in IPv{family} packets of MTU {mtus}"
        return self._judge(telling, subject, cause)

    def service(self, family: int) -> Findings:
        def cause(probe: PacketProbe) -> str:
            direct = self._planned(traffic.SAME_NODE, family)
            direct += self._planned(traffic.CROSS_NODE, family)
            if not all(map(self._seen.has_answered, direct)):
                return "Start with the checks same-node and cross-node."
            destination = f"service/{manifests.SERVICE}:{manifests.SERVICE_PORT}"
            return (
                f"The daemon on {probe.source} may not keep the pods' Service tables current: run "
                f"k8s-neutron doctor node there. {self._trace(probe, destination, True)}"
            )

        if not (probes := self._planned(traffic.SERVICE, family)):
            return [Finding(SKIP, f"Kubernetes gives Services no IPv{family} address.")]
        return self._judge(probes, f"IPv{family} to a new Service's cluster IP", cause)

    def dns(self) -> Findings:
        def cause(probe: PacketProbe) -> str:
            slices = read_all(self._namespace.kube, _SYSTEM_SLICES)[0].values()
            services = [found.service for found in slices if _serves_dns(found)]
            if not services:
                command = "kubectl -n kube-system describe pods -l k8s-app=kube-dns"
                return f"No DNS Service in kube-system has a ready endpoint. Run: {command}"
            return (
                "The DNS server may be cut off from the pods or from the API server, or kubelet's "
                f"clusterDNS may be wrong. {self._trace(probe, f'service/{min(services)}:53')}"
            )

        return self._judge(self._planned(traffic.DNS), "The lookup of a new Service's name", cause)

    def api(self) -> Findings:
        def cause(probe: PacketProbe) -> str:
            return (
                "An API server that is not on a node needs a route from the router's external "
                "network, and its firewall must admit the router's address. "
                + self._trace(probe, f"service/default/kubernetes:{probe.port}")
            )

        subject = "A request to the API server's cluster IP"
        return self._judge(self._planned(traffic.API), subject, cause)

    def kubelet(self) -> Findings:
        def cause(probe: PacketProbe) -> str:
            return (
                "The node may lack its Neutron port, or its firewall may not admit the pods on "
                f"k8s-neutron0. {self._trace(probe, f'node/{probe.node}:{probe.port}')}"
            )

        probes = self._planned(traffic.KUBELET)
        yield from self._judge(probes, "A request to kubelet", cause)
        if missed := sorted(self._seen.servers.keys() - {probe.node for probe in probes}):
            lack = "no kubelet port, or no InternalIP of the pods' IP family"
            yield Finding(SKIP, f"The Node {some(missed)} reports {lack}.")

    def no_outside(self) -> Findings:
        yield Finding(SKIP, f"{self._seen.outside.why_none} {_NAME_TARGET}")

    def outside(self, address: str, port: int) -> Findings:
        seen, family = self._seen, family_of(address)
        probes = [
            p for p in self._planned(traffic.OUTSIDE) if (p.address, p.port) == (address, port)
        ]
        if not probes:
            return [Finding(SKIP, f"The pods have no IPv{family} address, to call {address} from.")]

        def cause(probe: PacketProbe) -> str:
            if seen.results[probe].outcome == REFUSED:
                return "Nothing listens there, or a firewall on the way rejects the connection."
            likely = "The router may lack its gateway or SNAT, or no host may serve that gateway."
            if family == 6:
                likely = "IPv6 has no SNAT, so the outside needs a route to the pods' range."
            if seen.outside.are_gateways:
                likely += f" A gateway may also just ignore TCP. {_NAME_TARGET}"
            return f"{likely} {self._trace(probe, probe.endpoint)}"

        if not seen.outside.are_gateways:
            return self._judge(probes, f"A connection to {probes[0].endpoint}", cause)
        # A gateway need not listen. Its refusal has come back, which shows both directions.
        refused = [p for p in probes if p in seen.results and seen.results[p].outcome == REFUSED]
        is_heard = bool(refused) or any(map(seen.has_answered, probes))
        subject = f"A round trip to the external gateway {address}"
        return self._judge(probes, subject, cause, FAIL if is_heard else WARN, also_good=refused)

    def _planned(self, check: str, family: int | None = None) -> list[PacketProbe]:
        planned = self._seen.planned
        return [p for p in planned if p.check == check and family in (None, p.family)]

    def _judge(
        self,
        probes: Sequence[PacketProbe],
        subject: str,
        cause: Callable[[PacketProbe], str],
        severity: str = FAIL,
        also_good: Sequence[PacketProbe] = (),
    ) -> Findings:
        seen = self._seen
        tried = [probe for probe in probes if probe in seen.results]
        if failed := [p for p in tried if not seen.has_answered(p) and p not in also_good]:
            ways = some([f"{_way(probe)} ({seen.results[probe].words})" for probe in failed], 4)
            yield Finding(severity, f"{subject} fails {ways}. {cause(failed[0])}")
        elif len(tried) < len(probes):
            yield Finding(SKIP, "This check needs the check clients to pass.")
        elif not probes:
            yield Finding(SKIP, f"{subject} could not be tried.")
        else:
            sources = counted(len({probe.source for probe in probes}), "node")
            yield Finding(OK, f"{subject} works, from {sources}.")

    def _trace_pod(self, probe: PacketProbe) -> str:
        """Return a trace between two servers, since a client that has ended has no port."""
        servers = self._seen.servers
        other = next((node for node in servers if node != probe.source), probe.source)
        return self._trace(probe, f"pod/{servers[other].pod.name}:{probe.port}", True)

    def _trace(self, probe: PacketProbe, destination: str, names_family: bool = False) -> str:
        if destination.startswith("["):
            destination = f"'{destination}'"
        flags = ["--family", str(probe.family)] if names_family else []
        source = self._seen.servers[probe.source].pod.name
        return self._namespace.trace_hint(source, destination, *flags)


def _serves_dns(found: EndpointSlice) -> bool:
    has_dns_port = any(port.number == DNS_PORT for port in found.ports)
    is_dns = has_dns_port or found.service == "kube-system/kube-dns"
    return is_dns and any(endpoint.ready for endpoint in found.endpoints)


def _way(probe: PacketProbe) -> str:
    if probe.node and probe.node != probe.source:
        return f"from {probe.source} to {probe.node}"
    return f"on {probe.source}"
