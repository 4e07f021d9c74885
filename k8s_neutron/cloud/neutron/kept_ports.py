"""Ports that wait for the next pod of their name. docs/formats.md defines their mark and tag."""

import contextlib
import hashlib
from collections.abc import Iterable
from datetime import UTC, datetime

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.port_binder import DEVICE_OWNER, PortBinder, is_trunk
from k8s_neutron.cloud.neutron.ports import KEPT, POD, OwnedPorts, Port, device_id
from k8s_neutron.cloud.owner_keys import key_in, owner_in
from k8s_neutron.cloud.session import Json

_TAG = "k8s-neutron-keep="
_UNNEEDED_TAG = "k8s-neutron-unneeded.v1="
_TAG_TIME = "%Y%m%dT%H%M%SZ"
_LAST_TIME = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def key_for(namespace_uid: str, pod_name: str, project: str = "") -> str:
    """Return the owner in a kept port's mark, which all pods of this name share."""
    return key_in(project, hashlib.sha256(f"{namespace_uid}/{pod_name}".encode()).hexdigest()[:32])


def tag_for(key: str) -> str:
    return _TAG + owner_in(key)


def key_of(port: Port) -> str | None:
    """Return the key in the port's tag. Once the pod is gone, only the tag says to keep it."""
    keys = (tag.removeprefix(_TAG) for tag in port.tags if tag.startswith(_TAG))
    return min((key_in(port.project, key) for key in keys if key.isalnum()), default=None)


def unneeded_since(tags: Iterable[str]) -> float | None:
    """Return since when no StatefulSet wants a kept port, in seconds since 1970, if that is so."""
    for tag in sorted(tags):
        if tag.startswith(_UNNEEDED_TAG):
            with contextlib.suppress(ValueError):  # Any member of the project can edit tags.
                parsed = datetime.strptime(tag.removeprefix(_UNNEEDED_TAG), _TAG_TIME)
                return parsed.replace(tzinfo=UTC).timestamp()
    return None


def expiry(tags: Iterable[str], keep_seconds: int) -> str | None:
    """Return the time at which a kept port will be deleted, or None while it is wanted."""
    if (since := unneeded_since(tags)) is None:
        return None
    until = datetime.fromtimestamp(min(since + keep_seconds, _LAST_TIME), UTC)
    return until.strftime("%Y-%m-%dT%H:%M:%SZ")


def describe_expiry(tags: Iterable[str], keep_seconds: int) -> str:
    """Return the words that end the sentence "The port is kept"."""
    until = expiry(tags, keep_seconds)
    return f"until {until}" if until else "for as long as its StatefulSet wants that replica"


class KeptPorts(OwnedPorts):
    """The ports that have outlived their pods, cached by the key of the pod's name."""

    def __init__(self, owned: OwnedResources, binder: PortBinder, pod_ports: OwnedPorts) -> None:
        super().__init__(owned, binder, KEPT)
        self._pod_ports = pod_ports

    def keep(self, port: Port, key: str) -> None:
        """Take the port from its pod, disable it and remove its security groups.

        The port stays bound, since OVN would let any host claim a port that names none.
        """
        self._binder.remove_from_trunk(port.id)
        fields: Json = {"admin_state_up": False, "security_groups": []}
        if port.binding.vlan is None and port.binding.host:
            fields |= {"device_owner": DEVICE_OWNER, "device_id": device_id(KEPT, key)}
        self.take_over(port, self._pod_ports, key, **fields)

    def assign_to_pod(self, port: Port, identity: str, host: str, placement: Placement) -> Port:
        """Give the port to a new pod. The port is enabled only once it has left its last node."""
        self.set_unneeded_since(port, None)
        port = self.bind(port, host)
        fields: Json = {"admin_state_up": True, "security_groups": self._groups_for(placement)}
        if placement.lacks_security:
            fields["port_security_enabled"] = placement.is_isolated
        if not is_trunk(host):
            fields["device_id"] = device_id(POD, identity)
        return self._pod_ports.take_over(port, self, identity, **fields)

    def set_unneeded_since(self, port: Port, since: float | None) -> None:
        """Store the time in a tag, where the next controller finds it. None removes the tag."""
        old = {tag for tag in port.tags if tag.startswith(_UNNEEDED_TAG)}
        new = set()
        if since is not None:
            new.add(_UNNEEDED_TAG + datetime.fromtimestamp(since, UTC).strftime(_TAG_TIME))
        if old != new:
            self._retag(port, lambda tags: (tags - old) | new)

    def _groups_for(self, placement: Placement) -> list[str]:
        """Return the groups that a new port would get, since only a create adds the default."""
        if placement.group_ids or placement.is_isolated or placement.lacks_security:
            return list(placement.group_ids)
        neutron = self._owned.neutron_in(placement.project)
        wanted = {"name": "default", "project_id": neutron.project_id}
        found = neutron.search("security_group", **wanted)
        return [group["id"] for group in found if wanted.items() <= group.items()]
