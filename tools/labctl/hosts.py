"""The lab's hosts: network, mount and UTS namespaces, each kept alive by a holder process.

    ctl --- underlay --- n1, n2           APIs and kubelets
    n1, n2 --- tunnels, outside, vlans    three bridges in the host "outside"
    outside --- uplink --- ctl            the external network's way to the API server

Nothing is added to the machine's own network, and no host has a route out.
"""

import contextlib
import ctypes
import os
from pathlib import Path

from . import cgroups, layout, process
from .layout import (
    ADDRESS,
    ADDRESS_V6,
    CTL,
    EXTERNAL_RANGE,
    FILES,
    HOSTS,
    NODES,
    OUTSIDE_ADDRESSES,
    SERVICE_RANGES,
    STATE,
    UPLINK_ADDRESS,
    on_disk,
)
from .shell import LabError, Word, run, wait_for, write

_PRIVATE_EVERYWHERE = ("/etc/k8s-neutron", "/opt/k8s-neutron")
_PRIVATE_ON_NODES: tuple[str, ...] = (
    "/etc/cni/net.d",
    "/etc/kubernetes",
    "/opt/cni/bin",
    "/var/lib/cni",
    "/var/lib/k8s-neutron",
    "/var/lib/kubelet",
    "/var/log/containers",
    "/var/log/ovn",
    "/var/log/pods",
)
if layout.PROFILE.has_nova:
    _PRIVATE_ON_NODES += tuple(
        f"/{top}/libvirt" for top in ("etc", "var/cache", "var/lib", "var/log")
    )
# Debian's containerd, and the pods that kubeadm describes, write or create these.
_PRIVATE_WITH_KUBEADM = (
    "/etc/containerd",
    "/usr/lib/cni",
    "/usr/lib/modules",
    "/usr/libexec/kubernetes",
    "/var/lib/containerd",
    "/var/lib/etcd",
)
PRIVATE_PATHS: tuple[str, ...] = _PRIVATE_EVERYWHERE + _PRIVATE_ON_NODES
PRIVATE_PATHS += _PRIVATE_WITH_KUBEADM if layout.PROFILE.has_kubeadm else ()
_CABLES = {"tunnels": "eth-tun", "outside": "eth-ext", "vlans": "eth-vlan"}  # By bridge.
_MOUNT_POINTS_MADE = Path("/var/lib/k8s-neutron-lab.mount-points")  # By all labs together.
_CLONE_NEWNET = 0x40000000


def holder(host: str) -> int | None:
    return process.pid(f"host-{host}")


def _require_holder(host: str) -> int:
    if pid := holder(host):
        return pid
    raise LabError("The lab is down. Start it with: tools/lab up")


def enter(host: str, directory: Word = "/") -> list[str]:
    """The words that make a command run on a host. The command keeps its pid."""
    target = str(_require_holder(host))
    return ["nsenter", "--target", target, "--net", "--mount", "--uts", f"--wdns={directory}"]


def on(host: str, *argv: Word, stdin: str = "") -> str:
    return run(*enter(host), *argv, stdin=stdin, env=service_environment(), timeout=300)


def service_environment() -> dict[str, str]:
    """Nothing of the caller's: its proxies and credentials must not reach the lab."""
    return {
        "PATH": f"{layout.BIN}:/usr/sbin:/usr/bin:/sbin:/bin",
        "LANG": "C.UTF-8",
        "HOME": str(STATE),
    }


def join_control_network() -> None:
    """Moves this thread, and those that it starts, into ctl's network."""
    join_network(Path(f"/proc/{_require_holder('ctl')}/ns/net"))


def join_network(path: Path) -> None:
    with path.open() as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
            raise LabError(f"Cannot enter {path}: {os.strerror(ctypes.get_errno())}")


def up() -> None:
    _make_mount_points()
    names = "".join(f"{address} {host}\n" for host, address in ADDRESS.items())
    for host in HOSTS:
        write(on_disk(host, "/etc/hosts"), f"127.0.0.1 localhost\n::1 localhost\n{names}")
        _hold(host)
    _ip("ctl", "link add underlay up type bridge", *_addresses("ctl", "underlay"))
    _ip(
        "outside",
        *(f"link add {bridge} up type bridge" for bridge in _CABLES),
        *(f"addr add {address} dev outside nodad" for address in OUTSIDE_ADDRESSES),
    )
    _uplink()
    for node in NODES:
        # As Kubernetes asks of a node. Both belong to the node's namespace.
        on(node, "sysctl", "-w", "net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1")
        _cable("ctl", "underlay", node, "eth0")
        _ip(node, *_addresses(node, "eth0"), "link set eth0 up")
        # Geneve has a segment of its own, so that eth0 keeps working while OVS is stopped.
        for bridge, interface in _CABLES.items():
            _cable("outside", bridge, node, interface)
            # The userspace datapath does not finish checksums that a veth left open.
            on("outside", "ethtool", "-K", f"{node}-{interface}", "tx", "off")
            # The node's kernel sees these frames too, and must not answer them.
            _ip(node, f"link set {interface} arp off addrgenmode none", f"link set {interface} up")
    # The API server calls webhooks at their cluster IPs, and ctl has no kube-proxy of its own.
    _ip("ctl", f"route add {SERVICE_RANGES[0]} via {ADDRESS[NODES[0]]}")


def _addresses(host: str, device: str) -> tuple[str, str]:
    return (
        f"addr add {ADDRESS[host]}/24 dev {device}",
        f"addr add {ADDRESS_V6[host]}/64 dev {device} nodad",
    )


def _uplink() -> None:
    """To ctl alone: nothing leads from the external network to a node."""
    _ip("ctl", f"link add uplink type veth peer name uplink netns {holder('outside')}")
    for host, address in UPLINK_ADDRESS.items():
        _ip(host, f"addr add {address}/30 dev uplink", "link set uplink up")
    _ip("ctl", f"route add {EXTERNAL_RANGE} via {UPLINK_ADDRESS['outside']}")
    _ip("outside", f"route add {CTL} via {UPLINK_ADDRESS['ctl']}")
    on("outside", "sysctl", "-w", "net.ipv4.ip_forward=1")


def _hold(host: str) -> None:
    private = PRIVATE_PATHS if host in NODES else _PRIVATE_EVERYWHERE
    unshare = ["unshare", "--net", "--mount", "--uts", "--propagation", "private"]
    name = f"host-{host}"
    script: list[Word] = ["bash", FILES / "hold-host.sh", host, on_disk(host, "/"), *private]
    process.spawn(name, [*unshare, *script], service_environment())

    def ready() -> bool:
        process.require_alive(name)
        return on_disk(host, "ready").exists()

    wait_for(f"the namespaces of {host}", ready)


def _ip(host: str, *commands: str) -> None:
    on(host, "ip", "-batch", "-", stdin="\n".join(commands) + "\n")


def _cable(host: str, bridge: str, node: str, interface: str) -> None:
    _ip(
        host,
        f"link add {node}-{interface} type veth peer name {interface} netns {holder(node)}",
        f"link set {node}-{interface} master {bridge} up",
    )


def _make_mount_points() -> None:
    """A private mount needs a folder on the machine too. Those that we add are removed again."""
    paths = [Path(path) for path in PRIVATE_PATHS]
    missing = {folder for path in paths for folder in (path, *path.parents) if not folder.exists()}
    with _MOUNT_POINTS_MADE.open("a") as record:
        record.writelines(f"{folder}\n" for folder in missing)
    for path in paths:
        path.mkdir(parents=True, exist_ok=True)


def remove_mount_points() -> None:
    """The last lab does this, since removing a folder undoes every lab's mount on it."""
    if _MOUNT_POINTS_MADE.exists() and not cgroups.is_any_lab_up():
        for path in sorted(_MOUNT_POINTS_MADE.read_text().splitlines(), reverse=True):
            with contextlib.suppress(OSError):  # Someone has put it to use since.
                Path(path).rmdir()
        _MOUNT_POINTS_MADE.unlink()
