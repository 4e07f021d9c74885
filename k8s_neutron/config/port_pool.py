"""The settings of what is made before anyone needs it."""

from dataclasses import dataclass

from k8s_neutron.config.loader import Config

MOST_ON_A_NODE = 200  # They all fit into its ConfigMap, and it runs fewer pods than that.


@dataclass(frozen=True)
class PortPoolSettings:
    min_size: int = 0  # In a pool.
    max_size: int = MOST_ON_A_NODE
    total: int = 0
    idle_seconds: float = 600
    spare_networks: int = 0

    @classmethod
    def read(cls, config: Config) -> "PortPoolSettings":
        """Kuryr takes any number for its two options, so none of them is refused."""
        given = config.options.vif_pool
        max_size = (
            given.ports_pool_max if 0 < given.ports_pool_max < MOST_ON_A_NODE else MOST_ON_A_NODE
        )
        return cls(
            min_size=min(max(given.ports_pool_min, 0), max_size),
            max_size=max_size,
            total=given.ports_total_max,
            idle_seconds=given.idle_timeout,
            spare_networks=config.options.namespace_subnet.spare_networks,
        )
