"""OVN's databases on ctl, and a chassis on each node."""

from . import hosts, process, switch
from .layout import CTL, NODES, OVN_NB, OVN_SB, OVS, STATE, TUNNEL_ADDRESS
from .service import Service, command_succeeds

_SCHEMAS = OVS / "usr/share"
_LOG_FLAG = "--log-file=/var/log/ovn/ovn-controller.log"  # As the distributions' packages have it.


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


def _controller(node: str) -> Service:
    return Service(f"ovn-controller-{node}", node, ["ovn-controller", "--pidfile", _LOG_FLAG])


_CENTRAL = (_database("nb", 6641), _database("sb", 6642), Service("northd", "ctl", ["ovn-northd"]))

SERVICES = (
    *_CENTRAL,
    *(service for node in NODES for service in (*switch.services(node), _controller(node))),
)

CONNECTIONS = f"[ovn]\novn_nb_connection = {OVN_NB}\novn_sb_connection = {OVN_SB}\n"


def up() -> None:
    for name in ("nb", "sb"):
        schema = _SCHEMAS / f"ovn/ovn-{name}.ovsschema"
        hosts.on("ctl", "ovsdb-tool", "create", STATE / f"ovn-{name}.db", schema)
    for service in _CENTRAL:
        service.start()
    for node in NODES:
        _chassis_up(node)


def wipe_chassis(node: str) -> None:
    """Loses the node's OVS database, and sets the chassis up again as its operator would."""
    process.kill(_controller(node).name)
    switch.wipe(node)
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
    identity = {
        **chassis_ids(node, TUNNEL_ADDRESS[node]),
        "ovn-bridge-datapath-type": "netdev",
        "ovn-bridge-mappings": "public:br-ex",
        "ovn-cms-options": "enable-chassis-as-gw",
    }
    switch.up(node, identity)
    _controller(node).start()
