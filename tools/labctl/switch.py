"""Open vSwitch on each node, on the userspace datapath. OVN or Neutron's agent programs it."""

import contextlib
from collections.abc import Iterator, Mapping

from . import hosts, process
from .layout import NODES, OVS, TUNNEL_ADDRESS, on_disk
from .service import Service, command_succeeds

SCHEMA = OVS / "usr/share/openvswitch/vswitch.ovsschema"
SOCKET = "unix:/run/openvswitch/db.sock"
# Whenever any link of a node changes, the userspace datapath reads its routes again, and a cached
# flow that is checked just then drops tunnelled packets.
_NO_FLOW_CACHE = "other_config:flow-limit=0"


def services(node: str) -> tuple[Service, Service]:
    return (
        Service(
            f"ovsdb-{node}",
            node,
            ["ovsdb-server", on_disk(node, "conf.db"), "--pidfile", f"--remote=p{SOCKET}"],
            command_succeeds(node, "ovs-vsctl", "--no-wait", "init"),
        ),
        Service(
            f"vswitchd-{node}",
            node,
            ["ovs-vswitchd", "--pidfile", "--disable-system"],
            # Without --no-wait, a change returns once ovs-vswitchd has applied it.
            command_succeeds(node, "ovs-vsctl", "init"),
        ),
    )


def up(node: str, external_ids: Mapping[str, str]) -> None:
    ovsdb, vswitchd = services(node)
    hosts.on(node, "ovsdb-tool", "create", on_disk(node, "conf.db"), SCHEMA)
    ovsdb.start()
    settings = [f"external_ids:{key}={value}" for key, value in external_ids.items()]
    hosts.on(node, "ovs-vsctl", "--no-wait", "set", "Open_vSwitch", ".", _NO_FLOW_CACHE, *settings)
    vswitchd.start()
    bridges = """
        -- add-br br-int -- set Bridge br-int datapath_type=netdev fail_mode=secure
        -- add-br br-phy -- set Bridge br-phy datapath_type=netdev -- add-port br-phy eth-tun
        -- add-br br-ex -- set Bridge br-ex datapath_type=netdev -- add-port br-ex eth-ext
        -- add-br br1 -- set Bridge br1 datapath_type=netdev -- add-port br1 eth-vlan
    """
    hosts.on(node, "ovs-vsctl", "--timeout=60", *bridges.split())
    # A userspace tunnel needs its address on an OVS bridge.
    hosts.on(node, "ip", "addr", "replace", f"{TUNNEL_ADDRESS[node]}/24", "dev", "br-phy")
    hosts.on(node, "ip", "link", "set", "br-phy", "up")


def wipe(node: str) -> None:
    """Kills the node's OVS, and loses its database."""
    for service in reversed(services(node)):
        process.kill(service.name)
    on_disk(node, "conf.db").unlink()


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
