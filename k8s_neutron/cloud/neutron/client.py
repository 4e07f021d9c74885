"""The client for Neutron's API, in which all kinds of resource have the same verbs."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from k8s_neutron.cloud import pages
from k8s_neutron.cloud.neutron import revision_tags
from k8s_neutron.cloud.neutron.group_moves import GroupMoves
from k8s_neutron.cloud.neutron.project_listing import ProjectListing
from k8s_neutron.cloud.session import NO_SEGMENT, CloudError, Json, ProjectUnavailable
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.outcome import BadSetting, Problem
from k8s_neutron.runtime.reasons import Reason

USED_QUOTAS = "port network subnet router floatingip security_group security_group_rule".split()

_ID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_FULL_QUOTA = re.compile(r"\['(\w+)'")  # As in: Quota exceeded for resources: ['port'].
_NO_SEGMENT_MESSAGE = (
    "The cloud has no free VLAN or VNI for another network. Delete namespaces or other networks, "
    "or have the cloud's administrator widen Neutron's vni_ranges or network_vlan_ranges."
)


class NeutronTransport(Protocol):
    """The part of a Session that sends requests to Neutron."""

    def neutron(self, method: str, path: str, body: Json | None = None, **query: Any) -> Json: ...


class Quota(NamedTuple):
    """The project's use and limit of one kind of resource."""

    used: int
    limit: int


class Neutron:
    """Sends requests to Neutron on behalf of one project.

    A kind is Neutron's singular name for a resource, such as security_group.
    """

    def __init__(self, transport: NeutronTransport, project_id: str, project_name: str) -> None:
        self.transport = transport
        self._listings: dict[tuple[str, ...], ProjectListing] = {}  # By kind and fields.
        self._trusts_tags = True
        self.project_id = project_id
        self.project_name = project_name
        self.group_moves = GroupMoves(self._touch_port)
        self.floating_ip_locks = KeyedLocks()  # Two handlers may ask for the same floating IP.
        self.port_locks = KeyedLocks()  # Every request that changes a port's groups or trunk.

    def for_project(self, transport: NeutronTransport, project_id: str, name: str) -> "Neutron":
        """Return a client for another project, with the same locks as this one."""
        other = Neutron(transport, project_id, name)
        other._trusts_tags = False  # A tenant could hide an edit behind a revision tag.
        other.group_moves = self.group_moves
        other.floating_ip_locks = self.floating_ip_locks
        other.port_locks = self.port_locks
        return other

    def search(self, kind: str, /, **filters: Any) -> list[Json]:
        get_page = partial(self._send, "GET", _path(kind))
        return pages.read_all("Neutron", _key(kind), get_page, filters)

    def list_project(self, kind: str, fields: Sequence[str] = ()) -> list[Json]:
        """Return all of the project's resources of this kind, which the caller must not change.

        This is for resyncs. In a large project, a repeated call fetches only what has changed.
        """
        has_tags = self._trusts_tags and kind in revision_tags.KINDS
        count = partial(self.count, kind) if has_tags else None
        listing = ProjectListing(kind, fields, partial(self._each_in_project, kind), count)
        return self._listings.setdefault((kind, *fields), listing).current()

    def last_listed(self, kind: str, fields: Sequence[str] = ()) -> list[Json]:
        """Return what list_project has last found, or nothing if the project is small."""
        listing = self._listings.get((kind, *fields))
        return listing.kept() if listing else []

    def _each_in_project(self, kind: str, /, **filters: Any) -> Iterator[Json]:
        get_page = partial(self._send, "GET", _path(kind), project_id=self.project_id)
        return pages.read_each("Neutron", _key(kind), get_page, filters)

    def _send(self, method: str, path: str, body: Json | None = None, **query: Any) -> Json:
        return self.transport.neutron(method, path, body, **query)

    def first_page(self, kind: str, /, **filters: Any) -> list[Json]:
        """Return a sample of a list that may be as long as the cloud is large."""
        page = self._send("GET", _path(kind), limit=pages.PAGE, **filters)
        return list(page.get(pages.plural(_key(kind)), ()))

    def get(self, kind: str, resource_id: str) -> Json:
        found: Json = self._send("GET", f"{_path(kind)}/{resource_id}")[_key(kind)]
        return found

    def port_at(
        self, network_id: str, address: str, fields: Sequence[str] = ("id",)
    ) -> Json | None:
        """Return the port that has the address, in any project that the user can see."""
        filters = {"network_id": network_id, "fixed_ips": f"ip_address={address}"}
        for raw in self.search("port", fields=sorted({*fields, "fixed_ips"}), **filters):
            if any(fixed["ip_address"] == address for fixed in raw["fixed_ips"]):
                return raw
        return None

    def extensions(self) -> set[str]:
        return {extension["alias"] for extension in self._send("GET", "extensions")["extensions"]}

    def named(self, kind: str, name_or_id: str, option: str) -> Json | None:
        """Return the resource with this name or id, as the option gives it.

        Of several with one name, the one in the cluster's project wins.
        """
        found = self.search(kind, id=name_or_id.lower()) if _ID.fullmatch(name_or_id) else []
        # For the role service, Neutron fills a page from all projects and then hides others' rows.
        # A page that has lost rows gets no link to the next, so the project is asked by itself.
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
        """Return the resource with this name or id, or raise a BadSetting for the option."""
        if found := self.named(kind, name_or_id, option):
            return found
        raise self.not_found(kind, name_or_id, option)

    def not_found(self, kind: str, name: str, option: str) -> BadSetting:
        words = kind.replace("_", " ").replace("subnetpool", "subnet pool")
        message = f"project {self.project_name} sees no {words} {name[:80]!r}."
        return BadSetting(option, f"{message} Choose from: openstack {words} list")

    def create(self, kind: str, /, **fields: Any) -> Json:
        body = {_key(kind): {"project_id": self.project_id, **fields}}
        created: Json = self._post(kind, body)[_key(kind)]
        return created

    def create_all(self, kind: str, items: Iterable[Json]) -> list[Json]:
        """Create several resources in one request. Neutron creates all of them or none."""
        plural = pages.plural(_key(kind))
        body = {plural: [{"project_id": self.project_id, **fields} for fields in items]}
        created: list[Json] = self._post(kind, body)[plural]
        return created

    def _post(self, kind: str, body: Json) -> Json:
        """Send a request to create resources, and explain a refusal for quota or segments."""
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

    def create_child(self, kind: str, resource_id: str, child: str, /, **fields: Any) -> None:
        self._send("POST", f"{_path(kind)}/{resource_id}/{child}s", {child: fields})

    def delete_child(self, kind: str, resource_id: str, child: str, child_id: str) -> None:
        self.delete_if_exists(kind, f"{resource_id}/{child}s/{child_id}")

    def update(self, kind: str, resource_id: str, /, **fields: Any) -> Json:
        updated: Json = self._send("PUT", f"{_path(kind)}/{resource_id}", {kind: fields})[kind]
        return updated

    def act(self, kind: str, resource_id: str, action: str, /, **fields: Any) -> Json:
        """Call one of a resource's actions, such as add_router_interface."""
        return self._send("PUT", f"{_path(kind)}/{resource_id}/{action}", fields)

    def set_tags(self, kind: str, resource_id: str, tags: Iterable[str]) -> None:
        self.act(kind, resource_id, "tags", tags=sorted(tags))

    def tag_with_revision(self, kind: str, raw: Json) -> None:
        """Replace the resource's revision tag. No request touches any other tag."""
        path, outdated = f"{_path(kind)}/{raw['id']}/tags", revision_tags.tags_on(raw)
        for tag in outdated:
            self._send_if_exists("DELETE", f"{path}/{tag}")
        revision = raw[revision_tags.REVISION] + len(outdated) + 1  # Each request raises it.
        self._send_if_exists("PUT", f"{path}/{revision_tags.tag_for(revision)}")

    def delete_if_exists(self, kind: str, resource_id: str) -> None:
        path = f"{_path(kind)}/{resource_id}"
        if kind == "security_group":
            with self.group_moves.deleting(resource_id):
                self._send_if_exists("DELETE", path)
        else:
            self._send_if_exists("DELETE", path)
        for listing in list(self._listings.values()):
            listing.forget(resource_id)

    def _touch_port(self, port_id: str) -> None:
        """Send an empty update, which makes Neutron write the port to OVN again."""
        self._send_if_exists("PUT", f"ports/{port_id}", {"port": {}})

    def _send_if_exists(self, method: str, path: str, body: Json | None = None) -> None:
        try:
            self._send(method, path, body)
        except CloudError as error:
            if error.status != 404:
                raise

    def count(self, kind: str) -> int | None:
        """Return the number of the project's resources of this kind, if the cloud tells it."""
        used: int | None = self._usage().get(kind, {}).get("used")
        return used

    def quota(self, kind: str) -> Quota | None:
        """Return the kind's quota, or None if there is no limit or the cloud hides it."""
        return self.quotas().get(kind)

    def quotas(self) -> dict[str, Quota]:
        """Return the quota of each kind that has a limit, or nothing if the cloud hides them."""
        try:
            return self.require_quotas()
        except (CloudError, BadSetting, ProjectUnavailable):
            return {}

    def require_quotas(self) -> dict[str, Quota]:
        """Return the quota of each kind that has a limit. A refusal raises."""
        usages = self._usage().items()
        with contextlib.suppress(KeyError):
            limited = {kind: usage for kind, usage in usages if usage["limit"] >= 0}
            return {kind: Quota(usage["used"], usage["limit"]) for kind, usage in limited.items()}
        return {}

    def _usage(self) -> Json:
        usage: Json = self._send("GET", f"quotas/{self.project_id}/details").get("quota", {})
        return usage

    def _over_quota(self, kind: str) -> Problem:
        used = "its quota of"
        with contextlib.suppress(Problem):
            if quota := self.quota(kind):
                used = f"{quota.used} of {quota.limit}"
        fix = f"Raise it: {quota_command(kind, self.project_name)}"
        words = kind.replace("_", " ").replace("floatingip", "floating IP")
        message = f"Project {self.project_name} has used {used} {words}s. {fix}"
        camel_case = words.title().replace("Ip", "IP").replace(" ", "")
        return Problem(f"{camel_case}QuotaExceeded", message)


def quota_command(kind: str, project: str, limit: int | None = None) -> str:
    """Return the command by which an administrator raises the quota of this kind."""
    return f"openstack quota set {quota_flag(kind)} {limit or 'N'} {project}"


def quota_flag(kind: str) -> str:
    """Return the kind's flag of `openstack quota set`."""
    name = _path(kind).replace("security-group", "secgroup").replace("floatingip", "floating-ip")
    return f"--{name}"


def is_enabled(raw: Json) -> bool:
    return raw.get("admin_state_up") is not False


def _path(kind: str) -> str:
    return pages.plural(kind.replace("_", "-"))


def _key(kind: str) -> str:
    """Return the kind's key in a JSON body, which lacks a prefix such as that of qos/policy."""
    return kind.rpartition("/")[2]
