"""Neutron's resources, which all have the same verbs, as seen from our project."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from k8s_neutron.cloud import pages
from k8s_neutron.cloud.neutron.group_moves import GroupMoves
from k8s_neutron.cloud.session import NO_SEGMENT, CloudError, Json
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.outcome import BadSetting, Problem
from k8s_neutron.runtime.reasons import Reason

_ID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_FULL_QUOTA = re.compile(r"\['(\w+)'")  # As in: Quota exceeded for resources: ['port'].
_NO_SEGMENT_MESSAGE = (
    "The cloud has no free VLAN or VNI for another network. Delete namespaces or other networks, "
    "or have the cloud's administrator widen Neutron's vni_ranges or network_vlan_ranges."
)


class NeutronTransport(Protocol):
    def neutron(self, method: str, path: str, body: Json | None = None, **query: Any) -> Json: ...


class Quota(NamedTuple):
    used: int
    limit: int


class Neutron:
    def __init__(self, transport: NeutronTransport, project_id: str, project_name: str) -> None:
        self._send = transport.neutron
        self.project_id = project_id
        self.project_name = project_name
        self.group_moves = GroupMoves(self._repeat_port)
        self.floating_ip_locks = KeyedLocks()  # By floating IP. Any two handlers may ask for one.

    def search(self, kind: str, /, **filters: Any) -> list[Json]:
        get_page = partial(self._send, "GET", _path(kind))
        return pages.read_all("Neutron", _key(kind), get_page, filters)

    def get(self, kind: str, resource_id: str) -> Json:
        found: Json = self._send("GET", f"{_path(kind)}/{resource_id}")[_key(kind)]
        return found

    def port_at(
        self, network_id: str, address: str, fields: Sequence[str] = ("id",)
    ) -> Json | None:
        """Whoever's it is, as far as we may see."""
        asked = {"network_id": network_id, "fixed_ips": f"ip_address={address}"}
        raws = self.search("port", fields=sorted({*fields, "fixed_ips"}), **asked)
        having = (
            raw for raw in raws if any(fixed["ip_address"] == address for fixed in raw["fixed_ips"])
        )
        return next(having, None)

    def extensions(self) -> set[str]:
        return {extension["alias"] for extension in self._send("GET", "extensions")["extensions"]}

    def named(self, kind: str, name_or_id: str, option: str) -> Json | None:
        """Of several with one name, that of our project wins."""
        found = self.search(kind, id=name_or_id.lower()) if _ID.fullmatch(name_or_id) else []
        # For the role service, Neutron fills a page from all projects and then hides others' rows.
        # A page that has lost rows gets no link to the next, so our project is asked by itself.
        found = found or self._with_name(kind, name_or_id, project_id=self.project_id)
        found = found or self._with_name(kind, name_or_id)
        found = [raw for raw in found if raw["project_id"] == self.project_id] or found
        if len(found) > 1:
            ids = ", ".join(raw["id"] for raw in found[:5])
            many = f"{len(found)} {kind.replace('_', ' ')}s"
            raise BadSetting(option, f"{many} are called {name_or_id!r}. Write one id: {ids}")
        return found[0] if found else None

    def _with_name(self, kind: str, name: str, **filters: str) -> list[Json]:
        return [raw for raw in self.search(kind, name=name, **filters) if raw["name"] == name]

    def require(self, kind: str, name_or_id: str, option: str) -> Json:
        if found := self.named(kind, name_or_id, option):
            return found
        raise self.not_found(kind, name_or_id, option)

    def not_found(self, kind: str, name: str, option: str) -> BadSetting:
        words = kind.replace("_", " ").replace("subnetpool", "subnet pool")
        message = f"project {self.project_name} sees no {words} {name[:80]!r}."
        return BadSetting(option, f"{message} Choose from: openstack {words} list")

    def create(self, kind: str, /, **fields: Any) -> Json:
        body = {_key(kind): {"project_id": self.project_id, **fields}}
        made: Json = self._post(kind, body)[_key(kind)]
        return made

    def create_all(self, kind: str, items: Iterable[Json]) -> list[Json]:
        """Create several resources in one request. Neutron creates all of them or none."""
        plural = pages.plural(_key(kind))
        body = {plural: [{"project_id": self.project_id, **fields} for fields in items]}
        made: list[Json] = self._post(kind, body)[plural]
        return made

    def _post(self, kind: str, body: Json) -> Json:
        """Send a request to create resources, and explain a refusal for lack of room."""
        try:
            return self._send("POST", _path(kind), body)
        except CloudError as error:
            if error.kind == "OverQuota":
                # A new security group also counts against the quota of rules, for its first ones.
                named = _FULL_QUOTA.search(str(error))
                raise self._over_quota(named[1] if named else kind) from None
            if error.kind == NO_SEGMENT:
                raise Problem(Reason.NETWORK_SEGMENTS_EXHAUSTED, _NO_SEGMENT_MESSAGE) from None
            raise

    def create_child(self, kind: str, resource_id: str, part: str, /, **fields: Any) -> None:
        self._send("POST", f"{_path(kind)}/{resource_id}/{part}s", {part: fields})

    def delete_child(self, kind: str, resource_id: str, part: str, part_id: str) -> None:
        self.delete_if_exists(kind, f"{resource_id}/{part}s/{part_id}")

    def update(self, kind: str, resource_id: str, /, **fields: Any) -> Json:
        updated: Json = self._send("PUT", f"{_path(kind)}/{resource_id}", {kind: fields})[kind]
        return updated

    def act(self, kind: str, resource_id: str, action: str, /, **fields: Any) -> Json:
        return self._send("PUT", f"{_path(kind)}/{resource_id}/{action}", fields)

    def set_tags(self, kind: str, resource_id: str, tags: Iterable[str]) -> None:
        self.act(kind, resource_id, "tags", tags=sorted(tags))

    def delete_if_exists(self, kind: str, resource_id: str) -> None:
        is_group = kind == "security_group"
        with self.group_moves.deleting(resource_id) if is_group else contextlib.nullcontext():
            self._send_if_exists("DELETE", f"{_path(kind)}/{resource_id}")

    def _repeat_port(self, port_id: str) -> None:
        self._send_if_exists("PUT", f"ports/{port_id}", {"port": {}})

    def _send_if_exists(self, method: str, path: str, body: Json | None = None) -> None:
        try:
            self._send(method, path, body)
        except CloudError as error:
            if error.status != 404:
                raise

    def quota(self, kind: str) -> Quota | None:
        """None if there is no limit, or the cloud does not tell it."""
        return self.quotas().get(kind)

    def quotas(self) -> dict[str, Quota]:
        try:
            told = self._send("GET", f"quotas/{self.project_id}/details")["quota"]
            return {
                k: Quota(usage["used"], usage["limit"])
                for k, usage in told.items()
                if usage["limit"] >= 0
            }
        except (CloudError, BadSetting, KeyError):
            return {}

    def _over_quota(self, kind: str) -> Problem:
        used = "its quota of"
        with contextlib.suppress(Problem):
            if quota := self.quota(kind):
                used = f"{quota.used} of {quota.limit}"
        fix = f"Raise it: {quota_command(kind, self.project_name)}"
        words = kind.replace("_", " ").replace("floatingip", "floating IP")
        message = f"Project {self.project_name} has used {used} {words}s. {fix}"
        return Problem(
            f"{words.title().replace('Ip', 'IP').replace(' ', '')}QuotaExceeded", message
        )


def quota_command(kind: str, project: str, limit: int | None = None) -> str:
    flag = _path(kind).replace("security-group", "secgroup").replace("floatingip", "floating-ip")
    return f"openstack quota set --{flag} {limit or 'N'} {project}"


def is_enabled(raw: Json) -> bool:
    return raw.get("admin_state_up") is not False


def _path(kind: str) -> str:
    return pages.plural(kind.replace("_", "-"))


def _key(kind: str) -> str:
    """A kind may lie in a folder, as qos/policy does."""
    return kind.rpartition("/")[2]
