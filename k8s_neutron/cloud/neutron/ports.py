"""Creates, changes and caches the Neutron ports of pods and nodes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from k8s_neutron.cloud.cache import ResourceCache, next_sequence_number
from k8s_neutron.cloud.mark import OwnedResources, age
from k8s_neutron.cloud.neutron.client import Neutron, is_enabled
from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.port_binder import DEVICE_OWNER, SUBPORT_OWNER, Binding, PortBinder
from k8s_neutron.cloud.session import UNLESS_STARTING, CloudError, Json
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason
from k8s_neutron.runtime.sharing import shared

ROLE_FIX = (
    f"{UNLESS_STARTING}, give the controller's user the role service in its project: "
    "see docs/openstack.md."
)
QUOTA_EXCEEDED = Reason.PORT_QUOTA_EXCEEDED  # This is the reason of a Problem.
# These are the purposes in the marks of ports.
POD, NODE, WARM, EXTRA, KEPT = "pod", "node", "warm", "extra", "kept"
LONGEST_NAME = 255

_FIELDS = """
    id name description project_id network_id mac_address fixed_ips status device_owner tags
    created_at device_id security_groups binding:host_id binding:vif_type binding:vif_details
    port_security_enabled admin_state_up allowed_address_pairs qos_policy_id qos_network_policy_id
""".split()


@dataclass(frozen=True, slots=True)
class Port:
    """A Neutron port that has this cluster's mark."""

    id: str
    owner: str
    name: str
    network_id: str
    mac: str
    addresses: tuple[tuple[str, str], ...]  # Subnet id and address.
    active: bool
    binding: Binding
    tags: frozenset[str] = frozenset()
    group_ids: frozenset[str] = frozenset()
    has_security: bool = True
    is_enabled: bool = True
    has_address_pairs: bool = False
    qos_id: str | None = None
    has_network_qos: bool = False
    project: str = ""

    @classmethod
    def parse(cls, raw: Json, owner: str, binder: PortBinder, project: str = "") -> "Port":
        mac = raw["mac_address"]
        return cls(
            id=raw["id"],
            owner=owner,
            name=raw["name"],
            network_id=shared(raw["network_id"]),
            mac=mac if mac.islower() else mac.lower(),  # The kept listing has this string too.
            addresses=tuple(
                (shared(fixed["subnet_id"]), fixed["ip_address"]) for fixed in raw["fixed_ips"]
            ),
            active=raw["status"] == "ACTIVE",
            binding=shared(binder.binding_of(raw)),
            tags=shared(frozenset(raw.get("tags") or ())),
            group_ids=frozenset(map(shared, raw.get("security_groups") or ())),
            has_security=raw.get("port_security_enabled", True),
            is_enabled=is_enabled(raw),
            has_address_pairs=bool(raw.get("allowed_address_pairs")),
            qos_id=raw.get("qos_policy_id"),
            has_network_qos=bool(raw.get("qos_network_policy_id")),
            project=project,
        )


class PortSecurity(NamedTuple):
    """The security groups that a port is to have, and whether port security must be on."""

    group_ids: frozenset[str]
    needs_security: bool = False


class PortListing(NamedTuple):
    """All ports of the projects, which are listed once for all caches that need them."""

    raws: list[Json]
    began_at: int  # The sequence number from before the request.
    unlisted: frozenset[str] = frozenset()  # The tenant projects whose ports are missing.


class OwnedPorts(ResourceCache[Port]):
    """The ports of one purpose, cached by the owner in their mark.

    Calls for one owner must not overlap, which the work queue ensures. Only update_security_groups
    and forget_if_deleted may overlap other calls.
    """

    def __init__(
        self,
        owned: OwnedResources,
        binder: PortBinder,
        purpose: str,
        *,
        several_per_owner: bool = False,
    ) -> None:
        super().__init__()
        self._several_per_owner = several_per_owner
        self._binder = binder
        self._owned = owned
        self._neutron = owned.neutron
        self._purpose = purpose
        self._locks = self._neutron.port_locks

    def resync(self, listing: PortListing) -> None:
        """Take the ports of this purpose from a listing that all caches of ports share."""
        is_unlisted = partial(self._is_in_any, listing.unlisted)
        self._resync(partial(self._of_purpose, listing.raws), listing.began_at, is_unlisted)

    def fetch(self, owner: str) -> tuple[Port, ...]:
        """Ask Neutron for the owner's ports, and cache them. The oldest comes first."""
        ports = self._search(owner)
        self._store(owner, ports or None)
        return ports

    def create(self, owner: str, name: str, host: str, placement: Placement) -> Port:
        """Create a port with this purpose's mark, and bind it to the host."""
        others = self._note_create(owner)
        device = device_id(self._purpose, owner)
        fields = {
            "name": name[:LONGEST_NAME],
            **placement.port_fields(),
            **self._binder.create_fields(host, device, placement.network_id),
        }
        try:
            with self._neutron.group_moves.moving(None, frozenset(placement.group_ids)):
                raw = self._owned.create("port", self._purpose, owner, **fields)
        except CloudError as error:
            raise _explained(error, is_bound="binding:host_id" in fields) from None
        raw = self._binder.finish_create(raw, host, placement.vlan)
        port = self._parse(self._fetch_hidden_tags(raw), owner)
        self._store(self._key(port), (*others, port))
        return port

    def bind(self, port: Port, host: str, vlan: int | None = None) -> Port:
        raw = self._binder.bind(port.id, host, device_id(self._purpose, port.owner), vlan)
        return self._update_cached(self._parse(self._fetch_hidden_tags(raw), port.owner))

    def change(self, port: Port, /, **fields: object) -> Port:
        with self._locks.of(port.id), self._guard_groups(port, fields):
            # QoS policies are in the cluster's project, so only its login may name one.
            neutron = self._neutron if "qos_policy_id" in fields else self._neutron_of(port)
            raw = self._fetch_hidden_tags(neutron.update("port", port.id, **fields))
            return self._update_cached(self._parse(raw, port.owner))

    def take_over(self, port: Port, source: "OwnedPorts", owner: str, /, **fields: object) -> Port:
        """Move a port from the source's purpose to this one, by giving it a new mark."""
        self._store(owner, self._known.get(owner, ()))  # The answer may be lost.
        with self._locks.of(port.id), self._guard_groups(port, fields):
            raw = self._owned.reassign("port", port.id, self._purpose, owner, **fields)
        taken = self._parse(raw, owner)
        others = (other for other in self._known.get(owner, ()) if other.id != port.id)
        self._store(owner, (*others, taken))
        source._forget(port)
        return taken

    def fetch_tagged(self, tag: str, project: str) -> list[Port]:
        """Ask Neutron for the project's ports of this purpose that have the tag."""
        found, neutron = [], self._owned.neutron_in(project)
        for raw in neutron.search("port", project_id=neutron.project_id, tags=tag):
            if tag in (raw.get("tags") or ()) and (owner := self._owner_of(raw)):
                found.append(self._parse(raw, owner))
        return found

    def is_plugged(self, owner: str) -> bool:
        """Return True if a cached port of the owner is ACTIVE."""
        return any(port.active for port in self.cached(owner))

    def port_id_at(self, network_id: str, address: str) -> str | None:
        """Ask Neutron for the port that has this address, with or without a mark."""
        found = self._neutron.port_at(network_id, address)
        return found["id"] if found else None

    def update_security_groups(
        self, port_id: str, choose: Callable[[Port], PortSecurity | None]
    ) -> Port | None:
        """Read the port, and give it the groups that choose returns for it, if any.

        Return None if the port is gone or is not ours.
        """
        with self._locks.of(port_id):
            try:
                raw = self._read(port_id)
                if raw is None or (owner := self._owner_of(raw)) is None:
                    return None
                port = self._parse(raw, owner)
                if chosen := choose(port):
                    fields: Json = {"security_groups": sorted(chosen.group_ids)}
                    if chosen.needs_security and not port.has_security:
                        fields["port_security_enabled"] = True
                    with self._guard_groups(port, fields):
                        raw = self._neutron_of(port).update("port", port_id, **fields)
                        port = self._parse(raw, owner)
            except CloudError as error:
                if error.kind != "PortNotFound":
                    raise
                return None
            return self._update_cached(port)

    def set_tag(self, port: Port, tag: str, is_on: bool) -> None:
        if is_on:
            self._retag(port, lambda tags: tags | {tag})
        else:
            self._retag(port, lambda tags: tags - {tag})

    def lacks_tags(self, port: Port) -> bool:
        return not self._owned.has_tags(port.tags)

    def ensure_tags(self, port: Port) -> None:
        if self.lacks_tags(port):
            self._retag(port, self._owned.tags.union)

    def delete(self, port: Port) -> None:
        self._binder.delete_if_exists(port.id)
        self._forget(port)

    def forget_if_deleted(self, port: Port) -> bool:
        """Read the port, and forget it and return True if Neutron no longer has it.

        This may overlap other calls for its owner, whose handler then asks Neutron itself.
        """
        with self._locks.of(port.id):
            is_deleted = read(self._neutron, port.id) is None
            if is_deleted:
                self._forget(port)
            return is_deleted

    def _of_purpose(self, raws: Iterable[Json]) -> Iterator[tuple[str, Port]]:
        """Yield each port that has this purpose with its key, the oldest first."""
        marked, hint = [], f" purpose={self._purpose} "
        for raw in (raw for raw in raws if hint in (raw.get("description") or "")):
            if owner := owner_of(self._owned, raw, self._purpose):
                marked.append((raw, owner))
        for raw, owner in sorted(marked, key=lambda pair: age(pair[0])):
            port = self._parse(raw, owner)
            yield self._key(port), port

    def _is_in_any(self, projects: frozenset[str], key: str) -> bool:
        return bool(projects) and self._project_of(key) in projects

    def _project_of(self, key: str) -> str:
        """Return the project of the ports that the cache holds under this key."""
        return self._owned.project_of(key)

    def _search(self, owner: str) -> tuple[Port, ...]:
        raws = self._owned.fetch("port", self._purpose, owner)
        return tuple(self._parse(raw, owner) for raw in raws if not is_taken_over(raw))

    def _key(self, port: Port) -> str:
        """Return the key under which the cache holds the port."""
        return port.owner

    def _note_create(self, owner: str) -> tuple[Port, ...]:
        """Record that the owner may have a port, in case the create gets no answer.

        Return the cached ports that stay beside the new one.
        """
        others = self.cached(owner) if self._several_per_owner else ()
        self._store(owner, others)
        return others

    def _guard_groups(self, port: Port, fields: Json) -> AbstractContextManager[None]:
        """Hold off the deletion of the groups that these fields add to the port or remove."""
        moved = port.group_ids.symmetric_difference(fields.get("security_groups", port.group_ids))
        return self._neutron.group_moves.moving(port.id, moved)

    def _retag(self, port: Port, change: Callable[[frozenset[str]], frozenset[str]]) -> None:
        """Change the port's latest tags under its lock, since a request replaces all tags."""
        with self._locks.of(port.id):
            latest = next(
                (cached for cached in self.cached(self._key(port)) if cached.id == port.id), port
            )
            tags = change(latest.tags)
            self._neutron_of(port).set_tags("port", port.id, tags)
            self._update_cached(replace(latest, tags=shared(tags)))

    def _forget(self, port: Port) -> None:
        key = self._key(port)
        others = tuple(other for other in self._known.get(key, ()) if other.id != port.id)
        self._store(key, others or None)

    def _read(self, port_id: str) -> Json | None:
        """Read a port whose project is not known. Return None if it is gone."""
        raw = read(self._neutron, port_id)
        return raw and self._fetch_hidden_tags(raw)

    def _fetch_hidden_tags(self, raw: Json) -> Json:
        """Complete an answer to the cluster's login, which sees no tags in a tenant project."""
        if "tags" in raw or raw["project_id"] not in self._owned.tenants:
            return raw
        return read(self._owned.neutron_in(raw["project_id"]), raw["id"]) or raw

    def _parse(self, raw: Json, owner: str) -> Port:
        return Port.parse(raw, owner, self._binder, self._owned.project_with(raw))

    def _neutron_of(self, port: Port) -> Neutron:
        return self._owned.neutron_in(port.project)

    def _owner_of(self, raw: Json) -> str | None:
        return owner_of(self._owned, raw, self._purpose)

    def _update_cached(self, port: Port) -> Port:
        self._revise(self._key(port), lambda cached: port if cached.id == port.id else cached)
        return port


class SubnetFull(Problem):
    """A port cannot be created, because its subnet has no free address."""

    def __init__(self, error: CloudError) -> None:
        fix = "Delete pods or ports, or widen the subnet's allocation pool."
        super().__init__(Reason.SUBNET_FULL, f"{error} {fix}")


def extra_port_name(pod: str, interface: str) -> str:
    """Return the name for an extra interface's port. A long one keeps the interface's name."""
    return f"{pod[: LONGEST_NAME - len(interface) - 1]}/{interface}"


def device_id(purpose: str, owner: str) -> str:
    return f"{purpose}:{owner}"  # Neutron would take a bare UUID for a VM, and notify Nova.


def read(neutron: Neutron, port_id: str) -> Json | None:
    """Return the port as Neutron has it, or None if it is gone."""
    try:
        return neutron.get("port", port_id)
    except CloudError as error:
        if error.kind != "PortNotFound":
            raise
        return None


def ids_with_group(neutron: Neutron, group_id: str) -> set[str]:
    """Return the ports that have this security group."""
    raws = neutron.search("port", security_groups=[group_id], fields=["id", "security_groups"])
    return {raw["id"] for raw in raws if group_id in raw["security_groups"]}


def list_ports(neutron: Neutron) -> PortListing:
    began_at = next_sequence_number()
    return PortListing(neutron.list_project("port", _FIELDS), began_at)


def last_listed(neutron: Neutron) -> list[Json]:
    """Return the ports as of the last resync, or nothing if the project is small."""
    return neutron.last_listed("port", _FIELDS)


def owner_of(owned: OwnedResources, raw: Json, purpose: str) -> str | None:
    """Return the owner in the port's mark, if the port is ours and has this purpose."""
    owner = owned.owner_of(raw, purpose)
    return owner if owner and not is_taken_over(raw) else None


def _explained(error: CloudError, is_bound: bool) -> Problem:
    if error.kind.startswith("IpAddressGenerationFailure"):
        return SubnetFull(error)
    if error.status == 403 and is_bound:
        return Problem(Reason.PORT_FORBIDDEN, f"{error} {ROLE_FIX}")
    return error


def is_taken_over(raw: Json) -> bool:
    """Return True for a VM's or a router's port, which is never ours, whatever its mark says."""
    return raw["device_owner"] not in ("", DEVICE_OWNER, SUBPORT_OWNER)
