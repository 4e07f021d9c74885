"""The ConfigMap through which k8s-neutron drops asks the controller to have drops logged.

The command writes the request, and the controller the answer. docs/formats.md defines both.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import NamedTuple, TypeVar

from k8s_neutron.kube.client import Json, Kube, KubeError, find
from k8s_neutron.kube.cluster import CONFIG_MAPS, put_config_map
from k8s_neutron.kube.informer import Kind
from k8s_neutron.kube.pod import Pod

T = TypeVar("T")

NAME = "k8s-neutron-drops"
SECONDS_BETWEEN_RENEWALS, SECONDS_UNTIL_EXPIRY = 10, 60

_REQUEST, _ANSWER = "request.v1.json", "answer.v1.json"
_ID = re.compile("[0-9a-f]{16}")  # It becomes the owner in a mark.


@dataclass(frozen=True)
class DropsRequest:
    """Asks for the drops at the pods of one namespace on one node, or at one of those pods."""

    id: str
    node: str
    namespace: str
    pod: str = ""
    has_own_log: bool = True  # If not, the cloud logs drops already, and nothing is created.
    renewals: int = 0  # A count, so that no two clocks have to agree.

    @classmethod
    def parse(cls, document: Json) -> "DropsRequest":
        if not _ID.fullmatch(document["id"]):
            raise ValueError("a malformed id")
        texts = (str(document[name]) for name in ("id", "node", "namespace", "pod"))
        request_id, node, namespace, pod = texts
        has_own_log, renewals = bool(document["has_own_log"]), int(document["renewals"])
        return cls(request_id, node, namespace, pod, has_own_log, renewals)

    def covers(self, pod: Pod) -> bool:
        is_here = pod.needs_port and (pod.node, pod.namespace) == (self.node, self.namespace)
        return is_here and self.pod in ("", pod.name)

    def __str__(self) -> str:
        what = f"pod/{self.namespace}/{self.pod}" if self.pod else f"namespace/{self.namespace}"
        return f"{what} on {self.node}"


class LoggedPort(NamedTuple):
    """The first port of a pod that a request covers."""

    pod: str  # The pod's identity.
    mac: str
    addresses: tuple[str, ...]


@dataclass(frozen=True)
class DropsAnswer:
    """Says that logging is on, with what only the cloud knows, or why logging cannot be on."""

    request: str  # The request's id.
    refusal: str = ""
    ports: tuple[LoggedPort, ...] = ()
    vms: Mapping[str, str] = field(default_factory=dict)  # The names of their ports, by address.

    @classmethod
    def parse(cls, document: Json) -> "DropsAnswer":
        ports = tuple(
            LoggedPort(str(pod), str(mac), tuple(map(str, addresses)))
            for pod, mac, addresses in document["ports"]
        )
        vms = {address: str(name) for address, name in document["vms"].items()}
        return cls(str(document["request"]), str(document["refusal"]), ports, vms)


class DropsMap(NamedTuple):
    """The ConfigMap's content. An entry that cannot be read counts as missing."""

    request: DropsRequest | None = None
    answer: DropsAnswer | None = None
    version: str = ""  # It is empty if there is no ConfigMap.

    @classmethod
    def parse(cls, raw: Json) -> "DropsMap":
        data = raw.get("data") or {}
        request = _parse(data.get(_REQUEST), DropsRequest.parse)
        answer = _parse(data.get(_ANSWER), DropsAnswer.parse)
        return cls(request, answer, raw["metadata"]["resourceVersion"])

    def answer_to(self, request: DropsRequest) -> DropsAnswer | None:
        return self.answer if self.answer and self.answer.request == request.id else None


DROPS_MAP = Kind(
    CONFIG_MAPS, DropsMap.parse, lambda _: NAME, {"fieldSelector": f"metadata.name={NAME}"}
)


def read(kube: Kube) -> DropsMap:
    raw = find(kube, f"{CONFIG_MAPS}/{NAME}")
    return DropsMap.parse(raw) if raw else DropsMap()


def replace_request(kube: Kube, seen: DropsMap, request: DropsRequest | None) -> bool:
    """Write or remove the request. Return False if the ConfigMap has changed since it was seen."""
    data = {_REQUEST: _text_of(request)}
    try:
        if seen.version:
            change = {"metadata": {"resourceVersion": seen.version}, "data": data}
            kube.patch(f"{CONFIG_MAPS}/{NAME}", change)
        else:
            kube.create(CONFIG_MAPS, {"metadata": {"name": NAME}, "data": data})
    except KubeError as error:
        if error.status != 409:
            raise
        return False
    return True


def write_answer(kube: Kube, answer: DropsAnswer | None) -> None:
    put_config_map(kube, {"name": NAME}, {_ANSWER: _text_of(answer)})


def _text_of(entry: DropsRequest | DropsAnswer | None) -> str | None:
    return json.dumps({"version": 1, **asdict(entry)}) if entry else None


def _parse(text: str | None, parse: Callable[[Json], T]) -> T | None:
    try:
        return parse(json.loads(text or ""))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError):
        return None
