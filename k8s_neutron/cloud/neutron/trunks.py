"""The trunks of nested nodes. They belong to the operator, so only their subports are changed."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from k8s_neutron.cloud.cache import ResourceCache
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.networks import mtu_of
from k8s_neutron.cloud.session import CloudError, Json
from k8s_neutron.runtime.locks import KeyedLocks
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.runtime.reasons import Reason

_VLANS = range(1, 4095)
# A freed VLAN rests, so that the node can remove the interface of a pod that was deleted by force.
_SECONDS_OF_REST = 600


@dataclass(frozen=True)
class Trunk:
    """A Neutron trunk, with the facts of its parent port that identify the VM."""

    id: str
    network_id: str  # This field and the next three come from the parent port.
    mac: str
    server: str
    addresses: tuple[tuple[str, str], ...]  # Subnet id and address.
    vlans: Mapping[str, int]  # By subport, including the subports of others.

    @classmethod
    def parse(cls, raw: Json, parent: Json) -> "Trunk":
        return cls(
            id=raw["id"],
            network_id=parent["network_id"],
            mac=parent["mac_address"].lower(),
            server=parent["device_id"],
            addresses=tuple(
                (fixed["subnet_id"], fixed["ip_address"]) for fixed in parent["fixed_ips"]
            ),
            vlans=_vlans_of(raw),
        )


class Trunks(ResourceCache[Trunk]):
    """The trunks of the project, cached by their ids. This class also chooses subports' VLANs."""

    def __init__(self, neutron: Neutron, clock: Callable[[], float]) -> None:
        super().__init__()
        self._neutron = neutron
        self._clock = clock
        self._locks = KeyedLocks()
        self._resync_lock = threading.Lock()
        self._resting: dict[tuple[str, int], float] = {}  # By trunk and VLAN, until when.
        self._mtus: dict[str, int] = {}  # By network.
        self._parents: dict[str, Json] = {}  # The parent ports, by id.

    def resync(self, ports: Iterable[Json] = ()) -> None:
        """List the trunks, and take their parent ports from the project's ports.

        Without those, Neutron is asked for the parents of new trunks alone.
        """
        with self._resync_lock:
            before = self.all()
            self._resync(partial(self._list, ports))
            for trunk in before:
                self._rest_freed_vlans(trunk)
            self._mtus = {}

    def with_subport(self, port_id: str) -> Trunk | None:
        return next((trunk for trunk in self.all() if port_id in trunk.vlans), None)

    def require_capacity(self, trunk_id: str, network_id: str) -> None:
        """Raise if the trunk has no free VLAN, or too small an MTU for a port on this network.

        This runs before a port is created that Neutron would then refuse to add.
        """
        trunk = self._known_trunk(trunk_id)
        wanted, limit = self._mtu(network_id), self._mtu(trunk.network_id)
        if wanted > limit:  # The network may have been lowered since it was read.
            self._mtus.pop(network_id, None)
            wanted = self._mtu(network_id)
        if wanted > limit:
            raise Problem(
                Reason.MTU_TOO_LARGE,
                f"The network {network_id} has the MTU {wanted}, and that of the node's trunk only "
                f"{limit}. Lower it: openstack network set --mtu {limit} {network_id}",
            )
        self._free_vlan(trunk, start=0)

    def add(self, trunk_id: str, port_id: str, vlan: int | None = None) -> None:
        """Add the port as a subport. It gets the given VLAN, which a running pod uses, if free."""
        with self._changing(trunk_id, port_id):
            trunk = self._update(self._neutron.get("trunk", trunk_id))
            if port_id not in trunk.vlans:
                if vlan is None or vlan in trunk.vlans.values():
                    # After a restart, the lowest free VLAN could be one that should be resting.
                    vlan = self._free_vlan(trunk, start=int(port_id[:8], 16))
                subport = {"port_id": port_id, "segmentation_type": "vlan", "segmentation_id": vlan}
                self._act(trunk_id, "add_subports", subport)

    def remove_if_added(self, port_id: str) -> None:
        if trunk := self.with_subport(port_id):
            with self._changing(trunk.id, port_id):
                try:
                    self._act(trunk.id, "remove_subports", {"port_id": port_id})
                except CloudError as error:
                    if error.status != 404:
                        raise
                    self._revise(trunk.id, lambda cached: _without(cached, port_id))
                    self._rest_freed_vlans(trunk)

    @contextlib.contextmanager
    def _changing(self, trunk_id: str, port_id: str) -> Iterator[None]:
        """Keep other requests for the trunk and for the port away.

        A trunk's request writes the port's revision number to OVN, but not its groups. Neutron then
        takes an update that overlaps it for outdated, answers 200, and never sends it to OVN.
        """
        with self._neutron.port_locks.of(port_id), self._locks.of(trunk_id):
            yield

    def _list(self, ports: Iterable[Json]) -> list[tuple[str, Trunk]]:
        raws = self._search()
        parents = {port["id"]: port for port in ports} or self._parents.copy()
        for unknown_id in {raw["port_id"] for raw in raws} - parents.keys():
            parents |= {port["id"]: port for port in self._neutron.search("port", id=unknown_id)}
        with_parent = [raw for raw in raws if raw["port_id"] in parents]
        self._parents = {raw["port_id"]: parents[raw["port_id"]] for raw in with_parent}
        return [(raw["id"], Trunk.parse(raw, parents[raw["port_id"]])) for raw in with_parent]

    def _search(self) -> list[Json]:
        try:
            return self._neutron.search("trunk", project_id=self._neutron.project_id)
        except CloudError as error:
            if error.status != 404:
                raise
            return []  # This Neutron has no trunks.

    def _act(self, trunk_id: str, action: str, subport: Json) -> None:
        self._update(self._neutron.act("trunk", trunk_id, action, sub_ports=[subport]))

    def _update(self, raw: Json) -> Trunk:
        """Cache the subports that Neutron's answer shows, and return the trunk."""
        before = self._known_trunk(raw["id"])
        trunk = replace(before, vlans=_vlans_of(raw))
        self._store(trunk.id, (trunk,))
        self._rest_freed_vlans(before)
        return trunk

    def _known_trunk(self, trunk_id: str) -> Trunk:
        if cached := self.cached(trunk_id):
            return cached[0]
        raise Problem(Reason.NO_TRUNK, f"The node's trunk {trunk_id} is gone. Create a new one.")

    def _rest_freed_vlans(self, before: Trunk) -> None:
        used = {vlan for trunk in self.cached(before.id) for vlan in trunk.vlans.values()}
        if freed := set(before.vlans.values()) - used:
            now = self._clock()
            with self._lock:
                resting = {key: until for key, until in self._resting.items() if until > now}
                keys = ((before.id, vlan) for vlan in freed)
                self._resting = resting | dict.fromkeys(keys, now + _SECONDS_OF_REST)

    def _free_vlan(self, trunk: Trunk, start: int) -> int:
        """Return the first VLAN from the index start on that is neither in use nor resting."""
        used, now = set(trunk.vlans.values()), self._clock()
        start %= len(_VLANS)
        for vlan in itertools.chain(_VLANS[start:], _VLANS[:start]):
            if vlan not in used and self._resting.get((trunk.id, vlan), now) <= now:
                return vlan
        cause = f"Each VLAN of the trunk {trunk.id} is in use, or was in the last 10 minutes."
        raise Problem(Reason.TRUNK_FULL, f"{cause} Wait, or remove subports that are not needed.")

    def _mtu(self, network_id: str) -> int:
        if (mtu := self._mtus.get(network_id)) is None:
            mtu = self._mtus[network_id] = mtu_of(self._neutron.get("network", network_id))
        return mtu


def _vlans_of(raw: Json) -> dict[str, int]:
    return {subport["port_id"]: subport["segmentation_id"] for subport in raw["sub_ports"]}


def _without(trunk: Trunk, port_id: str) -> Trunk:
    return replace(trunk, vlans={key: vlan for key, vlan in trunk.vlans.items() if key != port_id})
