"""The veth of a warm port. Its pod's end lies on the node, switched off, until a pod takes it."""

from typing import Any

from pyroute2 import IPRoute

from k8s_neutron.vif.model import Interface
from k8s_neutron.vif.privileged import CONTEXT, doing, links


@CONTEXT.entrypoint
def create_veth(raw_interface: dict[str, Any]) -> None:
    interface = Interface.from_json(raw_interface)
    with doing("park the veth"), IPRoute() as host:
        links.add_veth(host, interface, interface.parked_device)
        links.mute_kernel(host, interface.parked_device)  # A network manager may switch it on.
