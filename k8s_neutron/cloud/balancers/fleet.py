"""The keepers of all load balancers."""

from collections.abc import Callable

from k8s_neutron.cloud.balancers.inventory import Balancers
from k8s_neutron.cloud.balancers.keeper import Keeper
from k8s_neutron.cloud.balancers.vip_ports import VipPorts
from k8s_neutron.runtime.outcome import Outcome


class Fleet:
    def __init__(
        self, balancers: Balancers, vip_ports: VipPorts, patience: float, clock: Callable[[], float]
    ) -> None:
        self._balancers = balancers
        self._vip_ports = vip_ports
        self._patience = patience
        self._clock = clock
        self._keepers: dict[str, Keeper] = {}

    def keeper(self, owner: str) -> Keeper:
        if owner not in self._keepers:
            self._keepers[owner] = Keeper(
                owner, self._balancers, self._vip_ports, self._patience, self._clock
            )
        return self._keepers[owner]

    def release(self, owner: str) -> Outcome:
        if self._balancers.is_absent(owner) and owner not in self._keepers:
            return None
        if (wait := self.keeper(owner).release()) is None:
            del self._keepers[owner]
        return wait

    def senders_to(self, address: str) -> list[str]:
        """The owners whose load balancer has this member, or has not been read yet."""

        def may_send(owner: str) -> bool:
            keeper = self._keepers.get(owner)
            targets = keeper.targets if keeper else None
            return targets is None or address in targets

        return list(filter(may_send, self._balancers.owners()))
