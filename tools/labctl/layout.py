"""Where the lab keeps its files, which profile it has, and the addresses of its hosts."""

import os
from pathlib import Path
from string import Template

from . import profiles

CHECKOUT = Path(__file__).resolve().parents[2]
FILES = Path(__file__).resolve().parent / "files"

HOME = Path(os.environ.get("K8S_NEUTRON_LAB_DIR", "/var/lib/k8s-neutron-lab")).resolve()

# Downloads. They outlive "down".
INSTALLED = HOME / "installed"
BIN = INSTALLED / "bin"
TOOLS_VENV = INSTALLED / "tools"
CONDA = INSTALLED / "conda"
HELM = INSTALLED / "helm"
OVS = INSTALLED / "ovs"
DEBS = INSTALLED / "debs"
GUEST = INSTALLED / "guest"
PRODUCT_VENV = INSTALLED / "product"

# One run of the lab. Its logs stay until the next one.
STATE = HOME / "state"
LOGS = HOME / "logs"
ETC = STATE / "etc"
PKI = STATE / "pki"
KUBECONFIG = PKI / "admin.conf"
PROFILE_FILE = STATE / "profile"


def _remembered_profile() -> profiles.Profile:
    try:
        return profiles.BY_NAME[PROFILE_FILE.read_text()]
    except (OSError, KeyError):  # The lab is down, or another checkout has built it.
        return profiles.DEFAULT


# It is fixed for the life of a process, so that addresses and services can be constants.
PROFILE = _remembered_profile()
OPENSTACK_VENV = INSTALLED / PROFILE.openstack

NODES = ("n1", "n2")
HOSTS = ("ctl", *NODES, "outside")
ADDRESS = {"ctl": "172.30.0.1", "n1": "172.30.0.11", "n2": "172.30.0.12"}
ADDRESS_V6 = {"ctl": "fd00:30::1", "n1": "fd00:30::11", "n2": "fd00:30::12"}
TUNNEL_ADDRESS = {"n1": "172.31.0.11", "n2": "172.31.0.12"}
OUTSIDE_ADDRESSES = ("203.0.113.1/24", "2001:db8:ffff::1/64")
EXTERNAL_RANGE = "203.0.113.0/24"
OFFERED_EXTERNAL_IP = "203.0.113.250"  # For Services' externalIPs.
UPLINK_ADDRESS = {"ctl": "172.29.0.1", "outside": "172.29.0.2"}
POOLS = ("10.244.0.0/16", "fd00:244::/48")
SERVICE_RANGES = (PROFILE.service_range, "fd00:96::/112")
CLUSTER_DNS = "10.96.0.10"
WORKERS, WORKERS_RANGE = "workers", "10.20.0.0/24"  # The subnet of nested nodes.
POD_NETWORK_RANGES = ("10.10.0.0/22", "fd00:10::/64")

CTL = ADDRESS["ctl"]
CONTROL_PLANE = NODES[0] if PROFILE.has_kubeadm else "ctl"
API_SERVER = f"https://{ADDRESS[CONTROL_PLANE]}:6443"
_CLOUD = f"{'https' if PROFILE.has_tls else 'http'}://{CTL}"
KEYSTONE = f"{_CLOUD}:5000/v3"
NEUTRON = f"{_CLOUD}:9696"
OCTAVIA = f"{_CLOUD}:9876"
BARBICAN = f"{_CLOUD}:9311"
CLOUD_CA = str(PKI / "ca.crt") if PROFILE.has_tls else ""  # For cafile, cacert and OS_CACERT.
OVN_NB = f"tcp:{CTL}:6641"
OVN_SB = f"tcp:{CTL}:6642"

DROP_INS = "/etc/k8s-neutron/k8s-neutron.conf.d"
PASSWORD = "lab-password"  # The APIs answer only inside the lab's namespaces.


def on_disk(host: str, path: str) -> Path:
    """Where the machine stores one of a host's private paths."""
    return STATE / "hosts" / host / path.lstrip("/")


def filled(template: str, **values: object) -> str:
    """The text of one of the lab's files, with a value in place of each $name."""
    return Template((FILES / template).read_text()).substitute(values)


def environment() -> dict[str, str]:
    """What "tools/lab env" exports, and what commands on a host see."""
    first = [str(BIN)]
    inherited = os.environ.get("PATH", "").split(":")
    system = ["/usr/sbin", "/usr/bin", "/sbin", "/bin"]
    return {
        "PATH": ":".join(dict.fromkeys(filter(None, first + inherited + system))),
        "KUBECONFIG": str(KUBECONFIG),
        "OS_AUTH_URL": KEYSTONE,
        **({"OS_CACERT": CLOUD_CA} if CLOUD_CA else {}),
        "OS_REGION_NAME": "RegionOne",
        "OS_USERNAME": "admin",
        "OS_PASSWORD": PASSWORD,
        "OS_PROJECT_NAME": "admin",
        "OS_USER_DOMAIN_NAME": "Default",
        "OS_PROJECT_DOMAIN_NAME": "Default",
        "OVN_NB_DB": OVN_NB,
        "OVN_SB_DB": OVN_SB,
    }
