"""Holds all that differs between the providers of Octavia."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from k8s_neutron.config.services import PROVIDER_OPTION
from k8s_neutron.runtime.outcome import BadSetting


@dataclass(frozen=True)
class Provider:
    """What an Octavia provider can do, and the faults that the controller has to work around."""

    name: str
    algorithms: tuple[str, ...]  # The first is the default.
    # Members see a proxy's address instead of the client's. A proxy has timeouts, limits and HTTP.
    is_proxy: bool
    filters_sources: bool  # The provider enforces a listener's allowed_cidrs.
    affinity_protocols: tuple[str, ...]  # Affinity works for these. OVN ignores it for TCP.
    # The pools of a protocol share their affinity, and only deleting one of them ends it.
    shares_affinity: bool
    # The provider attaches only to networks whose first address has the family of the first VIP.
    needs_ipv4_vip: bool
    # When asked to enable a load balancer, OVN's provider says ACTIVE, but restores no VIP.
    can_be_enabled: bool
    # The provider may call a member ACTIVE that it has failed to add. Any batch adds that member.
    loses_members: bool
    # A connection through a floating IP stalls once its backend is a member of no pool.
    needs_drain_listener: bool
    changes_at_once: int | None  # The most load balancers that may be at work. None is no limit.
    pending_timeout: int  # A PENDING status is normal for this many seconds.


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
    needs_drain_listener=True,
    changes_at_once=4,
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
    needs_drain_listener=False,
    changes_at_once=None,
    pending_timeout=600,
)

_BY_NAME = {  # The best comes first.
    "ovn": OVN,
    "amphora": AMPHORA,
    "default": AMPHORA,  # Kuryr has the same default.
    "amphorav2": replace(AMPHORA, name="amphorav2"),
    "octavia": replace(AMPHORA, name="octavia"),
}


def preferred(present: Sequence[str]) -> str | None:
    """Return the best of a cloud's providers for Services, or None if none is supported."""
    return next((each.name for each in _BY_NAME.values() if each.name in present), None)


def named(name: str | None, option: str = PROVIDER_OPTION) -> Provider:
    if (provider := _BY_NAME.get(name or "default")) is None:
        raise BadSetting(option, "write ovn or amphora.")
    return provider
