"""The ports of pods' extra interfaces. A pod may own several."""

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron import ports
from k8s_neutron.cloud.neutron.networks import Placement
from k8s_neutron.cloud.neutron.port_binder import PortBinder
from k8s_neutron.cloud.neutron.ports import EXTRA, OwnedPorts, Port


def port_name(pod: str, interface: str) -> str:
    return f"{pod[: ports.LONGEST_NAME - len(interface) - 1]}/{interface}"


class ExtraPorts(OwnedPorts):
    def __init__(self, owned: OwnedResources, binder: PortBinder) -> None:
        super().__init__(owned, binder, EXTRA)

    def create(self, owner: str, name: str, host: str, placement: Placement) -> Port:
        others = self.cached(owner)
        self._store(owner, others)
        port = ports.create(self._owned, self._binder, EXTRA, owner, name, host, placement)
        self._store(owner, (*others, port))
        return port
