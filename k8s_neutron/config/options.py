"""Every option. Where Kuryr had the same one, it has Kuryr's name and section."""

import re
from typing import Any

from oslo_config import cfg, types

DEFAULT_OVSDB = "unix:/run/openvswitch/db.sock"


class _Names(types.List):
    """A list that forgives brackets, quotes, line breaks and spare commas."""

    def __call__(self, value: Any) -> list[str]:
        if isinstance(value, list):
            return value
        if value.startswith("[") and value.endswith("]"):
            value = value[1:-1]
        items = (item.strip().strip("\"'") for item in re.split(r"[,\n]", value))
        return list(dict.fromkeys(filter(None, items)))


def _names(name: str, help: str, **more: Any) -> cfg.Opt:
    return cfg.Opt(name, type=_Names(), help=help, **{"default": [], **more})


def _port(name: str, default: int, serves: str) -> cfg.Opt:
    return cfg.PortOpt(name, default=default, help=f"TCP port of {serves}. 0 turns it off.")


_KUBERNETES = [
    cfg.StrOpt("kubeconfig", help="A kubeconfig file. It replaces api_root and the credentials."),
    cfg.StrOpt(
        "api_root",
        help="URL of the API server, not its cluster IP. With neither this nor kubeconfig: "
        "$K8S_API, else the pod's service account, else $KUBECONFIG.",
    ),
    cfg.StrOpt(
        "token_file",
        help="File with a bearer token, which may be replaced at any time. "
        "By default the pod's service account token, if there is one.",
    ),
    cfg.StrOpt("ssl_client_crt_file", help="Client certificate, instead of a token."),
    cfg.StrOpt("ssl_client_key_file", help="Key of the client certificate."),
    cfg.StrOpt("ssl_ca_crt_file", help="Certificate of the cluster's authority."),
    cfg.BoolOpt("ssl_verify_server_crt", default=True, help="Verify the API server's certificate."),
    cfg.StrOpt(
        "node_name",
        help="Daemon only: the name of this Node. By default $KUBERNETES_NODE_NAME, "
        "else the host name in lower case.",
    ),
    cfg.StrOpt(
        "pod_subnets_driver",
        default="default",
        help="namespace: each namespace gets a network of its own, from [namespace_subnet]. "
        "default: all pods share [neutron_defaults] pod_subnet.",
    ),
    cfg.StrOpt(
        "pod_vif_driver",
        default="neutron-vif",
        help="neutron-vif: nodes are hosts that Neutron binds ports to. nested-vlan: they are VMs "
        "on trunks. For the controller, a Node's label k8s-neutron.io/vif-driver overrides it.",
    ),
    _names(
        "service_cidrs",
        "The ranges of cluster IPs. By default the cluster's ServiceCIDRs, "
        "which Kubernetes has since 1.33.",
    ),
    cfg.StrOpt(
        "endpoints_driver_octavia_provider",
        help="Octavia's provider for Services: ovn or amphora. By default amphora. "
        "A change replaces every load balancer.",
    ),
]

_NEUTRON = [
    cfg.StrOpt(
        "cloud",
        help="An entry of clouds.yaml. Instead, this section may hold keystoneauth's options: "
        "auth_type, auth_url, and those of that type. With neither, the OS_ variables count.",
    ),
    cfg.StrOpt(
        "auth_type",
        deprecated_name="auth_plugin",
        help="A keystoneauth plugin, such as password or v3applicationcredential. "
        "All of its options are read from this section, not only those below.",
    ),
    cfg.StrOpt("auth_url", help="URL of Keystone."),
    *(
        cfg.StrOpt(name, secret=name.endswith(("password", "secret")), help=f"For {plugin}.")
        for plugin, names in (
            ("password", "username password user_domain_name project_name project_domain_name"),
            ("v3applicationcredential", "application_credential_id application_credential_secret"),
        )
        for name in names.split()
    ),
    cfg.StrOpt("auth_section", help="Another section that holds auth_type and its options."),
    cfg.StrOpt("cafile", help="Certificates of the cloud's authority."),
    cfg.StrOpt("certfile", help="Client certificate."),
    cfg.StrOpt("keyfile", help="Key of the client certificate."),
    cfg.BoolOpt("insecure", default=False, help="Do not verify the cloud's certificates."),
    cfg.IntOpt("timeout", default=60, min=1, help="Seconds to wait for an answer."),
    cfg.StrOpt("region_name", help="Region of Neutron in the catalog."),
    cfg.StrOpt(
        "endpoint_type",
        deprecated_opts=[cfg.DeprecatedOpt("interface"), cfg.DeprecatedOpt("valid_interfaces")],
        help="Interface in the catalog: public, internal or admin. Of a list, the first.",
    ),
    cfg.StrOpt("endpoint_override", help="URL of Neutron, instead of the catalog's."),
]

_NEUTRON_DEFAULTS = [
    cfg.StrOpt("project", help="Project of the ports, by name or id. By default the login's."),
    _names(
        "pod_subnet",
        "Subnet that the pods share, by name or id; or an IPv4 and an IPv6 subnet of one "
        "network. A network's name or id stands for its subnets. "
        "Required unless pod_subnets_driver is namespace.",
    ),
    _names(
        "offered_subnets",
        "Subnets that a namespace may choose with the annotation k8s-neutron.io/subnet, "
        "by name or id. A network stands for its subnets.",
    ),
    _names(
        "node_subnet",
        "Subnet of the nodes' own ports, written as pod_subnet. Without it, nodes get no port.",
    ),
    _names(
        "node_security_groups",
        "Security groups of the nodes' ports. Their ingress rules open the hypervisors' own "
        "services to pods. Required with node_subnet.",
    ),
    _names(
        "pod_security_groups",
        "Security groups of new pods, by name or id. By default the project's default group.",
    ),
    cfg.BoolOpt(
        "use_address_groups",
        default=False,
        help="Whether the peers of NetworkPolicies are address groups, or a rule for each address. "
        "Set it only if Neutron's backend enforces address groups: one that ignores them admits "
        "everyone, and Neutron's API does not tell. docs/policies.md shows how to check.",
    ),
    _names(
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
    _names(
        "offered_floating_ips",
        "Addresses or ranges that a Service may ask for as its loadBalancerIP, "
        "and a pod with k8s-neutron.io/floating-ip. Write NAMESPACE:ADDRESS to offer one to that "
        "namespace alone. Any other belongs to the first namespace that uses it.",
    ),
    cfg.IntOpt(
        "lbaas_activation_timeout",
        help="Seconds after which a load balancer in PENDING counts as stuck. "
        "By default 60 for ovn, and 600 for amphora.",
    ),
    _names(
        "host_map",
        "Neutron's host name for each node, where it differs, as NODE:HOST pairs. "
        "* matches the other nodes, as in: n1:cmp1, *:{node}.example.org",
    ),
    cfg.StrOpt("ovs_bridge", default="br-int", help="The bridge, if a port's binding names none."),
    cfg.IntOpt(
        "network_device_mtu",
        default=0,
        min=0,
        help="Upper limit of a pod's MTU. With 0, the MTU is that of the network.",
    ),
    _names("resource_tags", "More tags for what is created in Neutron."),
]

_EXTRA_INTERFACES = [
    _names(
        "subnets",
        "Subnets that a NetworkAttachmentDefinition may name, by name or id. A network stands for "
        "its subnets. No NetworkPolicy applies to an extra interface.",
    ),
    _names(
        "security_groups",
        "Security groups of extra interfaces on Neutron networks. By default pod_security_groups.",
    ),
    _names(
        "shared",
        "NetworkAttachmentDefinitions that pods of any namespace may use, as NAMESPACE/NAME, "
        "or NAMESPACE for all of its own.",
    ),
]

_OVS_NETWORKS = [
    _names("bridges", 'On a node: the bridges that a definition of "type": "ovs" may use.'),
    _names(
        "vlans",
        "The VLANs that it may use, as in: 100, 200-299, br2:300. 0 is untagged traffic. "
        "A definition that names no VLAN carries every one, and needs all, or BRIDGE:all.",
    ),
    _names("ipam_types", "The IPAM plugins that it may run, such as host-local and static."),
    _names("interface_types", "The values that its interface_type may have.", default=["system"]),
    cfg.IntOpt(
        "min_mtu",
        default=1280,
        min=68,
        max=65535,
        help="The least mtu that it may have. OVS lowers a bridge's own interface to match.",
    ),
    cfg.BoolOpt(
        "allow_ovn_port",
        default=False,
        help="Whether pods may ask for an ovnPort. Then any pod can take any VM's port.",
    ),
]

_POD_ANNOTATIONS = [
    _names(
        "addresses",
        "Addresses that pods may ask for on a network that is not their namespace's own, with "
        "k8s-neutron.io/ip or the ips of an extra interface. Each entry is NAMESPACE:RANGE, and * "
        "is any namespace, as in: shop:10.10.0.16/28, dns:10.10.0.53, shop:fd00::10/124",
    ),
    _names(
        "mac_addresses",
        "MAC addresses that pods may ask for on an extra interface on Neutron. Each entry is "
        "NAMESPACE:PREFIX, and * is any namespace or address, as in: shop:02:00:00:aa, voip:*",
    ),
    _names(
        "security_groups",
        "Groups that pods may join with k8s-neutron.io/security-groups, by name or id. "
        "NAMESPACE:GROUP offers one to a single namespace, as in: monitored, shop:db-clients",
    ),
    _names(
        "floating_ip_namespaces",
        "Namespaces whose pods may have a k8s-neutron.io/floating-ip, or * for all.",
    ),
    _names(
        "floating_security_groups",
        "Groups that such a pod joins. Their rules decide what the outside may reach.",
    ),
    cfg.IntOpt(
        "keep_address_seconds",
        default=3600,
        min=0,
        help="How long k8s-neutron.io/keep-address keeps a port that no StatefulSet needs.",
    ),
]

OPTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [
        cfg.StrOpt("http_address", help="Address for health checks and metrics. By default all.")
    ],
    "kubernetes": _KUBERNETES,
    "neutron": _NEUTRON,
    "neutron_defaults": _NEUTRON_DEFAULTS,
    "namespace_subnet": [
        cfg.StrOpt(
            "pod_router", help="The router that joins the cluster's subnets, by name or id."
        ),
        _names(
            "pod_subnet_pool",
            "Subnet pool of the namespaces, by name or id; or an IPv4 and an IPv6 pool. "
            "A new subnet has its pool's default prefix length.",
        ),
        cfg.IntOpt(
            "spare_networks",
            default=1,
            min=0,
            max=100,
            help="Networks that are kept ready for new namespaces.",
        ),
    ],
    "pod_vif_nested": [
        _names(
            "worker_nodes_subnets",
            "Subnets of the nodes that are VMs, by name or id. "
            "Only trunks whose parent port is on one of them are used.",
            deprecated_name="worker_nodes_subnet",
        )
    ],
    "binding": [
        cfg.StrOpt(
            "link_iface",
            help="On a node that is a VM: the interface of its trunk. "
            "If there is none of that name, the one with the MAC of the trunk's parent port.",
        )
    ],
    "extra_interfaces": _EXTRA_INTERFACES,
    "ovs_networks": _OVS_NETWORKS,
    "pod_annotations": _POD_ANNOTATIONS,
    "ingress": [
        cfg.StrOpt(
            "provider",
            default="amphora",
            help="Octavia's provider for Ingresses, which needs L7 policies. "
            "A change replaces their load balancers.",
        )
    ],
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
            default=100,
            min=0,
            help="The most warm ports in the cluster. 0 turns them off.",
        ),
        cfg.IntOpt(
            "idle_timeout",
            default=600,
            min=1,
            max=604800,
            help="Seconds for which a pool stays ready for another burst like its last.",
        ),
    ],
    "octavia_defaults": [
        cfg.StrOpt(
            "lb_algorithm",
            help="By default SOURCE_IP_PORT for ovn, which has no other, "
            "and ROUND_ROBIN for amphora.",
        ),
        *(
            cfg.IntOpt(
                f"timeout_{side}_data",
                default=0,
                help=f"For amphora: milliseconds after which a silent {side} is cut off. "
                "With 0, Octavia's default.",
            )
            for side in ("client", "member")
        ),
    ],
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
            help="Seconds between sweeps, which compare the cloud with the cluster. "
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
            default=50,
            min=1,
            max=100,
            help="The share of the project's quotas of security groups and rules that the "
            "NetworkPolicies of one namespace may take.",
        ),
    ],
    "cni_daemon": [
        cfg.IntOpt(
            "vif_annotation_timeout",
            default=60,
            min=1,
            max=3600,
            help="Seconds that ADD waits for a pod's port to exist and carry packets.",
        )
    ],
    "os_vif_ovs": [
        cfg.StrOpt("ovsdb_connection", default=DEFAULT_OVSDB, help="The unix socket of OVSDB.")
    ],
    "health_server": [_port("port", 8082, "the controller's /alive and /ready")],
    "cni_health_server": [_port("port", 8090, "the daemon's /alive and /ready")],
    "prometheus_exporter": [
        _port("controller_exporter_port", 9654, "the controller's /metrics"),
        _port("cni_exporter_port", 9655, "the daemon's /metrics"),
    ],
}


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """For oslo-config-generator."""
    return list(OPTIONS.items())
