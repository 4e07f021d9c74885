"""The workload that a pod belongs to, from the pod alone, so that it takes no further right."""

from typing import NamedTuple

from k8s_neutron.kube.client import Json
from k8s_neutron.kube.informer import Kind
from k8s_neutron.kube.pod import PODS_BY_IDENTITY


class Workload(NamedTuple):
    """The kind and the name of a pod's controller. Both are empty if the pod has none."""

    pod_uid: str
    kind: str
    name: str

    @classmethod
    def parse(cls, pod: Json) -> "Workload":
        metadata = pod["metadata"]
        owners = (each for each in metadata.get("ownerReferences") or () if each.get("controller"))
        owner: Json = next(owners, {})
        kind, name = owner.get("kind", ""), owner.get("name", "")
        # A Deployment names each ReplicaSet after itself and this label.
        suffix = f"-{(metadata.get('labels') or {}).get('pod-template-hash')}"
        if kind == "ReplicaSet" and name.endswith(suffix):
            kind, name = "Deployment", name.removesuffix(suffix)
        return cls(metadata["uid"], kind, name)


WORKLOADS_OF_PODS = Kind(PODS_BY_IDENTITY.path, Workload.parse, lambda found: found.pod_uid)
