"""The ports of pods: those with a pod's mark, and the warm ports that are promised to a pod.

A promise exists only in memory, so a pod gets a warm port without a request. The promise lasts
until the port has got the pod's mark, or is gone.
"""

from dataclasses import replace

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import ports
from k8s_neutron.cloud.neutron.port_binder import DEVICE_OWNER, PortBinder
from k8s_neutron.cloud.neutron.ports import POD, WARM, OwnedPorts, Port
from k8s_neutron.cloud.neutron.warm_ports import WarmPorts
from k8s_neutron.cloud.session import Json


class PodPorts(OwnedPorts):
    """The first port of each pod, cached by the pod's identity. A promised port counts too."""

    def __init__(self, owned: OwnedResources, binder: PortBinder, warm: WarmPorts) -> None:
        super().__init__(owned, binder, POD)
        self._warm = warm
        self._promised: dict[str, Port] = {}  # By owner.
        self._promised_to: dict[str, str] = {}  # By port.

    def promise(self, owner: str, name: str, warm: Port) -> Port | None:
        """Promise the warm port to the pod. Return None if either has a promise already."""
        with self._lock:
            if warm.id in self._promised_to or owner in self._promised:
                return None
            port = self._promised[owner] = replace(warm, owner=owner, name=name)
            self._promised_to[port.id] = owner
        self._notify(owner)
        return port

    def promised(self, owner: str) -> Port | None:
        return self._promised.get(owner)

    def is_promised(self, port_id: str) -> bool:
        return port_id in self._promised_to

    def promised_ids(self) -> list[str]:
        return list(self._promised_to.copy())

    def owners(self) -> list[str]:
        return list({*self._promised.copy(), *super().owners()})

    def may_exist(self, owner: str) -> bool:
        return owner in self._promised or super().may_exist(owner)

    def cached(self, owner: str) -> tuple[Port, ...]:
        # The promise is read first, since it ends only after its port has been cached.
        promised, marked = self._promised.get(owner), super().cached(owner)
        if promised is None or any(port.id == promised.id for port in marked):
            return marked
        return (*marked, promised)

    def fetch(self, owner: str) -> tuple[Port, ...]:
        super().fetch(owner)
        if promised := self._promised.get(owner):
            with self._locks.of(promised.id):
                self._apply_read(promised, ports.read(self._neutron_of(promised), promised.id))
        return self.cached(owner)

    def reclaim(self, owner: str, name: str, port_id: str) -> tuple[Port, ...]:
        """Promise the pod the warm port that its signed annotation names, and return its ports.

        Another controller may have written that annotation just before it ended.
        """
        raw = self._read(port_id)
        if raw and ports.owner_of(self._owned, raw, WARM):
            self.promise(owner, name, self._parse(raw, owner))
        return self.cached(owner)

    def adopt(self, owner: str) -> None:
        """Give the promised port its pod's name and mark, unless the port is not warm any more."""
        if promised := self._promised.get(owner):
            with self._locks.of(promised.id):
                raw = ports.read(self._neutron_of(promised), promised.id)
                if raw and ports.owner_of(self._owned, raw, WARM):
                    fields = {"name": promised.name[: ports.LONGEST_NAME]}
                    if raw["device_owner"] == DEVICE_OWNER:
                        fields["device_id"] = ports.device_id(POD, owner)
                    raw = self._owned.reassign("port", promised.id, POD, owner, **fields)
                self._apply_read(promised, raw)

    def _forget(self, port: Port) -> None:
        super()._forget(port)
        self._end_promise(port.id)

    def _apply_read(self, promised: Port, raw: Json | None) -> None:
        """Cache what Neutron shows of a promised port, and end the promise unless it is warm."""
        owner = promised.owner
        if raw and ports.owner_of(self._owned, raw, WARM):
            self._update_cached(self._parse(raw, owner))
            return
        if raw and ports.owner_of(self._owned, raw, POD) == owner:
            others = (port for port in self._known.get(owner, ()) if port.id != promised.id)
            self._store(owner, (*others, self._parse(raw, owner)))
        self._end_promise(promised.id)

    def _end_promise(self, port_id: str) -> None:
        if port_id in self._promised_to:
            self._warm.forget(port_id)  # This comes first, or the port would look free.
            with self._lock:
                owner = self._promised_to.pop(port_id)
                del self._promised[owner]
            self._notify(owner)

    def _owner_of(self, raw: Json) -> str | None:
        if ports.owner_of(self._owned, raw, WARM):
            return self._promised_to.get(raw["id"])
        return super()._owner_of(raw)

    def _update_cached(self, port: Port) -> Port:
        with self._lock:
            if (promised := self._promised.get(port.owner)) and promised.id == port.id:
                port = self._promised[port.owner] = replace(port, name=promised.name)
        return super()._update_cached(port)
