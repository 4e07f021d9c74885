"""Neutron's ML2/OVS: the openvswitch agent and the L3 agent on the nodes, over VXLAN."""

from functools import partial
from string import Template

from . import install as installing
from . import rabbitmq, switch
from .layout import FILES, INSTALLED, NODES, OPENSTACK_VENV, PROFILE, TUNNEL_ADDRESS, on_disk
from .rest import neutron
from .service import Service
from .shell import together, write

_RADVD = INSTALLED / "radvd"
_IS_DISTRIBUTED = PROFILE.has_distributed_routers
# The first node has the routers' gateways.
_L3_MODES = (
    dict(zip(NODES, ("dvr_snat", "dvr"), strict=True)) if _IS_DISTRIBUTED else {NODES[0]: "legacy"}
)
_SEARCH_PATH = f"{INSTALLED}/bin:/usr/sbin:/usr/bin:{_RADVD}/usr/sbin:{OPENSTACK_VENV}/bin"


def _agent(kind: str, node: str) -> Service:
    program = f"neutron-{kind}-agent"

    def has_reported() -> bool:
        return any(agent["alive"] for agent in neutron.find("agent", binary=program, host=node))

    return Service(
        f"{kind}-agent-{node}",
        node,
        [OPENSTACK_VENV / "bin" / program, "--config-file", on_disk(node, "neutron.conf")],
        has_reported,
        {"PATH": _SEARCH_PATH, "TMPDIR": "/run"},
    )


SWITCHES = tuple(service for node in NODES for service in switch.services(node))
SERVICES = (
    *(_agent("openvswitch", node) for node in NODES),
    *(_agent("l3", node) for node in _L3_MODES),
)


def install() -> None:
    installing.apt_packages("conntrack", "ipset", "iputils-arping")
    installing.part("radvd", _RADVD, "radvd", lambda: installing.unpack(_RADVD, "radvd"))


def neutron_settings() -> str:
    """The server's."""
    return Template((FILES / "neutron-ovs.conf").read_text()).substitute(
        is_distributed=_IS_DISTRIBUTED,
        drivers="openvswitch,l2population" if _IS_DISTRIBUTED else "openvswitch",
        transport=rabbitmq.TRANSPORT_URL,
    )


def switches_up() -> None:
    together(*(partial(switch.up, node, {"system-id": node}) for node in NODES))


def up() -> None:
    """Neutron must be up."""
    for node in NODES:
        configure(node, PROFILE.agent_firewall)
    for service in SERVICES:
        service.launch()
    for service in SERVICES:
        service.await_ready()


def configure(node: str, firewall: str | None) -> None:
    """For the agents' next start. With None, the firewall is upstream's default."""
    text = Template((FILES / "neutron-agents.conf").read_text()).substitute(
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
