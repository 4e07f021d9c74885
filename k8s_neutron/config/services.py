"""The settings for Services and Ingresses.

Kuryr has most of these options. A wrong name in one stops Services alone, and never pods.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network

from k8s_neutron.config.loader import Config
from k8s_neutron.runtime.outcome import BadSetting

SUBNET_OPTION = "[neutron_defaults] service_subnet"
EXTERNAL_OPTION = "[neutron_defaults] external_svc_net"
EXTERNAL_SUBNET_OPTION = "[neutron_defaults] external_svc_subnet"
FLOATING_OPTION = "[neutron_defaults] offered_floating_ips"
PROVIDER_OPTION = "[kubernetes] endpoints_driver_octavia_provider"
INGRESS_PROVIDER_OPTION = "[ingress] provider"
ALGORITHM_OPTION = "[octavia_defaults] lb_algorithm"


@dataclass(frozen=True)
class ServiceSettings:
    subnets: Sequence[str] = ()  # With none, Services are not ours to serve.
    provider: str | None = None
    external_network: str | None = None
    external_subnet: str | None = None
    offered: Sequence[IPv4Network] = ()
    algorithm: str | None = None
    client_timeout: int = 0
    member_timeout: int = 0
    patience: int | None = None
    ingress_provider: str = "amphora"

    @classmethod
    def read(cls, config: Config) -> "ServiceSettings":
        defaults, octavia = config.options.neutron_defaults, config.options.octavia_defaults
        provider = config.options.kubernetes.endpoints_driver_octavia_provider
        return cls(
            subnets=tuple(defaults.service_subnet),
            provider=provider and provider.lower(),
            external_network=defaults.external_svc_net,
            external_subnet=defaults.external_svc_subnet,
            offered=tuple(map(_offer, defaults.offered_floating_ips)),
            algorithm=octavia.lb_algorithm and octavia.lb_algorithm.upper(),
            client_timeout=octavia.timeout_client_data,
            member_timeout=octavia.timeout_member_data,
            patience=max(defaults.lbaas_activation_timeout or 0, 0) or None,
            ingress_provider=config.options.ingress.provider.lower(),
        )


def _offer(text: str) -> IPv4Network:
    try:
        return IPv4Network(text)
    except ValueError:
        fix = "Write IPv4 addresses or ranges, as in: 203.0.113.7, 203.0.113.64/28"
        raise BadSetting(FLOATING_OPTION, f"{text[:60]!r} will not do. {fix}") from None
