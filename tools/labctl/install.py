"""Installs what the lab runs, from apt, PyPI and conda-forge.

Packages that would start a service are only unpacked. Each part leaves a stamp
of its pins, so a finished part is skipped and an interrupted one is redone.
"""

import os
import platform
import shlex
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from .layout import (
    BIN,
    CONDA,
    DEBS,
    FILES,
    GUEST,
    HELM,
    INSTALLED,
    OVS,
    PRODUCT_VENV,
    STATE,
    TOOLS_VENV,
)
from .profiles import Profile
from .shell import LabError, Word, run, step, together, write

_APT = """
    busybox-static ca-certificates containernetworking-plugins curl debian-archive-keyring
    ethtool gcc git iproute2 iptables iputils-ping kmod libc6-dev mariadb-client-core
    mariadb-server-core mmdebstrap mount nftables openssl procps python3-venv qemu-system-x86
    runc util-linux xz-utils
""".split()
_UNPACKED = ("containerd", "etcd-server", "prometheus", "systemd")
_TOOLS = ("uv==0.13.15", "py-rattler==0.30.0", "tox==4.71.1", "tox-uv-bare==1.40.1")
# OpenStack 2024.2 needs Python 3.11, which Debian 13 lacks.
_CONDA = (
    "kubernetes-server ==1.34.3",
    "kubernetes-node ==1.34.3",
    "kubernetes-client ==1.34.3",
    "cni ==1.0.1",
    "coredns ==1.8.4",
    "python 3.11.*",
)
_HELM = "kubernetes-helm ==4.2.0"
# Debian 12's OVS 3.1 aborts in its userspace conntrack under load balancer traffic.
_OVS_RELEASE = "trixie"
_OVS_PACKAGES = "openvswitch-switch,ovn-host,ovn-central,haproxy"
_FROM_OVS_RELEASE = ("ov[sn]*", "haproxy")


def everything(profile: Profile) -> None:
    """But for what only other profiles need."""
    if platform.machine() != "x86_64" or not shutil.which("apt-get"):
        raise LabError("The lab needs Debian 12 or 13 on x86-64.")
    apt_packages(*_APT)
    together(_debian_parts, lambda: _python_parts(profile))
    _commands(profile)


def uv_environment() -> dict[str, str]:
    return {**os.environ, "UV_CACHE_DIR": str(INSTALLED / "uv-cache"), "CC": "gcc"}


def uv(*argv: Word) -> None:
    run(TOOLS_VENV / "bin/uv", "--quiet", *argv, env=uv_environment(), cwd=INSTALLED)


def make_venv(path: Path, *requirements: Word) -> None:
    uv("venv", "--allow-existing", "--python", CONDA / "bin/python3.11", path)
    # Byte-compiling now takes seconds off the first start of every service.
    uv("pip", "install", "--python", path / "bin/python", "--compile-bytecode", *requirements)


def part(title: str, target: Path, pins: object, install: Callable[[], object]) -> None:
    stamp = target / ".installed"
    if stamp.exists() and stamp.read_text() == str(pins):
        return
    step(f"Installing {title}")
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    install()
    write(stamp, str(pins))


def _debian_parts() -> None:
    part("OVS, OVN and HAProxy", OVS, (_OVS_RELEASE, _OVS_PACKAGES), _ovs)
    part("containerd, etcd and Prometheus", DEBS, _UNPACKED, lambda: unpack(DEBS, *_UNPACKED))
    part("the guests' kernel", GUEST, "linux-image-amd64", _guest_kernel)


def _python_parts(profile: Profile) -> None:
    part("uv and tox", TOOLS_VENV, _TOOLS, _tools)
    part("Kubernetes", CONDA, _CONDA, lambda: _conda(CONDA, *_CONDA))
    part("Helm", HELM, _HELM, lambda: _conda(HELM, _HELM))
    _openstack(profile)


def _openstack(profile: Profile) -> None:
    venv, pins = INSTALLED / profile.openstack, FILES / f"{profile.openstack}-requirements.txt"
    part("OpenStack", venv, pins.read_text(), lambda: make_venv(venv, "-r", pins))


@cache
def refresh_apt() -> None:
    run("apt-get", "update", "-qq")


def apt_packages(*names: str) -> None:
    listing = run("dpkg-query", "--show", "--showformat", "${db:Status-Status} ${Package}\n")
    missing = [name for name in names if f"installed {name}" not in listing.splitlines()]
    if missing:
        step(f"Installing {len(missing)} Debian packages")
        refresh_apt()
        options = ["-y", "-qq", "-o", "DPkg::Lock::Timeout=600", "--no-install-recommends"]
        env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        run("apt-get", "install", *options, *missing, env=env)


def unpack(target: Path, *packages: str) -> None:
    refresh_apt()
    with tempfile.TemporaryDirectory() as scratch:
        download = ["apt-get", "download", "-qq", "-o", "APT::Sandbox::User=root"]
        run(*download, *packages, cwd=Path(scratch))
        for archive in Path(scratch).glob("*.deb"):
            run("dpkg-deb", "--extract", archive, target)


def _guest_kernel() -> None:
    refresh_apt()
    words = run("apt-cache", "depends", "linux-image-amd64").split()
    unpack(GUEST, next(word for word in words[1:] if word.startswith("linux-image-")))
    if not (GUEST / "lib").exists():
        (GUEST / "lib").symlink_to("usr/lib")
    run("depmod", "--basedir", GUEST, next((GUEST / "lib/modules").iterdir()).name)


def _ovs() -> None:
    run("mmdebstrap", "--variant=extract", f"--include={_OVS_PACKAGES}", _OVS_RELEASE, OVS)


def _tools() -> None:
    run("/usr/bin/python3", "-m", "venv", TOOLS_VENV)
    run(TOOLS_VENV / "bin/pip", "install", "--quiet", *_TOOLS)


def _conda(prefix: Path, *specs: str) -> None:
    with tempfile.TemporaryDirectory(dir=INSTALLED) as downloads:
        run(TOOLS_VENV / "bin/python", FILES / "conda_install.py", prefix, downloads, *specs)


def _commands(profile: Profile) -> None:
    """Fills BIN with just the programs that belong on the PATH."""
    for program in (*DEBS.glob("usr/bin/containerd*"), DEBS / "usr/bin/ctr", CONDA / "bin/cnitool"):
        _wrap(program.name, program)

    # OVS is from another release, so it runs with that release's loader and libraries.
    libraries = OVS / "usr/lib/x86_64-linux-gnu"
    for folder in ("bin", "sbin", "lib/openvswitch-switch"):
        for program in (
            program for name in _FROM_OVS_RELEASE for program in (OVS / "usr" / folder).glob(name)
        ):
            if not program.is_symlink() and _is_binary(program):
                loader = libraries / "ld-linux-x86-64.so.2"
                _wrap(program.name, loader, "--library-path", libraries, program)

    for client in (
        CONDA / "bin/kubectl",
        HELM / "bin/helm",
        INSTALLED / profile.openstack / "bin/openstack",
        *(PRODUCT_VENV / f"bin/k8s-neutron{end}" for end in ("", "-controller", "-daemon")),
    ):
        # Called on the machine itself, a client would send the lab's addresses to the real network.
        lab = shlex.join([f"K8S_NEUTRON_LAB_DIR={STATE.parent}", str(FILES.parents[1] / "lab")])
        detour = f'[ -e /run/lab-host ] || exec env {lab} exec ctl {client.name} "$@"\n'
        _wrap(client.name, client, first=detour)
    _wrap("k8s-neutron-cni", PRODUCT_VENV / "bin/k8s-neutron-cni")


def _is_binary(program: Path) -> bool:
    with program.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _wrap(name: str, *argv: Word, first: str = "") -> None:
    script = f'#!/bin/sh\n{first}exec {shlex.join(map(str, argv))} "$@"\n'
    if not (BIN / name).exists() or (BIN / name).read_text() != script:
        write(BIN / name, script, 0o755)
