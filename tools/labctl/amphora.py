"""An amphora's part, since none can boot here: HAProxy in a network namespace, on a VIP's port."""

import contextlib
from pathlib import Path

from . import cgroups, hosts, process, vm
from .layout import NODES
from .rest import neutron
from .shell import Word, run, wait_for

_NODE = NODES[0]


def serve(port_id: str, config: Path) -> None:
    """A second call reloads it."""
    name, pid_file = _name(port_id), config.with_suffix(".pid")
    if not process.pid(name):
        pid_file.unlink(missing_ok=True)
        _plug(port_id)
    reload: list[Word] = []
    with contextlib.suppress(FileNotFoundError):
        reload = ["-sf", *pid_file.read_text().split()]
    haproxy: list[Word] = ["haproxy", "-q", "-f", config, "-p", pid_file, *reload]
    run(*cgroups.joining(name), *_inside(name), *haproxy, env=hosts.service_environment())


def delete(port_id: str) -> None:
    hosts.on(_NODE, "ovs-vsctl", "--timeout=30", "--if-exists", "del-port", _device(port_id))
    process.kill(_name(port_id))


def _plug(port_id: str) -> None:
    """A real one has a port of its own, with the VIP as an address pair, and Octavia's group."""
    opened = {"admin_state_up": True, "port_security_enabled": False, "security_groups": []}
    change = {"port": {**opened, "binding:host_id": _NODE}}
    port = neutron.call("PUT", f"ports/{port_id}", change)["port"]
    nic = vm.nic_of(port, neutron.find("network", id=port["network_id"])[0])
    name, device = _name(port_id), _device(port_id)
    process.spawn(name, ["unshare", "--net", "sleep", "infinity"], hosts.service_environment())
    holder = Path(f"/proc/{process.pid(name)}")
    wait_for(f"the namespace of {name}", lambda: (holder / "comm").read_text() == "sleep\n")
    peer = f"peer name eth0 address {nic.mac} mtu {nic.mtu} netns {holder.name}"
    link = f"link add {device} mtu {nic.mtu} type veth {peer}\n"
    link += f"link set {device} arp off addrgenmode none\nlink set {device} up\n"
    hosts.on(_NODE, "ip", "-batch", "-", stdin=link)
    lines = ["link set lo up", "link set eth0 up"]
    lines += [
        f"addr add {address} dev eth0{' nodad' * (':' in address)}" for address in nic.addresses
    ]
    lines += [f"route add default via {gateway}" for gateway in nic.gateways]
    run(*_inside(name), "ip", "-batch", "-", stdin="\n".join(lines) + "\n")
    run(*_inside(name), "ethtool", "-K", "eth0", "tx", "off")  # For the userspace datapath.
    add_port = ["ovs-vsctl", "--timeout=30", "--may-exist", "add-port", "br-int", device]
    hosts.on(_NODE, *add_port, "--", "set", "Interface", device, f"external_ids:iface-id={port_id}")


def _inside(name: str) -> list[str]:
    return ["nsenter", f"--net=/proc/{process.pid(name)}/ns/net"]


def _name(port_id: str) -> str:
    return f"amphora-{port_id}"


def _device(port_id: str) -> str:
    return f"amp{port_id[:11]}"
