"""Finds the outside addresses to call: the operator's, or else the external subnets' gateways."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.config.topology import ROUTER_OPTION
from k8s_neutron.runtime.addresses import family_of, unicast_addresses
from k8s_neutron.runtime.outcome import Problem

_GATEWAY_PORT = 53  # Any port would do, since a refusal is an answer too.


class OutsideTargets(NamedTuple):
    """The addresses and TCP ports to call, or why there are none."""

    endpoints: Sequence[tuple[str, int]] = ()
    are_gateways: bool = False
    why_none: str = ""


class GatewayLookup:
    """Asks Neutron while the pods start. A cloud that hangs must not hold up the other checks."""

    def __init__(self, open_neutron: Callable[[], Neutron], router: str | None) -> None:
        self.targets = OutsideTargets(why_none="OpenStack has not named the gateway in time.")
        self._thread = threading.Thread(target=self._find, args=(open_neutron, router), daemon=True)

    def start(self) -> None:
        self._thread.start()

    def is_done(self) -> bool:
        self._thread.join(0.1)
        return not self._thread.is_alive()

    def _find(self, open_neutron: Callable[[], Neutron], router: str | None) -> None:
        if not router:
            why = f"This host's configuration has no {ROUTER_OPTION}, whose gateway would serve."
            self.targets = OutsideTargets(why_none=why)
            return
        try:
            self.targets = _gateways(open_neutron(), router)
        except Problem as problem:
            self.targets = OutsideTargets(why_none=f"The gateway is unknown. {problem}")


def _gateways(neutron: Neutron, router: str) -> OutsideTargets:
    external = neutron.require("router", router, ROUTER_OPTION).get("external_gateway_info") or {}
    subnet_ids = [entry["subnet_id"] for entry in external.get("external_fixed_ips") or ()]
    if not subnet_ids:
        return OutsideTargets(why_none="The cluster's router has no external network.")
    subnets = neutron.search("subnet", id=subnet_ids)
    addresses = unicast_addresses(subnet.get("gateway_ip") or "" for subnet in subnets)
    if not addresses:
        return OutsideTargets(why_none="Neutron shows this user no gateway of the external subnet.")
    by_family = {family_of(address): address for address in addresses}
    return OutsideTargets([(by_family[f], _GATEWAY_PORT) for f in sorted(by_family)], True)
