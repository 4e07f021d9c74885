"""The section [controller], and the settings that gather all others for the handlers."""

from dataclasses import dataclass, field

from oslo_config import cfg

from k8s_neutron.config.namespaces import NamespaceSettings
from k8s_neutron.config.node_access import NodeAccessSettings
from k8s_neutron.config.pods import PodSettings
from k8s_neutron.config.port_pool import PortPoolSettings
from k8s_neutron.config.sections import Config, Sections
from k8s_neutron.config.services import ServiceSettings
from k8s_neutron.config.shares import ShareSettings
from k8s_neutron.config.topology import TopologySettings

POLICY_QUOTA_PERCENT = 50  # This is the default.

_PODS_OF_A_SMALL_CLUSTER = 1000

OPTIONS: Sections = {
    "controller": [
        cfg.IntOpt("workers", default=8, min=1, max=64, help="Pods handled at the same time."),
        cfg.IntOpt(
            "neutron_requests",
            min=1,
            max=256,
            help="The most requests that are with Neutron at one time. It is lowered while "
            "Neutron is slow, or answers 429 or 503. By default as many as workers, or at least 4.",
        ),
        cfg.IntOpt(
            "sweep_interval",
            min=1,
            max=86400,
            help="Seconds between resyncs, which compare the cloud with the cluster. "
            "By default 30, or 60 with over 1000 pods.",
        ),
        cfg.IntOpt(
            "gc_max_percent",
            default=50,
            min=0,
            max=100,
            help="Collection halts if at least 10, and more than this share, of the pods, "
            "Services, Ingresses, namespaces or Nodes are missing although nobody saw them go. "
            "With 100 it never does.",
        ),
        cfg.IntOpt(
            "policy_quota_percent",
            default=POLICY_QUOTA_PERCENT,
            min=1,
            max=100,
            help="The share of the project's quotas of security groups and rules that the "
            "NetworkPolicies and LoadBalancer Services of one namespace may take.",
        ),
    ],
}


@dataclass(frozen=True)
class ControllerSettings:
    """All settings of the controller. Handlers have them as context.settings."""

    pods: PodSettings
    topology: TopologySettings = field(default_factory=TopologySettings)
    services: ServiceSettings = field(default_factory=ServiceSettings)
    port_pool: PortPoolSettings = field(default_factory=PortPoolSettings)
    node_access: NodeAccessSettings = field(default_factory=NodeAccessSettings)
    namespaces: NamespaceSettings = field(default_factory=NamespaceSettings)
    shares: ShareSettings = field(default_factory=ShareSettings)
    workers: int = 8
    neutron_requests: int = 8
    sweep_interval: int | None = None
    gc_max_percent: int = 50
    policy_quota_percent: int = POLICY_QUOTA_PERCENT

    @classmethod
    def read(cls, config: Config) -> "ControllerSettings":
        options = config.options.controller
        return cls(
            pods=PodSettings.read(config),
            topology=TopologySettings.read(config),
            services=ServiceSettings.read(config),
            port_pool=PortPoolSettings.read(config),
            node_access=NodeAccessSettings.read(config),
            namespaces=NamespaceSettings.read(config),
            shares=ShareSettings.read(config),
            workers=options.workers,
            neutron_requests=options.neutron_requests or max(options.workers, 4),
            sweep_interval=options.sweep_interval,
            gc_max_percent=options.gc_max_percent,
            policy_quota_percent=options.policy_quota_percent,
        )

    def seconds_between_resyncs(self, pods: int) -> int:
        """Return the period of resyncs. Each checks every port, so a large cluster has fewer."""
        return self.sweep_interval or (30 if pods <= _PODS_OF_A_SMALL_CLUSTER else 60)
