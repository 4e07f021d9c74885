"""Checks of this node, with the daemon's configuration."""

import json
from pathlib import Path

import urllib3

from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.doctor import rights, switch
from k8s_neutron.cli.doctor.findings import FAIL, OK, WARN, Chart, Finding, Findings
from k8s_neutron.cli.report import some
from k8s_neutron.cni import executable, install
from k8s_neutron.cni.executable import CniError
from k8s_neutron.cni.ovs.switch import Switch
from k8s_neutron.cni.runtime_config import CniDirectories, find_directories
from k8s_neutron.config.node import NodeSettings
from k8s_neutron.kube.client import Kube
from k8s_neutron.kube.node import own_node_map
from k8s_neutron.kube.pod import pods_by_name
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif.privileged import forwarding

_INSTALL = "Run: k8s-neutron install-cni"


def examine(
    chart: Chart, connections: Connections, bin_dir: Path | None, conf_dir: Path | None
) -> None:
    settings, options = NodeSettings.read(connections.config), connections.config.options
    is_granted = chart.check(
        "node-rbac", lambda: rights.check(connections.kube, rights.DAEMON, "daemon")
    )
    lacking = None if is_granted else "node-rbac"
    chart.check("node-name", lambda: _node_name(connections.kube, settings.name), lacking)
    if not settings.is_nested:
        ovs, usual = Switch(settings.ovsdb), options.neutron_defaults.ovs_bridge
        lacking = None if chart.check("ovsdb", lambda: _ovsdb(ovs, settings)) else "ovsdb"
        chart.check("ovsdb-tcp", lambda: switch.tcp_listeners(ovs, settings.ovsdb), lacking)
        chart.check("bridge", lambda: switch.bridge(ovs, usual), lacking)
        chart.check("host-name", lambda: switch.host_name(ovs, settings.name), lacking)
        chart.check("tunnel-mtu", lambda: switch.tunnel_mtu(ovs), lacking)
    chart.check("nft", _nft)
    if_absent = _if_absent(bin_dir, conf_dir)
    chart.check("cni-files", lambda: _cni_files(find_directories(bin_dir, conf_dir), if_absent))
    where = options.http_address or "", options.cni_health_server.port
    chart.check("daemon", lambda: _daemon(*where, if_absent))


def _node_name(kube: Kube, name: str) -> Findings:
    """A daemon may read no Node, so it goes by what a Node has."""
    kinds = own_node_map(name), pods_by_name(name)
    if not any(kube.get(each.path, {**each.query, "limit": "1"})["items"] for each in kinds):
        fix = "If kubectl get nodes calls it something else, set [kubernetes] node_name."
        yield Finding(WARN, f"The cluster has no pod and no port for a node {name}. {fix}")
    yield Finding(OK, f"Kubernetes calls this node {name}.")


def _ovsdb(ovs: Switch, settings: NodeSettings) -> Findings:
    ovs.datapaths()
    yield Finding(OK, f"It answers at {settings.ovsdb}.")


def _nft() -> Findings:
    if not (found := forwarding.find_nft()):
        yield Finding(FAIL, "There is no nft, so this node gets no port. Install nftables.")
    yield Finding(OK, f"It is {found}.")


def _if_absent(bin_dir: Path | None, conf_dir: Path | None) -> str:
    """What was never installed is a step to come, and no fault."""
    try:
        directories = find_directories(bin_dir, conf_dir)
    except Problem:  # The check cni-files reports it.
        return FAIL
    has_config = (directories.conf_dir / install.CONFIG_NAME).exists()
    return FAIL if has_config or directories.find_plugin(install.EXECUTABLE) else WARN


def _cni_files(directories: CniDirectories, if_absent: str) -> Findings:
    program = directories.place_for(install.EXECUTABLE)
    config = directories.conf_dir / install.CONFIG_NAME
    if missing := [str(each) for each in (program, config) if not each.exists()]:
        yield Finding(if_absent, f"This node lacks {' and '.join(missing)}. {_INSTALL}")
        return
    if not install.versions_of(program):
        yield Finding(FAIL, f"{program} does not run. Its Python may have gone. {_INSTALL}")
    elif not program.read_text(errors="replace").endswith(install.source()):
        yield Finding(WARN, f"{program} is that of another release. {_INSTALL}")
    try:
        chain = json.loads(config.read_bytes())
        types = [str(each["type"]) for each in chain["plugins"]]
        has_status = install.VERSION_WITH_STATUS in (
            chain.get("cniVersion"),
            *chain.get("cniVersions", ()),
        )
    except (ValueError, LookupError, TypeError, RecursionError):
        yield Finding(FAIL, f"{config} is no list of plugins in JSON. Delete it. {_INSTALL}")
        return
    for name in types:
        yield from _chained_plugin(directories, name, has_status)
    first = install.first_config(directories.conf_dir)
    if first != config and b"multus" not in first.read_bytes():  # That one delegates to us.
        yield Finding(FAIL, f"The runtime uses {first}, which sorts first. Move it away.")
    status = "It offers CNI 1.1." if has_status else "Without CNI 1.1, no runtime asks for STATUS."
    yield Finding(OK, f"{config} chains {', '.join(types)}. {status}")


def _chained_plugin(directories: CniDirectories, name: str, has_status: bool) -> Findings:
    config = directories.conf_dir / install.CONFIG_NAME
    if (plugin := directories.find_plugin(name)) is None:
        searched = some([str(each) for each in directories.bin_dirs])
        yield Finding(FAIL, f"{config} names {name}, which {searched} lacks. Install it.")
    elif has_status:
        versions = install.versions_of(plugin)
        if versions and install.VERSION_WITH_STATUS not in versions:
            fix = 'Install a newer one, or take 1.1.0 out of "cniVersions".'
            yield Finding(FAIL, f"{config} offers CNI 1.1, which {plugin} does not speak. {fix}")


def _daemon(address: str, port: int, if_absent: str) -> Findings:
    status = {"cniVersion": executable.VERSIONS[-1], "name": "k8s-neutron"}
    try:
        _, answer = executable.forward({"CNI_COMMAND": "STATUS"}, dict(status))
    except CniError as error:
        yield Finding(if_absent if error.code == executable.NOT_AVAILABLE else FAIL, str(error))
        return
    if isinstance(answer, dict):
        yield Finding(FAIL, str(answer.get("msg")))
    elif port and (last_error := _unreadiness(address, port)):
        yield Finding(FAIL, f"It is not ready: {last_error}")
    yield Finding(OK, "It answers, and is ready.")


def _unreadiness(address: str, port: int) -> str | None:
    host = "127.0.0.1" if address in ("", "0.0.0.0", "::") else address
    try:
        with urllib3.HTTPConnectionPool(host, port, timeout=10, retries=False) as daemon:
            reply = daemon.request("GET", "/ready")
    except urllib3.exceptions.HTTPError:
        return f"its port {port} does not answer. Run this with the daemon's configuration."
    return None if reply.status == 200 else reply.data[:500].decode(errors="replace").strip()
