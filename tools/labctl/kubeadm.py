"""A cluster that kubeadm makes, with its control plane on n1, and with Debian's containerd.

The hosts have no systemd, so the lab starts each kubelet once kubeadm has written its files.
"""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from . import cgroups, hosts, images, kubeadm_images, kubernetes, pki, process
from .kubernetes import kubectl
from .layout import (
    ADDRESS,
    ADDRESS_V6,
    CONDA,
    CONTROL_PLANE,
    DEBS,
    FILES,
    NODES,
    PKI,
    SERVICE_RANGES,
    STATE,
    filled,
    on_disk,
)
from .service import Service, answers, command_succeeds
from .shell import LabError, Word, run, together, wait_for, write
from .workload import Workload

_KUBEADM = CONDA / "bin/kubeadm"
_CONFIG = STATE / "kubeadm.yaml"
# All of kubeadm's PATH. With modprobe, its checks could load a module into the machine.
_PATH, _ON_PATH = STATE / "kubeadm-path", ("cp", "losetup", "mount", str(CONDA / "bin/kubelet"))
_KUBELET_CONFIG, _KUBELET_FLAGS = (
    f"/var/lib/kubelet/{name}" for name in ("config.yaml", "kubeadm-flags.env")
)
_CONTAINERD_CONFIG = "/etc/containerd/config.toml"
_CRI_SECTION = '[plugins."io.containerd.grpc.v1.cri"]\n'
_FOR_THE_LAB = """\
    restrict_oom_score_adj = true  # Lowering it needs CAP_SYS_RESOURCE.
    disable_apparmor = true  # Its profile would be machine-wide.
    registry = {config_path = "/etc/containerd/certs.d"}
"""
# The lab's names for the logs of pods, by the start of their folders in /var/log/pods.
_POD_LOGS = {
    "kube-system_etcd": "etcd",
    "kube-system_kube-apiserver": "apiserver",
    "kube-system_kube-controller-manager": "kube-controller-manager",
    "kube-system_kube-scheduler": "kube-scheduler",
    "kube-system_kube-proxy": "kube-proxy-{node}",
    "k8s-neutron_k8s-neutron-controller": "controller",
    "k8s-neutron_k8s-neutron-daemon": "daemon-{node}",
}


class _Containerd(Service):
    """Its containers outlive it, as under Debian's unit, which has KillMode=process."""

    def stop(self) -> None:
        for shim in cgroups.members(self.name) - {self.pid()}:
            cgroups.ensure(f"shims-{self.host}").write_text(str(shim))
        super().stop()


def _containerd(node: str) -> Service:
    serves = command_succeeds(node, "ctr", "--connect-timeout=1s", "version")
    return _Containerd(f"containerd-{node}", node, ["containerd"], serves)


def _kubelet(node: str) -> Service:
    """With the flags of kubeadm's unit, and two that an operator would add to those."""
    flags = (
        "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf",
        f"--kubeconfig={pki.KUBELET_KUBECONFIG}",
        f"--config={_KUBELET_CONFIG}",
        f"--node-ip={ADDRESS[node]},{ADDRESS_V6[node]}",
        f"--cgroup-root=/{cgroups.ROOT}/pods-{node}",
    )
    script = f'. {_KUBELET_FLAGS} && exec "$0" "$@" $KUBELET_KUBEADM_ARGS'
    return Service(f"kubelet-{node}", node, ["sh", "-c", script, CONDA / "bin/kubelet", *flags])


def _log_follower() -> Service:
    argv: list[Word] = ["/usr/bin/python3", "-I", FILES / "pod_logs.py"]
    for node in NODES:
        for pods, name in _POD_LOGS.items():
            argv.append(on_disk(node, f"/var/log/pods/{pods}"))
            argv.append(process.log_file(name.format(node=node)))
    return Service("pod-logs", "ctl", argv)


_ON_CTL = (kubernetes.REGISTRY, _log_follower())
_KUBE_PROXIES = tuple(
    Workload(
        f"kube-proxy-{node}",
        node,
        ready=answers(f"http://{ADDRESS[node]}:10256/healthz"),
        namespace="kube-system",
        selector="k8s-app=kube-proxy",
        nodes=[node],
    )
    for node in NODES
)
SERVICES = (
    *_ON_CTL,
    *(service(node) for node in NODES for service in (_containerd, _kubelet)),
    *_KUBE_PROXIES,
)


def up() -> None:
    _write_configuration()
    _publish_images()
    for service in _ON_CTL:
        service.start()
    together(*(partial(_prepare, node) for node in NODES))
    _init()
    join = hosts.on(CONTROL_PLANE, _KUBEADM, "token", "create", "--print-join-command")
    for node in NODES:
        if node != CONTROL_PLANE:
            _run_beside_kubelet(node, *join.split()[1:])
    for proxy in _KUBE_PROXIES:
        proxy.start()


def _write_configuration() -> None:
    text = filled(
        "kubeadm.yaml",
        address=ADDRESS[CONTROL_PLANE],
        version=run(_KUBEADM, "version", "--output=short").strip(),
        service_ranges=",".join(SERVICE_RANGES),
        etcd_version=kubeadm_images.etcd_version(),
    )
    write(_CONFIG, text)
    _PATH.mkdir()
    for name in _ON_PATH:
        (_PATH / Path(name).name).symlink_to(shutil.which(name) or name)


def _publish_images() -> None:
    images.write_archive(STATE / "images.tar", with_dns=False)
    images.write_registry()
    named = hosts.on(CONTROL_PLANE, _KUBEADM, "config", "images", "list", f"--config={_CONFIG}")
    defaults = hosts.on(CONTROL_PLANE, "containerd", "config", "default")
    kubeadm_images.publish([*named.split(), *re.findall(r'sandbox_image = "(.+)"', defaults)])


def _prepare(node: str) -> None:
    debians = (DEBS / _CONTAINERD_CONFIG.lstrip("/")).read_text()
    if _CRI_SECTION not in debians:
        raise LabError(f"Debian's {_CONTAINERD_CONFIG} has no section {_CRI_SECTION}")
    config = debians.replace(_CRI_SECTION, _CRI_SECTION + _FOR_THE_LAB)
    write(on_disk(node, _CONTAINERD_CONFIG), config)
    write(
        on_disk(node, "/etc/containerd/certs.d/_default/hosts.toml"), kubernetes.ONLY_OUR_REGISTRY
    )
    # The node has a copy of its own, since k8s-neutron installs its plugin there.
    shutil.copytree("/usr/lib/cni", on_disk(node, "/usr/lib/cni"), dirs_exist_ok=True)
    cgroups.ensure_for_kubelet(f"pods-{node}")
    _containerd(node).start()
    hosts.on(node, "ctr", "--namespace", "k8s.io", "images", "import", STATE / "images.tar")


def _init() -> None:
    # kubeadm takes an authority that it finds, and so the lab's own administrator is accepted.
    for name in ("ca.crt", "ca.key"):
        write(
            on_disk(CONTROL_PLANE, f"/etc/kubernetes/pki/{name}"), (PKI / name).read_text(), 0o600
        )
    _run_beside_kubelet(CONTROL_PLANE, "init", f"--config={_CONFIG}")
    _kubelet(CONTROL_PLANE).stop()  # kubeadm has pointed kubelet.conf at the rotated certificate.
    _kubelet(CONTROL_PLANE).start()
    kubectl("taint", "node", CONTROL_PLANE, "node-role.kubernetes.io/control-plane-")
    pods = {"spec": {"nodeSelector": _KUBE_PROXIES[0].node_selector}}
    _patch("daemonset/kube-proxy", {"spec": {"template": pods}})

    corefile = kubectl("get", "-n=kube-system", "cm/coredns", "-o=jsonpath={.data.Corefile}")
    # The lab has no resolver to forward to, and its CoreDNS is older than the option "disable".
    corefile = re.sub(r" *forward [^}]*}\n|(?<=cache 30) {[^}]*}", "", corefile)
    _patch("configmap/coredns", {"data": {"Corefile": corefile}})


def _patch(name: str, change: object) -> None:
    kubectl("patch", "-n=kube-system", name, "--type=merge", f"--patch={json.dumps(change)}")


def _run_beside_kubelet(node: str, *argv: str) -> None:
    def kubeadm() -> None:
        command: list[Word] = [*hosts.enter(node), "env", f"PATH={_PATH}", _KUBEADM, *argv]
        # That check fails on a machine that does not show its kernel's configuration.
        command.append("--ignore-preflight-errors=SystemVerification")
        write(process.log_file(f"kubeadm-{node}"), run(*command, env=hosts.service_environment()))

    files = [on_disk(node, path) for path in (_KUBELET_CONFIG, _KUBELET_FLAGS)]

    def are_written() -> bool:
        return all(file.exists() and file.stat().st_size for file in files)

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(kubeadm)
        wait_for(f"kubeadm on {node}", lambda: running.done() or are_written(), 1200)
        if are_written():
            _kubelet(node).start()
        running.result()
