"""Says why the Service table lacks an entry or a backend, and why a targetPort looks wrong."""

from k8s_neutron.cli.cluster_view import ClusterView
from k8s_neutron.cli.kinds import title_of
from k8s_neutron.cli.report import counted, some
from k8s_neutron.kube.endpoints import Endpoint
from k8s_neutron.kube.node import Node
from k8s_neutron.kube.pod import Pod
from k8s_neutron.kube.service import Service, ServicePort
from k8s_neutron.proxy.budget import MOST_ENTRIES
from k8s_neutron.runtime.addresses import family_of


def left_out(service: Service) -> str:
    limit = f"its limit of {MOST_ENTRIES:,} entries"
    return f"The Service table is at {limit}, and leaves out {title_of(service)}"


def nothing_open(node: Node) -> str:
    cause = "That takes the node's Neutron port, and a first report of its daemon"
    return f"{title_of(node)} opens no port to pods yet. {cause}. See: k8s-neutron doctor"


def lack_of_endpoints(
    cluster: ClusterView, service: Service, port: ServicePort, family: int
) -> str | None:
    """Return why the port has no endpoint that takes connections, or None if it has one."""
    endpoints = _endpoints(cluster, service, port, family)
    if any(endpoint.ready or endpoint.draining for endpoint in endpoints):
        return None
    title = title_of(service)
    if endpoints:
        return f"{title} has {counted(len(endpoints), 'endpoint')}, and none is ready"
    if not service.selector:
        name = f"named {port.name}" if port.name else "without a name"
        lack = f"no EndpointSlice has an IPv{family} endpoint for its {port.protocol} port {name}"
        return f"{title} has no selector, and {lack}"
    pods = _selected_pods(cluster, service)
    if not pods:
        selector = ",".join(f"{key}={value}" for key, value in sorted(service.selector.items()))
        return f"The selector {selector} of {title} matches no pod in its namespace"
    protocol = port.protocol.lower()
    declared = {named for pod in pods for named in pod.named_ports}
    if isinstance(port.target, str) and (protocol, port.target) not in declared:
        names = some([f"{name} ({its_protocol})" for its_protocol, name in sorted(declared)])
        lack = f"No pod of {title} has a {protocol} port named {port.target}, its targetPort"
        return f"{lack}. The pods' named ports are {names}" if names else lack
    if not any(family_of(address) == family for pod in pods for address in pod.addresses):
        return f"No pod of {title} has an IPv{family} address"
    return f"The EndpointSlices of {title} list none of its pods. Check kube-controller-manager"


def lack_of_backends(cluster: ClusterView, service: Service, port: ServicePort, family: int) -> str:
    """Return why the pods of some node have no backend for the port."""
    policy = f"{title_of(service)} has the internalTrafficPolicy Local"
    return lack_of_endpoints(cluster, service, port, family) or (
        f"{policy}, and no ready endpoint on the client's node"
    )


def undeclared_target(service: Service, pod: Pod, protocol: str, number: int) -> str | None:
    """Return a doubt if the pod declares ports, but not the one that the Service sends to."""
    declared = sorted({(port.protocol.lower(), port.number) for port in pod.ports})
    if not declared or (protocol, number) in declared:
        return None
    ports = some([f"{its_protocol} {its_number}" for its_protocol, its_number in declared])
    doubt = f"{title_of(service)} sends to {protocol} {number}, but a pod of it declares only"
    return f"{doubt} {ports}. Check the Service's targetPort"


def _endpoints(
    cluster: ClusterView, service: Service, port: ServicePort, family: int
) -> set[Endpoint]:
    return {
        endpoint
        for listed in cluster.slices_of(service)
        if any((each.name, each.protocol) == (port.name, port.protocol) for each in listed.ports)
        for endpoint in listed.endpoints
        if family_of(endpoint.address) == family
    }


def _selected_pods(cluster: ClusterView, service: Service) -> list[Pod]:
    pods = (pod for pod in cluster.pods.values() if pod.namespace == service.namespace)
    return [
        pod for pod in pods if service.selector.items() <= pod.labels.items() and not pod.finished
    ]
