"""The parsed form of a Namespace."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from k8s_neutron.kube.annotation_keys import PrefixedKeys, find_prefixed_keys
from k8s_neutron.kube.client import Json, Kube, KubeError, find
from k8s_neutron.kube.events import ObjectReference
from k8s_neutron.kube.informer import Kind

SUBNET_ANNOTATION = "k8s-neutron.io/subnet"
WARM_ANNOTATION = "k8s-neutron.io/warm-ports"
EGRESS_IP_ANNOTATION = "k8s-neutron.io/egress-ip"
PROJECT_ANNOTATION = "k8s-neutron.io/project"
PEER_GROUPS_ANNOTATION = "k8s-neutron.io/peer-group-ids"
NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")

_KURYR_PROJECT_ANNOTATION = "openstack.org/kuryr-project"
_PATH = "/api/v1/namespaces"
_SHOWN_KEYS = "k8s-neutron.io/egress-ip-address", "k8s-neutron.io/own-subnets"


class ShownAddresses(NamedTuple):
    """The annotations that the controller writes for people. A tenant may write them too."""

    egress_ip: str = ""
    subnets: str = ""


NOTHING_SHOWN = ShownAddresses()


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
    egress_ip: str = ""  # The value of EGRESS_IP_ANNOTATION.
    shown: ShownAddresses = NOTHING_SHOWN
    project: str = ""  # The value of PROJECT_ANNOTATION, or else of Kuryr's.
    is_project_kuryrs: bool = False
    peer_groups: str = ""  # The value of PEER_GROUPS_ANNOTATION, which is only for people.

    @classmethod
    def parse(cls, raw: Json) -> "Namespace":
        metadata = raw["metadata"]
        annotations = metadata.get("annotations") or {}
        project = annotations.get(
            PROJECT_ANNOTATION, annotations.get(_KURYR_PROJECT_ANNOTATION, "")
        )
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            terminating=bool(metadata.get("deletionTimestamp")),
            subnet=annotations.get(SUBNET_ANNOTATION, "").strip(),
            labels=metadata.get("labels") or {},
            warm_ports=annotations.get(WARM_ANNOTATION, "").strip(),
            prefixed_keys=find_prefixed_keys(metadata),
            egress_ip=annotations.get(EGRESS_IP_ANNOTATION, "").strip(),
            shown=ShownAddresses(*(annotations.get(key, "") for key in _SHOWN_KEYS)),
            project=project.strip(),
            is_project_kuryrs=bool(project) and PROJECT_ANNOTATION not in annotations,
            peer_groups=annotations.get(PEER_GROUPS_ANNOTATION, ""),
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


def show_addresses(kube: Kube, namespace: Namespace, shown: ShownAddresses) -> None:
    _annotate(kube, namespace, dict(zip(_SHOWN_KEYS, shown, strict=True)))


def show_peer_groups(kube: Kube, namespace: Namespace, text: str) -> None:
    _annotate(kube, namespace, {PEER_GROUPS_ANNOTATION: text})


def _annotate(kube: Kube, namespace: Namespace, texts: Mapping[str, str]) -> None:
    """Write the annotations, unless the Namespace has gone. An empty value removes one.

    The patch goes through the status, past the webhooks for Namespaces.
    """
    annotations = {key: text or None for key, text in texts.items()}
    change = {"metadata": {"uid": namespace.uid, "annotations": annotations}}
    try:
        kube.patch(f"{_PATH}/{namespace.name}/status", change)
    except KubeError as error:
        if error.status != 404 and "metadata.uid" not in str(error):
            raise


NAMESPACES_BY_UID = Kind(_PATH, Namespace.parse, lambda namespace: namespace.uid)


def namespace_named(name: str) -> Kind[Namespace]:
    return replace(NAMESPACES_BY_UID, query={"fieldSelector": f"metadata.name={name}"})
