"""The nftables table for the packets that pass the node's own Neutron port.

Port security admits only the port's addresses. What the node forwards gets the second of them, so
that a security group can tell it from the node's own traffic.
"""

import shutil
import subprocess
from collections.abc import Sequence
from ipaddress import ip_interface
from typing import Any

from k8s_neutron.vif.model import HYBRID, NODE_DEVICE, NodeVif
from k8s_neutron.vif.privileged import CONTEXT, LinkError, doing
from k8s_neutron.vif.privileged.openings import opening_rules

REPLY_MARK = 0x1000  # kube-proxy and portmap use the three bits above.

_TABLE = "table inet k8s-neutron"
# The table is made first, since deleting a missing one fails.
_DELETE = f"{_TABLE}\ndelete {_TABLE}\n"
_SEARCH_PATH = "/usr/sbin:/sbin:/usr/bin:/usr/local/sbin"

# A port mapping, such as a hostPort, is the only way through the node.
# The NAT comes before that of portmap and kube-proxy, and the first one counts.
# So kube-proxy never clears its mark 0x4000, and would masquerade the tunnel's packet as well.
_RULES = """
{table} {{
  chain arriving {{
    type filter hook prerouting priority -350
    iifname != "{device}" accept
    {arriving}
  }}
  chain prerouting {{
    type nat hook prerouting priority -110
    iifname != "{device}" accept
    {translated}
  }}
  chain forward {{
    type filter hook forward priority -10
    iifname != "{device}" oifname != "{device}" accept
    oifname "{device}" fib saddr type local drop
    ct status dnat accept
    drop
  }}
  chain postrouting {{
    type nat hook postrouting priority 90
    {detours}
    oifname != "{device}" accept
    {sources}
  }}
  chain leaving {{
    type filter hook postrouting priority 110
    oifname != "{device}" accept
    meta mark set meta mark & 0xffffbfff
    {leaving}
  }}
}}
"""
# A nested node routes by source address, and a reply from an open port is routed while it still
# has the InternalIP. The mark sends it back through the port by which its connection has come.
_MARKING_RULES = f"""
{_TABLE} {{
  chain marking {{
    type filter hook prerouting priority -150
    iifname "{NODE_DEVICE}" ct state new ct mark set ct mark | {REPLY_MARK}
  }}
  chain replying {{
    type route hook output priority -150
    ct mark & {REPLY_MARK} != 0 meta mark set meta mark | {REPLY_MARK}
  }}
}}
"""
# With hybrid plug, the node's NAT sees what crosses a port's Linux bridge. Neutron exempts
# that only within iptables. A translation that changes nothing keeps kube-proxy's from applying.
_HYBRID_RULES = f"""
{_TABLE} {{
  chain bridged {{
    type nat hook prerouting priority -110
    iifname "qbr*" meta nfproto ipv4 dnat ip to ip daddr
    iifname "qbr*" meta nfproto ipv6 dnat ip6 to ip6 daddr
  }}
}}
"""


@CONTEXT.entrypoint
def replace_table(
    raw_vif: dict[str, Any],
    internal_addresses: Sequence[str],
    open_ports: Sequence[tuple[str, int]],
    dns_addresses: Sequence[str],
) -> None:
    """Replace the table in one transaction. Connections keep the source that they have."""
    vif = NodeVif.from_json(raw_vif)
    sources = [_snat("fib saddr type local", address) for address in vif.interface.addresses]
    sources += [_snat("", address) for address in vif.forwarding]
    detours = "\n".join(map(_masquerade_elsewhere, vif.interface.addresses))
    openings = opening_rules(vif, internal_addresses, open_ports, dns_addresses)
    rules = _RULES.format(
        table=_TABLE,
        device=NODE_DEVICE,
        detours=detours,
        sources="\n".join(sources),
        arriving="\n".join(openings.arriving),
        translated="\n".join(openings.translated),
        leaving="\n".join(openings.leaving),
    )
    if vif.interface.vlan is not None:
        rules += _MARKING_RULES
    if vif.interface.kind == HYBRID:
        rules += _HYBRID_RULES
    _require_success(_nft(_DELETE + rules))


@CONTEXT.entrypoint
def read_table() -> str:
    """Return the table as nft lists it, or "" if there is none."""
    return _nft(f"list {_TABLE}").stdout if find_nft() else ""


@CONTEXT.entrypoint
def delete_table_if_exists() -> None:
    if find_nft() and _nft(f"list {_TABLE}").stdout:
        _require_success(_nft(_DELETE))


def _snat(condition: str, text: str) -> str:
    address = ip_interface(text).ip
    family = "ip" if address.version == 4 else "ip6"
    return f"meta nfproto ipv{address.version} {condition} snat {family} to {address}"


def _masquerade_elsewhere(text: str) -> str:
    """Return the rule for packets with the port's address that leave through another device.

    kube-proxy may send what set out for a cluster IP to a host, which knows no way back.
    """
    address = ip_interface(text).ip
    source = f"{'ip' if address.version == 4 else 'ip6'} saddr {address}"
    return f'oifname != {{ "{NODE_DEVICE}", "lo" }} {source} ct status dnat masquerade'


def find_nft() -> str | None:
    return shutil.which("nft", path=_SEARCH_PATH)


def _nft(script: str) -> subprocess.CompletedProcess[str]:
    if (program := find_nft()) is None:
        raise LinkError("The node's port needs the program nft. Install the package nftables.")
    with doing("run nft"):
        try:
            argv = [program, "--file", "-"]
            return subprocess.run(argv, input=script, capture_output=True, text=True, timeout=20)
        except subprocess.TimeoutExpired:
            raise TimeoutError("it does not end") from None


def _require_success(done: subprocess.CompletedProcess[str]) -> None:
    if done.returncode:
        first_line = done.stderr.partition("\n")[0][:300]
        raise LinkError(f"nft refuses the table: {first_line}. The table needs Linux 5.2 or later.")
