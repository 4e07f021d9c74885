"""The section [vif_pool], and the settings of warm ports and spare networks."""

from dataclasses import dataclass

from oslo_config import cfg

from k8s_neutron.config.sections import Config, Sections

QUIET_SHARE_OF_QUOTA = 0.75  # The alert and doctor warn at 80%.
# So many warm ports fit into a node's ConfigMap, and a node runs fewer pods than that.
MOST_ON_A_NODE = 200
WARM_PORTS_OF_A_SMALL_CLUSTER = 100
_WARM_PORTS_PER_NODE = 10

OPTIONS: Sections = {
    "vif_pool": [
        cfg.IntOpt(
            "ports_pool_min",
            default=3,
            help="Warm ports for each node, subnet and set of security groups in use.",
        ),
        cfg.IntOpt(
            "ports_pool_max",
            default=32,
            help="The most that such a pool grows to, after bursts or by the annotation "
            "k8s-neutron.io/warm-ports. With 0, only a node's limit of 200 holds.",
        ),
        cfg.IntOpt(
            "ports_total_max",
            min=0,
            help="The most warm ports in the cluster. 0 turns them off. The default is "
            f"{_WARM_PORTS_PER_NODE} for each node as far as the port quota has room, and at "
            f"least {WARM_PORTS_OF_A_SMALL_CLUSTER}.",
        ),
        cfg.IntOpt(
            "spare_network_ports",
            default=32,
            min=0,
            help="Warm ports that a spare network keeps for the first pods of its namespace. "
            "Each node gets an equal share, and at least one. 0 turns these ports off.",
        ),
        cfg.IntOpt(
            "idle_timeout",
            default=600,
            min=1,
            max=604800,
            help="Seconds for which a pool stays ready for another burst like its last.",
        ),
    ],
}


def default_total(nodes: int) -> int:
    return max(WARM_PORTS_OF_A_SMALL_CLUSTER, _WARM_PORTS_PER_NODE * nodes)


@dataclass(frozen=True)
class PortPoolSettings:
    """Says how many warm ports and spare networks the controller keeps ready."""

    min_size: int = 0  # This and max_size count the ports of one pool.
    max_size: int = MOST_ON_A_NODE
    total: int | None = 0  # The most warm ports in the cluster. With None, that follows its size.
    idle_seconds: float = 600
    spare_networks: int = 0
    spare_network_ports: int = 0  # On each spare network, and on all nodes together.

    def total_for(self, nodes: int) -> int:
        return default_total(nodes) if self.total is None else self.total

    @classmethod
    def read(cls, config: Config) -> "PortPoolSettings":
        """Read the settings. Kuryr takes any number as a pool's size, so none is refused."""
        options = config.options.vif_pool
        max_size = options.ports_pool_max
        if not 0 < max_size < MOST_ON_A_NODE:
            max_size = MOST_ON_A_NODE
        return cls(
            min_size=min(max(options.ports_pool_min, 0), max_size),
            max_size=max_size,
            total=options.ports_total_max,
            idle_seconds=options.idle_timeout,
            spare_networks=config.options.namespace_subnet.spare_networks,
            spare_network_ports=options.spare_network_ports,
        )
