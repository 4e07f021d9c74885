"""Kuryr's last release. As a peer it has port pools, one subnet of the admin's, and pods only."""

import json
import re
import tarfile
from pathlib import Path

from .. import hosts, install, kube_api, pki, process
from ..kubernetes import kubectl
from ..layout import (
    API_SERVER,
    CLOUD_CA,
    ETC,
    FILES,
    INSTALLED,
    KEYSTONE,
    NODES,
    PASSWORD,
    PKI,
    TOOLS_VENV,
    on_disk,
)
from ..rest import Json, neutron
from ..seed import project_id
from ..service import Service, answers, command_succeeds
from ..shell import run, write

_POOL = 10  # Its ports_pool_min and ports_pool_batch.

_RELEASE = "kuryr-kubernetes==10.0.0"
_RELEASE_DATE = "2024-04-15"  # Later versions of its dependencies break it.
_VENV = INSTALLED / "kuryr"
_CRDS = _VENV / "crds"
CONFIG = ETC / "kuryr.conf"
_NAME = "kuryr-peer"
_WITH_FINALIZERS = {
    "/api/v1": "pods services",
    "/apis/networking.k8s.io/v1": "networkpolicies",
    "/apis/openstack.org/v1": "kuryrports kuryrnetworks kuryrloadbalancers kuryrnetworkpolicies",
}
_FIXES = (
    # Kuryr names no datapath, so os-vif would switch br-int to the kernel's, which the lab lacks.
    ("vif_plug_ovs/constants.py", r"(OVS_DATAPATH_SYSTEM = ).*", r"\1'netdev'"),
    # On a DEL without a namespace, for a pod that it does not know, it deletes the node's eth0.
    (
        "kuryr_kubernetes/cni/plugins/k8s_cni_registry.py",
        r"b_base\.cleanup\(params\.CNI_IFNAME",
        r"params.CNI_NETNS and \g<0>",
    ),
)
_SHARED_SETTINGS = f"""
[DEFAULT]
use_stderr = true
[kubernetes]
api_root = {API_SERVER}
token_file =
ssl_client_crt_file = {PKI / "admin.crt"}
ssl_client_key_file = {PKI / "admin.key"}
ssl_ca_crt_file = {pki.CA}
ssl_verify_server_crt = true
vif_pool_driver = neutron
[neutron]
auth_type = password
auth_url = {KEYSTONE}
cafile = {CLOUD_CA}
password = {PASSWORD}
user_domain_name = Default
project_domain_name = Default
[neutron_defaults]
ovs_bridge = br-int
resource_tags = {_NAME}
[oslo_concurrency]
lock_path = /run/kuryr-lock
[os_vif_ovs]
ovsdb_connection = unix:/run/openvswitch/db.sock
[vif_plug_ovs_privileged]
helper_command = {_VENV / "bin/privsep-helper"}
"""

SERVICES = (
    Service(
        "kuryr-controller",
        "ctl",
        [_VENV / "bin/kuryr-k8s-controller", "--config-file", CONFIG],
        answers("http://127.0.0.1:8082/alive"),
    ),
    *(
        Service(
            f"kuryr-daemon-{node}",
            node,
            [_VENV / "bin/kuryr-daemon", "--config-file", CONFIG],
            command_succeeds(node, "curl", "--silent", "http://127.0.0.1:5036/"),
            {"KUBERNETES_NODE_NAME": node},
        )
        for node in NODES
    ),
)


def plugin(node: str) -> Json:
    return {"type": _NAME, "kuryr_conf": str(CONFIG)}


def download() -> None:
    install.part("Kuryr", _VENV, (_RELEASE, _RELEASE_DATE, _FIXES), _install)


def up() -> None:
    subnet, group = _make_network()
    settings = f"""
[kubernetes]
enabled_handlers = vif,kuryrport
[neutron]
username = admin
project_name = admin
[neutron_defaults]
project = {project_id("admin")}
pod_subnet = {subnet}
pod_security_groups = {group}
[vif_pool]
ports_pool_min = {_POOL}
ports_pool_batch = {_POOL}
"""
    start(settings, _NAME)


def start(settings: str, executable: str) -> None:
    """The settings follow those that every Kuryr of the lab has."""
    kubectl("apply", "-f", _CRDS)
    kubectl("wait", "--for=condition=Established", "-f", _CRDS)
    write(CONFIG, _SHARED_SETTINGS + settings, 0o600)
    for node in NODES:
        script = (FILES / "kuryr_cni.py").read_text()
        write(on_disk(node, f"/opt/cni/bin/{executable}"), script, 0o755)
    for service in SERVICES:
        service.launch()
    for service in SERVICES:
        service.await_ready()


def down() -> None:
    for service in SERVICES:
        process.kill(service.name)
    for api, kinds in _WITH_FINALIZERS.items():
        for kind in kinds.split():
            _drop_finalizers(api, kind)
    kubectl("delete", "--ignore-not-found", "-f", _CRDS)
    for network in neutron.find("network", name=_NAME):
        for port in neutron.find("port", network_id=network["id"]):
            if port["device_owner"] == "compute:kuryr":
                neutron.call("DELETE", f"ports/{port['id']}")
                _unplug(port)
        neutron.call("DELETE", f"networks/{network['id']}")
    for group in neutron.find("security_group", name=_NAME):
        neutron.call("DELETE", f"security-groups/{group['id']}")


def _install() -> None:
    install.make_venv(_VENV, "--exclude-newer", _RELEASE_DATE, _RELEASE, "setuptools")
    for path, pattern, replacement in _FIXES:
        file = _VENV / "lib/python3.11/site-packages" / path
        file.write_text(re.sub(pattern, replacement, file.read_text()))
    source = "--no-deps", "--no-binary", "kuryr-kubernetes", "--dest", _VENV
    run(TOOLS_VENV / "bin/pip", "download", "--quiet", *source, _RELEASE)
    with tarfile.open(next(_VENV.glob("*.tar.gz"))) as archive:  # The wheel has no CRDs.
        for member in archive:
            if "/kuryr_crds/" in member.name and (content := archive.extractfile(member)):
                write(_CRDS / Path(member.name).name, content.read().decode())


def _make_network() -> tuple[str, str]:
    """Returns the subnet's id and the group's."""
    network = neutron.create("network", name=_NAME)["id"]
    fields = {"cidr": "10.250.0.0/16", "ip_version": 4, "enable_dhcp": False}
    subnet = neutron.create("subnet", network_id=network, **fields)["id"]
    group = neutron.create("security_group", name=_NAME)["id"]
    neutron.create("security_group_rule", security_group_id=group, direction="ingress")
    return subnet, group


def _drop_finalizers(api: str, kind: str) -> None:
    for item in (kube_api.call("GET", f"{api}/{kind}") or {}).get("items", ()):
        metadata = item["metadata"]
        if "kuryr" in json.dumps(finalizers := metadata.get("finalizers", [])):
            change = {
                "finalizers": [finalizer for finalizer in finalizers if "kuryr" not in finalizer]
            }
            path = f"{api}/namespaces/{metadata['namespace']}/{kind}/{metadata['name']}"
            kube_api.call("PATCH", path, {"metadata": change})


def _unplug(port: Json) -> None:
    if port["binding:host_id"] in NODES:
        device = f"tap{port['id'][:11]}"
        hosts.on(port["binding:host_id"], "ovs-vsctl", "--if-exists", "del-port", device)
