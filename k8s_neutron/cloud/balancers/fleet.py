"""The keepers of all load balancers, and the questions that concern more than one."""

from collections.abc import Callable

from k8s_neutron.cloud.balancers.inventory import Balancers
from k8s_neutron.cloud.balancers.keeper import Keeper
from k8s_neutron.cloud.balancers.pace import Pace
from k8s_neutron.cloud.balancers.vip_ports import VipPorts
from k8s_neutron.cloud.session import Json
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
            shared = self._balancers, self._vip_ports, self._is_leaving, self._patience
            self._keepers[owner] = Keeper(owner, *shared, Pace(self._clock))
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

    def _is_leaving(self, raw: Json) -> bool:
        """An address has one owner at a time. So one of ours that holds it is as good as gone."""
        if (owner := self._balancers.owner_of(raw)) is None:
            return False
        keeper = self._keepers.get(owner)
        return keeper is None or keeper.pace.seconds_busy < self._patience
