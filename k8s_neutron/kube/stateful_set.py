"""Whether a StatefulSet still counts a pod among its replicas."""

import re

from k8s_neutron.kube.client import Kube, KubeError

_POD_NAME = re.compile(r"([a-z0-9][a-z0-9.-]*)-([0-9]{1,10})")


def is_wanted(kube: Kube, namespace: str, pod_name: str) -> bool:
    """False too under an rbac.yaml that does not let us look."""
    if (named := _POD_NAME.fullmatch(pod_name)) is None:
        return False
    try:
        raw = kube.get(f"/apis/apps/v1/namespaces/{namespace}/statefulsets/{named[1]}")
    except KubeError as error:
        if error.status not in (403, 404):
            raise
        return False
    first = (raw["spec"].get("ordinals") or {}).get("start", 0)
    ordinals = range(first, first + raw["spec"].get("replicas", 1))
    return int(named[2]) in ordinals and not raw["metadata"].get("deletionTimestamp")
