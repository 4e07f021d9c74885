"""Builds and writes a pod's annotation k8s.v1.cni.cncf.io/network-status."""

import json
from collections.abc import Sequence
from typing import Any

from k8s_neutron.kube.client import Kube, KubeError
from k8s_neutron.kube.pod import pod_path

ANNOTATION = "k8s.v1.cni.cncf.io/network-status"


def entry(
    network: str,
    ifname: str,
    result: dict[str, Any],
    is_default: bool,
    gateways: Sequence[str] = (),
) -> dict[str, Any]:
    """Return the entry for an ADD's result, whose last interface is the one that the ADD made."""
    index, device = len(result["interfaces"]) - 1, result["interfaces"][-1]
    status = {"name": network, "interface": ifname, "mac": device["mac"], "default": is_default}
    ips = [ip["address"].partition("/")[0] for ip in result["ips"] if ip.get("interface") == index]
    if ips:
        status["ips"] = ips
    if device.get("mtu"):
        status["mtu"] = device["mtu"]
    if gateways:
        # The standard has one name for them, and its Go library another.
        status["default-route"] = status["gateway"] = tuple(gateways)
    status["dns"] = result["dns"]
    return status


def publish(kube: Kube, pod: str, uid: str, entries: Sequence[dict[str, Any]]) -> None:
    """Write the annotation. A pod that has gone counts as done."""
    change = {"metadata": {"uid": uid, "annotations": {ANNOTATION: json.dumps(entries, indent=2)}}}
    try:
        kube.patch(f"{pod_path(*pod.split('/'))}/status", change)
    except KubeError as error:
        # A successor of the same name has another UID, and may be on another node.
        is_replaced = "metadata.uid" in str(error) or "spec.nodeName" in str(error)
        if error.status not in (404, 409) and not is_replaced:
            raise
