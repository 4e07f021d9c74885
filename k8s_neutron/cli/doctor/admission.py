"""Checks the admission policies of etc/kubernetes/rbac.yaml, and the Services that predate them."""

from k8s_neutron.cli.doctor.findings import FAIL, OK, WARN, Finding, Findings
from k8s_neutron.cli.report import counted, some
from k8s_neutron.kube.client import Json, Kube, KubeError
from k8s_neutron.kube.external_ips import OFFER_ANNOTATION, OFFER_NAMESPACE, read_offer
from k8s_neutron.kube.informer import Kind, read_all
from k8s_neutron.runtime import shipped

# Each policy has a binding of the same name. The text says what can happen without it.
POLICIES = {
    "k8s-neutron-external-ips": "any Service can take the nodes' connections with externalIPs",
    "k8s-neutron-bandwidth": "a malformed bandwidth makes a pod that cannot be deleted",
    "k8s-neutron-policy-status": "the controller's token can edit any NetworkPolicy",
    "k8s-neutron-reports": "a node can forge another node's reports",
    "k8s-neutron-namespaces": "the controller's token can change a namespace's Pod Security level",
    "k8s-neutron-endpoint-slices": "the controller's token can edit any EndpointSlice",
}

_API = "/apis/admissionregistration.k8s.io/v1"
_OLDEST_VERSION = "1.31"


def _name_and_spec(raw: Json) -> tuple[str, Json]:
    return raw["metadata"]["name"], raw["spec"]


def _name_and_external_ips(raw: Json) -> tuple[str, list[str]]:
    metadata = raw["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}", raw["spec"].get("externalIPs") or []


_EXTERNAL_IPS = Kind("/api/v1/services", _name_and_external_ips, lambda pair: pair[0])


def check_policies(kube: Kube) -> Findings:
    try:
        policies = _list_specs(kube, "validatingadmissionpolicies")
    except KubeError as error:
        if error.status != 404:
            raise
        # This is no failure, since the operator may have enabled the plugin, which no API shows.
        yield Finding(
            WARN,
            f"This Kubernetes has no admission policies, so {', and '.join(POLICIES.values())}. "
            f"Upgrade to {_OLDEST_VERSION}. {shipped.apply_advice()} again. Until then, "
            "enable the API server's admission plugin DenyServiceExternalIPs.",
        )
        return
    bindings = _list_specs(kube, "validatingadmissionpolicybindings")
    for name, danger in POLICIES.items():
        if cause := _why_not_in_force(name, policies.get(name), bindings.get(name)):
            fix = f"{shipped.apply_advice()}, which needs Kubernetes {_OLDEST_VERSION}."
            yield Finding(FAIL, f"The admission policy {name} {cause}, so {danger}. {fix}")
        elif _is_narrowed(bindings[name]):
            yield Finding(
                WARN,
                f"The binding {name} applies to only some objects. Elsewhere, {danger}. "
                "Remove its matchResources.",
            )
    yield Finding(OK, f"These admission policies are in force: {', '.join(POLICIES)}.")


def check_external_ips(kube: Kube) -> Findings:
    """Name the Services that got their addresses before the policy, or under a wider offer."""
    offer = read_offer(kube)
    place = f"the annotation {OFFER_ANNOTATION} of the namespace {OFFER_NAMESPACE}"
    if offer.malformed:
        fix = "Write addresses or ranges, as in: 203.0.113.7, 203.0.113.64/28"
        yield Finding(WARN, f"Nothing is offered by {some(offer.malformed)} in {place}. {fix}")
    for name, addresses in sorted(read_all(kube, _EXTERNAL_IPS)[0].values()):
        if refused := [address for address in addresses if not offer.includes(address)]:
            yield Finding(
                FAIL,
                f"The Service {name} has externalIPs that are not offered: {some(refused)}. "
                "kube-proxy gives the Service the nodes' own connections to them. "
                f"Remove them from the Service, or add them to {place}.",
            )
    offered = counted(len(offer.ranges), "offered range")
    yield Finding(OK, f"No Service has externalIPs outside the {offered}.")


def _list_specs(kube: Kube, resource: str) -> dict[str, Json]:
    kind = Kind(f"{_API}/{resource}", _name_and_spec, lambda pair: pair[0])
    return dict(read_all(kube, kind)[0].values())


def _why_not_in_force(name: str, policy: Json | None, binding: Json | None) -> str | None:
    if policy is None:
        return "is missing"
    if binding is None or binding.get("policyName") != name:
        return "has no binding"
    if "Deny" not in (binding.get("validationActions") or ()):
        return "has a binding that denies nothing"
    if policy.get("failurePolicy") == "Ignore":
        return "ignores its own failures"
    return None


def _is_narrowed(binding: Json) -> bool:
    match = binding.get("matchResources") or {}
    return any(value for field, value in match.items() if field != "matchPolicy")
