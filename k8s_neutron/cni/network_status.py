"""The annotation k8s.v1.cni.cncf.io/network-status."""

import json
from collections.abc import Sequence
from typing import Any

from k8s_neutron.kube.client import Kube, KubeError
from k8s_neutron.kube.pod import pod_path
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

ANNOTATION = "k8s.v1.cni.cncf.io/network-status"


def entry(
    network: str,
    ifname: str,
    result: dict[str, Any],
    is_default: bool,
    gateways: Sequence[str] = (),
) -> dict[str, Any]:
    """From the result of an ADD, whose last interface is the one that it has made."""
    place, device = len(result["interfaces"]) - 1, result["interfaces"][-1]
    own = (ip for ip in result["ips"] if ip.get("interface") == place)
    optional = {
        "ips": [ip["address"].partition("/")[0] for ip in own],
        "mtu": device.get("mtu"),
        # The standard has one name for it, and its Go library another.
        **dict.fromkeys(("default-route", "gateway"), tuple(gateways)),
    }
    always = {"name": network, "interface": ifname, "mac": device["mac"], "default": is_default}
    return {
        **always,
        **{key: value for key, value in optional.items() if value},
        "dns": result["dns"],
    }


def publish(kube: Kube, pod: str, uid: str, entries: Sequence[dict[str, Any]]) -> None:
    """Done as well if the pod has gone."""
    change = {"metadata": {"uid": uid, "annotations": {ANNOTATION: json.dumps(entries, indent=2)}}}
    try:
        kube.patch(f"{pod_path(*pod.split('/'))}/status", change)
    except KubeError as error:
        if error.status == 403:
            raise lacks_rights("write network-status") from None
        if error.status not in (404, 409) and "metadata.uid" not in str(error):
            raise


def lacks_rights(deed: str) -> Problem:
    fix = "Apply etc/kubernetes/extra-interfaces.yaml."
    return Problem(Reason.KUBERNETES_REFUSED, f"The daemon may not {deed}. {fix}")
