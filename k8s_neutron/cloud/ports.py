"""Pods' ports, and what we remember of them so that a steady state needs no request."""

import threading
from dataclasses import dataclass, replace

from k8s_neutron.cloud.mark import Owned, age
from k8s_neutron.cloud.networks import Placement
from k8s_neutron.cloud.session import CloudError, Json
from k8s_neutron.runtime.outcome import Problem

DEVICE_OWNER = "compute:k8s-neutron"  # Distributed routers serve only "compute:" ports.
ROLE_FIX = "Give the controller's user the role service in its project: see docs/openstack.md."

_PURPOSE = "pod"
_LONGEST_NAME = 255
_FIELDS = """
    id name description project_id network_id mac_address fixed_ips status device_owner tags
    created_at binding:host_id binding:vif_type binding:vif_details
""".split()


@dataclass(frozen=True, slots=True)
class Binding:
    host: str
    vif_type: str | None  # None if Neutron hides it from us.
    bridge: str | None = None
    datapath: str | None = None
    hybrid: bool = False
    by_ovn: bool = False

    @property
    def is_missing(self) -> bool:
        return self.vif_type in ("unbound", "binding_failed")


@dataclass(frozen=True, slots=True)
class Port:
    id: str
    owner: str
    name: str
    network_id: str
    mac: str
    addresses: tuple[tuple[str, str], ...]  # Subnet id and address.
    active: bool
    binding: Binding
    tags: frozenset[str] = frozenset()

    @classmethod
    def parse(cls, raw: Json, owner: str) -> "Port":
        details = raw.get("binding:vif_details") or {}
        return cls(
            id=raw["id"],
            owner=owner,
            name=raw["name"],
            network_id=raw["network_id"],
            mac=raw["mac_address"].lower(),
            addresses=tuple((each["subnet_id"], each["ip_address"]) for each in raw["fixed_ips"]),
            active=raw["status"] == "ACTIVE",
            binding=Binding(
                host=raw.get("binding:host_id") or "",
                vif_type=raw.get("binding:vif_type"),
                bridge=details.get("bridge_name"),
                datapath=details.get("datapath_type"),
                hybrid=bool(details.get("ovs_hybrid_plug")),
                by_ovn="ovn" in (details.get("bound_drivers") or {}).values(),
            ),
            tags=frozenset(raw.get("tags") or ()),
        )


class PodPorts:
    """Calls for one owner must not overlap. The work queue sees to that."""

    def __init__(self, owned: Owned) -> None:
        self._owned = owned
        self._neutron = owned.neutron
        self._lock = threading.Lock()
        # An owner without ports is one whose create may have got through.
        self._known: dict[str, tuple[Port, ...]] = {}
        self._newer_than_list: set[str] = set()

    def list_all(self) -> None:
        with self._lock:
            self._newer_than_list.clear()
        raws = self._neutron.search("port", project_id=self._neutron.project_id, fields=_FIELDS)
        listed: dict[str, tuple[Port, ...]] = {}
        for raw in sorted(raws, key=age):
            mark = self._owned.mark_of(raw)
            if mark and mark.purpose == _PURPOSE and mark.owner and not _is_taken_over(raw):
                listed[mark.owner] = (*listed.get(mark.owner, ()), Port.parse(raw, mark.owner))
        with self._lock:
            for owner in self._newer_than_list:
                listed.pop(owner, None)
                if owner in self._known:
                    listed[owner] = self._known[owner]
            self._known = listed

    def owners(self) -> list[str]:
        with self._lock:
            return list(self._known)

    def may_exist(self, owner: str) -> bool:
        return owner in self._known

    def remembered(self, owner: str) -> tuple[Port, ...]:
        return self._known.get(owner, ())

    def find(self, owner: str) -> tuple[Port, ...]:
        """Asks Neutron. Oldest first."""
        raws = self._owned.find("port", _PURPOSE, owner)
        ports = tuple(Port.parse(raw, owner) for raw in raws if not _is_taken_over(raw))
        self._remember(owner, ports or None)
        return ports

    def create(self, owner: str, name: str, host: str, placement: Placement) -> Port:
        fields: Json = {
            "name": name[:_LONGEST_NAME],
            "network_id": placement.network_id,
            "device_owner": DEVICE_OWNER,
            "device_id": f"pod:{owner}",  # A bare UUID would make Neutron notify Nova.
            "binding:host_id": host,
        }
        if placement.subnet_ids:
            fields["fixed_ips"] = [{"subnet_id": each} for each in placement.subnet_ids]
        if placement.group_ids:
            fields["security_groups"] = list(placement.group_ids)
        self._remember(owner, ())
        try:
            port = Port.parse(self._owned.create("port", _PURPOSE, owner, **fields), owner)
        except CloudError as error:
            raise self._explained(error) from None
        self._remember(owner, (port,))
        return port

    def bind(self, port: Port, host: str) -> Port:
        raw = self._neutron.update("port", port.id, **{"binding:host_id": host})
        return self._replace(Port.parse(raw, port.owner))

    def ensure_tags(self, port: Port) -> None:
        if (tags := self._owned.ensure_tags("port", port.id, port.tags)) != port.tags:
            self._replace(replace(port, tags=tags))

    def delete(self, port: Port) -> None:
        self._neutron.delete_if_exists("port", port.id)
        others = tuple(each for each in self.remembered(port.owner) if each.id != port.id)
        self._remember(port.owner, others or None)

    def _replace(self, port: Port) -> Port:
        ports = tuple(port if each.id == port.id else each for each in self.remembered(port.owner))
        self._remember(port.owner, ports)
        return port

    def _remember(self, owner: str, ports: tuple[Port, ...] | None) -> None:
        with self._lock:
            self._newer_than_list.add(owner)
            if ports is None:
                self._known.pop(owner, None)
            else:
                self._known[owner] = ports

    def _explained(self, error: CloudError) -> Problem:
        if error.kind == "OverQuota":
            return Problem("PortQuotaExceeded", self._neutron.quota_message("port"))
        if error.kind.startswith("IpAddressGenerationFailure"):
            fix = "Delete pods or ports, or widen the subnet's allocation pool."
            return Problem("SubnetFull", f"{error} {fix}")
        if error.status == 403:
            return Problem("PortForbidden", f"{error} {ROLE_FIX}")
        return error


def _is_taken_over(raw: Json) -> bool:
    """A VM's or a router's port is never ours, whatever its description says."""
    return raw["device_owner"] not in ("", DEVICE_OWNER)
