"""Advertises each offered bridge that this node has as a resource of its Node."""

import time
from collections.abc import Callable, Sequence

from k8s_neutron.kube.client import Kube
from k8s_neutron.runtime.periodic_task import PeriodicTask

PREFIX = "ovs-cni.network.kubevirt.io/"

_QUANTITY = "1k"
_SECONDS_BETWEEN_READS = 60  # kubelet zeroes such resources when it registers the Node again.
_COALESCING_SECONDS = 0.5


class BridgeResources(PeriodicTask):
    """Keeps the Node's extended resources in step with the node's bridges, as ovs-cni does."""

    def __init__(
        self,
        kube: Kube,
        node: str,
        offered: Sequence[str],
        exists: Callable[[str], object],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Take exists to look for a bridge. It raises while OVS is down, so none is withdrawn."""
        super().__init__("bridges", "This node's bridges are not advertised", _COALESCING_SECONDS)
        self._kube = kube
        self._path = f"/api/v1/nodes/{node}"
        self._offered = offered
        self._exists = exists
        self._clock = clock
        self._advertised: dict[str, str] | None = None
        self._read_at = float("-inf")

    def _reconcile(self) -> None:
        desired = {PREFIX + bridge: _QUANTITY for bridge in self._offered if self._exists(bridge)}
        if desired == self._advertised and self._clock() - self._read_at < _SECONDS_BETWEEN_READS:
            return
        self._advertise(desired)
        self._advertised, self._read_at = desired, self._clock()

    def _advertise(self, desired: dict[str, str]) -> None:
        status, changes = self._kube.get(self._path).get("status") or {}, {}
        for part in ("capacity", "allocatable"):  # kubelet would copy capacity, up to 10 s later.
            listed = status.get(part) or {}
            present = {name: listed[name] for name in listed if name.startswith(PREFIX)}
            if present != desired:
                # A value of None deletes a resource.
                changes[part] = {**dict.fromkeys(present), **desired}
        if changes:
            self._kube.patch(f"{self._path}/status", {"status": changes})
