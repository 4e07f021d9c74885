"""Advertises each offered bridge that this node has as a resource of its Node."""

import time
from collections.abc import Callable, Sequence

from k8s_neutron.cni.network_status import lacks_rights
from k8s_neutron.kube.client import Kube, KubeError
from k8s_neutron.runtime.periodic_task import PeriodicTask

PREFIX = "ovs-cni.network.kubevirt.io/"

_QUANTITY = "1k"
_SECONDS_BETWEEN_READS = 60  # kubelet zeroes such resources when it registers the Node again.
_COALESCING_SECONDS = 0.5


class BridgeResources(PeriodicTask):
    def __init__(
        self,
        kube: Kube,
        node: str,
        offered: Sequence[str],
        exists: Callable[[str], object],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """exists raises while OVS does not answer, and then nothing is withdrawn."""
        super().__init__("bridges", "This node's bridges are not advertised", _COALESCING_SECONDS)
        self._kube = kube
        self._path = f"/api/v1/nodes/{node}"
        self._offered = offered
        self._exists = exists
        self._clock = clock
        self._advertised: dict[str, str] | None = None
        self._read_at = float("-inf")

    def _reconcile(self) -> None:
        wanted = {PREFIX + bridge: _QUANTITY for bridge in self._offered if self._exists(bridge)}
        if wanted == self._advertised and self._clock() - self._read_at < _SECONDS_BETWEEN_READS:
            return
        try:
            self._advertise(wanted)
        except KubeError as error:
            if error.status == 403:
                raise lacks_rights("change its Node's resources") from None
            raise
        self._advertised, self._read_at = wanted, self._clock()

    def _advertise(self, wanted: dict[str, str]) -> None:
        status, changes = self._kube.get(self._path).get("status") or {}, {}
        for part in ("capacity", "allocatable"):  # kubelet would copy it, up to 10 s later.
            present = {
                k: quantity
                for k, quantity in (status.get(part) or {}).items()
                if k.startswith(PREFIX)
            }
            if present != wanted:
                changes[part] = {**dict.fromkeys(present), **wanted}
        if changes:
            self._kube.patch(f"{self._path}/status", {"status": changes})
