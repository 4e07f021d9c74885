"""All that a controller's handlers are told."""

from dataclasses import dataclass, field

from k8s_neutron.config.loader import Config
from k8s_neutron.config.port_pool import PortPoolSettings
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.config.settings import PodSettings
from k8s_neutron.config.topology import TopologySettings

_PODS_OF_A_SMALL_CLUSTER = 1000


@dataclass(frozen=True)
class ControllerSettings:
    pods: PodSettings
    topology: TopologySettings = field(default_factory=TopologySettings)
    services: ServiceSettings = field(default_factory=ServiceSettings)
    port_pool: PortPoolSettings = field(default_factory=PortPoolSettings)
    workers: int = 8
    neutron_requests: int = 8
    sweep_interval: int | None = None
    gc_max_percent: int = 50
    policy_quota_percent: int = 50

    @classmethod
    def read(cls, config: Config) -> "ControllerSettings":
        given = config.options.controller
        return cls(
            pods=PodSettings.read(config),
            topology=TopologySettings.read(config),
            services=ServiceSettings.read(config),
            port_pool=PortPoolSettings.read(config),
            workers=given.workers,
            neutron_requests=given.neutron_requests or max(given.workers, 4),
            sweep_interval=given.sweep_interval,
            gc_max_percent=given.gc_max_percent,
            policy_quota_percent=given.policy_quota_percent,
        )

    def seconds_between_resyncs(self, pods: int) -> int:
        """A sweep lists every port, which is dear for Neutron where there are many."""
        return self.sweep_interval or (30 if pods <= _PODS_OF_A_SMALL_CLUSTER else 60)
