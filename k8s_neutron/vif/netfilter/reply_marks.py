"""The nftables table that marks a pod's replies to the connections that came to its address."""

from ipaddress import IPv4Address

from k8s_neutron.vif.netfilter import expressions
from k8s_neutron.vif.netfilter.nftables import OUTPUT, PREROUTING, NftTable

REPLY_MARK = 0x1000000  # A bit that Istio, Linkerd, WireGuard and Tailscale do not use.

_TABLE = NftTable("k8s-neutron-egress", 4)
_PRIORITY = 0  # The hooks of a sidecar come earlier, and so never see the bit.


def table(address: str) -> bytes:
    """Return the messages that replace the table. It also covers what the pod forwards."""
    rule = (
        expressions.if_reply()
        + expressions.load_original_ipv4_destination()
        + expressions.if_equal(IPv4Address(address).packed)
        + expressions.add_to_mark(REPLY_MARK)
    )
    return (
        _TABLE.delete_if_exists()
        + _TABLE.add()
        + _TABLE.add_base_chain("output", "route", OUTPUT, _PRIORITY, [rule])
        + _TABLE.add_base_chain("prerouting", "filter", PREROUTING, _PRIORITY, [rule])
    )


def no_table() -> bytes:
    return _TABLE.delete_if_exists()
