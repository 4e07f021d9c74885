"""The veth of a warm port. Its far end lies on the node, switched off, until a pod takes it."""

from typing import Any

from pyroute2 import IPRoute

from k8s_neutron.vif.model import Interface
from k8s_neutron.vif.privileged import CONTEXT, doing, links


@CONTEXT.entrypoint
def create_veth(described: dict[str, Any]) -> None:
    interface = Interface.from_json(described)
    with doing("park the veth"), IPRoute() as host:
        links.add_veth(host, interface, interface.parked_device)
        links.deafen(host, interface.parked_device)  # In case a network manager switches it on.
