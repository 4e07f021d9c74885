"""Checks that an outside sender is told when its packet is too large for a pod.

With OVN, Neutron 2024.2 needs an option for that, and 2026.2 has dropped the option and always does
it. No API shows which. Only a compute node sees the effect.
"""

from pyroute2 import IPRoute

from k8s_neutron.cli.doctor.findings import OK, SKIP, WARN, Finding, Findings
from k8s_neutron.cni.ovs.switch import Switch
from k8s_neutron.vif import openflow
from k8s_neutron.vif.model import NODE_DEVICE

_OPTION = "[ovn] ovn_emit_need_to_frag = true"
_USUAL_MTU = 1500
_FIRST_LOGICAL_TABLE = 8  # OVN checks a packet's size as the packet enters the router.


def check_networks(external_mtu: int, pod_mtu: int) -> Findings:
    if external_mtu <= pod_mtu:
        yield Finding(OK, "No packet from an external network is too large for a pod.")
        return
    message = f"The external network has the MTU {external_mtu}, and pods have {pod_mtu}."
    fix = f"With OVN, an older Neutron then needs {_OPTION}."
    yield Finding(SKIP, f"{message} {fix} Only doctor on a compute node can check that.")


def check_flows(switch: Switch, ovsdb: str, default_bridge: str) -> Findings:
    settings, mtu = switch.settings(), _node_port_mtu()
    if "ovn-remote" not in settings or (mtu or 0) >= _USUAL_MTU:
        yield Finding(OK, f"OVN drops no packet of {_USUAL_MTU} bytes here.")
        return
    if mtu is None:
        yield Finding(SKIP, "This node has no Neutron port, and so shows no router's flows.")
        return
    bridge = settings.get("ovn-bridge", default_bridge)
    try:
        is_told = openflow.checks_packet_size(
            openflow.socket_of(ovsdb, bridge), _FIRST_LOGICAL_TABLE
        )
    except OSError:
        yield Finding(SKIP, f"The flows of {bridge} cannot be read beside OVSDB's socket.")
        return
    if not is_told:
        message = f"An outside packet of over {mtu} bytes is lost, and its sender is not told."
        fix = f"The cloud's administrator can set {_OPTION} for Neutron: see docs/load-balancers.md"
        yield Finding(WARN, f"{message} {fix}")
    yield Finding(OK, "OVN tells an outside sender when its packet is too large.")


def _node_port_mtu() -> int | None:
    with IPRoute() as netlink:
        for link in netlink.get_links():
            if link.get_attr("IFLA_IFNAME") == NODE_DEVICE:
                return int(link.get_attr("IFLA_MTU"))
    return None
