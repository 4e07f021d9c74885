"""What the operator lets pods attach beside their first interface."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from k8s_neutron.config.address_offers import AddressOffers
from k8s_neutron.config.loader import Config
from k8s_neutron.runtime.outcome import BadSetting

SUBNETS_OPTION = "[extra_interfaces] subnets"
GROUPS_OPTION = "[extra_interfaces] security_groups"
SHARED_OPTION = "[extra_interfaces] shared"
ALL_VLANS = range(4096)

_SHARED = re.compile(r"[a-z0-9][a-z0-9-]*(/[a-z0-9][a-z0-9.-]*)?")
_VLANS = re.compile(r"(?:(\S+?) *: *)?(?:(?i:all)|([0-9]{1,4})(?: *- *([0-9]{1,4}))?)")
# Also fit to be the end of a node resource's name.
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")


@dataclass(frozen=True)
class ExtraInterfaceSettings:
    """The controller's part."""

    subnets: Sequence[str] = ()
    security_groups: Sequence[str] = ()
    shared: Sequence[str] = ()
    address_offers: AddressOffers = field(default_factory=AddressOffers)

    @classmethod
    def read(cls, config: Config) -> "ExtraInterfaceSettings":
        given = config.options.extra_interfaces
        shared = tuple(each.removesuffix("/*") for each in given.shared)
        for each in shared:
            if not _SHARED.fullmatch(each):
                fix = "Write namespaces or definitions, as in: infra, default/storage"
                raise BadSetting(SHARED_OPTION, f"{each[:60]!r} will not do. {fix}")
        offers = AddressOffers.read(config)
        return cls(tuple(given.subnets), tuple(given.security_groups), shared, offers)

    def shares(self, namespace: str, name: str) -> bool:
        return namespace in self.shared or f"{namespace}/{name}" in self.shared


@dataclass(frozen=True)
class OvsOffer:
    """A node's part: all that a definition of the type ovs may use."""

    bridges: Sequence[str] = ()
    vlans: Sequence[tuple[str | None, range]] = ()  # With the bridge, unless they are for all.
    ipam_types: Sequence[str] = ()
    interface_types: Sequence[str] = ("system",)
    allows_ovn_port: bool = False
    min_mtu: int = 1280

    @classmethod
    def read(cls, config: Config) -> "OvsOffer":
        given = config.options.ovs_networks
        bridges = _names("bridges", given.bridges, "br1, br2")
        return cls(
            bridges=bridges,
            vlans=tuple(_vlans(each, bridges) for each in given.vlans),
            ipam_types=_names("ipam_types", given.ipam_types, "host-local, static"),
            interface_types=_names("interface_types", given.interface_types, "system, afxdp"),
            allows_ovn_port=given.allow_ovn_port,
            min_mtu=given.min_mtu,
        )

    def vlans_on(self, bridge: str) -> set[int]:
        return {each for where, span in self.vlans if where in (None, bridge) for each in span}


def _names(option: str, given: Sequence[str], example: str) -> tuple[str, ...]:
    names = tuple(word for each in given for word in each.split())
    for name in names:
        if not _NAME.fullmatch(name):
            fix = f"Write names, as in: {example}"
            raise BadSetting(f"[ovs_networks] {option}", f"{name[:60]!r} will not do. {fix}")
    return names


def _vlans(text: str, bridges: Sequence[str]) -> tuple[str | None, range]:
    option = "[ovs_networks] vlans"
    if found := _VLANS.fullmatch(text):
        bridge, first, last = found.groups()
        if bridge and bridge not in bridges:
            raise BadSetting(option, f"{bridge[:60]!r} is not among the bridges. Add it there.")
        span = range(int(first), int(last or first) + 1) if first else ALL_VLANS
        if span and span[-1] in ALL_VLANS:
            return bridge, span
    fix = "Write all, or ids from 0 to 4095, as in: 100, 200-299, br2:300"
    raise BadSetting(option, f"{text[:60]!r} will not do. {fix}")
