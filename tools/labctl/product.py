"""k8s-neutron itself, deployed the way the README tells an operator to."""

import base64
import hashlib
import json
import shutil
from pathlib import Path

from . import hosts, install, pki, process
from .kubernetes import kubectl
from .layout import (
    ADDRESS,
    API_SERVER,
    CHECKOUT,
    CLOUD_CA,
    FILES,
    KEYSTONE,
    NODES,
    OFFERED_EXTERNAL_IP,
    PASSWORD,
    POD_NETWORK_RANGES,
    POOLS,
    PRODUCT_VENV,
    PROFILE,
    STATE,
    WORKERS,
    on_disk,
)
from .rest import neutron
from .seed import CONTROLLER_USER, POD_NETWORK, PROJECT, project_id
from .service import Service, answers, command_succeeds
from .shell import Word, step, wait_for, write

SUBNET_ANNOTATION = "k8s-neutron.io/subnet"
WARM_ANNOTATION = "k8s-neutron.io/warm-ports"
CLOUD_CA_FILE = "/etc/k8s-neutron/cloud-ca.crt"

_BIN = PRODUCT_VENV / "bin"
_CONFIG = "/etc/k8s-neutron/k8s-neutron.conf"
PACKAGING = ("pyproject.toml", "setup.py", "constraints.txt", "README.md")
# All but the first never have a pod, and each router interface makes the next one dearer.
_ON_POD_NET = ("default", "k8s-neutron", "kube-node-lease", "kube-public")
_MANIFESTS = ("rbac", "network-grants", "network-attachment-definitions", "ingress")
CLUSTER_POLICY_DEFINITION = FILES / "cluster-network-policies.yaml"
_OVS_OFFER = "[ovs_networks]\nbridges = br1, br2\nvlans = all\nipam_types = host-local, static\n"
_EXTERNAL_IP_OFFER = f"k8s-neutron.io/offered-external-ips={OFFERED_EXTERNAL_IP}"
_DEPLOYED = STATE / "deployed"

SERVICES = (
    Service(
        "controller",
        "ctl",
        [_BIN / "k8s-neutron-controller"],
        answers(f"http://{ADDRESS['ctl']}:8082/ready"),
    ),
    *(
        Service(
            f"daemon-{node}",
            node,
            [_BIN / "k8s-neutron-daemon"],
            answers(f"http://{ADDRESS[node]}:8090/ready"),
        )
        for node in NODES
    ),
)
_STANDBY_CONFIG = "/etc/k8s-neutron/standby.conf"
HEALTH_PORTS = {"controller": 8082, "standby": 8083}  # These serve /metrics too.
# A second controller, which runs only when it is asked for.
STANDBY = Service(
    "standby",
    "ctl",
    [
        _BIN / "k8s-neutron-controller",
        *(f"--config-file={path}" for path in (_CONFIG, _STANDBY_CONFIG)),
        f"--config-dir={_CONFIG}.d",
    ],
    answers(f"http://{ADDRESS['ctl']}:{HEALTH_PORTS['standby']}/ready"),
)


def fingerprint(*paths: Path) -> str:
    """Changes when the files under these paths do, or the checkout's place."""
    digest = hashlib.sha256()
    for path in paths:
        for file in [path] if path.is_file() else sorted(path.rglob("*")):
            if file.is_file() and "__pycache__" not in file.parts:
                digest.update(bytes(file) + file.read_bytes())
    return digest.hexdigest()


def install_checkout() -> None:
    """An editable install, made through links so that the build writes nothing in the checkout."""

    def editable() -> None:
        staging = PRODUCT_VENV / "source"
        staging.mkdir()
        for name in (*PACKAGING, "k8s_neutron"):
            (staging / name).symlink_to(CHECKOUT / name)
        install.make_venv(PRODUCT_VENV, "-c", staging / "constraints.txt", "--editable", staging)

    pins = fingerprint(*(CHECKOUT / name for name in PACKAGING if name != "README.md"))
    install.part("k8s-neutron from this checkout", PRODUCT_VENV, pins, editable)


def up() -> None:
    """Deploys the checkout's code, unless it is what runs already."""
    code = fingerprint(CHECKOUT / "k8s_neutron", CHECKOUT / "etc", CHECKOUT / "constraints.txt")
    if not _DEPLOYED.exists() or _DEPLOYED.read_text() != code:
        step("Deploying k8s-neutron")
        for service in (STANDBY, *SERVICES):
            process.stop(service.name)
        _configure()
        write(_DEPLOYED, code)
    for service in SERVICES:
        service.launch()
    for service in SERVICES:
        service.await_ready()
    await_cluster()


def address(host: str) -> str:
    """Where the process that belongs to a host serves its health and metrics."""
    return ADDRESS[host]


def operator(host: str) -> list[Word]:
    """The host to run on, and the words that run k8s-neutron with this host's configuration."""
    return [host, _BIN / "k8s-neutron"]


def await_cluster() -> None:
    kubectl("wait", "--for=condition=Ready", "--timeout=120s", *(f"node/{n}" for n in NODES))
    for node in NODES:
        has_port = command_succeeds(node, "ip", "link", "show", "k8s-neutron0")
        wait_for(f"the port of {node} (see: tools/lab logs controller)", has_port)
    kubectl(
        "wait", "--for=condition=Available", "--timeout=180s", "-n=kube-system", "deploy/coredns"
    )


def forget_deployment() -> None:
    """The next up deploys afresh."""
    _DEPLOYED.unlink(missing_ok=True)


def await_networks(timeout: float = 240) -> None:
    """Until each namespace that is to have a network has it. Neutron is busy before that."""
    listed = (
        namespace["metadata"]
        for namespace in json.loads(kubectl("get", "ns", "-o", "json"))["items"]
    )
    wanted = sum(SUBNET_ANNOTATION not in metadata.get("annotations", {}) for metadata in listed)
    wanted += 2 + PROFILE.has_octavia  # The nodes' network, pod-net, and the Services'.
    connected = {
        "name": "k8s-neutron-router",
        "project_id": project_id(PROJECT),
        "fields": "network_id",
    }

    def are_all_connected() -> bool:
        spare = {network["id"] for network in neutron.find("network", name="k8s-neutron-spare")}
        ports = neutron.find("port", **connected)
        return len({port["network_id"] for port in ports} - spare) >= wanted

    wait_for("the namespaces' networks", are_all_connected, timeout, timeout / 600)


def _configure() -> None:
    kubectl("apply", *(f"-f={CHECKOUT}/etc/kubernetes/{manifest}.yaml" for manifest in _MANIFESTS))
    kubectl("apply", "-f", CLUSTER_POLICY_DEFINITION)
    controller = _kubernetes_access("ctl", "controller") + (
        f"[neutron]\nauth_type = password\nauth_url = {KEYSTONE}\n"
        f"username = {CONTROLLER_USER}\npassword = {PASSWORD}\nproject_name = {PROJECT}\n"
        f"user_domain_name = Default\nproject_domain_name = Default\n"
        f"{_cloud_authority()}\n"
        f"[pod_vif_nested]\nworker_nodes_subnets = {WORKERS}\n\n"
        f"[extra_interfaces]\nsubnets = {POD_NETWORK}\n\n"
        "[namespaces]\negress_ips = *:auto\n\n"
    )
    write(on_disk("ctl", _CONFIG), controller, 0o600)
    flags = [*(f"--pool={pool}" for pool in POOLS), f"--offer={POD_NETWORK}", "--free-gateway=take"]
    networks = hosts.on("ctl", _BIN / "k8s-neutron", "bootstrap", *flags)
    write(on_disk("ctl", _CONFIG), controller + networks, 0o600)
    ports = f"[health_server]\nport = {HEALTH_PORTS['standby']}\n"
    ports += "[prometheus_exporter]\ncontroller_exporter_port = 0\n"
    write(on_disk("ctl", _STANDBY_CONFIG), ports)
    on_disk("ctl", f"{_CONFIG}.d").mkdir(exist_ok=True)
    annotate_namespaces()
    route_ipv6_back()
    for node in NODES:
        configure_node(node, _OVS_OFFER, "--ovs")


def annotate_namespaces() -> None:
    annotate = "annotate", "--overwrite", "namespace"
    kubectl(*annotate, *_ON_POD_NET, f"{SUBNET_ANNOTATION}={POD_NETWORK}")
    kubectl(*annotate, "kube-system", _EXTERNAL_IP_OFFER)


def _cloud_authority() -> str:
    """Gives ctl the certificate of the cloud's authority, if any, and returns its option."""
    if not CLOUD_CA:
        return ""
    write(on_disk("ctl", CLOUD_CA_FILE), Path(CLOUD_CA).read_text())
    return f"cafile = {CLOUD_CA_FILE}\n"


def configure_node(node: str, settings: str, *flags: str) -> None:
    write(on_disk(node, _CONFIG), _kubernetes_access(node, "daemon") + settings, 0o600)
    folders = {"bin": on_disk(node, "/opt/cni/bin"), "conf": on_disk(node, "/etc/cni/net.d")}
    flags += tuple(f"--{kind}-dir={path}" for kind, path in folders.items())
    hosts.on("ctl", _BIN / "k8s-neutron", "install-cni", *flags)


def route_ipv6_back() -> None:
    """The part of the external network's operator. Neutron has no SNAT for IPv6."""
    (router,) = neutron.find("router", name="k8s-neutron", project_id=project_id(PROJECT))
    addresses = (
        fixed_ip["ip_address"] for fixed_ip in router["external_gateway_info"]["external_fixed_ips"]
    )
    (hop,) = (address for address in addresses if ":" in address)
    for cidr in (POOLS[1], POD_NETWORK_RANGES[1]):
        hosts.on("outside", "ip", "route", "replace", cidr, "via", hop)


def _kubernetes_access(host: str, account: str) -> str:
    """Gives a host the token of a shipped service account, and returns its configuration."""

    def token() -> str:
        secret = f"secret/k8s-neutron-{account}-token"
        encoded = kubectl("get", "-n", "k8s-neutron", secret, "-o", "jsonpath={.data.token}")
        return base64.b64decode(encoded).decode()

    wait_for(f"the {account}'s token", token)
    write(on_disk(host, "/etc/k8s-neutron/token"), token(), 0o600)
    shutil.copy(pki.CA, on_disk(host, "/etc/k8s-neutron/ca.crt"))
    return (
        f"[kubernetes]\napi_root = {API_SERVER}\n"
        "token_file = /etc/k8s-neutron/token\nssl_ca_crt_file = /etc/k8s-neutron/ca.crt\n\n"
    )
