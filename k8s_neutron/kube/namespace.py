"""The parsed form of a Namespace."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from k8s_neutron.kube.annotation_keys import PrefixedKeys, find_prefixed_keys
from k8s_neutron.kube.client import Json, Kube, find
from k8s_neutron.kube.events import ObjectReference
from k8s_neutron.kube.informer import Kind

SUBNET_ANNOTATION = "k8s-neutron.io/subnet"
WARM_ANNOTATION = "k8s-neutron.io/warm-ports"

_PATH = "/api/v1/namespaces"


@dataclass(frozen=True, slots=True)
class Namespace:
    """The fields of a Namespace that the controller reads."""

    name: str
    uid: str
    terminating: bool = False
    subnet: str = ""  # The value of SUBNET_ANNOTATION, which a tenant may write.
    labels: Mapping[str, str] = field(default_factory=dict)
    warm_ports: str = ""  # The value of WARM_ANNOTATION.
    prefixed_keys: PrefixedKeys = ()

    @classmethod
    def parse(cls, raw: Json) -> "Namespace":
        metadata = raw["metadata"]
        annotations = metadata.get("annotations") or {}
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            terminating=bool(metadata.get("deletionTimestamp")),
            subnet=annotations.get(SUBNET_ANNOTATION, "").strip(),
            labels=metadata.get("labels") or {},
            warm_ports=annotations.get(WARM_ANNOTATION, "").strip(),
            prefixed_keys=find_prefixed_keys(metadata),
        )

    @property
    def subject(self) -> ObjectReference:
        """Put Events inside the namespace, where its users see them, until it is terminating."""
        return ObjectReference(
            "Namespace", self.name, self.uid, None if self.terminating else self.name
        )


def read_namespace(kube: Kube, name: str) -> Namespace | None:
    raw = find(kube, f"{_PATH}/{name}")
    return Namespace.parse(raw) if raw else None


NAMESPACES_BY_UID = Kind(_PATH, Namespace.parse, lambda namespace: namespace.uid)
