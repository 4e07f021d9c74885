"""Checks this node, with the daemon's configuration."""

import json
from pathlib import Path

import urllib3

from k8s_neutron.cli.connections import Connections
from k8s_neutron.cli.doctor import gateway_mtu, rights, sandboxes, switch
from k8s_neutron.cli.doctor.findings import FAIL, OK, WARN, Checklist, Finding, Findings
from k8s_neutron.cli.report import some
from k8s_neutron.cni import executable, install
from k8s_neutron.cni.executable import CniError
from k8s_neutron.cni.kubelet_credentials import KubeletCredentials
from k8s_neutron.cni.ovs.switch import Switch
from k8s_neutron.cni.runtime_config import CniDirectories, find_directories
from k8s_neutron.config.node import NodeSettings
from k8s_neutron.kube.client import Kube, KubeClient, find
from k8s_neutron.runtime.outcome import Problem
from k8s_neutron.vif.privileged import forwarding

_INSTALL = "Run: k8s-neutron install-cni"


def examine(
    checklist: Checklist, connections: Connections, bin_dir: Path | None, conf_dir: Path | None
) -> None:
    settings, options = NodeSettings.read(connections.config), connections.config.options
    has_rights = checklist.check(
        "node-rbac", lambda: rights.check(connections.daemon_kube, rights.DAEMON, "daemon")
    )
    credentials = KubeletCredentials(settings.kubelet_kubeconfig)
    as_kubelet = KubeClient(credentials)
    is_logged_in = checklist.check("kubelet-login", lambda: _kubelet_login(as_kubelet, credentials))
    failed_check = None if is_logged_in else "kubelet-login"
    checklist.check(
        "other-pods",
        lambda: rights.check_other_pods(connections.daemon_kube, as_kubelet),
        failed_check if has_rights else "node-rbac",
    )
    if not checklist.check(
        "node-name", lambda: _node_name(as_kubelet, settings.name), failed_check
    ):
        failed_check = failed_check or "node-name"
    if not settings.is_nested:
        _examine_switch(checklist, settings, options.neutron_defaults.ovs_bridge)
    if not checklist.check("nft", _nft):
        failed_check = failed_check or "nft"
    checklist.check(
        "pod-tables", lambda: sandboxes.check_tables(as_kubelet, settings.name), failed_check
    )
    if_absent = _result_if_absent(bin_dir, conf_dir)
    checklist.check("cni-files", lambda: _cni_files(find_directories(bin_dir, conf_dir), if_absent))
    address, port = options.http_address or "", options.cni_health_server.port
    checklist.check("daemon", lambda: _daemon(address, port, if_absent))


def _examine_switch(checklist: Checklist, settings: NodeSettings, default_bridge: str) -> None:
    ovs = Switch(settings.ovsdb)
    has_ovsdb = checklist.check("ovsdb", lambda: _ovsdb(ovs, settings))
    failed_check = None if has_ovsdb else "ovsdb"
    checklist.check("ovsdb-tcp", lambda: switch.tcp_listeners(ovs, settings.ovsdb), failed_check)
    checklist.check("bridge", lambda: switch.bridge(ovs, default_bridge), failed_check)
    checklist.check(
        "firewall", lambda: switch.agent_firewall(ovs, settings.ovsdb, default_bridge), failed_check
    )
    checklist.check("host-name", lambda: switch.host_name(ovs, settings.name), failed_check)
    checklist.check("tunnel-mtu", lambda: switch.tunnel_mtu(ovs), failed_check)
    checklist.check(
        "need-to-frag",
        lambda: gateway_mtu.check_flows(ovs, settings.ovsdb, default_bridge),
        failed_check,
    )


def _kubelet_login(as_kubelet: Kube, credentials: KubeletCredentials) -> Findings:
    as_kubelet.get("/api/v1/services", {"limit": "1"})  # Every kubelet may, and no stranger.
    yield Finding(OK, f"Kubernetes accepts the login of {credentials.kubeconfig}.")


def _node_name(as_kubelet: Kube, name: str) -> Findings:
    """Read the Node. Kubernetes refuses that if the kubelet has another name."""
    if find(as_kubelet, f"/api/v1/nodes/{name}") is None:
        fix = "If kubectl get nodes calls this node something else, set [kubernetes] node_name."
        yield Finding(WARN, f"The cluster has no Node {name}. {fix}")
    yield Finding(OK, f"Kubernetes calls this node {name}.")


def _ovsdb(ovs: Switch, settings: NodeSettings) -> Findings:
    ovs.datapaths()
    yield Finding(OK, f"OVSDB answers at {settings.ovsdb}.")


def _nft() -> Findings:
    path = forwarding.find_nft()
    if not path:
        yield Finding(FAIL, "There is no nft, so this node gets no port. Install nftables.")
    yield Finding(OK, f"nft is at {path}.")


def _result_if_absent(bin_dir: Path | None, conf_dir: Path | None) -> str:
    """Return the result for a missing CNI file or daemon: only a warning before install-cni."""
    try:
        directories = find_directories(bin_dir, conf_dir)
    except Problem:  # The check cni-files reports it.
        return FAIL
    has_config = (directories.conf_dir / install.CONFIG_NAME).exists()
    return FAIL if has_config or directories.find_plugin(install.EXECUTABLE) else WARN


def _cni_files(directories: CniDirectories, if_absent: str) -> Findings:
    program = directories.place_for(install.EXECUTABLE)
    config = directories.conf_dir / install.CONFIG_NAME
    if missing := [str(file) for file in (program, config) if not file.exists()]:
        yield Finding(if_absent, f"This node lacks {' and '.join(missing)}. {_INSTALL}")
        return
    if not install.versions_of(program):
        yield Finding(FAIL, f"{program} does not run. Its Python may have gone. {_INSTALL}")
    elif not program.read_text(errors="replace").endswith(install.source()):
        yield Finding(WARN, f"{program} comes from another release. {_INSTALL}")
    try:
        chain = json.loads(config.read_bytes())
        types = [str(plugin["type"]) for plugin in chain["plugins"]]
        versions = chain.get("cniVersion"), *chain.get("cniVersions", ())
    except (ValueError, LookupError, TypeError, RecursionError):
        yield Finding(FAIL, f"{config} is no list of plugins in JSON. Delete it. {_INSTALL}")
        return
    has_status = install.VERSION_WITH_STATUS in versions
    for name in types:
        yield from _chained_plugin(directories, name, has_status)
    first = install.first_config(directories.conf_dir)
    if first != config and b"multus" not in first.read_bytes():  # Multus calls k8s-neutron.
        yield Finding(FAIL, f"The runtime uses {first}, which sorts first. Move it away.")
    if has_status:
        status = "The file offers CNI 1.1."
    else:
        status = "Without CNI 1.1, no runtime asks for STATUS."
    yield Finding(OK, f"{config} chains {', '.join(types)}. {status}")


def _chained_plugin(directories: CniDirectories, name: str, has_status: bool) -> Findings:
    config = directories.conf_dir / install.CONFIG_NAME
    if (plugin := directories.find_plugin(name)) is None:
        searched = some([str(directory) for directory in directories.bin_dirs])
        yield Finding(FAIL, f"{config} names {name}, which {searched} lacks. Install it.")
    elif has_status:
        versions = install.versions_of(plugin)
        if versions and install.VERSION_WITH_STATUS not in versions:
            fix = 'Install a newer one, or take 1.1.0 out of "cniVersions".'
            yield Finding(FAIL, f"{config} offers CNI 1.1, which {plugin} does not speak. {fix}")


def _daemon(address: str, port: int, if_absent: str) -> Findings:
    config = {"cniVersion": executable.VERSIONS[-1], "name": "k8s-neutron"}
    try:
        _, answer = executable.forward({"CNI_COMMAND": "STATUS"}, dict(config))
    except CniError as error:
        yield Finding(if_absent if error.code == executable.NOT_AVAILABLE else FAIL, str(error))
        return
    if isinstance(answer, dict):
        yield Finding(FAIL, str(answer.get("msg")))
    elif port and (cause := _why_not_ready(address, port)):
        yield Finding(FAIL, f"The daemon is not ready: {cause}")
    yield Finding(OK, "The daemon answers, and is ready.")


def _why_not_ready(address: str, port: int) -> str | None:
    host = "127.0.0.1" if address in ("", "0.0.0.0", "::") else address
    try:
        with urllib3.HTTPConnectionPool(host, port, timeout=10, retries=False) as daemon:
            reply = daemon.request("GET", "/ready")
    except urllib3.exceptions.HTTPError:
        return f"its port {port} does not answer. Run this with the daemon's configuration."
    return None if reply.status == 200 else reply.data[:500].decode(errors="replace").strip()
