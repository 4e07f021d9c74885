"""Ties a port to its node: by binding it to a Neutron host, or as a subport of a VM's trunk.

Either is called the port's host, so that the handlers need not tell them apart.
"""

from dataclasses import dataclass

from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.trunks import Trunks
from k8s_neutron.cloud.session import CloudError, Json
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

DEVICE_OWNER = "compute:k8s-neutron"  # Distributed routers serve only "compute:" ports.
KURYR_OWNER = "compute:kuryr"
SUBPORT_OWNER = "trunk:subport"  # Neutron sets this itself.

_TRUNK = "trunk:"  # No host's name has a colon.


def trunk_host(trunk_id: str) -> str:
    """Return the host that stands for this trunk."""
    return _TRUNK + trunk_id


def is_trunk(host: str) -> bool:
    return host.startswith(_TRUNK)


@dataclass(frozen=True, slots=True)
class Binding:
    """Where a port is bound, and what its node needs to know to plug it."""

    host: str
    vif_type: str | None  # This is None if Neutron hides it from the user.
    bridge: str | None = None
    datapath: str | None = None
    hybrid: bool = False
    by_ovn: bool = False
    vlan: int | None = None  # Only a subport has this field and the next.
    parent_mac: str | None = None

    @property
    def is_missing(self) -> bool:
        return self.vif_type in ("unbound", "binding_failed")

    @property
    def is_pluggable(self) -> bool:
        return self.vif_type == "ovs" or self.vlan is not None


class PortBinder:
    """Binds, moves and deletes ports, on Neutron hosts and on trunks alike."""

    def __init__(self, neutron: Neutron, trunks: Trunks) -> None:
        self._neutron = neutron
        self._trunks = trunks

    def binding_of(self, raw: Json) -> Binding:
        """Return the port's binding. A subport's is taken from its trunk.

        Neutron hides a subport's own binding from a project's members, and it tells a VM nothing.
        """
        if raw["device_owner"] != DEVICE_OWNER and (trunk := self._trunks.with_subport(raw["id"])):
            vlan = trunk.vlans[raw["id"]]
            return Binding(trunk_host(trunk.id), None, vlan=vlan, parent_mac=trunk.mac)
        details = raw.get("binding:vif_details") or {}
        return Binding(
            host=raw.get("binding:host_id") or "",
            vif_type=raw.get("binding:vif_type"),
            bridge=details.get("bridge_name"),
            datapath=details.get("datapath_type"),
            hybrid=bool(details.get("ovs_hybrid_plug")),
            by_ovn="ovn" in (details.get("bound_drivers") or {}).values(),
        )

    def create_fields(self, host: str, device_id: str, network_id: str) -> Json:
        """Return the fields that bind a new port to the host.

        A trunk needs none, since Neutron accepts only a port without a device as a subport.
        """
        if is_trunk(host):
            self._trunks.require_capacity(host.removeprefix(_TRUNK), network_id)
            return {}
        return _on_host(host, device_id)

    def finish_create(self, raw: Json, host: str, vlan: int | None) -> Json:
        """Add a new port to the host's trunk, if the host is one, and return the port as it is."""
        if not is_trunk(host):
            return raw
        self._trunks.add(host.removeprefix(_TRUNK), raw["id"], vlan)
        return self._neutron.get("port", raw["id"])

    def bind(self, port_id: str, host: str, device_id: str, vlan: int | None) -> Json:
        """Move the port to the host, from whichever host or trunk has it."""
        if (trunk := self._trunks.with_subport(port_id)) and trunk_host(trunk.id) != host:
            self._trunks.remove_if_added(port_id)
        if not is_trunk(host):
            return self._neutron.update("port", port_id, **_on_host(host, device_id))
        raw = self._neutron.get("port", port_id)
        self._trunks.require_capacity(host.removeprefix(_TRUNK), raw["network_id"])
        if raw["device_owner"] != SUBPORT_OWNER and raw["device_id"]:
            self._detach(raw)
        return self.finish_create(raw, host, vlan)

    def remove_from_trunk(self, port_id: str) -> None:
        self._trunks.remove_if_added(port_id)

    def delete_if_exists(self, port_id: str) -> None:
        self._trunks.remove_if_added(port_id)
        try:
            self._delete(port_id)
        except CloudError as error:
            if error.kind != "PortInUseAsSubPort":
                raise
            self._trunks.resync()  # The answer to the subport's addition was lost.
            self._trunks.remove_if_added(port_id)
            self._delete(port_id)

    def _delete(self, port_id: str) -> None:
        """Delete the port. Neutron 29 makes a member clear a "compute:" device owner first."""
        try:
            self._neutron.delete_if_exists("port", port_id)
        except CloudError as error:
            if error.status != 403:
                raise
            self._detach_and_delete(port_id)

    def _detach_and_delete(self, port_id: str) -> None:
        try:
            raw = self._neutron.get("port", port_id)
            if raw["device_owner"] in (DEVICE_OWNER, KURYR_OWNER):
                self._detach(raw)
            elif raw["device_owner"].startswith("compute:"):
                taken = f"The port {port_id} stays, since {raw['device_owner']} has taken it over."
                raise Problem(Reason.PORT_FORBIDDEN, taken)
            self._neutron.delete_if_exists("port", port_id)
        except CloudError as error:
            if error.status == 403:
                fix = "Grant the controller's user delete_port: see docs/openstack.md."
                refused = f"The port {port_id} cannot be deleted. {error} {fix}"
                raise Problem(Reason.PORT_FORBIDDEN, refused) from None
            if error.kind != "PortNotFound":
                raise

    def _detach(self, raw: Json) -> None:
        """Make the port belong to no device and no host. The port keeps its mark."""
        unbound = {"binding:host_id": ""} if raw.get("binding:host_id") else {}
        self._neutron.update("port", raw["id"], device_owner="", device_id="", **unbound)


def _on_host(host: str, device_id: str) -> Json:
    return {"device_owner": DEVICE_OWNER, "device_id": device_id, "binding:host_id": host}
