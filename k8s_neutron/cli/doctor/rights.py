"""Lists what etc/kubernetes/rbac.yaml grants, and checks that the API server agrees."""

from collections.abc import Iterator
from typing import NamedTuple

from k8s_neutron.cli.doctor.findings import FAIL, OK, WARN, Finding, Findings
from k8s_neutron.cli.report import some
from k8s_neutron.kube import lease, network_grant
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.cluster import NAMESPACE, SIGNING_KEY
from k8s_neutron.kube.external_ips import OFFER_NAMESPACE
from k8s_neutron.runtime import shipped

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_NETWORKING, _COORDINATION = "networking.k8s.io", "coordination.k8s.io"
_ADMISSION, _POLICY = "admissionregistration.k8s.io", "policy.networking.k8s.io"


class Right(NamedTuple):
    """One RBAC permission. The field names are those of Kubernetes' ResourceAttributes."""

    verb: str
    resource: str
    group: str = ""
    namespace: str = ""
    name: str = ""


def _rights(verbs: str, resources: str, *scope: str) -> Iterator[Right]:
    """Yield each verb on each resource. The scope is an API group, a namespace and a name."""
    for resource in resources.split():
        for verb in verbs.split():
            yield Right(verb, resource, *scope)


CONTROLLER = (
    *_rights("get list watch", "pods"),
    *_rights("patch", "pods/status services/status namespaces/status"),
    *_rights("get list watch", "nodes namespaces services"),
    *_rights("create patch list", "events"),
    *_rights("list watch create patch delete", "endpointslices", "discovery.k8s.io"),
    *_rights("list", "servicecidrs", _NETWORKING),
    *_rights("list watch", "networkpolicies ingressclasses", _NETWORKING),
    *_rights("patch", "networkpolicies", _NETWORKING),
    *_rights("list watch", "clusternetworkpolicies", _POLICY),
    *_rights("patch", "clusternetworkpolicies/status", _POLICY),
    *_rights("get list watch", "ingresses", _NETWORKING),
    *_rights("patch", "ingresses/status", _NETWORKING),
    *_rights("list", "resourcequotas"),
    *_rights("get", "statefulsets", "apps"),
    *_rights("get", "network-attachment-definitions", "k8s.cni.cncf.io"),
    *_rights("list", "validatingadmissionpolicies validatingadmissionpolicybindings", _ADMISSION),
    *_rights("create", "secrets services", "", NAMESPACE),
    *_rights("get", "secrets", "", NAMESPACE),
    *_rights("create get list watch patch", "configmaps", "", NAMESPACE),
    *_rights("watch", "events", "", NAMESPACE),
    *_rights("create", "leases", _COORDINATION, NAMESPACE),
    *_rights("get patch", "leases", _COORDINATION, NAMESPACE, lease.NAME),
)
# These are in a manifest of their own, and the controller can do without them.
GRANTS = (
    *_rights("list watch", network_grant.PLURAL, network_grant.GROUP),
    *_rights("patch", f"{network_grant.PLURAL}/status", network_grant.GROUP),
)
DAEMON = (
    *_rights("list watch", "services"),
    *_rights("list watch", "endpointslices", "discovery.k8s.io"),
    *_rights("list watch", "namespaces", "", "", OFFER_NAMESPACE),
    *_rights("list watch", "configmaps", "", NAMESPACE),
)
# The answer to a patch is the whole pod.
_WAYS_TO_READ_PODS = (*_rights("get list watch", "pods"), *_rights("patch", "pods/status"))
_FORMER_ROLES = "k8s-neutron-daemon k8s-neutron-daemon-extras"


def check(kube: Kube, needed: tuple[Right, ...], process: str) -> Findings:
    missing = [f"{right.verb} {right.resource}" for right in needed if not is_granted(kube, right)]
    if missing:
        fix = f"{shipped.apply_advice()}, and use the token of k8s-neutron-{process}."
        yield Finding(FAIL, f"This account may not {some(missing)}. {fix}")
    yield Finding(OK, f"This account has the {len(needed)} rights of the {process}.")


def check_other_pods(kube: Kube, as_kubelet: Kube) -> Findings:
    """Check that neither of the daemon's two logins can read the pods of other nodes."""
    if is_granted(kube, Right("get", "secrets", "", NAMESPACE, SIGNING_KEY)):
        fix = "Run doctor node with the daemon's file, which needs k8s-neutron-daemon's token."
        yield Finding(WARN, f"This account has the controller's rights, and reads all pods. {fix}")
    elif any(is_granted(kube, right) for right in _WAYS_TO_READ_PODS):
        yield Finding(
            FAIL,
            "The daemons' account can read every pod, with its environment. Once all daemons are "
            "upgraded, remove any such role of your own, and run: kubectl delete "
            f"--ignore-not-found clusterrolebinding,clusterrole {_FORMER_ROLES}",
        )
    if is_granted(as_kubelet, Right("list", "pods")):
        yield Finding(
            WARN,
            "This node's kubelet can read every pod, with its environment. Use Kubernetes 1.32 or "
            "later with the Node authorizer, and bind no role that reads pods to system:nodes.",
        )
    yield Finding(OK, "This node's credentials can read no pod of another node.")


def is_granted(kube: Kube, right: Right) -> bool:
    resource, _, subresource = right.resource.partition("/")
    attributes = {**right._asdict(), "resource": resource, "subresource": subresource}
    review = kube.create(_REVIEWS, {"spec": {"resourceAttributes": attributes}})
    return bool(review["status"]["allowed"])
