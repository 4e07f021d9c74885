"""Neutron's ML2/OVS: the openvswitch agent and the L3 agent on the nodes, over VXLAN."""

from functools import partial

from . import install as installing
from . import process, rabbitmq, switch
from .layout import (
    BIN,
    INSTALLED,
    NODES,
    OPENSTACK_VENV,
    OVS,
    PROFILE,
    STATE,
    TUNNEL_ADDRESS,
    filled,
    on_disk,
)
from .service import Service
from .shell import together, write

_RADVD = INSTALLED / "radvd"
_IS_DISTRIBUTED = PROFILE.has_distributed_routers
# The first node has the routers' gateways.
_L3_MODES = (
    dict(zip(NODES, ("dvr_snat", "dvr"), strict=True)) if _IS_DISTRIBUTED else {NODES[0]: "legacy"}
)
_FIRST_WORDS = "The lab starts the agent."
_OWN_BIN = STATE / "agents-bin"
_SEARCH_PATH = f"{_OWN_BIN}:{BIN}:/usr/sbin:/usr/bin:{_RADVD}/usr/sbin:{OPENSTACK_VENV}/bin"
# The agent knows its monitor by the command line, which may have just one word before the program.
_OVSDB_CLIENT = f"""#!/bin/sh
export LD_LIBRARY_PATH={OVS}/usr/lib/x86_64-linux-gnu
exec "$LD_LIBRARY_PATH/ld-linux-x86-64.so.2" {OVS}/usr/bin/ovsdb-client "$@"
"""


def _agent(kind: str, node: str, words_when_ready: str) -> Service:
    name = f"{kind}-agent-{node}"
    program, config = f"neutron-{kind}-agent", ("--config-file", on_disk(node, "neutron.conf"))

    def is_ready() -> bool:
        """Neutron's API calls an agent alive before it works, and long after its end."""
        log = process.log_file(name).read_text(errors="replace")
        return words_when_ready in log.rpartition(_FIRST_WORDS)[2]

    return Service(
        name,
        node,
        ["sh", "-c", f'echo {_FIRST_WORDS} && exec "$@"', name, program, *config],
        is_ready,
        {"PATH": _SEARCH_PATH, "TMPDIR": "/run"},
    )


SWITCHES = tuple(service for node in NODES for service in switch.services(node))
SERVICES = (
    *(_agent("openvswitch", node, "iteration:0 completed") for node in NODES),
    *(_agent("l3", node, "L3 agent started") for node in _L3_MODES),
)


def install() -> None:
    installing.apt_packages("conntrack", "ipset", "iputils-arping")
    installing.part("radvd", _RADVD, "radvd", lambda: installing.unpack(_RADVD, "radvd"))


def neutron_settings() -> str:
    """The server's."""
    return filled(
        "neutron-ovs.conf",
        is_distributed=_IS_DISTRIBUTED,
        drivers="openvswitch,l2population" if _IS_DISTRIBUTED else "openvswitch",
        transport=rabbitmq.TRANSPORT_URL,
    )


def switches_up() -> None:
    together(*(partial(switch.up, node, {"system-id": node}) for node in NODES))


def up() -> None:
    """Neutron must be up."""
    write(_OWN_BIN / "ovsdb-client", _OVSDB_CLIENT, 0o755)
    for node in NODES:
        configure(node, PROFILE.agent_firewall)
    for service in SERVICES:
        service.launch()
    for service in SERVICES:
        service.await_ready()


def configure(node: str, firewall: str | None) -> None:
    """For the agents' next start. With None, the firewall is upstream's default."""
    text = filled(
        "neutron-agents.conf",
        firewall=f"firewall_driver = {firewall}" if firewall else "",
        is_distributed=_IS_DISTRIBUTED,
        l3_mode=_L3_MODES.get(node, "legacy"),
        ovsdb=switch.SOCKET,
        state=on_disk(node, "neutron"),
        transport=rabbitmq.TRANSPORT_URL,
        tunnel_address=TUNNEL_ADDRESS[node],
    )
    write(on_disk(node, "neutron.conf"), text)
    on_disk(node, "neutron").mkdir(exist_ok=True)
