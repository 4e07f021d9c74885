"""Checks that Neutron knows each node as a host to which it can bind ports."""

from k8s_neutron.cli.cloud_view import PORT
from k8s_neutron.cli.doctor.findings import FAIL, OK, SKIP, WARN, Finding, Findings
from k8s_neutron.cli.report import counted, some
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron.host_search import differ_by_domain
from k8s_neutron.cloud.neutron.port_binder import SUBPORT_OWNER
from k8s_neutron.cloud.session import CloudError
from k8s_neutron.kube.node import DRIVER_LABEL, Node
from k8s_neutron.runtime.outcome import Problem


def check(snapshot: Snapshot) -> Findings:
    """Judge by Neutron's agents, which only an administrator sees, or else by ports' bindings."""
    hosts, agents = snapshot.hosts, _agents(snapshot)
    vif_types = _vif_types_by_host(snapshot)
    nodes = sorted(snapshot.cluster.nodes.values(), key=lambda node: node.name)
    left_out, undecided = [], []
    for node in nodes:
        if not snapshot.cluster.needs_port(node):
            left_out.append(node.name)
            continue
        try:
            host = hosts.require(node.name)
        except Problem as problem:
            yield Finding(FAIL, str(problem))
            continue
        if host == hosts.found(node.uid) and _is_idle(snapshot, host):
            yield _maybe_namesake(node, host)
        types_on_host = vif_types.get(host, set())
        is_known = agents.get(host, False) if agents else "ovs" in types_on_host
        if agents and host not in agents and hosts.is_taken_from_name(node):
            # The controller has yet to run, and then finds the only host that fits.
            is_known = [agents[name] for name in agents if differ_by_domain(host, name)] == [True]
        if is_known or hosts.is_nested(node.name):
            continue
        if agents or "binding_failed" in types_on_host:
            yield _no_agent(node, host, sorted(name for name, alive in agents.items() if alive))
        else:
            undecided.append(node.name)
    if undecided:
        fix = "Run k8s-neutron doctor node there, or this command as the cloud's administrator."
        yield Finding(SKIP, f"Nothing shows yet whether Neutron knows {some(undecided)}. {fix}")
    message = f"Neutron knows each of {counted(len(nodes) - len(left_out), 'node')}."
    if left_out:
        message += f" Control-plane nodes without {DRIVER_LABEL} are not checked: {some(left_out)}."
    yield Finding(OK, message)


def _agents(snapshot: Snapshot) -> dict[str, bool]:
    """Return for each host whether it has a live agent. Return nothing if agents are hidden."""
    try:
        agents = snapshot.cloud.neutron.search("agent")
    except CloudError:
        return {}
    live_last = sorted(agents, key=lambda agent: agent["alive"])
    return {agent["host"]: agent["alive"] for agent in live_last}


def _vif_types_by_host(snapshot: Snapshot) -> dict[str, set[str | None]]:
    by_host: dict[str, set[str | None]] = {}
    for port in snapshot.cloud.all(PORT):
        if port.raw["device_owner"] != SUBPORT_OWNER:
            by_host.setdefault(port.host, set()).add(port.raw.get("binding:vif_type"))
    return by_host


def _is_idle(snapshot: Snapshot, host: str) -> bool:
    statuses = {port.status for port in snapshot.cloud.marked(PORT) if port.host == host}
    return bool(statuses) and "ACTIVE" not in statuses


def _maybe_namesake(node: Node, host: str) -> Finding:
    """The controller's search cannot see the right host while that has no agent and no port."""
    message = f"The controller has chosen the host {host} for {node.name}, and none of the "
    message += "cluster's ports is active there. Start the node's daemon. If that host is another "
    return Finding(WARN, f"{message}machine, set [neutron_defaults] host_map = {node.name}:HOST")


def _no_agent(node: Node, host: str, live_hosts: list[str]) -> Finding:
    message = f"Neutron has no live agent on {host}, the host of the node {node.name}."
    if live_hosts:
        choices = f"Neutron has agents on: {some(live_hosts, 10)}."
    else:
        choices = "See: openstack network agent list."
    fix = f"Start the agent, or set [neutron_defaults] host_map = {node.name}:HOST"
    return Finding(FAIL, f"{message} {choices} {fix}")
