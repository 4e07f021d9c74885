"""Checks the Kubernetes cluster, with the controller's credentials."""

from k8s_neutron.cli import leader
from k8s_neutron.cli.cluster_view import ClusterView
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.doctor import admission, grants, rights, service_tables
from k8s_neutron.cli.doctor.findings import FAIL, OK, WARN, Checklist, Finding, Findings
from k8s_neutron.cli.report import some
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.kube.client import KubeError, find
from k8s_neutron.kube.cluster import CONFIG_MAPS, NAMESPACE, PUBLIC_KEYS, cluster_id

_LEVEL = "pod-security.kubernetes.io/enforce"
_SYSTEM_NAMESPACES = (NAMESPACE, "kube-system", "kube-public", "kube-node-lease")


def examine(checklist: Checklist, connections: Connections) -> None:
    is_reached = checklist.check("kubernetes", lambda: _reach(connections))
    failed = None if is_reached else "kubernetes"
    if not checklist.check("rbac", lambda: _rights(connections), failed):
        failed = failed or "rbac"
    has_leader = checklist.check("controller", lambda: _controller(connections.snapshot), failed)
    _examine_services(checklist, connections, failed, has_leader)
    checklist.check("admission", lambda: admission.check_policies(connections.kube), failed)
    checklist.check("external-ips", lambda: admission.check_external_ips(connections.kube), failed)
    checklist.check("grants", lambda: grants.check(connections.snapshot.cluster), failed)
    checklist.check("privileged-pods", lambda: _privileged_pods(connections.snapshot), failed)


def _examine_services(
    checklist: Checklist, connections: Connections, failed: str | None, has_leader: bool
) -> None:
    def cluster() -> ClusterView:
        return connections.snapshot.cluster

    no_leader = failed or (None if has_leader else "controller")
    checklist.check("node-access", lambda: service_tables.check_node_access(cluster()), no_leader)
    checklist.check("table-size", lambda: service_tables.check_size(cluster()), failed)
    checklist.check("table-reports", lambda: service_tables.check_reports(cluster()), failed)


def _reach(connections: Connections) -> Findings:
    try:
        yield Finding(OK, f"The cluster's id is {cluster_id(connections.kube)}.")
    except KubeError as error:
        if error.status != 403:  # The check rbac explains a 403.
            raise
        yield Finding(OK, "The API server answers.")


def _rights(connections: Connections) -> Findings:
    return rights.check(connections.kube, rights.CONTROLLER, "controller")


def _controller(snapshot: Snapshot) -> Findings:
    kube, fix = snapshot.cluster.kube, "Start k8s-neutron-controller, and see its log."
    name = leader.live_leader(kube)
    if name and leader.is_waiting_for_cloud(kube, name):
        yield Finding(FAIL, f"The leader {name} cannot reach the cloud. Its log names the cause.")
    elif name:
        yield Finding(OK, f"The leader is {name}.")
    elif find(kube, f"{CONFIG_MAPS}/{PUBLIC_KEYS}"):
        yield Finding(FAIL, f"No controller renews the Lease. {fix}")
    else:
        yield Finding(WARN, f"No controller has run yet. {fix}")


def _privileged_pods(snapshot: Snapshot) -> Findings:
    """Check the namespaces' labels. No API shows a default level of the API server."""
    nodes, nested = snapshot.cluster.nodes.values(), snapshot.settings.pods.nested
    if nodes and all(nested.applies_to(node.driver) for node in nodes):
        yield Finding(OK, "No node is a hypervisor.")
        return
    names = sorted(
        namespace.name
        for namespace in snapshot.cluster.namespaces.values()
        if namespace.name not in _SYSTEM_NAMESPACES
        and namespace.labels.get(_LEVEL) not in ("baseline", "restricted")
    )
    if names:
        message = f"Pods in {some(names, 10)} may be privileged, and so root on a hypervisor."
        yield Finding(WARN, f"{message} Forbid it: kubectl label namespace NAME {_LEVEL}=baseline")
    yield Finding(OK, "Each tenant's namespace enforces a Pod Security level.")
