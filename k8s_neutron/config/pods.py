"""The section [neutron_defaults], and the settings of pods' ports.

The modules topology and services read some of the section's options too.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from oslo_config import cfg

from k8s_neutron.config.extra_interfaces import ExtraInterfaceSettings
from k8s_neutron.config.nested import NestedSettings
from k8s_neutron.config.pod_annotations import PodAnnotationSettings
from k8s_neutron.config.sections import Config, Sections, invalid_value, list_option
from k8s_neutron.runtime.outcome import BadSetting

_SMALLEST_MTU = 68
_LONGEST_TAG = 60
_NODE = re.compile(r"\*|[a-z0-9][a-z0-9.-]*")
_HOST = re.compile(r"([\w.-]|\{node\})+")


OPTIONS: Sections = {
    "neutron_defaults": [
        cfg.StrOpt("project", help="Project of the ports, by name or id. By default the login's."),
        list_option(
            "pod_subnet",
            "Subnet that the pods share, by name or id; or an IPv4 and an IPv6 subnet of one "
            "network. A network's name or id stands for its subnets. "
            "Required unless pod_subnets_driver is namespace.",
        ),
        list_option(
            "offered_subnets",
            "Subnets that a namespace may choose with the annotation k8s-neutron.io/subnet, "
            "by name or id. A network stands for its subnets.",
        ),
        list_option(
            "node_subnet",
            "Subnet of the nodes' own ports, written as pod_subnet. Without it, nodes get no port.",
        ),
        list_option(
            "node_security_groups",
            "Security groups of the nodes' ports. Their ingress rules open the hypervisors' own "
            "services to pods. Required with node_subnet.",
        ),
        list_option(
            "pod_security_groups",
            "Security groups of new pods, by name or id. By default the project's default group.",
        ),
        cfg.BoolOpt(
            "use_address_groups",
            default=False,
            help="Whether the peers of NetworkPolicies are address groups, or a rule for each "
            "address. Set it only if Neutron's backend enforces address groups: one that ignores "
            "them admits everyone, and Neutron's API does not tell. docs/policies.md shows how to "
            "check.",
        ),
        list_option(
            "service_subnet",
            "Subnet that holds the Service range, written as pod_subnet. "
            "Without it, Services get no load balancers.",
        ),
        cfg.StrOpt(
            "external_svc_net",
            help="External network of the floating IPs, by name or id. "
            "Without it, no Service, Ingress or pod gets one.",
        ),
        cfg.StrOpt("external_svc_subnet", help="Subnet of new floating IPs. By default any."),
        list_option(
            "offered_floating_ips",
            "Addresses or ranges that a Service may ask for as its loadBalancerIP, "
            "and a pod with k8s-neutron.io/floating-ip. Write NAMESPACE:ADDRESS to offer one to "
            "that namespace alone. Any other belongs to the first namespace that uses it.",
        ),
        cfg.IntOpt(
            "lbaas_activation_timeout",
            help="Seconds after which a load balancer in PENDING counts as stuck. "
            "By default 60 for ovn, and 600 for amphora.",
        ),
        list_option(
            "host_map",
            "Neutron's host name for each node, as NODE:HOST pairs. Without it, the controller "
            "finds a host whose name differs only by a domain. "
            "* matches the other nodes, as in: n1:cmp1, *:{node}.example.org",
        ),
        cfg.StrOpt(
            "ovs_bridge", default="br-int", help="The bridge, if a port's binding names none."
        ),
        cfg.IntOpt(
            "network_device_mtu",
            default=0,
            min=0,
            help="Upper limit of a pod's MTU. With 0, the MTU is that of the network.",
        ),
        list_option("resource_tags", "More tags for what is created in Neutron."),
    ],
}


@dataclass(frozen=True)
class HostMap:
    """Maps a Node's name to Neutron's name for that host."""

    hosts: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, pairs: Sequence[str]) -> "HostMap":
        hosts = {}
        for pair in pairs:
            node, _, host = (part.strip() for part in pair.partition(":"))
            if not (_NODE.fullmatch(node) and _HOST.fullmatch(host)):
                fix = "Write pairs, as in: n1:cmp1, n2:cmp2"
                raise invalid_value("[neutron_defaults] host_map", pair, fix)
            hosts[node] = host
        return cls(hosts)

    def covers(self, node: str) -> bool:
        return node in self.hosts or "*" in self.hosts

    def host_of(self, node: str) -> str:
        return self.hosts.get(node, self.hosts.get("*", node)).replace("{node}", node)


@dataclass(frozen=True)
class PodSettings:
    """Says where pods' ports are made, and what they are like."""

    subnets: Sequence[str] = ()
    security_groups: Sequence[str] = ()
    host_map: HostMap = field(default_factory=HostMap)
    bridge: str = "br-int"
    largest_mtu: int = 0
    tags: Sequence[str] = ()
    address_groups: bool = False
    nested: NestedSettings = field(default_factory=NestedSettings)
    extra_interfaces: ExtraInterfaceSettings = field(default_factory=ExtraInterfaceSettings)
    annotations: PodAnnotationSettings = field(default_factory=PodAnnotationSettings)

    @classmethod
    def read(cls, config: Config) -> "PodSettings":
        options = config.options.neutron_defaults
        if 0 < options.network_device_mtu < _SMALLEST_MTU:
            message = f"write 0, or at least {_SMALLEST_MTU}."
            raise BadSetting("[neutron_defaults] network_device_mtu", message)
        if any(len(tag) > _LONGEST_TAG for tag in options.resource_tags):
            message = f"shorten each tag to {_LONGEST_TAG} characters."
            raise BadSetting("[neutron_defaults] resource_tags", message)
        return cls(
            subnets=tuple(options.pod_subnet),
            security_groups=tuple(options.pod_security_groups),
            host_map=HostMap.parse(options.host_map),
            bridge=options.ovs_bridge,
            largest_mtu=options.network_device_mtu,
            tags=tuple(options.resource_tags),
            address_groups=options.use_address_groups,
            nested=NestedSettings.read(config),
            extra_interfaces=ExtraInterfaceSettings.read(config),
            annotations=PodAnnotationSettings.read(config),
        )
