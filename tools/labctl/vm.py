"""Nova's part, where the lab has no Nova: a guest's Neutron port, plugged into a node's br-int."""

import contextlib
import json
import re
import shutil
import uuid
from pathlib import Path

from . import guest, hosts, nova_vm, process
from .layout import PROFILE
from .rest import Json, neutron
from .seed import VM_GROUP
from .shell import LabError, run, step, wait_for, write


def ensure(name: str, network_name: str, node: str) -> Json:
    """Returns the port of a running guest, once it is ACTIVE."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,39}", name, re.ASCII):
        raise LabError("A VM's name is up to 40 letters, digits, dots, dashes and underscores.")
    network = _network(network_name)
    if PROFILE.has_nova:
        return nova_vm.ensure(name, network, node)
    port = _recorded_port(name)
    if port and guest.is_running(name):
        if (port["network_id"], port["binding:host_id"]) != (network["id"], node):
            raise LabError(f"{name} runs elsewhere. First: tools/lab vm {name} --delete")
        return port
    delete(name)
    return boot(name, create_port(name, network, node), network)


def boot(name: str, port: Json, network: Json, is_machine: bool = False) -> Json:
    node, nic = port["binding:host_id"], nic_of(port, network)
    step(f"Booting the VM {name} on {node}")
    guest.boot(name, node, [nic], is_machine)
    _plug(name, port, nic)
    return port


def start_without_guest(name: str, network_name: str, node: str) -> tuple[Json, str]:
    """A VM that is only a network namespace, for a test's own sockets. Returns its path too."""
    delete(name)
    network = _network(network_name)
    port = create_port(name, network, node)
    nic, holder = nic_of(port, network), f"vm-{name}"
    process.spawn(holder, ["unshare", "--net", "sleep", "infinity"], hosts.service_environment())
    pid = process.pid(holder)
    wait_for(f"the namespace of {name}", lambda: Path(f"/proc/{pid}/comm").read_text() == "sleep\n")
    peer = ("peer", "eth0", "address", nic.mac, "mtu", str(nic.mtu), "netns", str(pid))
    hosts.on(node, "ip", "link", "add", nic.tap, "type", "veth", *peer)
    commands = (
        *(f"link set {device} up" for device in ("lo", "eth0")),
        *(f"addr add {cidr} dev eth0 {'nodad' if ':' in cidr else ''}" for cidr in nic.addresses),
        *(f"route add default via {gateway}" for gateway in nic.gateways),
    )
    netns = f"/proc/{pid}/ns/net"
    run("nsenter", f"--net={netns}", "ip", "-batch", "-", stdin="\n".join(commands) + "\n")
    # The userspace datapath does not finish checksums that a veth left open.
    run("nsenter", f"--net={netns}", "ethtool", "-K", "eth0", "tx", "off")
    _plug(name, port, nic)
    return port, netns


def _plug(name: str, port: Json, nic: guest.Nic) -> None:
    node = port["binding:host_id"]
    hosts.on(node, "ip", "link", "set", nic.tap, "mtu", str(nic.mtu), "arp", "off")
    hosts.on(node, "ip", "link", "set", nic.tap, "addrgenmode", "none")
    hosts.on(node, "ip", "link", "set", nic.tap, "up")
    ids = {"iface-id": port["id"], "attached-mac": nic.mac, "vm-uuid": port["device_id"]}
    settings = [f'external_ids:{key}="{value}"' for key, value in ids.items()]
    add_port = ["ovs-vsctl", "--timeout=30", "add-port", "br-int", nic.tap]
    hosts.on(node, *add_port, "--", "set", "Interface", nic.tap, *settings)
    wait_for(f"the port of {name}", lambda: neutron.find("port", id=port["id"], status="ACTIVE"))


def delete(name: str) -> None:
    if nova_vm.exists(name):
        nova_vm.delete(name)
    port = _recorded_port(name)
    if port:
        node, tap = port["binding:host_id"], tap_name(port)
        # A connection that cannot close would keep the VM's namespace and veth for minutes.
        if tap in hosts.on(node, "ip", "-brief", "link", "show", "type", "veth"):
            hosts.on(node, "ip", "link", "delete", tap)
        process.kill(f"vm-{name}")
        hosts.on(node, "ovs-vsctl", "--timeout=30", "--if-exists", "del-port", tap)
        for trunk in neutron.find("trunk", port_id=port["id"]):
            neutron.call("DELETE", f"trunks/{trunk['id']}")
        if neutron.find("port", id=port["id"]):
            neutron.call("DELETE", f"ports/{port['id']}")
        shutil.rmtree(guest.folder(name))


def first_address(port: Json) -> str:
    """IPv4, if it has one."""
    addresses: list[str] = [fixed_ip["ip_address"] for fixed_ip in port["fixed_ips"]]
    return min(addresses, key=lambda address: ":" in address)


def tap_name(port: Json) -> str:
    return f"tap{port['id'][:11]}"


def _recorded_port(name: str) -> Json | None:
    with contextlib.suppress(FileNotFoundError):
        port: Json = json.loads((guest.folder(name) / "port.json").read_text())
        return port
    return None


def _network(name: str) -> Json:
    found = neutron.find("network", name=name) or neutron.find("network", id=name)
    if len(found) != 1:
        known = ", ".join(network["name"] or network["id"] for network in neutron.find("network"))
        raise LabError(f"{len(found)} networks are called {name}. There are: {known}.")
    if not found[0]["subnets"]:
        raise LabError(f"The network {name} has no subnet to give a VM an address.")
    return found[0]


def create_port(name: str, network: Json, node: str) -> Json:
    groups = neutron.find("security_group", name=VM_GROUP)[:1]
    port = neutron.create(
        "port",
        name=name,
        network_id=network["id"],
        project_id=network["project_id"],
        device_owner="compute:nova",
        device_id=str(uuid.uuid4()),
        security_groups=[group["id"] for group in groups if network["port_security_enabled"]],
        **{"binding:host_id": node},
    )
    write(guest.folder(name) / "port.json", json.dumps(port))
    return port


def nic_of(port: Json, network: Json) -> guest.Nic:
    addresses, gateways = [], []
    for fixed in port["fixed_ips"]:
        subnet = neutron.find("subnet", id=fixed["subnet_id"])[0]
        addresses.append(f"{fixed['ip_address']}/{subnet['cidr'].split('/')[1]}")
        if subnet["gateway_ip"]:
            gateways.append(subnet["gateway_ip"])
    return guest.Nic(tap_name(port), port["mac_address"], network["mtu"], addresses, gateways)
