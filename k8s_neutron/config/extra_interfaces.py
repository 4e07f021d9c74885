"""The sections and settings that say which extra interfaces pods may have."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from oslo_config import cfg

from k8s_neutron.config.sections import Config, Sections, invalid_value, list_option
from k8s_neutron.runtime.outcome import BadSetting

SUBNETS_OPTION = "[extra_interfaces] subnets"
GROUPS_OPTION = "[extra_interfaces] security_groups"
SHARED_OPTION = "[extra_interfaces] shared"
ALL_VLANS = range(4096)

_SHARED = re.compile(r"[a-z0-9][a-z0-9-]*(/[a-z0-9][a-z0-9.-]*)?")
_VLANS = re.compile(r"(?:(\S+?) *: *)?(?:(?i:all)|([0-9]{1,4})(?: *- *([0-9]{1,4}))?)")
# A bridge's name also has to be valid as the end of a node resource's name.
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")

OPTIONS: Sections = {
    "extra_interfaces": [
        list_option(
            "subnets",
            "Subnets that a NetworkAttachmentDefinition may name, by name or id. A network stands "
            "for its subnets. No NetworkPolicy applies to an extra interface.",
        ),
        list_option(
            "security_groups",
            "Security groups of extra interfaces on Neutron networks. By default "
            "pod_security_groups.",
        ),
        list_option(
            "shared",
            "NetworkAttachmentDefinitions that pods of any namespace may use, as NAMESPACE/NAME, "
            "or NAMESPACE for all of its own.",
        ),
    ],
    "ovs_networks": [
        list_option(
            "bridges", 'On a node: the bridges that a definition of "type": "ovs" may use.'
        ),
        list_option(
            "vlans",
            "The VLANs that it may use, as in: 100, 200-299, br2:300. 0 is untagged traffic. "
            "A definition that names no VLAN carries every one, and needs all, or BRIDGE:all.",
        ),
        list_option(
            "ipam_types", "The IPAM plugins that it may run, such as host-local and static."
        ),
        list_option(
            "interface_types", "The values that its interface_type may have.", default=["system"]
        ),
        cfg.IntOpt(
            "min_mtu",
            default=1280,
            min=68,
            max=65535,
            help="The least mtu that it may have. OVS lowers a bridge's own interface to match.",
        ),
        cfg.BoolOpt(
            "allow_ovn_port",
            default=False,
            help="Whether pods may ask for an ovnPort. Then any pod can take any VM's port.",
        ),
    ],
}


@dataclass(frozen=True)
class ExtraInterfaceSettings:
    """Says which Neutron subnets and NetworkAttachmentDefinitions the controller lets pods use."""

    subnets: Sequence[str] = ()
    security_groups: Sequence[str] = ()
    shared: Sequence[str] = ()

    @classmethod
    def read(cls, config: Config) -> "ExtraInterfaceSettings":
        options = config.options.extra_interfaces
        shared = tuple(entry.removesuffix("/*") for entry in options.shared)
        for entry in shared:
            if not _SHARED.fullmatch(entry):
                fix = "Write namespaces or definitions, as in: infra, default/storage"
                raise invalid_value(SHARED_OPTION, entry, fix)
        return cls(tuple(options.subnets), tuple(options.security_groups), shared)

    def shares(self, namespace: str, name: str) -> bool:
        """Return True if pods of any namespace may use this NetworkAttachmentDefinition."""
        return namespace in self.shared or f"{namespace}/{name}" in self.shared


@dataclass(frozen=True)
class OvsOffer:
    """Says what a node lets a NetworkAttachmentDefinition of the type ovs use."""

    bridges: Sequence[str] = ()
    vlans: Sequence[tuple[str | None, range]] = ()  # The bridge is None for all bridges.
    ipam_types: Sequence[str] = ()
    interface_types: Sequence[str] = ("system",)
    allows_ovn_port: bool = False
    min_mtu: int = 1280

    @classmethod
    def read(cls, config: Config) -> "OvsOffer":
        options = config.options.ovs_networks
        bridges = _names("bridges", options.bridges, "br1, br2")
        return cls(
            bridges=bridges,
            vlans=tuple(_vlans(entry, bridges) for entry in options.vlans),
            ipam_types=_names("ipam_types", options.ipam_types, "host-local, static"),
            interface_types=_names("interface_types", options.interface_types, "system, afxdp"),
            allows_ovn_port=options.allow_ovn_port,
            min_mtu=options.min_mtu,
        )

    def with_granted(self, entries: Sequence[str]) -> "OvsOffer":
        """Add the VLANs that grants offer to one pod. Each entry is BRIDGE:VLANS."""
        granted = [parse_granted_vlans(entry) for entry in entries]
        # What the node offers on all of its bridges does not extend to a granted bridge.
        own = [
            (bridge, span)
            for where, span in self.vlans
            for bridge in ([where] if where else self.bridges)
        ]
        bridges = dict.fromkeys([*self.bridges, *(bridge for bridge, _ in granted)])
        return replace(self, bridges=tuple(bridges), vlans=(*own, *granted)) if granted else self

    def vlans_on(self, bridge: str) -> set[int]:
        return {
            vlan
            for offered_on, vlans in self.vlans
            if offered_on in (None, bridge)
            for vlan in vlans
        }


def parse_granted_vlans(entry: str) -> tuple[str, range]:
    """Return the bridge and the VLANs of a text such as br1:200-299, or raise ValueError."""
    bridge = entry.partition(":")[0]
    if not _NAME.fullmatch(bridge):
        raise ValueError("Write the name of a bridge, as in: br1")
    try:
        return bridge, _vlans(entry, [bridge])[1]
    except BadSetting:
        raise ValueError("Write all, or ids from 0 to 4095, as in: 100 or 200-299") from None


def _names(option: str, entries: Sequence[str], example: str) -> tuple[str, ...]:
    names = tuple(word for entry in entries for word in entry.split())
    for name in names:
        if not _NAME.fullmatch(name):
            fix = f"Write names, as in: {example}"
            raise invalid_value(f"[ovs_networks] {option}", name, fix)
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
    raise invalid_value(option, text, fix)
