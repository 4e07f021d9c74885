"""The section [namespace_subnet], and the settings that lay out the cluster's networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import ip_network

from oslo_config import cfg

from k8s_neutron.config.sections import Config, Sections, invalid_value, list_option
from k8s_neutron.runtime.outcome import BadSetting

DRIVER_OPTION = "[kubernetes] pod_subnets_driver"
ROUTER_OPTION = "[namespace_subnet] pod_router"
POOL_OPTION = "[namespace_subnet] pod_subnet_pool"
OFFER_OPTION = "[neutron_defaults] offered_subnets"
NODE_SUBNET_OPTION = "[neutron_defaults] node_subnet"
NODE_GROUPS_OPTION = "[neutron_defaults] node_security_groups"
SERVICE_OPTION = "[kubernetes] service_cidrs"
SPARE_NETWORKS = 1  # This is the default.

OPTIONS: Sections = {
    "namespace_subnet": [
        cfg.StrOpt(
            "pod_router", help="The router that joins the cluster's subnets, by name or id."
        ),
        list_option(
            "pod_subnet_pool",
            "Subnet pool of the namespaces, by name or id; or an IPv4 and an IPv6 pool. "
            "A new subnet has its pool's default prefix length.",
        ),
        cfg.IntOpt(
            "spare_networks",
            default=SPARE_NETWORKS,
            min=0,
            max=100,
            help="Networks that are kept ready for new namespaces.",
        ),
    ],
}


@dataclass(frozen=True)
class TopologySettings:
    """Names the router, subnets and subnet pools that the cluster's networks are built from."""

    per_namespace: bool = False
    router: str | None = None
    pools: Sequence[str] = ()
    offered: Sequence[str] = ()
    node_subnets: Sequence[str] = ()
    node_groups: Sequence[str] = ()
    service_ranges: Sequence[str] = ()

    @property
    def is_flat(self) -> bool:
        """Return True if all pods share pod_subnet, and nodes have no ports."""
        return not (self.per_namespace or self.offered or self.node_subnets)

    @classmethod
    def read(cls, config: Config) -> "TopologySettings":
        defaults = config.options.neutron_defaults
        namespaces = config.options.namespace_subnet
        return cls(
            per_namespace=_is_per_namespace(config),
            router=namespaces.pod_router,
            pools=tuple(namespaces.pod_subnet_pool),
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
    raise invalid_value(SERVICE_OPTION, text, fix)
