"""The annotation in which the controller says whether a NetworkPolicy is in force.

The kind has no status. The annotation names the version that it is about, so a copy of it means
nothing on another policy, or after an edit. docs/formats.md defines it, and an admission policy
in etc/kubernetes/rbac.yaml reads it too.
"""

import hashlib
import json
import re
from typing import NamedTuple

from k8s_neutron.kube.annotation_keys import GROUP_PEER_KEYS, POLICY_STATUS_KEY
from k8s_neutron.kube.client import Json, Kube, KubeError
from k8s_neutron.kube.conditions import Readiness
from k8s_neutron.kube.informer import Kind

_API = "/apis/networking.k8s.io/v1"
_TEXT = re.compile(r"(?P<version>[^ ]+) (?P<reason>[A-Za-z]+): (?P<message>.*)", re.DOTALL)
_LONGEST_TEXT = 1000


def version_of(metadata: Json) -> str:
    """Return what tells this version from all others. The generation ignores annotations."""
    annotations = metadata.get("annotations") or {}
    groups = json.dumps([annotations.get(key) for key in GROUP_PEER_KEYS.values()])
    digest = hashlib.sha256(groups.encode()).hexdigest()[:16]
    return f"{metadata['uid']}/{metadata.get('generation') or 0}/{digest}"


def text_for(version: str, readiness: Readiness) -> str:
    return f"{version} {readiness.reason}: {readiness.message}"[:_LONGEST_TEXT]


class PolicyStatus(NamedTuple):
    """A NetworkPolicy's present version, and its annotation, whoever has written that."""

    namespace: str
    name: str
    uid: str
    version: str
    text: str

    @classmethod
    def parse(cls, raw: Json) -> "PolicyStatus":
        metadata = raw["metadata"]
        text = (metadata.get("annotations") or {}).get(POLICY_STATUS_KEY, "")
        names = metadata["namespace"], metadata["name"], metadata["uid"]
        return cls(*names, version_of(metadata), text[: _LONGEST_TEXT + 1])

    @property
    def readiness(self) -> Readiness | None:
        """The verdict on the present version, or None if there is none yet."""
        match = _TEXT.fullmatch(self.text)
        if match is None or match["version"] != self.version:
            return None
        return Readiness(match["reason"], match["message"])


def write(kube: Kube, status: PolicyStatus, text: str | None) -> None:
    """Set or remove the annotation, unless the policy has gone."""
    path = f"{_API}/namespaces/{status.namespace}/networkpolicies/{status.name}"
    try:
        kube.patch(
            path, {"metadata": {"uid": status.uid, "annotations": {POLICY_STATUS_KEY: text}}}
        )
    except KubeError as error:
        if error.status != 404 and "metadata.uid" not in str(error):
            raise


POLICY_STATUSES = Kind(f"{_API}/networkpolicies", PolicyStatus.parse, lambda status: status.uid)
