"""The settings that say how the cluster's networks hang together."""

from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import ip_network

from k8s_neutron.config.loader import Config
from k8s_neutron.runtime.outcome import BadSetting

DRIVER_OPTION = "[kubernetes] pod_subnets_driver"
ROUTER_OPTION = "[namespace_subnet] pod_router"
POOL_OPTION = "[namespace_subnet] pod_subnet_pool"
OFFER_OPTION = "[neutron_defaults] offered_subnets"
NODE_SUBNET_OPTION = "[neutron_defaults] node_subnet"
NODE_GROUPS_OPTION = "[neutron_defaults] node_security_groups"
SERVICE_OPTION = "[kubernetes] service_cidrs"


@dataclass(frozen=True)
class TopologySettings:
    per_namespace: bool = False
    router: str | None = None
    pools: Sequence[str] = ()
    offered: Sequence[str] = ()
    node_subnets: Sequence[str] = ()
    node_groups: Sequence[str] = ()
    service_ranges: Sequence[str] = ()

    @property
    def is_flat(self) -> bool:
        """One shared subnet, and nothing else."""
        return not (self.per_namespace or self.offered or self.node_subnets)

    @classmethod
    def read(cls, config: Config) -> "TopologySettings":
        defaults, given = config.options.neutron_defaults, config.options.namespace_subnet
        return cls(
            per_namespace=_is_per_namespace(config),
            router=given.pod_router,
            pools=tuple(given.pod_subnet_pool),
            offered=tuple(defaults.offered_subnets),
            node_subnets=tuple(defaults.node_subnet),
            node_groups=tuple(defaults.node_security_groups),
            service_ranges=tuple(map(_range, config.options.kubernetes.service_cidrs)),
        )


def _is_per_namespace(config: Config) -> bool:
    driver: str = config.options.kubernetes.pod_subnets_driver.lower()
    if driver not in ("namespace", "default"):
        raise BadSetting(
            DRIVER_OPTION, f"{driver[:60]!r} is no driver: write namespace or default."
        )
    return driver == "namespace"


def _range(text: str) -> str:
    try:
        if "/" in text:
            return str(ip_network(text, strict=False))
    except ValueError:
        pass
    fix = "Write ranges, as in: 10.96.0.0/16, fd00:96::/112"
    raise BadSetting(SERVICE_OPTION, f"{text[:60]!r} will not do. {fix}")
