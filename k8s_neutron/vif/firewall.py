"""Tells if Neutron's OVS agent enforces security groups on this node.

Its option firewall_driver has no default, and no binding shows that the agent filters nothing.
"""

from collections.abc import Iterable
from pathlib import Path

from k8s_neutron.vif import openflow

NO_DRIVER_FIX = "Set [securitygroup] firewall_driver = openvswitch for that agent."

_BRIDGE_SYSCTLS = Path("/proc/sys/net/bridge")
_CALLS = {4: "bridge-nf-call-iptables", 6: "bridge-nf-call-ip6tables"}

_EGRESS_TABLE = 71  # Only the driver openvswitch puts flows there.


def missing_sysctls(ip_versions: Iterable[int]) -> list[str]:
    """Return the sysctls that are off or absent, and that the driver iptables_hybrid needs."""
    files = (_BRIDGE_SYSCTLS / _CALLS[version] for version in sorted(set(ip_versions)))
    return [
        f"net.bridge.{file.name}"
        for file in files
        if not file.exists() or file.read_text().strip() == "0"
    ]


def sysctl_fix(missing: Iterable[str]) -> str:
    return f"Load the module br_netfilter, and set {' and '.join(missing)} to 1."


def has_flows(ovsdb_address: str, bridge: str, mac: str | None = None) -> bool | None:
    """Return True if the driver openvswitch has flows for this MAC, or without a MAC any flows.

    Return None if the bridge has no socket beside OVSDB's. Raise OSError if it does not answer.
    """
    path = openflow.socket_of(ovsdb_address, bridge)
    return openflow.count_flows(path, _EGRESS_TABLE, mac) > 0 if path.exists() else None
