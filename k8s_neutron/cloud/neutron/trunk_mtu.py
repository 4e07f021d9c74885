"""Fits the cluster's own networks to the nested nodes, whose trunks take no larger MTU."""

import logging
from collections.abc import Iterable

from k8s_neutron.cloud.mark import OwnedResources
from k8s_neutron.cloud.neutron.client import Neutron
from k8s_neutron.cloud.neutron.networks import Network, mtu_of
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.config.nested import WORKERS_OPTION, NestedSettings
from k8s_neutron.runtime.outcome import BadSetting

LOG = logging.getLogger(__name__)

_LEAST_FOR_IPV6 = 1280


def read(neutron: Neutron, settings: NestedSettings, families: Iterable[int]) -> int | None:
    """Return the least MTU of the workers' networks, or None if no network is to get that MTU."""
    try:
        subnets = [neutron.named("subnet", name, WORKERS_OPTION) for name in settings.subnets]
    except BadSetting:  # The nested nodes get an Event for that.
        return None
    network_ids = sorted({subnet["network_id"] for subnet in subnets if subnet})
    found = neutron.search("network", id=network_ids) if network_ids else []
    least = min(map(mtu_of, found), default=None)
    return None if least and least < _LEAST_FOR_IPV6 and 6 in families else least


def exceeds(network_mtu: int, trunk_mtu: int | None) -> bool:
    return trunk_mtu is not None and network_mtu > trunk_mtu


def is_ours_to_lower(owned: OwnedResources, network: Network, trunk_mtu: int | None) -> bool:
    """Return True for a network of bootstrap's whose MTU is too large."""
    has_our_subnet = any(owned.mark_of(subnet.ownership) for subnet in network.subnets)
    if not exceeds(network.mtu, trunk_mtu) or not has_our_subnet:
        return False
    return owned.mark_of(owned.neutron.get("network", network.id)) is not None


def lower(neutron: Neutron, network: Network, trunk_mtu: int | None) -> bool:
    """Return False if Neutron refuses. The network then still serves the compute nodes."""
    try:
        neutron.update("network", network.id, mtu=trunk_mtu)
    except CloudError as refusal:
        LOG.warning("%s keeps its MTU, too large for nested nodes: %s", network.name, refusal)
        return False
    LOG.info("Lowered the MTU of %s to %s, for the nested nodes", network.name, trunk_mtu)
    return True
