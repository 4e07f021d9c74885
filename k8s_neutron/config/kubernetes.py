"""The section [kubernetes], and the settings with which a process reaches the API server."""

from dataclasses import dataclass

from oslo_config import cfg

from k8s_neutron.config import node_access
from k8s_neutron.config.sections import Config, Sections, list_option

OPTIONS: Sections = {
    "kubernetes": [
        cfg.StrOpt(
            "kubeconfig", help="A kubeconfig file. It replaces api_root and the credentials."
        ),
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
        cfg.StrOpt(
            "daemon_token_file",
            help="Daemon only: replaces token_file, on a host that also has a controller.",
        ),
        cfg.StrOpt("ssl_client_crt_file", help="Client certificate, instead of a token."),
        cfg.StrOpt("ssl_client_key_file", help="Key of the client certificate."),
        cfg.StrOpt("ssl_ca_crt_file", help="Certificate of the cluster's authority."),
        cfg.BoolOpt(
            "ssl_verify_server_crt", default=True, help="Verify the API server's certificate."
        ),
        cfg.StrOpt(
            "node_name",
            help="Daemon only: the name of this Node. By default $KUBERNETES_NODE_NAME, "
            "else the host name in lower case.",
        ),
        cfg.StrOpt(
            "kubelet_kubeconfig",
            help="Daemon only: the kubelet's kubeconfig, as an absolute path on the node. By "
            "default the running kubelet's --kubeconfig, else that of kubeadm, k3s or RKE2.",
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
            help="neutron-vif: nodes are hosts that Neutron binds ports to. nested-vlan: they are "
            "VMs on trunks. For the controller, a Node's label k8s-neutron.io/vif-driver overrides "
            "it.",
        ),
        list_option(
            "service_cidrs",
            "The ranges of cluster IPs. By default the API server is asked.",
        ),
        cfg.StrOpt(
            "endpoints_driver_octavia_provider",
            help="Octavia's provider for Services: ovn or amphora. By default amphora. "
            "A change replaces every load balancer.",
        ),
        *node_access.KUBERNETES_OPTIONS,
    ],
}


@dataclass(frozen=True)
class KubeSettings:
    """The address of the Kubernetes API server, and the credentials for it."""

    kubeconfig: str | None = None
    api_root: str | None = None
    token_file: str | None = None
    client_certificate: str | None = None
    client_key: str | None = None
    ca_file: str | None = None
    verify: bool = True

    @classmethod
    def read(cls, config: Config, is_daemon: bool = False) -> "KubeSettings":
        options = config.options.kubernetes
        own_token_file = options.daemon_token_file if is_daemon else None
        return cls(
            kubeconfig=options.kubeconfig,
            api_root=options.api_root,
            token_file=own_token_file or options.token_file,
            client_certificate=options.ssl_client_crt_file,
            client_key=options.ssl_client_key_file,
            ca_file=options.ssl_ca_crt_file,
            verify=options.ssl_verify_server_crt,
        )
