"""Checks of Kubernetes, with the controller's credentials."""

from k8s_neutron.cli import leader
from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.doctor import admission, rights
from k8s_neutron.cli.doctor.findings import FAIL, OK, WARN, Chart, Finding, Findings
from k8s_neutron.cli.report import some
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.kube.client import KubeError, find
from k8s_neutron.kube.cluster import CONFIG_MAPS, NAMESPACE, PUBLIC_KEYS, cluster_id

_LEVEL = "pod-security.kubernetes.io/enforce"
_OPERATORS_OWN = (NAMESPACE, "kube-system", "kube-public", "kube-node-lease")


def examine(chart: Chart, connections: Connections) -> None:
    lacking = None if chart.check("kubernetes", lambda: _reach(connections)) else "kubernetes"
    if not chart.check("rbac", lambda: _rights(connections), lacking):
        lacking = lacking or "rbac"
    chart.check("controller", lambda: _controller(connections.snapshot), lacking)
    chart.check("admission", lambda: admission.check_policies(connections.kube), lacking)
    chart.check("external-ips", lambda: admission.check_external_ips(connections.kube), lacking)
    chart.check("privileged-pods", lambda: _privileged_pods(connections.snapshot), lacking)


def _reach(connections: Connections) -> Findings:
    try:
        yield Finding(OK, f"The cluster's id is {cluster_id(connections.kube)}.")
    except KubeError as error:
        if error.status != 403:  # The next check says more.
            raise
        yield Finding(OK, "The API server answers.")


def _rights(connections: Connections) -> Findings:
    return rights.check(connections.kube, rights.CONTROLLER, "controller")


def _controller(snapshot: Snapshot) -> Findings:
    kube, fix = snapshot.cluster.kube, "Start k8s-neutron-controller, and see its log."
    if name := leader.live_leader(kube):
        yield Finding(OK, f"The leader is {name}.")
    elif find(kube, f"{CONFIG_MAPS}/{PUBLIC_KEYS}"):
        yield Finding(FAIL, f"No controller renews the Lease. {fix}")
    else:
        yield Finding(WARN, f"No controller has run yet. {fix}")


def _privileged_pods(snapshot: Snapshot) -> Findings:
    """A default of the API server's admission configuration cannot be seen."""
    nodes = snapshot.cluster.nodes.values()
    if nodes and all(snapshot.settings.pods.nested.applies_to(each.driver) for each in nodes):
        yield Finding(OK, "No node is a hypervisor.")
        return
    names = sorted(
        each.name
        for each in snapshot.cluster.namespaces.values()
        if each.name not in _OPERATORS_OWN
        and each.labels.get(_LEVEL) not in ("baseline", "restricted")
    )
    if names:
        flaw = f"Pods in {some(names, 10)} may be privileged, and so root on a hypervisor."
        yield Finding(WARN, f"{flaw} Forbid it: kubectl label namespace NAME {_LEVEL}=baseline")
    yield Finding(OK, "Each tenant's namespace enforces a Pod Security level.")
