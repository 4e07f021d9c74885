"""The NetworkGrant as the API server has it. Its spec may be wrong: see kube/grant.py."""

from dataclasses import dataclass

from k8s_neutron.kube.client import Json
from k8s_neutron.kube.conditions import ready_condition
from k8s_neutron.kube.events import ObjectReference
from k8s_neutron.kube.informer import Kind

GROUP, PLURAL, KIND = "k8s-neutron.io", "networkgrants", "NetworkGrant"
MANIFEST = "network-grants.yaml"


_API = f"{GROUP}/v1"
_PATH = f"/apis/{_API}/{PLURAL}"


@dataclass(frozen=True)
class NetworkGrant:
    """The latest version of a grant, whether it is in force or not."""

    name: str
    uid: str
    generation: int
    spec: Json
    status: Json

    @classmethod
    def parse(cls, raw: Json) -> "NetworkGrant":
        metadata = raw["metadata"]
        spec, status = raw.get("spec") or {}, raw.get("status") or {}
        return cls(metadata["name"], metadata["uid"], metadata.get("generation", 0), spec, status)

    @property
    def path(self) -> str:
        return f"{_PATH}/{self.name}"

    @property
    def subject(self) -> ObjectReference:
        return ObjectReference(KIND, self.name, self.uid, api=_API)

    @property
    def condition(self) -> Json:
        """The condition Ready, which is empty until a controller has judged the grant."""
        return ready_condition(self.status)


GRANTS_BY_NAME = Kind(_PATH, NetworkGrant.parse, lambda grant: grant.name)
