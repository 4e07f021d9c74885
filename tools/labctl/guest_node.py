"""Nodes that are guests, for what the machine's own kernel may lack: VLANs, and OVS's datapath.

A nested one is a VM on a trunk. The other kind is a compute node like n1, on the kernel datapath.
"""

import re
import shlex
import shutil
from pathlib import Path

from . import (
    guest,
    hosts,
    images,
    kube_api,
    kubernetes,
    ovn,
    pki,
    process,
    product,
    seed,
    switch,
    vm,
)
from .layout import (
    CONDA,
    FILES,
    GUEST,
    HOSTS,
    LOGS,
    PRODUCT_VENV,
    WORKERS,
    WORKERS_RANGE,
    on_disk,
)
from .rest import Json, neutron
from .shell import LabError, Word, step, wait_for

NESTED, KERNEL = KINDS = ("nested", "kernel")
TAINT = "k8s-neutron.io/lab-guest"  # Only pods that ask for such a slow node get it.

_KERNEL_ADDRESS, _KERNEL_TUNNEL_ADDRESS = "172.30.0.21", "172.31.0.21"
_KERNEL_ADDRESS_V6 = "fd00:30::21"
_SECONDS_TO_START = 600


def ensure(name: str, kind: str) -> None:
    """Returns once it takes pods."""
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?", name) or name in HOSTS:
        raise LabError("A node needs a new name of up to 40 small letters, digits and dashes.")
    if not guest.is_running(name):
        delete(name)
        (_start_nested if kind == NESTED else _start_on_kernel_datapath)(name)
    elif not on_disk(name, "kubelet.yaml").exists():
        raise LabError(f"{name} is a plain VM. First: tools/lab vm {name} --delete")
    what = f"{name} (see: tools/lab logs kubelet-{name}, and daemon-{name})"
    wait_for(what, lambda: _is_ready(name) and _has_own_port(name), _SECONDS_TO_START, 1)
    step(f"{name} is ready")


def delete(name: str) -> None:
    if name in HOSTS or not on_disk(name, "/").exists():
        return
    process.kill(f"vm-{name}")
    for pod in (kube_api.call("GET", "pods", fieldSelector=f"spec.nodeName={name}") or {})["items"]:
        path = "namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])
        kube_api.call("DELETE", path, gracePeriodSeconds="0")
    kube_api.call("DELETE", f"nodes/{name}")
    if process.pid("controller"):
        wait_for(f"the ports of {name} to go", lambda: not _has_ports(name), 120)
    vm.delete(name)
    hosts.on("ctl", "ovn-sbctl", "--if-exists", "chassis-del", name)
    _delete_workers_network_if_unused()
    for folder in (guest.folder(name), on_disk(name, "/")):
        shutil.rmtree(folder, ignore_errors=True)


def on(name: str, *argv: Word) -> str:
    environment = (f"{key}={value}" for key, value in hosts.service_environment().items())
    status, output = guest.execute(name, ["env", *environment, *map(str, argv)])
    if status:
        raise LabError(f"{shlex.join(map(str, argv))} on {name}: {output.decode()[-3000:]}")
    return output.decode()


def start_daemon(name: str) -> None:
    _spawn(name, "daemon", [PRODUCT_VENV / "bin/k8s-neutron-daemon"])


def _start_nested(name: str) -> None:
    on_disk(name, "/").mkdir(parents=True)
    network = _workers_network()
    port = vm.create_port(name, network, "n1")
    neutron.create("trunk", name=name, port_id=port["id"], project_id=port["project_id"])
    address = vm.first_address(port)
    _write_files(name, address, "[kubernetes]\npod_vif_driver = nested-vlan\n")
    vm.boot(name, port, network, is_machine=True)
    _furnish(name)
    label = "--node-labels=k8s-neutron.io/vif-driver=nested-vlan"
    _start_services(name, address, label, f"--provider-id=openstack:///{port['device_id']}")


def _start_on_kernel_datapath(name: str) -> None:
    if "kernel-eth0" in hosts.on("ctl", "ip", "link"):
        raise LabError("The lab has room for one node of this kind. Delete the other.")
    step(f"Booting {name}")
    _write_files(name, _KERNEL_ADDRESS, "")
    addresses = [f"{_KERNEL_ADDRESS}/24", f"{_KERNEL_ADDRESS_V6}/64"]
    nics = [
        guest.Nic("kernel-eth0", "02:00:00:30:00:21", 1500, addresses, []),
        guest.Nic("kernel-tun", "02:00:00:31:00:21", 1500, [f"{_KERNEL_TUNNEL_ADDRESS}/24"], []),
    ]
    guest.boot(name, "ctl", nics, is_machine=True)
    hosts.on("ctl", "ip", "link", "set", "kernel-eth0", "master", "underlay", "up")
    hosts.on("ctl", "ip", "link", "set", "kernel-tun", "netns", str(hosts.holder("outside")))
    hosts.on("outside", "ip", "link", "set", "kernel-tun", "master", "tunnels", "up")
    _furnish(name)
    _start_chassis(name)
    _start_services(name, f"{_KERNEL_ADDRESS},{_KERNEL_ADDRESS_V6}")


def _write_files(name: str, address: str, settings: str) -> None:
    """Before the boot, since the guest caches what it has seen of the machine's files."""
    pki.node_identity(name, address)
    kubernetes.write_node_files(name, address, "/")
    images.write_archive(on_disk(name, "images.tar"), with_dns=False)
    on_disk(name, "/opt/cni/bin").mkdir(parents=True)
    for plugin in ("loopback", "portmap"):
        on_disk(name, f"/opt/cni/bin/{plugin}").symlink_to(Path("/usr/lib/cni", plugin))
    product.configure_node(name, settings)


def _furnish(name: str) -> None:
    folders = on_disk(name, "/"), LOGS, GUEST / "lib/modules", *map(Path, hosts.PRIVATE_PATHS)
    on(name, "bash", FILES / "guest-node.sh", name, *folders)


def _start_chassis(name: str) -> None:
    on(name, "modprobe", "-a", "openvswitch", "vport-geneve")
    on(name, "ovsdb-tool", "create", "/run/conf.db", switch.SCHEMA)
    socket = "--remote=punix:/run/openvswitch/db.sock"
    _spawn(name, "ovsdb", ["ovsdb-server", "/run/conf.db", "--pidfile", socket])
    ids = ovn.chassis_ids(name, _KERNEL_TUNNEL_ADDRESS)
    settings = [
        "set",
        "Open_vSwitch",
        ".",
        *(f"external_ids:{k}={value}" for k, value in ids.items()),
    ]
    on(name, "ovs-vsctl", "--retry", "--timeout=120", "--no-wait", "init", "--", *settings)
    _spawn(name, "vswitchd", ["ovs-vswitchd", "--pidfile"])
    _spawn(name, "ovn-controller", ["ovn-controller", "--pidfile"])


def _start_services(name: str, node_ips: str, *kubelet_flags: str) -> None:
    start_daemon(name)
    _spawn(name, "containerd", ["containerd", "--config", on_disk(name, "containerd.toml")])
    ctr = ("ctr", "--connect-timeout=120s", "--namespace", "k8s.io")
    on(name, *ctr, "images", "import", on_disk(name, "images.tar"))
    flags = [
        f"--config={on_disk(name, 'kubelet.yaml')}",
        f"--kubeconfig={pki.KUBELET_KUBECONFIG}",
        f"--node-ip={node_ips}",
        f"--register-with-taints={TAINT}=:NoSchedule",
        "--protect-kernel-defaults=false",
    ]
    _spawn(name, "kubelet", [CONDA / "bin/kubelet", *flags, *kubelet_flags])


def _spawn(name: str, service: str, argv: list[Word]) -> None:
    """Its pid goes to /run/SERVICE.pid."""
    script = 'log=$1; shift; setsid "$@" >>"$log" 2>&1 & echo $! >"/run/$0.pid"'
    on(name, "sh", "-c", script, service, process.log_file(f"{service}-{name}"), *argv)


def _is_ready(name: str) -> bool:
    process.require_alive(f"vm-{name}")
    node = kube_api.call("GET", f"nodes/{name}") or {}
    conditions = node.get("status", {}).get("conditions", ())
    return any(
        (condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions
    )


def _has_own_port(name: str) -> bool:
    return guest.execute(name, ["test", "-e", "/sys/class/net/k8s-neutron0"])[0] == 0


def _has_ports(name: str) -> bool:
    subports = (trunk["sub_ports"] for trunk in neutron.find("trunk", name=name))
    return any(subports) or bool(neutron.find("port", **{"binding:host_id": name}))


def _router_path() -> str:
    (router,) = neutron.find("router", name="k8s-neutron", project_id=seed.project_id(seed.PROJECT))
    return f"routers/{router['id']}"


def _workers_network() -> Json:
    """On the cluster's router, through which it reaches the API server."""
    for network in neutron.find("network", name=WORKERS):
        return network
    fields = {"name": WORKERS, "project_id": seed.project_id(seed.PROJECT)}
    network = neutron.create("network", **fields)
    subnet = neutron.create(
        "subnet",
        network_id=network["id"],
        ip_version=4,
        cidr=WORKERS_RANGE,
        enable_dhcp=False,
        **fields,
    )
    neutron.call("PUT", f"{_router_path()}/add_router_interface", {"subnet_id": subnet["id"]})
    return network


def _delete_workers_network_if_unused() -> None:
    for network in neutron.find("network", name=WORKERS):
        ports = neutron.find("port", network_id=network["id"])
        if all(port["device_owner"].startswith("network:") for port in ports):
            for port in (port for port in ports if "router" in port["device_owner"]):
                interface = {"port_id": port["id"]}
                neutron.call("PUT", f"{_router_path()}/remove_router_interface", interface)
            neutron.call("DELETE", f"networks/{network['id']}")
