"""Finds the ranges of cluster IPs. Only the API server is asked, since a node can forge a pod."""

import re
from collections.abc import Sequence
from ipaddress import ip_network

from k8s_neutron.kube.client import Kube, KubeError
from k8s_neutron.kube.cluster import NAMESPACE
from k8s_neutron.kube.informer import Kind, read_all

# Kubernetes has ServiceCIDRs since 1.33, and as a beta that is off by default since 1.31.
_SERVICE_CIDRS: list[Kind[tuple[str, ...]]] = [
    Kind(
        f"/apis/networking.k8s.io/{version}/servicecidrs",
        lambda raw: tuple(raw["spec"]["cidrs"]),
        str,
    )
    for version in ("v1", "v1beta1")
]
_DRY_RUN = f"/api/v1/namespaces/{NAMESPACE}/services?dryRun=All"
_IN_NO_RANGE = {"IPv4": "0.0.0.0", "IPv6": "::"}
_VALID_RANGE = re.compile(r"The range of valid IPs is ([0-9a-fA-F:.]+/[0-9]+)")


def read(kube: Kube, known: Sequence[str] = ()) -> Sequence[str]:
    """Return the ranges, or nothing if Kubernetes does not tell them.

    Without ServiceCIDRs, only the API server's flags set the ranges, so known ranges stay.
    """
    for kind in _SERVICE_CIDRS:
        try:
            listed, _ = read_all(kube, kind)
        except KubeError as error:
            if error.status != 404:
                raise
        else:
            if ranges := sorted({cidr for cidrs in listed.values() for cidr in cidrs}):
                return ranges
    return known or [cidr for family in _IN_NO_RANGE if (cidr := _from_refusal(kube, family))]


def _from_refusal(kube: Kube, family: str) -> str | None:
    """Ask for an impossible cluster IP in a dry run. The refusal names the family's range."""
    spec = {"clusterIP": _IN_NO_RANGE[family], "ipFamilies": [family], "ports": [{"port": 1}]}
    try:
        kube.create(_DRY_RUN, {"metadata": {"name": "service-range"}, "spec": spec})
    except KubeError as refusal:
        if named := _VALID_RANGE.search(str(refusal)):
            return str(ip_network(named[1], strict=False))
    return None
