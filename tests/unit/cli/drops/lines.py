"""Lines as ovn-controller 25.03 logs them."""

START = '2027-01-01T04:21:29Z|00002|acl_log(ovn_pinctrl0)|INFO|name="neutron-1732", verdict=drop'
MAC, OTHER_MAC = "fa:16:3e:a3:cc:ed", "fa:16:3e:e9:87:4e"


def line(side, protocol, source, destination, end, mac=MAC):
    """The MAC is that of the port which drops the packet."""
    macs = (mac, OTHER_MAC) if side == "from" else (OTHER_MAC, mac)
    prefix = "ipv6" if ":" in source else "nw"
    return (
        f"{START}, severity=info, direction={side}-lport: {protocol},vlan_tci=0x0000,"
        f"dl_src={macs[0]},dl_dst={macs[1]},{prefix}_src={source},{prefix}_dst={destination},"
        f"nw_tos=0,nw_ecn=0,nw_ttl=64,{end}"
    )


def tcp(side, source, destination, number=80, mac=MAC):
    end = f"nw_frag=no,tp_src=47738,tp_dst={number},tcp_flags=syn"
    return line(side, "tcp6" if ":" in source else "tcp", source, destination, end, mac)
