"""Checks of this node's Open vSwitch."""

import contextlib
import re
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from pyroute2 import IPRoute

from k8s_neutron.cli.doctor.findings import FAIL, OK, SKIP, WARN, Finding, Findings
from k8s_neutron.cni.ovs.switch import Switch
from k8s_neutron.vif.model import NODE_DEVICE, SHORT_ID

_OVERHEAD = {("geneve", 4): 58, ("geneve", 6): 78, ("vxlan", 4): 50, ("vxlan", 6): 70}
_LISTENING = "0A"  # In /proc/net/tcp.


def bridge(switch: Switch, usual: str) -> Findings:
    name = switch.settings().get("ovn-bridge", usual)
    if name not in (datapaths := switch.datapaths()):
        yield Finding(FAIL, f"There is no bridge {name}. Start ovn-controller or Neutron's agent.")
    else:
        yield Finding(OK, f"{name} is on the {datapaths[name]} datapath.")


def host_name(switch: Switch, node: str) -> Findings:
    """host_map is in the controller's file, but a port that OVN serves shows that it is right."""
    settings = switch.settings()
    if "ovn-remote" not in settings or not (host := settings.get("hostname")):
        yield Finding(SKIP, "OVS does not tell Neutron's name for this host. See doctor cloud.")
    elif host == node or any(name == NODE_DEVICE for _, name in socket.if_nameindex()):
        yield Finding(OK, f"Neutron calls this node {host}.")
    else:
        fix = f"Check that the controller has [neutron_defaults] host_map = {node}:{host}"
        yield Finding(WARN, f"Neutron calls this host {host}, and Kubernetes {node}. {fix}")


def tunnel_mtu(switch: Switch) -> Findings:
    settings = switch.settings()
    address = settings.get("ovn-encap-ip", "").partition(",")[0]
    kind = settings.get("ovn-encap-type", "").partition(",")[0]
    with IPRoute() as host:
        links = {
            e["index"]: (e.get_attr("IFLA_IFNAME"), e.get_attr("IFLA_MTU"))
            for e in host.get_links()
        }
        holders = [e["index"] for e in host.get_addr() if e.get_attr("IFA_ADDRESS") == address]
    overhead = _OVERHEAD.get((kind, 6 if ":" in address else 4))
    if overhead is None or not holders:
        yield Finding(SKIP, "OVS names no tunnel address that this host has.")
        return
    device, mtu = links[holders[0]]
    # Other ports may be on a provider network, which has no tunnel. The node's own is not.
    ours = [its for name, its in links.values() if name == NODE_DEVICE]
    taps = [its for name, its in links.values() if re.fullmatch(f"tap{SHORT_ID}", name)]
    if (needed := min(ours or taps or [0]) + overhead) > mtu:
        flaw = f"Ports here need the MTU {needed} on {device} for {kind}, and it has {mtu}."
        yield Finding(FAIL, f"{flaw} Raise it, or lower global_physnet_mtu and the networks' MTU.")
    yield Finding(OK, f"{device} carries pods' packets of up to {mtu - overhead} bytes.")


def tcp_listeners(switch: Switch, address: str) -> Findings:
    targets = [each.split(":") for each in switch.managers()]
    ports = {
        way: {(e[1:] or [""])[0] or "6640" for e in targets if e[0] == way}
        for way in ("ptcp", "pssl")
    }
    with contextlib.suppress(OSError):  # The server may be in a container.
        ports["ptcp"] |= set(map(str, _ports_of_server(address))) - ports["pssl"]
    if ports["ptcp"]:
        flaw = f"OVSDB listens on the TCP port {', '.join(sorted(ports['ptcp']))}, where any "
        flaw += "process or hostNetwork pod can rewire the VMs."
        fix = "Point Nova and Neutron's agents at its unix socket, then: ovs-vsctl del-manager"
        yield Finding(WARN, f"{flaw} {fix}, or drop the --remote of ovsdb-server.")
    yield Finding(OK, "OVSDB has no TCP listener.")


def _ports_of_server(address: str) -> Iterator[int]:
    """A remote on its command line shows in no table."""
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(5)
        link.connect(address.removeprefix("unix:"))
        (pid,) = struct.unpack("i", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))
    process, opened = Path("/proc", str(pid)), set()
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            opened.add(str(descriptor.readlink()))
    for table in process.glob("net/tcp*"):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            if fields[3] == _LISTENING and f"socket:[{fields[9]}]" in opened:
                yield int(fields[1].rpartition(":")[2], 16)
