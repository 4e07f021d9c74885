"""OVN's databases on ctl, and a chassis on each node, on the userspace datapath."""

import contextlib
from collections.abc import Iterator

from . import hosts, process
from .layout import CTL, NODES, OVN_NB, OVN_SB, OVS, STATE, TUNNEL_ADDRESS, on_disk
from .service import Service, command_succeeds

_SCHEMAS = OVS / "usr/share"
SWITCH_SCHEMA = _SCHEMAS / "openvswitch/vswitch.ovsschema"
# Whenever any link of a node changes, the userspace datapath reads its routes again, and a cached
# flow that is checked just then drops tunnelled packets.
_NO_FLOW_CACHE = "other_config:flow-limit=0"


def _database(name: str, port: int) -> Service:
    return Service(
        f"ovn-{name}",
        "ctl",
        [
            "ovsdb-server",
            STATE / f"ovn-{name}.db",
            f"--unixctl=/run/ovn/ovn{name}_db.ctl",
            f"--remote=punix:/run/ovn/ovn{name}_db.sock",
            f"--remote=ptcp:{port}:{CTL}",
        ],
        command_succeeds("ctl", f"ovn-{name}ctl", "init"),
    )


def _chassis(node: str) -> tuple[Service, Service, Service]:
    database = on_disk(node, "conf.db")
    return (
        Service(
            f"ovsdb-{node}",
            node,
            ["ovsdb-server", database, "--pidfile", "--remote=punix:/run/openvswitch/db.sock"],
            command_succeeds(node, "ovs-vsctl", "--no-wait", "init"),
        ),
        Service(
            f"vswitchd-{node}",
            node,
            ["ovs-vswitchd", "--pidfile", "--disable-system"],
            # Without --no-wait, a change returns once ovs-vswitchd has applied it.
            command_succeeds(node, "ovs-vsctl", "init"),
        ),
        Service(f"ovn-controller-{node}", node, ["ovn-controller", "--pidfile"]),
    )


_CENTRAL = (_database("nb", 6641), _database("sb", 6642), Service("northd", "ctl", ["ovn-northd"]))

SERVICES = (*_CENTRAL, *(service for node in NODES for service in _chassis(node)))

CONNECTIONS = f"[ovn]\novn_nb_connection = {OVN_NB}\novn_sb_connection = {OVN_SB}\n"


def up() -> None:
    for name in ("nb", "sb"):
        schema = _SCHEMAS / f"ovn/ovn-{name}.ovsschema"
        hosts.on("ctl", "ovsdb-tool", "create", STATE / f"ovn-{name}.db", schema)
    for service in _CENTRAL:
        service.start()
    for node in NODES:
        _chassis_up(node)


@contextlib.contextmanager
def with_flow_cache() -> Iterator[None]:
    """For measuring throughput, at the price of a lost packet now and then."""
    for node in NODES:
        hosts.on(node, "ovs-vsctl", "remove", "Open_vSwitch", ".", "other_config", "flow-limit")
    try:
        yield
    finally:
        for node in NODES:
            hosts.on(node, "ovs-vsctl", "set", "Open_vSwitch", ".", _NO_FLOW_CACHE)


def wipe_chassis(node: str) -> None:
    """Loses the node's OVS database, and sets the chassis up again as its operator would."""
    for service in reversed(_chassis(node)):
        process.kill(service.name)
    on_disk(node, "conf.db").unlink()
    _chassis_up(node)


def chassis_ids(node: str, tunnel_address: str) -> dict[str, str]:
    return {
        "system-id": node,
        "hostname": node,
        "ovn-remote": OVN_SB,
        "ovn-encap-type": "geneve",
        "ovn-encap-ip": tunnel_address,
    }


def _chassis_up(node: str) -> None:
    ovsdb, vswitchd, controller = _chassis(node)
    hosts.on(node, "ovsdb-tool", "create", on_disk(node, "conf.db"), SWITCH_SCHEMA)
    ovsdb.start()
    identity = {
        **chassis_ids(node, TUNNEL_ADDRESS[node]),
        "ovn-bridge-datapath-type": "netdev",
        "ovn-bridge-mappings": "public:br-ex",
        "ovn-cms-options": "enable-chassis-as-gw",
    }
    settings = [f"external_ids:{key}={value}" for key, value in identity.items()]
    hosts.on(node, "ovs-vsctl", "--no-wait", "set", "Open_vSwitch", ".", _NO_FLOW_CACHE, *settings)
    vswitchd.start()
    bridges = """
        -- add-br br-int -- set Bridge br-int datapath_type=netdev fail_mode=secure
        -- add-br br-phy -- set Bridge br-phy datapath_type=netdev -- add-port br-phy eth-tun
        -- add-br br-ex -- set Bridge br-ex datapath_type=netdev -- add-port br-ex eth-ext
        -- add-br br1 -- set Bridge br1 datapath_type=netdev -- add-port br1 eth-vlan
    """
    hosts.on(node, "ovs-vsctl", "--timeout=60", *bridges.split())
    # Userspace Geneve needs its address on an OVS bridge.
    hosts.on(node, "ip", "addr", "replace", f"{TUNNEL_ADDRESS[node]}/24", "dev", "br-phy")
    hosts.on(node, "ip", "link", "set", "br-phy", "up")
    controller.start()
