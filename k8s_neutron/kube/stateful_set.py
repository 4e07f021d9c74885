"""Reads the StatefulSet that a pod's name points to."""

import re
from dataclasses import dataclass

from k8s_neutron.kube.client import Kube, find

_POD_NAME = re.compile(r"([a-z0-9][a-z0-9.-]*)-(0|[1-9][0-9]{0,9})")


@dataclass(frozen=True)
class Replica:
    """What a StatefulSet says about one pod name."""

    owner_uid: str  # The UID of the StatefulSet.
    is_wanted: bool  # The StatefulSet counts the name among its replicas.


def read_replica(kube: Kube, namespace: str, pod_name: str) -> Replica | None:
    """Ask the API server. Return None if no StatefulSet would give a pod this name."""
    if (named := _POD_NAME.fullmatch(pod_name)) is None:
        return None
    raw = find(kube, f"/apis/apps/v1/namespaces/{namespace}/statefulsets/{named[1]}")
    if raw is None:
        return None
    first = (raw["spec"].get("ordinals") or {}).get("start", 0)
    ordinals = range(first, first + raw["spec"].get("replicas", 1))
    is_wanted = int(named[2]) in ordinals and not raw["metadata"].get("deletionTimestamp")
    return Replica(raw["metadata"]["uid"], is_wanted)
