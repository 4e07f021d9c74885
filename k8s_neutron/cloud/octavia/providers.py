"""All that differs between Octavia's providers."""

from dataclasses import dataclass, replace

from k8s_neutron.config.services import PROVIDER_OPTION
from k8s_neutron.runtime.outcome import BadSetting


@dataclass(frozen=True)
class Provider:
    name: str
    algorithms: tuple[str, ...]  # The first is the default.
    # Members see its address and not the client's. It has timeouts, limits and HTTP.
    is_proxy: bool
    filters_sources: bool
    affinity_protocols: tuple[str, ...]  # Where it works. OVN accepts it for TCP, to no effect.
    # The pools of a protocol share their affinity, and only deleting one of them ends it.
    shares_affinity: bool
    # It attaches to just those networks whose first address has the family of the first VIP.
    needs_ipv4_vip: bool
    can_be_enabled: bool  # OVN's says ACTIVE, and leaves a load balancer without its VIPs.
    # It may call a member ACTIVE that it has failed to add. Any batch for its pool adds it.
    loses_members: bool
    pending_timeout: int  # Seconds in PENDING that are normal.


OVN = Provider(
    name="ovn",
    algorithms=("SOURCE_IP_PORT",),
    is_proxy=False,
    filters_sources=False,
    affinity_protocols=("UDP",),
    shares_affinity=True,
    needs_ipv4_vip=True,
    can_be_enabled=False,
    loses_members=True,
    pending_timeout=60,
)
AMPHORA = Provider(
    name="amphora",
    algorithms=("ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP"),
    is_proxy=True,
    filters_sources=True,
    affinity_protocols=("TCP", "UDP", "SCTP"),
    shares_affinity=False,
    needs_ipv4_vip=False,
    can_be_enabled=True,
    loses_members=False,
    pending_timeout=600,
)

_BY_NAME = {
    "ovn": OVN,
    "amphora": AMPHORA,
    "default": AMPHORA,  # As in Kuryr.
    "amphorav2": replace(AMPHORA, name="amphorav2"),
    "octavia": replace(AMPHORA, name="octavia"),
}


def named(name: str | None, option: str = PROVIDER_OPTION) -> Provider:
    if (provider := _BY_NAME.get(name or "default")) is None:
        raise BadSetting(option, "write ovn or amphora.")
    return provider
