"""Checks this node's Open vSwitch."""

import contextlib
import re
import socket
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from pyroute2 import IPRoute

from k8s_neutron.cli.doctor.findings import FAIL, OK, SKIP, WARN, Finding, Findings
from k8s_neutron.cloud.neutron.host_search import differ_by_domain
from k8s_neutron.cni.ovs.switch import Switch
from k8s_neutron.vif import firewall
from k8s_neutron.vif.model import NODE_DEVICE, SHORT_ID

_OVERHEAD = {("geneve", 4): 58, ("geneve", 6): 78, ("vxlan", 4): 50, ("vxlan", 6): 70}
_LISTENING = "0A"  # This is the state LISTEN in /proc/net/tcp.
_DEFAULT_OVSDB_PORT = "6640"


def bridge(switch: Switch, default_name: str) -> Findings:
    name = switch.settings().get("ovn-bridge", default_name)
    datapaths = switch.datapaths()
    if name not in datapaths:
        yield Finding(FAIL, f"There is no bridge {name}. Start ovn-controller or Neutron's agent.")
    else:
        yield Finding(OK, f"{name} is on the {datapaths[name]} datapath.")


def agent_firewall(switch: Switch, ovsdb: str, bridge_name: str) -> Findings:
    if "ovn-remote" in switch.settings():
        yield Finding(OK, "OVN enforces security groups.")
        return
    try:
        has_flows = firewall.has_flows(ovsdb, bridge_name)
    except OSError:
        has_flows = None
    devices = [name for _, name in socket.if_nameindex()]
    unfiltered = "Nothing enforces security groups or NetworkPolicies here."
    if has_flows:
        yield Finding(OK, "Neutron's agent filters with the driver openvswitch.")
    elif any(re.fullmatch(f"qbr{SHORT_ID}", name) for name in devices):
        if missing := firewall.missing_sysctls([4]):
            yield Finding(FAIL, f"{unfiltered} {firewall.sysctl_fix(missing)}")
        if missing := firewall.missing_sysctls([6]):
            yield Finding(WARN, f"Nothing filters IPv6 here. {firewall.sysctl_fix(missing)}")
        yield Finding(OK, "Neutron's agent filters with the driver iptables_hybrid.")
    elif has_flows is None:
        yield Finding(SKIP, f"The flows of {bridge_name} cannot be read beside OVSDB's socket.")
    elif NODE_DEVICE in devices:
        message = f"{unfiltered} Neutron's agent has no firewall."
        yield Finding(FAIL, f"{message} {firewall.NO_DRIVER_FIX}")
    else:
        yield Finding(SKIP, "This node has no Neutron port yet, which would show a hybrid plug.")


def host_name(switch: Switch, node: str) -> Findings:
    """Compare OVN's name for this host with the node's name.

    Only the controller's file has host_map. If the node's Neutron port exists, that is right.
    """
    settings = switch.settings()
    host = settings.get("hostname")
    if "ovn-remote" not in settings or not host:
        yield Finding(SKIP, "OVS does not tell Neutron's name for this host. See doctor cloud.")
    elif host == node or any(name == NODE_DEVICE for _, name in socket.if_nameindex()):
        yield Finding(OK, f"Neutron calls this node {host}.")
    elif differ_by_domain(node, host):
        yield Finding(OK, f"Neutron calls this host {host}, which the controller can find.")
    else:
        fix = f"Check that the controller has [neutron_defaults] host_map = {node}:{host}"
        yield Finding(WARN, f"Neutron calls this host {host}, and Kubernetes {node}. {fix}")


def tunnel_mtu(switch: Switch) -> Findings:
    settings = switch.settings()
    address = settings.get("ovn-encap-ip", "").partition(",")[0]
    encapsulation = settings.get("ovn-encap-type", "").partition(",")[0]
    with IPRoute() as netlink:
        links = {
            link["index"]: (link.get_attr("IFLA_IFNAME"), link.get_attr("IFLA_MTU"))
            for link in netlink.get_links()
        }
        indexes_with_address = [
            entry["index"]
            for entry in netlink.get_addr()
            if entry.get_attr("IFA_ADDRESS") == address
        ]
    overhead = _OVERHEAD.get((encapsulation, 6 if ":" in address else 4))
    if overhead is None or not indexes_with_address:
        yield Finding(SKIP, "OVS names no tunnel address that this host has.")
        return
    device, device_mtu = links[indexes_with_address[0]]
    # A tap may be on a provider network, which has no tunnel. The node's Neutron port is not.
    node_mtus = [mtu for name, mtu in links.values() if name == NODE_DEVICE]
    tap_mtus = [mtu for name, mtu in links.values() if re.fullmatch(f"tap{SHORT_ID}", name)]
    needed = min(node_mtus or tap_mtus, default=0) + overhead
    if needed > device_mtu:
        message = f"Ports here need the MTU {needed} on {device} for {encapsulation}, "
        fix = "Raise it, or lower global_physnet_mtu and the networks' MTU."
        yield Finding(FAIL, f"{message}and {device} has {device_mtu}. {fix}")
    yield Finding(OK, f"{device} carries pods' packets of up to {device_mtu - overhead} bytes.")


def tcp_listeners(switch: Switch, address: str) -> Findings:
    managers = switch.managers()
    plain_ports, tls_ports = _manager_ports(managers, "ptcp"), _manager_ports(managers, "pssl")
    with contextlib.suppress(OSError):  # The server may be in a container.
        plain_ports |= set(map(str, _ports_of_server(address))) - tls_ports
    if plain_ports:
        message = f"OVSDB listens on the TCP port {', '.join(sorted(plain_ports))}, where any "
        message += "process or hostNetwork pod can rewire the VMs."
        fix = "Point Nova and Neutron's agents at its unix socket, then: ovs-vsctl del-manager"
        yield Finding(WARN, f"{message} {fix}, or drop the --remote of ovsdb-server.")
    yield Finding(OK, "OVSDB has no TCP listener.")


def _manager_ports(managers: Iterable[str], method: str) -> set[str]:
    """Return the ports of the managers with this method. A manager is METHOD[:PORT[:ADDRESS]]."""
    ports = set()
    for manager in managers:
        its_method, _, rest = manager.partition(":")
        if its_method == method:
            ports.add(rest.partition(":")[0] or _DEFAULT_OVSDB_PORT)
    return ports


def _ports_of_server(address: str) -> Iterator[int]:
    """Yield the TCP ports that ovsdb-server listens on. No table shows those of --remote."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(5)
        connection.connect(address.removeprefix("unix:"))
        (pid,) = struct.unpack("i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))
    process, open_files = Path("/proc", str(pid)), set()
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            open_files.add(str(descriptor.readlink()))
    for table in process.glob("net/tcp*"):
        for line in table.read_text().splitlines()[1:]:
            fields = line.split()
            local_address, state, inode = fields[1], fields[3], fields[9]
            if state == _LISTENING and f"socket:[{inode}]" in open_files:
                yield int(local_address.rpartition(":")[2], 16)
