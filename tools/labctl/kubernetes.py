"""A control plane on ctl, and containerd, kubelet and kube-proxy on each node."""

import shutil
from pathlib import Path

from . import cgroups, hosts, images, pki
from .layout import (
    ADDRESS,
    ADDRESS_V6,
    CLUSTER_DNS,
    CONDA,
    CTL,
    DEBS,
    FILES,
    KUBECONFIG,
    NODES,
    PKI,
    SERVICE_RANGES,
    STATE,
    filled,
    on_disk,
)
from .service import Service, answers, command_succeeds
from .shell import Word, wait_for, write

_BIN = CONDA / "bin"
_ETCD_URL = "http://127.0.0.1:2379"
_KUBECTL: tuple[Word, ...] = (_BIN / "kubectl", "--kubeconfig", KUBECONFIG)
_REFERENCE_PLUGINS = "loopback bridge host-local static portmap bandwidth tuning".split()


def _flags(**values: object) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


def _component(name: str, **values: object) -> Service:
    flags = _flags(kubeconfig=PKI / f"{name}.conf", secure_port=0, leader_elect="false", **values)
    return Service(name, "ctl", [_BIN / name, *flags])


_ETCD = Service(
    "etcd",
    "ctl",
    [
        DEBS / "usr/bin/etcd",
        *_flags(
            data_dir=STATE / "etcd",
            listen_client_urls=_ETCD_URL,
            advertise_client_urls=_ETCD_URL,
            listen_peer_urls="http://127.0.0.1:2380",
            # Debian 12's etcd cannot be asked for progress. Unless it reports unasked, a
            # watch with no resourceVersion on a quiet resource fails with 504.
            experimental_watch_progress_notify_interval="1s",
        ),
    ],
    answers(f"{_ETCD_URL}/health"),
)
_API_SERVER = Service(
    "apiserver",
    "ctl",
    [
        _BIN / "kube-apiserver",
        *_flags(
            etcd_servers=_ETCD_URL,
            bind_address=CTL,
            advertise_address=CTL,
            allow_privileged="true",
            tls_cert_file=PKI / "apiserver.crt",
            tls_private_key_file=PKI / "apiserver.key",
            client_ca_file=pki.CA,
            authorization_mode="Node,RBAC",
            enable_admission_plugins="NodeRestriction",
            service_account_issuer="https://kubernetes.default.svc",
            service_account_key_file=PKI / "service-accounts.key",
            service_account_signing_key_file=PKI / "service-accounts.key",
            service_cluster_ip_range=",".join(SERVICE_RANGES),
            kubelet_client_certificate=PKI / "admin.crt",
            kubelet_client_key=PKI / "admin.key",
            kubelet_certificate_authority=pki.CA,
            kubelet_preferred_address_types="InternalIP",
            shutdown_watch_termination_grace_period="2s",
        ),
    ],
    command_succeeds("ctl", *_KUBECTL, "get", "--raw", "/readyz"),
)
_REGISTRY_PORT = "5001"
_REGISTRY_URL = f"http://{CTL}:{_REGISTRY_PORT}"
REGISTRY = Service(
    "registry",
    "ctl",
    ["/usr/bin/python3", "-I", FILES / "registry.py", images.REGISTRY_FOLDER, CTL, _REGISTRY_PORT],
    answers(f"{_REGISTRY_URL}/v2/"),
)
# A hosts.toml for containerd.
ONLY_OUR_REGISTRY = f'server = "{_REGISTRY_URL}"\n[host."{_REGISTRY_URL}"]\n'
_CONTROL_PLANE = (
    REGISTRY,
    _ETCD,
    _API_SERVER,
    _component(
        "kube-controller-manager",
        use_service_account_credentials="true",
        service_account_private_key_file=PKI / "service-accounts.key",
        root_ca_file=pki.CA,
        flex_volume_plugin_dir=STATE / "volume-plugins",
    ),
    _component("kube-scheduler"),
)


def _node(node: str) -> tuple[Service, Service, Service]:
    kubelet = _flags(
        config=on_disk(node, "kubelet.yaml"),
        kubeconfig=pki.KUBELET_KUBECONFIG,
        node_ip=f"{ADDRESS[node]},{ADDRESS_V6[node]}",
    )
    proxy = _flags(
        kubeconfig=PKI / "kube-proxy.conf",
        proxy_mode="nftables",
        oom_score_adj=0,
        # With zeros it leaves these sysctls alone. Some of them are machine-wide.
        conntrack_max_per_core=0,
        conntrack_tcp_timeout_established=0,
        conntrack_tcp_timeout_close_wait=0,
    )
    return (
        Service(
            f"containerd-{node}",
            node,
            ["containerd", "--config", on_disk(node, "containerd.toml")],
            command_succeeds(node, "ctr", "--connect-timeout=1s", "version"),
        ),
        Service(f"kubelet-{node}", node, [_BIN / "kubelet", *kubelet]),
        Service(f"kube-proxy-{node}", node, [_BIN / "kube-proxy", *proxy]),
    )


SERVICES = (*_CONTROL_PLANE, *(service for node in NODES for service in _node(node)))


def kubectl(*argv: Word, stdin: str = "") -> str:
    return hosts.on("ctl", *_KUBECTL, *argv, stdin=stdin)


def up() -> None:
    images.write_archive(STATE / "images.tar")
    images.write_registry()
    for service in _CONTROL_PLANE:
        service.start()
    for node in NODES:
        _node_up(node)
    expected = [*(f"node/{node}" for node in NODES), "serviceaccount/default"]
    wait_for("the nodes to register", command_succeeds("ctl", *_KUBECTL, "get", *expected))
    for node in NODES:
        _node(node)[2].start()  # It reads its Node only as it starts.
    dns = filled("coredns.yaml", image=images.COREDNS, address=CLUSTER_DNS)
    kubectl("apply", "-f", "-", stdin=dns)


def write_node_files(node: str, address: str, cgroup: str) -> None:
    values = {
        "address": address,
        "cgroup": cgroup,
        "dns": CLUSTER_DNS,
        "node": node,
        "pause": images.PAUSE,
        "pki": PKI,
        "store": on_disk(node, "/"),
    }
    for name in ("containerd.toml", "kubelet.yaml"):
        write(on_disk(node, name), filled(name, **values))
    write(on_disk(node, "registries/_default/hosts.toml"), ONLY_OUR_REGISTRY)
    on_disk(node, "/etc/kubernetes/manifests").mkdir(parents=True, exist_ok=True)
    pki.give_to_kubelet(node)


def _node_up(node: str) -> None:
    write_node_files(node, ADDRESS[node], cgroups.ensure_for_kubelet(f"pods-{node}"))
    for plugin in _REFERENCE_PLUGINS:
        shutil.copy(Path("/usr/lib/cni", plugin), on_disk(node, "/opt/cni/bin"))
    containerd, kubelet, _ = _node(node)
    containerd.start()
    hosts.on(node, "ctr", "--namespace", "k8s.io", "images", "import", STATE / "images.tar")
    kubelet.start()
